//! The status.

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

/// What the controller last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GermlineToolStatus {
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `Ready`, `Reconciling`, `Stalled` and `Degraded`; and `LeakProven` once a search has found a witness.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Where MCP clients reach the server: at the chart's `gateway.externalURL`, or else in the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The revision of the spec that serves calls. The fields that describe a germline describe this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The image that the germline and its copies run.
    #[serde(rename = "imageID", skip_serializing_if = "Option::is_none")]
    pub image_id: Option<String>,
    /// A digest of the tools, prompts, resources and instructions that the server gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub catalog_digest: Option<String>,
    /// A digest of the policy under which it serves, as receipts name it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy_digest: Option<String>,
    /// What the image of the present spec was resolved to, and that of an earlier one that still runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<ImageStatus>,
    /// A digest of the first germline's checkpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint_digest: Option<String>,
    /// How copies are made: `Fork` of a frozen process, `Restore` from a checkpoint, or `Restart` if those of any sink are fresh starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub copy_method: Option<CopyMethod>,
    /// Why that method is used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_method_reason: Option<String>,
    /// How many tools callers can use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<u32>,
    /// How many germlines serve calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u32>,
    /// The label selector of the germlines' pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// How many copies are ready in all pools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_copies: Option<u32>,
    /// The pools, summed over the germlines. The counts are up to a second old.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<PoolStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ImageStatus {
    /// A digest of the spec. Unlike `revision`, it outlasts an upgrade of Germline.
    pub spec: String,
    /// What that spec's pods run.
    pub image: String,
    /// The digests of the keys whose signatures of it have been verified.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signers: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolStatus {
    /// The pool's sink. It is not set for copies with no sink.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sink: Option<String>,
    /// Copies that wait for a call.
    pub ready: u32,
    /// Copies that serve a call, or are kept for a caller.
    pub busy: u32,
    /// Calls that wait for a copy.
    pub queued: u32,
}

impl GermlineToolStatus {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }

    /// The reason of the `Ready`, `Reconciling` or `Stalled` condition.
    pub fn reason(&self, kind: &str) -> Option<Reason> {
        self.condition(kind)?.reason.parse().ok()
    }

    pub fn holds(&self, kind: &str) -> bool {
        self.condition(kind).is_some_and(|condition| condition.status == "True")
    }
}
