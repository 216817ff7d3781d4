//! How a server starts, and how it is spoken to.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::EndpointSpec;
use crate::schema::{duration_rule, rules};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = rules(&[("!has(self.sink) || !has(self.calls)", "a server that needs its sink starts afresh in each copy; remove startup.calls")]))]
pub struct Startup {
    /// How long the server may take to start and list its tools. If this is not set: `60s`, or `5m` with `endpoints`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = duration_rule)]
    pub timeout: Option<String>,
    /// What the germline may reach while it starts, such as the package registry of `npx` or `uvx`. They are closed
    /// before the checkpoint, and no copy reaches them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), transform = rules(&[("self.all(e, has(e.url))", "a germline has no arguments, so its endpoints need a url")]))]
    pub endpoints: Vec<EndpointSpec>,
    /// Public calls that warm the server up before its checkpoint, with no data. The requests that they make before they answer fail
    /// unsent; one that a copy puts off until it has a real call is sent. They are made many times,
    /// and what they change in memory or in scratch is in every copy. Copies that are made by `Restart` get none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub calls: Vec<StartupCall>,
    /// The sink that the server needs in order to start. It must be the only one, and receive `all`. Copies are then
    /// made by `Restart`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 40))]
    pub sink: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StartupCall {
    /// The tool's name.
    #[schemars(length(min = 1, max = 256))]
    pub tool: String,
    /// Its arguments.
    #[serde(default, skip_serializing_if = "Map::is_empty", deserialize_with = "germline_protocol::json::object")]
    #[schemars(transform = keep_all_fields)]
    pub arguments: Map<String, Value>,
}

/// Without this the API server empties the objects within a map.
fn keep_all_fields(schema: &mut schemars::Schema) {
    schema.remove("additionalProperties");
    schema.insert("x-kubernetes-preserve-unknown-fields".into(), true.into());
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TransportSpec {
    /// The server speaks Streamable HTTP, and not on stdin and stdout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<HttpTransport>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HttpTransport {
    /// The port on which it listens, at loopback or at every address.
    #[schemars(range(min = 1024, max = 65535))]
    pub port: u32,
    /// The path of its MCP endpoint.
    #[serde(default = "mcp")]
    #[schemars(length(max = 256), pattern(r"^/[-A-Za-z0-9._~/%?=&]*$"))]
    pub path: String,
}

fn mcp() -> String {
    "/mcp".into()
}
