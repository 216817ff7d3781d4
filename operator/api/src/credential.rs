//! The credentials of a sink.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::KeySelector;
use crate::schema::{path_rules, rules};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rules(&[
    ("has(self.env) != has(self.file)", "a credential needs exactly one of env and file"),
    (
        "!has(self.delivery) || self.delivery != 'Plain' || (!has(self.hosts) && !has(self.inject))",
        "a Plain credential is in the server's hands, so hosts and inject cannot limit it; remove them",
    ),
]))]
pub struct CredentialSpec {
    /// A key of a Secret in the server's namespace. White space around its value is ignored, except in a `Plain` file.
    pub secret_key_ref: KeySelector,
    /// The variable in which the server finds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128), pattern(r"^[A-Za-z_][A-Za-z0-9_.-]*$"))]
    pub env: Option<String>,
    /// The file in which the server finds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = path_rules)]
    pub file: Option<String>,
    /// With `Placeholder`, the default, the server never sees the secret. `Plain` gives the sink's copies the real
    /// value, for databases and request signing; they are then made by `Restart`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = ["Placeholder", "Plain"]))]
    pub delivery: Option<String>,
    /// The only place in a request where the placeholder is swapped for the secret. A request with anything else there
    /// is refused. The `Authorization` header if this is not set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inject: Option<Inject>,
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
#[schemars(transform = rules(&[(
    "[has(self.header), has(self.query), has(self.form)].filter(set, set).size() <= 1",
    "inject takes only one of header, query and form",
)]))]
pub struct Inject {
    /// A request header. It may hold the placeholder after a scheme such as `Bearer`, or inside `Basic`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(r"^[A-Za-z0-9_-]+$"), transform = rules(&[(
        "!(self.lowerAscii() in ['host', 'connection', 'content-length', 'transfer-encoding', 'te', 'upgrade', \
         'keep-alive', 'trailer', 'expect', 'accept-encoding', 'proxy-authorization', 'proxy-connection'])",
        "this header controls the connection and cannot carry a credential",
    )]))]
    pub header: Option<String>,
    /// A parameter of the URL's query.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(r"^[A-Za-z0-9_.-]+$"))]
    pub query: Option<String>,
    /// A field of an `application/x-www-form-urlencoded` body, such as `client_secret`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(r"^[A-Za-z0-9_.-]+$"))]
    pub form: Option<String>,
}

impl CredentialSpec {
    /// Its variable or file.
    pub fn name(&self) -> &str {
        self.env.as_deref().or(self.file.as_deref()).unwrap_or_default().trim_end_matches('/')
    }

    /// `uid` is the GermlineTool's. It makes the placeholders differ between servers and stay the same across edits.
    pub(crate) fn placeholder(&self, uid: &str) -> String {
        format!("{}germline{}", self.placeholder_prefix, &germline_protocol::digest(&(uid, self.name()))[..32])
    }
}
