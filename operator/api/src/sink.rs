//! The sinks of a spec.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::{CIDR, OBJECT_NAME, rules};
use crate::{CredentialSpec, VolumeSpec};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rules(&[
    (
        "self.receives.exists(r, r == 'all' || r.startsWith('arguments')) || self.?oneWay.orValue(false) || \
         self.?allowStandIns.orValue(false) || \
         self.endpoints.all(e, has(e.methods) && e.methods.all(m, m.upperAscii() in ['GET', 'HEAD']))",
        "a sink that can write and receives no argument could get writes made with stand-ins; add the arguments to \
         receives, limit its methods to GET and HEAD, or set oneWay or allowStandIns",
    ),
    (
        "'all' in self.receives || 'arguments' in self.receives || \
         self.endpoints.all(e, !has(e.fromArgument) || ('arguments/' + e.fromArgument) in self.receives)",
        "a sink must receive the argument of its fromArgument; add arguments/NAME to receives",
    ),
    (
        "!has(self.credentials) || self.credentials.all(c, has(c.delivery) && c.delivery == 'Plain') || \
         self.endpoints.exists(e, has(e.url))",
        "a host from an argument never gets a credential; add an endpoint with a url, or remove the credentials",
    ),
    (
        "!has(self.credentials) || self.credentials.all(c, !has(c.env) || \
         self.credentials.exists_one(d, has(d.env) && d.env == c.env))",
        "a sink's credentials must not have a duplicate env",
    ),
    ("size(self.endpoints) > 0 || (has(self.volumes) && size(self.volumes) > 0)", "a sink needs endpoints or volumes"),
    (
        "'all' in self.receives || 'arguments' in self.receives || \
         (!has(self.volumes) && (!has(self.credentials) || self.credentials.all(c, !has(c.delivery) || c.delivery != 'Plain')))",
        "a sink with a volume or a Plain credential cannot be replayed, so its copy must answer; give it receives: [all]",
    ),
]))]
pub struct SinkSpec {
    /// The sink's name in labels, metrics and results.
    #[schemars(length(max = 40), transform = rules(&[(
        "self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')",
        "a sink's name must be lower-case letters, digits and '-'",
    )]))]
    pub name: String,
    /// The tools whose calls the sink serves; `*` and `?` are wildcards. All of them if this is not set.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), inner(length(min = 1, max = 256)))]
    pub tools: Option<Vec<String>>,
    /// Tools whose calls it does not serve, even if `tools` matches them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 512), inner(length(min = 1, max = 256)))]
    pub exclude_tools: Vec<String>,
    /// The prompts whose calls it serves, as patterns. None if this is not set.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), inner(length(min = 1, max = 256)))]
    pub prompts: Option<Vec<String>>,
    /// The resources whose reads it serves, as patterns for the URIs and templates that the server lists. `*` also
    /// covers URIs that it does not list. None if this is not set.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), inner(length(min = 1, max = 256)))]
    pub resources: Option<Vec<String>>,
    /// What the sink may learn besides its own replies: `all`, `arguments`, `arguments/NAME`, `files/NAME` or
    /// `sinks/NAME`. It may be empty. Only `all` includes the caller's `input`.
    #[schemars(length(max = 64), inner(length(max = 128)), transform = rules(&[(
        "self.all(r, r.matches('^(all|input|arguments|(arguments|files|sinks)/.+)$'))",
        "each entry of receives must be all, arguments, arguments/NAME, files/NAME or sinks/NAME",
    ), (
        "!('input' in self) || 'all' in self",
        "an answer can repeat what the question held, so a sink may receive input only with all",
    )]))]
    pub receives: Vec<String>,
    /// The server does not need its replies, as with telemetry. Other copies get an empty success from it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub one_way: bool,
    /// Accepts that the sink may get writes that were made with stand-ins for withheld arguments.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_stand_ins: bool,
    /// The URLs that the sink's copies may request.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub endpoints: Vec<EndpointSpec>,
    /// Folders that last between calls, and that all callers share.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 6))]
    pub volumes: Vec<VolumeSpec>,
    /// How many calls the sink serves at once, over all replicas. If this is not set: 1 with a writable volume, and
    /// otherwise as many as the pools allow.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 256))]
    pub max_concurrent: Option<u32>,
    /// Secrets for these endpoints.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub credentials: Vec<CredentialSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rules(&[
    ("has(self.url) != has(self.fromArgument)", "an endpoint needs exactly one of url and fromArgument"),
    (
        "!has(self.cidrs) || has(self.fromArgument) || (has(self.url) && self.url.contains('*')) || \
         (has(self.redirects) && self.redirects == 'Follow')",
        "cidrs applies only with fromArgument, a wildcard or redirects: Follow; a named host may have any address",
    ),
]))]
pub struct EndpointSpec {
    /// An `https://` or `http://` URL, which also admits WebSockets, or `tcp://HOST:PORT`. A path is a prefix of whole
    /// segments. The host may be a DNS name, `*.NAME`, an address, or a Service as `NAME`, `NAME.NAMESPACE` or `NAME.NAMESPACE.svc`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 320), transform = rules(&[
        ("self.matches('^(?i)(https?|wss?|tcp)://[^/:]')", "an endpoint's url must start with https://, http:// or tcp:// and a host"),
        ("!self.matches('^[^/]*//[^/]*@')", "an endpoint's url must not hold a user name or password; use credentials"),
        ("!self.matches('[?#]')", "an endpoint's url must not have a query or a fragment"),
        ("self.matches('^[^*/]*(//[*][.])?[^*]*$')", "a wildcard can only start the host, as *.NAME; a path is already a prefix"),
    ]))]
    pub url: Option<String>,
    /// The argument that holds a URL, or a list of up to 16. The call may reach their hosts, at any path.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 100))]
    pub from_argument: Option<String>,
    /// Where hosts that the spec does not name may be, besides at public addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(max = 64), pattern(CIDR)))]
    pub cidrs: Vec<String>,
    /// The HTTP methods that are allowed. All of them if this is not set.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 16), inner(length(max = 20), pattern(r"^[A-Za-z-]+$")))]
    pub methods: Option<Vec<String>>,
    /// With `Follow`, Germline follows a redirect to a host outside the sink, with no credentials. `Refuse` if this is
    /// not set.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = ["Follow", "Refuse"]))]
    pub redirects: Option<String>,
    /// The CAs that sign this endpoint's certificate, in PEM. They replace the public CAs, except for hosts from an
    /// argument or a redirect, where they add to them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_bundle: Option<CaBundle>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CaBundle {
    /// A key of a ConfigMap in the server's namespace.
    pub config_map_key_ref: KeySelector,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KeySelector {
    /// The object's name.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub name: String,
    /// The key in it.
    #[schemars(length(max = 253), pattern(r"^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$"))]
    pub key: String,
}
