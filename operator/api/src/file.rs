//! The data files, configuration and volumes of a spec.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::{OBJECT_NAME, path_rules, rules};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rules(&[(
    "[has(self.configMap), has(self.secret), has(self.persistentVolumeClaim)].filter(set, set).size() == 1",
    "a file needs exactly one of configMap, secret and persistentVolumeClaim",
)]))]
pub struct FileSpec {
    /// The NAME of the source `files/NAME`.
    #[schemars(length(max = 40), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The folder in which copies that receive it find it, read-only. For the others the folder is empty.
    #[schemars(transform = path_rules)]
    pub mount_path: String,
    /// A ConfigMap in the server's namespace, with a file for each key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map: Option<ConfigMapRef>,
    /// A Secret in the server's namespace, with a file for each key. The server sees its values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<SecretRef>,
    /// A claim in the server's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub persistent_volume_claim: Option<ClaimRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConfigSpec {
    /// The folder in which the server finds it, read-only.
    #[schemars(transform = path_rules)]
    pub mount_path: String,
    /// A ConfigMap in the server's namespace, with a file for each key. It is read when the germline starts.
    pub config_map: ConfigMapRef,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeSpec {
    /// The folder in which the sink's copies find it. For the germline and other copies the folder is empty.
    #[schemars(transform = path_rules)]
    pub mount_path: String,
    /// A claim in the server's namespace. If it is writable, no other sink or file of the spec may use it, and
    /// another GermlineTool only with a `subPath` that does not overlap.
    pub persistent_volume_claim: ClaimRef,
    /// A folder of the claim, in place of its root.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), transform = rules(&[(
        "!self.matches('^/|(^|/)[.][.](/|$)')",
        "subPath must be a relative path without '..'",
    )]))]
    pub sub_path: Option<String>,
    /// Copies cannot write to it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigMapRef {
    /// Its name.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretRef {
    /// Its name.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub secret_name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimRef {
    /// Its name.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub claim_name: String,
}
