//! `spec.sinks[].requests`: the rules that hold each request to the arguments of its call.

use germline_flow::Host;
use germline_flow::rules::{GraphqlSource, Rule, RuleSource};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::schema::{keep_all_fields, rules};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RequestSpec {
    /// The rule's name in receipts and refusals. Defaults to its position, such as `requests[0]`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128), pattern(r"^[-A-Za-z0-9_.]+$"))]
    pub name: Option<String>,
    /// The tools whose calls may make this request. `*` and `?` are wildcards. Defaults to all calls that the sink
    /// serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512), inner(length(min = 1, max = 256)))]
    pub tools: Option<Vec<String>>,
    /// Limits the rule to calls whose arguments have these values, such as `action: delete`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(transform = keep_all_fields)]
    pub when: Map<String, Value>,
    /// The HTTP method.
    #[schemars(length(max = 20), pattern(r"^[A-Za-z-]+$"))]
    pub method: String,
    /// The host. Defaults to any host of the sink.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub host: Option<String>,
    /// The whole path, including the endpoint's. `{NAME}` is the value of that argument, `*` is any one segment, and a
    /// final `**` is any rest.
    #[schemars(length(max = 1024), transform = rules(&[(
        "self.startsWith('/')",
        "a rule's path must start with /",
    )]))]
    pub path: String,
    /// The allowed query parameters. Each value is a literal, `"{NAME}"` for an argument, or `"*"` for any one value.
    /// Other parameters are refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_value")]
    pub query: Option<Value>,
    /// The headers to send besides the standard ones, with values as in `query`. Other headers are dropped.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(transform = keep_all_fields)]
    pub headers: Map<String, Value>,
    /// The allowed fields of a JSON or form body at any depth, with values as in `query`. Other fields are refused.
    /// Defaults to no body.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_value")]
    pub body: Option<Value>,
    /// The allowed GraphQL operation, in place of `body`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graphql: Option<GraphqlSpec>,
    /// The maximum number of such requests in one call. Defaults to no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1000000))]
    pub max: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = rules(&[("has(self.query) != has(self.digest)", "graphql needs exactly one of query and digest")]))]
pub struct GraphqlSpec {
    /// The text of the operation. The server's text may differ in whitespace and commas, and this one is sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 65536))]
    pub query: Option<String>,
    /// The SHA-256 of the operation's exact text, as `sha256:HEX`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^sha256:[0-9a-fA-F]{64}$"))]
    pub digest: Option<String>,
    /// The allowed variables, written like a `body`. Defaults to none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_value")]
    pub variables: Option<Value>,
}

fn any_value(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

impl RequestSpec {
    /// `index` is the rule's position in its sink.
    pub fn to_flow(&self, index: usize) -> Result<Rule, String> {
        let Self { name, tools, when, method, host, path, query, headers, body, graphql, max } = self.clone();
        let name = name.unwrap_or_else(|| format!("requests[{index}]"));
        let host = host.map(|host| Host::parse(&host).map_err(|_| format!("the rule {name}: {host:?} is not a host")));
        Rule::try_from(RuleSource {
            host: host.transpose()?.map(|host| host.to_string()),
            method: method.to_ascii_uppercase(),
            graphql: graphql.map(|GraphqlSpec { query, digest, variables }| GraphqlSource { query, digest, variables }),
            name,
            tools,
            when,
            path,
            query,
            headers,
            body,
            max,
        })
    }
}
