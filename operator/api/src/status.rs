//! The status of a GermlineTool, which the controller writes.

use germline_protocol::copying::CopyMethod;
use germline_protocol::fault::Reason;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const READY: &str = "Ready";
pub const RECONCILING: &str = "Reconciling";
pub const STALLED: &str = "Stalled";
pub const LEAK_PROVEN: &str = "LeakProven";
pub const DEGRADED: &str = "Degraded";

/// The observed state of the server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GermlineToolStatus {
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The conditions `Ready`, `Reconciling`, `Stalled` and `Degraded`. `LeakProven` is added if a witness search
    /// proves that the server tries to leak.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The server's URL for MCP clients. It is based on the Helm value `gateway.externalURL` if that is set, and on the
    /// gateway's Service otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The revision of the spec that is serving calls. The image, digests and copy method in this status describe that
    /// revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The image that the server is running.
    #[serde(rename = "imageID", skip_serializing_if = "Option::is_none")]
    pub image_id: Option<String>,
    /// A digest of the server's tools, prompts, resources and instructions. Copy it to `spec.catalogDigest` to pin
    /// them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub catalog_digest: Option<String>,
    /// A digest of the rules that apply to calls. Receipts contain the same digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy_digest: Option<String>,
    /// The resolved image for the current spec, and for an earlier spec if that is still running.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<ImageStatus>,
    /// A digest of the first germline's checkpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint_digest: Option<String>,
    /// How copies are made: `Fork`, `Restore` or `Restart`. It shows `Restart` if any sink's copies use that method.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("enum" = ["Fork", "Restore", "Restart"]))]
    pub copy_method: Option<CopyMethod>,
    /// Why this copy method is used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_method_reason: Option<String>,
    /// The number of tools that callers can use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<u32>,
    /// The number of replicas that are serving calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u32>,
    /// The label selector for the germline pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// The number of ready copies in all pools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_copies: Option<u32>,
    /// The state of each pool of copies, summed over the replicas. The counts can be up to a second old.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<PoolStatus>,
    /// The last 16 leaks that witness searches have proven, oldest first. A spec is quarantined while it has a leak
    /// that is not released.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leaks: Vec<ProvenLeak>,
    /// Up to 3 earlier specs that have served calls and are not quarantined, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<ServedSpec>,
    /// The spec from `history` that serves in place of a quarantined one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback: Option<FallbackStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProvenLeak {
    /// To release the leak, set the annotation `germline.dev/release` to this ID.
    pub id: String,
    /// A digest of the spec that leaks.
    pub spec: String,
    /// The image that the spec ran.
    pub image: String,
    /// What was proven. It names the tool, the sink and the sources, but no values.
    pub message: String,
    /// Whether the leak has been released, so that the spec may serve in spite of it.
    #[serde(default)]
    pub released: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServedSpec {
    #[serde(flatten)]
    pub resolved: ImageStatus,
    /// A digest of the catalog that it served.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub catalog_digest: Option<String>,
    /// The whole spec, as JSON.
    pub json: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FallbackStatus {
    /// A digest of the spec.
    pub spec: String,
    /// True while it is starting. Calls wait for it then.
    #[serde(default)]
    pub starting: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ImageStatus {
    /// A digest of the spec. Unlike `revision`, it does not change when Germline is upgraded.
    pub spec: String,
    /// The image that this spec's pods run.
    pub image: String,
    /// The digests of the keys whose signatures on this image have been verified.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signers: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolStatus {
    /// The pool's sink. It is unset for the pool of copies that have no sink.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sink: Option<String>,
    /// The number of copies that are ready for a call.
    pub ready: u32,
    /// The number of copies that are serving a call or are kept for a caller.
    pub busy: u32,
    /// The number of calls that are waiting for a copy.
    pub queued: u32,
}

impl GermlineToolStatus {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }

    /// The reason of a condition.
    pub fn reason(&self, kind: &str) -> Option<Reason> {
        self.condition(kind)?.reason.parse().ok()
    }

    pub fn holds(&self, kind: &str) -> bool {
        self.condition(kind).is_some_and(|condition| condition.status == "True")
    }
}
