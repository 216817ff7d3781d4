//! The sinks of a spec.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::rules;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sink {
    /// The sink's name in labels, metrics and results.
    #[schemars(length(max = 40), transform = rules(&[(
        "self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')",
        "a sink's name must be lower-case letters, digits and '-'",
    )]))]
    pub name: String,
    /// What the sink may learn. It must be `[all]`: every argument of a call.
    #[schemars(length(max = 64), inner(length(max = 256)), transform = rules(&[("self == ['all']", "receives must be [all]")]))]
    pub receives: Vec<String>,
    /// The URLs that the sink's copies may request.
    #[schemars(length(min = 1, max = 32))]
    pub endpoints: Vec<Endpoint>,
    /// Secrets for these endpoints. The server sees only placeholders.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["env"]))]
    pub credentials: Vec<Credential>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    /// An `https://` or `http://` URL. Its path is a prefix of whole segments. The host may be a DNS name, an address,
    /// or a Service as `NAME`, `NAME.NAMESPACE` or `NAME.NAMESPACE.svc`.
    #[schemars(length(max = 512), transform = rules(&[
        ("self.matches('^(?i)https?://[^/:]')", "an endpoint's url must start with https:// or http:// and a host"),
        ("!self.matches('^[^/]*//[^/]*@')", "an endpoint's url must not hold a user name or password; use credentials"),
        ("!self.matches('[?#]')", "an endpoint's url must not have a query or a fragment"),
        ("!self.contains('*')", "an endpoint's url must not have a wildcard; its path is already a prefix"),
    ]))]
    pub url: String,
    /// The CAs that sign this endpoint's certificate, in PEM. They replace the public CAs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_bundle: Option<CaBundle>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CaBundle {
    /// A key of a ConfigMap in the server's namespace.
    pub config_map_key_ref: KeyRef,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KeyRef {
    /// The object's name.
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
    /// The key in it.
    #[schemars(length(max = 253), pattern(r"^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$"))]
    pub key: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Credential {
    /// A key of a Secret in the server's namespace. White space around its value is ignored.
    pub secret_key_ref: KeyRef,
    /// The variable in which the server finds the placeholder.
    #[schemars(length(max = 128), pattern(r"^[A-Za-z_][A-Za-z0-9_.-]*$"))]
    pub env: String,
    /// The only place in a request where the placeholder is swapped for the secret.
    #[serde(default)]
    pub inject: Inject,
    /// The hosts, among the sink's endpoints, that get the secret. All of them if this is not set.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 32), inner(length(max = 253)))]
    pub hosts: Option<Vec<String>>,
    /// Text that the placeholder starts with, for servers that check a token's form.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 32), pattern(r"^[A-Za-z0-9_.-]*$"))]
    pub placeholder_prefix: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Inject {
    /// A request header; `Authorization` if this is not set. Its value must be the placeholder, after at most a scheme
    /// such as `Bearer`. A request with anything else in this header is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(r"^[A-Za-z0-9_-]+$"), transform = rules(&[(
        "!(self.lowerAscii() in ['host', 'connection', 'content-length', 'transfer-encoding', 'te', 'upgrade', \
         'keep-alive', 'trailer', 'expect', 'accept-encoding', 'proxy-authorization', 'proxy-connection'])",
        "this header controls the connection and cannot carry a credential",
    )]))]
    pub header: Option<String>,
}
