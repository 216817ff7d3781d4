//! Makes up calls from a catalog.

use germline_flow::{Arguments, Policy, Sink, Tool};
use germline_protocol::catalog::{Catalog, CatalogList};
use germline_protocol::node::WarmUpCall;
use serde_json::Value;

/// How the official SDKs say that a call's arguments did not fit the schema. No code of the tool has then run.
const SCHEMA_ERRORS: [&str; 3] = ["validation error", "Invalid arguments for tool", "validating \"arguments\""];
const ERASING_VERBS: [&str; 7] = ["clear", "delete", "flush", "forget", "purge", "remove", "reset"];

/// A tool, with arguments that it may well accept.
pub struct MadeUpCall {
    pub call: WarmUpCall,
    /// The server says that the tool changes nothing.
    pub is_read_only: bool,
    /// Its name or its annotations suggest that it removes some state.
    pub may_erase: bool,
    /// The tool must refuse a call with no arguments.
    pub needs_arguments: bool,
}

/// How much of a server's code a warm-up runs, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum WarmUpDepth {
    Pings,
    /// The SDK rejects them for their arguments, so no tool runs.
    RejectedCalls,
    ReadOnlyTools,
}

impl WarmUpDepth {
    pub fn allowed_by(policy: &Policy) -> Self {
        let has_data = !policy.files.is_empty()
            || !policy.input.is_empty()
            || policy.sinks.iter().any(|sink| !sink.volumes.is_empty());
        match Vec::from_iter(policy.sinks.iter().filter(|sink| has_network(sink)))[..] {
            // A tool could remember that it found no data, or that its request failed.
            [] if !has_data => Self::ReadOnlyTools,
            [] => Self::RejectedCalls,
            [only] if !only.one_way => Self::RejectedCalls,
            // Another sink may be for telemetry, which would report rejected calls later.
            _ => Self::Pings,
        }
    }
}

pub fn has_network(sink: &Sink) -> bool {
    !sink.endpoints.is_empty() || !sink.from_arguments.is_empty()
}

/// One for each tool that the policy allows.
pub fn examples(catalog: &Catalog, policy: &Policy) -> Vec<MadeUpCall> {
    let example = |listed: &Value| {
        let (name, schema) = (CatalogList::Tools.key(listed), &listed["inputSchema"]);
        let tool = Tool::new(name, schema);
        let value = |argument: &str| {
            let (own, stand_in) = (&schema["properties"][argument], tool.example(argument, 0));
            let is_required = tool.required().any(|required| required == argument);
            // The least count or duration is the least work.
            let value =
                if stand_in.is_number() { stand_in } else { is_required.then(|| suggested(own))?.unwrap_or(stand_in) };
            Some((argument.to_owned(), value))
        };
        MadeUpCall {
            call: WarmUpCall { tool: name.into(), arguments: tool.arguments().filter_map(value).collect() },
            is_read_only: listed["annotations"]["readOnlyHint"] == true,
            may_erase: listed["annotations"]["destructiveHint"] == true
                || ERASING_VERBS.iter().any(|verb| name.to_lowercase().contains(verb)),
            needs_arguments: tool.required().next().is_some(),
        }
    };
    catalog.tools.iter().filter(|tool| policy.tools.allows(CatalogList::Tools.key(tool))).map(example).collect()
}

/// A value that an argument's schema offers, or that its description quotes as an example.
fn suggested(schema: &Value) -> Option<Value> {
    let quoted = || {
        let text = schema["description"].as_str().filter(|_| schema["type"] == "string" && schema["enum"].is_null())?;
        let (_, rest) = ["e.g.", "example", "Example", "such as"].into_iter().find_map(|lead| text.split_once(lead))?;
        let rest = rest.trim_start_matches([',', ':', ' ', 's']);
        let quote = rest.chars().next().filter(|quote| "'\"`".contains(*quote))?;
        Some(rest[1..].split_once(quote)?.0.into())
    };
    [&schema["examples"][0], &schema["default"]].into_iter().find(|value| !value.is_null()).cloned().or_else(quoted)
}

impl MadeUpCall {
    pub fn without_arguments(&self) -> WarmUpCall {
        WarmUpCall { tool: self.call.tool.clone(), arguments: Arguments::new() }
    }
}

pub fn is_schema_error(response: &Result<Value, Value>) -> bool {
    let text = match response {
        Ok(result) if result["isError"] == true => &result["content"][0]["text"],
        Ok(_) => return false,
        Err(error) => &error["message"],
    };
    text.as_str().is_some_and(|text| SCHEMA_ERRORS.iter().any(|known| text.contains(known)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_server_with_more_to_remember_gets_less_of_a_warm_up() {
        let api =
            Sink { endpoints: vec![germline_flow::Endpoint::parse("https://api.example").unwrap()], ..Sink::default() };
        let stats = Sink { one_way: true, ..api.clone() };
        let depths = [vec![], vec![api.clone()], vec![stats], vec![api.clone(), api]]
            .map(|sinks| WarmUpDepth::allowed_by(&Policy { sinks, ..Policy::default() }));
        assert_eq!(
            depths,
            [WarmUpDepth::ReadOnlyTools, WarmUpDepth::RejectedCalls, WarmUpDepth::Pings, WarmUpDepth::Pings]
        );
    }

    #[test]
    fn an_example_has_the_required_arguments_as_the_schema_suggests_them_and_the_least_numbers() {
        let text = |more: &str| json!({"type": "string", "description": more});
        let properties = json!({
            "zone": text("A zone (e.g., 'Asia/Tokyo', 'UTC')"), "path": text("Examples: `a/b`"), "name": text("It's a name"),
            "colour": {"type": "string", "examples": ["red"]}, "seconds": {"type": "number", "default": 10}, "note": text(""),
        });
        let schema = json!({"properties": properties, "required": ["zone", "path", "name", "colour"]});
        let catalog = Catalog { tools: vec![json!({"name": "t", "inputSchema": schema})], ..Catalog::default() };
        let example = examples(&catalog, &Policy::default()).remove(0);
        assert_eq!(
            Value::from(example.call.arguments),
            json!({"zone": "Asia/Tokyo", "path": "a/b", "name": "withheld", "colour": "red", "seconds": 1})
        );
        assert_eq!((example.is_read_only, example.needs_arguments), (false, true));
    }
}
