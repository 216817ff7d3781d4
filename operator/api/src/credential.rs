//! `spec.sinks[].credentials`: secrets, and the placeholders that servers see in their place.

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
    /// The key of a Secret in the same namespace. Whitespace around the value is ignored, except in a `file` with
    /// `delivery: Plain`.
    pub secret_key_ref: KeySelector,
    /// The environment variable that gives the server this credential.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128), pattern(r"^[A-Za-z_][A-Za-z0-9_.-]*$"))]
    pub env: Option<String>,
    /// The path of a file that gives the server this credential.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = path_rules)]
    pub file: Option<String>,
    /// With `Placeholder` (the default), the server gets a fake value, and Germline inserts the real secret into its
    /// requests. With `Plain`, this sink's copies get the real secret and use the copy method `Restart`. Use `Plain`
    /// for databases and request signing.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = ["Placeholder", "Plain"]))]
    pub delivery: Option<String>,
    /// Where in a request Germline replaces the placeholder with the secret. A request with any other value there is
    /// refused. Defaults to the `Authorization` header.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inject: Option<Inject>,
    /// The hosts that may get the secret. Each must be the host of one of this sink's endpoints. Defaults to all of
    /// them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 32), inner(length(max = 253)))]
    pub hosts: Option<Vec<String>>,
    /// A prefix for the placeholder, such as `ntn_`, for servers that check the format of their token.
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
    /// The name of a request header. The placeholder can follow a scheme such as `Bearer`, or be part of `Basic`
    /// credentials.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(r"^[A-Za-z0-9_-]+$"), transform = rules(&[(
        "!(self.lowerAscii() in ['host', 'connection', 'content-length', 'transfer-encoding', 'te', 'upgrade', \
         'keep-alive', 'trailer', 'expect', 'accept-encoding', 'proxy-authorization', 'proxy-connection'])",
        "this header controls the connection and cannot carry a credential",
    )]))]
    pub header: Option<String>,
    /// The name of a query parameter.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(r"^[A-Za-z0-9_.-]+$"))]
    pub query: Option<String>,
    /// The name of a field in an `application/x-www-form-urlencoded` body, such as `client_secret`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(r"^[A-Za-z0-9_.-]+$"))]
    pub form: Option<String>,
}

impl CredentialSpec {
    /// The name of the variable, or else the path of the file, that delivers the credential.
    pub fn name(&self) -> &str {
        self.env.as_deref().or(self.file.as_deref()).unwrap_or_default().trim_end_matches('/')
    }

    /// The fake value that the server sees. It is derived from the GermlineTool's `uid`, so that it differs between
    /// servers and stays the same across edits.
    pub(crate) fn placeholder(&self, uid: &str) -> String {
        format!("{}germline{}", self.placeholder_prefix, &germline_protocol::digest(&(uid, self.name()))[..32])
    }
}
