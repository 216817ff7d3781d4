//! The `GermlinePolicy` custom resource.

use germline_protocol::copying::Isolation;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ImageSigner;
use crate::schema::CIDR;

/// A field that is not set limits nothing, and an empty list allows nothing.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "germline.dev",
    version = "v1alpha1",
    kind = "GermlinePolicy",
    plural = "germlinepolicies",
    doc = "A ceiling for the GermlineTools of some namespaces. It can only deny, and a server is held to every one that selects it.",
    shortname = "gp"
)]
#[serde(rename_all = "camelCase")]
pub struct GermlinePolicySpec {
    /// The namespaces that it applies to; `*` and `?` are wildcards. All of them if this is not set.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256), inner(length(max = 63), pattern(r"^[-a-z0-9*?]+$")))]
    pub namespaces: Option<Vec<String>>,
    /// It applies only to those of them with these labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// The images that servers may have, as `HOST/PATH`, with `:TAG` or `@DIGEST` to allow only that. `*` and `?` are
    /// wildcards within the host, the path or the tag.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), inner(length(max = 512), pattern(r"^[-A-Za-z0-9._:/@*?\[\]]+$")))]
    pub images: Option<Vec<String>>,
    /// A server's image must have a cosign signature by one of these.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16))]
    pub signers: Option<Vec<ImageSigner>>,
    /// The hosts that endpoints may name, also in `startup`: a name, `*.NAME`, or an address. Only `*` allows
    /// `fromArgument` and `redirects: Follow`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), inner(length(max = 255), pattern(r"^(\*|(\*\.)?[^*/ ]+)$")))]
    pub hosts: Option<Vec<String>>,
    /// The only addresses that servers may reach, by whatever name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), inner(length(max = 64), pattern(CIDR)))]
    pub cidrs: Option<Vec<String>>,
    /// Addresses that they may not reach, even within `cidrs`.
    #[serde(rename = "excludeCIDRs", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 64), pattern(CIDR)))]
    pub exclude_cidrs: Vec<String>,
    /// The values of `isolation` that servers may have.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<String>>", length(max = 3), extend("items" = {"type": "string", "enum": ["Pod", "Process", "Caller"]}))]
    pub isolations: Option<Vec<Isolation>>,
    /// The values of a credential's `delivery` that they may have. `[Placeholder]` forbids `Plain`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2), extend("items" = {"type": "string", "enum": ["Placeholder", "Plain"]}))]
    pub deliveries: Option<Vec<String>>,
    /// The largest pools. A server that asks for more gets these.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<PoolLimits>,
    /// The most `replicas`. A server that asks for more gets this many.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 64))]
    pub replicas: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolLimits {
    /// The largest `pool.warm`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 256))]
    pub warm: Option<u32>,
    /// The largest `pool.max`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 256))]
    pub max: Option<u32>,
}
