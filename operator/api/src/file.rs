//! What a spec can mount: private data (`files`), public configuration (`config`) and lasting storage (`volumes`).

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
    /// The name of this entry. A sink gets the files by listing `files/NAME` in `receives`.
    #[schemars(length(max = 40), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// Where the files are mounted, read-only. The directory is empty in copies whose sink does not receive them.
    #[schemars(transform = path_rules)]
    pub mount_path: String,
    /// A ConfigMap in the same namespace. Each key becomes a file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map: Option<ConfigMapRef>,
    /// A Secret in the same namespace. Each key becomes a file, and the server sees the real values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<SecretRef>,
    /// A PersistentVolumeClaim in the same namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub persistent_volume_claim: Option<ClaimRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConfigSpec {
    /// Where the files are mounted, read-only.
    #[schemars(transform = path_rules)]
    pub mount_path: String,
    /// A ConfigMap in the same namespace. Each key becomes a file. It is read when the germline starts.
    pub config_map: ConfigMapRef,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeSpec {
    /// Where the volume is mounted in this sink's copies. The directory is empty in the germline and in other copies.
    #[schemars(transform = path_rules)]
    pub mount_path: String,
    /// A PersistentVolumeClaim in the same namespace. If the volume is writable, no other sink or `files` entry may use
    /// the claim, and another GermlineTool may use it only with a `subPath` that does not overlap.
    pub persistent_volume_claim: ClaimRef,
    /// A directory within the volume to mount in place of its root.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), transform = rules(&[(
        "!self.matches('^/|(^|/)[.][.](/|$)')",
        "subPath must be a relative path without '..'",
    )]))]
    pub sub_path: Option<String>,
    /// Mounts the volume read-only.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigMapRef {
    /// The name of the ConfigMap.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretRef {
    /// The name of the Secret.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub secret_name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimRef {
    /// The name of the PersistentVolumeClaim.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub claim_name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KeySelector {
    /// The name of the referenced object.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub name: String,
    /// The key to read.
    #[schemars(length(max = 253), pattern(r"^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$"))]
    pub key: String,
}
