//! The HTTP headers in which the stateless revision repeats ("mirrors") parts of a request, such as `Mcp-Name`, so that
//! a proxy can route the request without reading its body.
//!
//! rmcp has the same functions, but they are private to its own HTTP transports.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use germline_protocol::json::canonical;
use http::header;
use rmcp::transport::common::http_header::{BASE64_HEADER_PREFIX, BASE64_HEADER_SUFFIX};
use serde_json::Value;

use crate::constants::{VERSION_HEADER, VERSION_KEY};

/// The name of each mirrored header, with the value that it repeats. The value is null if the body has none.
/// `schema` is the `inputSchema` of the called tool, which marks the mirrored arguments with `x-mcp-header`.
pub fn mirrored<'a>(method: &'a Value, params: &'a Value, schema: &Value) -> Vec<(String, &'a Value)> {
    fn walk<'a>(schema: &Value, value: &'a Value, found: &mut Vec<(String, &'a Value)>) {
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let header =
                property["x-mcp-header"].as_str().map(|name| format!("mcp-param-{}", name.to_ascii_lowercase()));
            found.extend(
                header.filter(|name| name.parse::<header::HeaderName>().is_ok()).map(|header| (header, &value[name])),
            );
            walk(property, &value[name], found);
        }
    }
    let mut found = vec![("mcp-method".into(), method)];
    match method.as_str() {
        Some("tools/call" | "prompts/get") => found.push(("mcp-name".into(), &params["name"])),
        Some("resources/read") => found.push(("mcp-name".into(), &params["uri"])),
        _ => {}
    }
    walk(schema, &params["arguments"], &mut found);
    found
}

/// The headers to send with a request of the stateless revision.
pub fn headers(request: &Value, schema: &Value) -> Vec<(String, String)> {
    let version = (VERSION_HEADER.into(), &request["params"]["_meta"][VERSION_KEY]);
    let all = mirrored(&request["method"], &request["params"], schema).into_iter().chain([version]);
    all.filter_map(|(name, value)| Some((name, encode(value)?))).collect()
}

/// The Base64 text in a header of the form `=?base64?...?=`.
fn base64_part(header: &str) -> Option<&str> {
    header.strip_prefix(BASE64_HEADER_PREFIX)?.strip_suffix(BASE64_HEADER_SUFFIX)
}

fn encode(value: &Value) -> Option<String> {
    let is_plain = |text: &str| {
        text.bytes().all(|c| c.is_ascii_graphic() || c == b' ') && text.trim() == text && base64_part(text).is_none()
    };
    match value {
        Value::String(text) if is_plain(text) => Some(text.clone()),
        Value::String(text) => {
            Some(format!("{BASE64_HEADER_PREFIX}{}{BASE64_HEADER_SUFFIX}", BASE64_STANDARD.encode(text)))
        }
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Whether a header matches the value in the body. A value such as null must have no header.
pub fn agrees(header: Option<&header::HeaderValue>, value: &Value) -> bool {
    let Some(header) = header else { return encode(value).is_none() };
    let text = header.to_str().ok().and_then(|text| match base64_part(text) {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok(),
        None => Some(text.into()),
    });
    text.is_some_and(|text| match value {
        Value::String(own) => text == *own,
        Value::Number(own) => text.parse().is_ok_and(|number| canonical(&number) == canonical(own)),
        Value::Bool(own) => text.parse() == Ok(*own),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_are_mirrored_so_that_no_header_can_be_injected() {
        let schema = json!({"properties": {"a": {"properties": {"b": {"x-mcp-header": "Deep"}}}, "c": {"x-mcp-header": "a\nb"}}});
        let request =
            json!({"method": "tools/call", "params": {"name": "t", "arguments": {"a": {"b": "line1\nline2"}, "c": 1}}});
        let expected =
            [("mcp-method", "tools/call"), ("mcp-name", "t"), ("mcp-param-deep", "=?base64?bGluZTEKbGluZTI=?=")];
        assert_eq!(json!(headers(&request, &schema)), json!(expected));

        let says = |header: &str, value| agrees(Some(&header.parse().unwrap()), &value);
        assert!(says(expected[2].1, json!("line1\nline2")) && says("42.0", json!(42)) && agrees(None, &json!(null)));
        assert!(!says("a", json!("b")) && !says("a", json!(null)) && !agrees(None, &json!(true)));

        let number = |text| germline_protocol::json::parse(text).unwrap();
        assert!(says("1E400", number("10e399")) && !says("no number", number("1e400")));
        assert!(!says("100000000000000000000", number("100000000000000000001")));
    }
}
