//! The `GermlinePolicy` custom resource, with which an administrator limits the GermlineTools of some namespaces.

use germline_protocol::copying::Isolation;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ImageSigner;
use crate::schema::CIDR;

/// The limits. An unset field imposes no limit, and an empty list allows nothing.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "germline.dev",
    version = "v1alpha1",
    kind = "GermlinePolicy",
    plural = "germlinepolicies",
    doc = "Limits the GermlineTools in some namespaces. A server must satisfy every policy that selects it.",
    shortname = "gp"
)]
#[serde(rename_all = "camelCase")]
pub struct GermlinePolicySpec {
    /// The namespaces that this policy applies to. `*` and `?` are wildcards. Defaults to all namespaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256), inner(length(max = 63), pattern(r"^[-a-z0-9*?]+$")))]
    pub namespaces: Option<Vec<String>>,
    /// Restricts this policy to namespaces with matching labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// The allowed images, as `HOST/PATH`. Add `:TAG` or `@DIGEST` to allow only that version. `*` and `?` are
    /// wildcards within the host, the path or the tag.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), inner(length(max = 512), pattern(r"^[-A-Za-z0-9._:/@*?\[\]]+$")))]
    pub images: Option<Vec<String>>,
    /// Requires each server's image to have a cosign signature from one of these keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16))]
    pub signers: Option<Vec<ImageSigner>>,
    /// The hosts that endpoints may name, including startup endpoints. Each is a DNS name, `*.NAME` or an IP address.
    /// `fromArgument` and `redirects: Follow` are allowed only if the list has `*`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), inner(length(max = 255), pattern(r"^(\*|(\*\.)?[^*/ ]+)$")))]
    pub hosts: Option<Vec<String>>,
    /// The IP ranges that servers may reach, whatever host name they use.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), inner(length(max = 64), pattern(CIDR)))]
    pub cidrs: Option<Vec<String>>,
    /// IP ranges that servers may not reach, even within `cidrs`.
    #[serde(rename = "excludeCIDRs", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 64), pattern(CIDR)))]
    pub exclude_cidrs: Vec<String>,
    /// The allowed values of `isolation`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<String>>", length(max = 3), extend("items" = {"type": "string", "enum": ["Pod", "Process", "Caller"]}))]
    pub isolations: Option<Vec<Isolation>>,
    /// The allowed values of a credential's `delivery`. Set `[Placeholder]` to forbid giving servers real secrets.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2), extend("items" = {"type": "string", "enum": ["Placeholder", "Plain"]}))]
    pub deliveries: Option<Vec<String>>,
    /// If true, every sink with endpoints must have `requests`. It may not have a `tcp://` endpoint, which rules cannot
    /// check.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub require_requests: bool,
    /// The maximum pool sizes. A server that asks for more gets the maximum.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<PoolLimits>,
    /// The maximum number of replicas. A server that asks for more gets the maximum.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 64))]
    pub replicas: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolLimits {
    /// The maximum for a server's `pool.warm`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 256))]
    pub warm: Option<u32>,
    /// The maximum for a server's `pool.max`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 256))]
    pub max: Option<u32>,
}
