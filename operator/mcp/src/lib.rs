//! What the gateway, the broker and the stdio bridge share of MCP's Streamable HTTP transport.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::{Response, header};
use http_body_util::BodyExt;
use serde_json::Value;

use germline_protocol::json::canonical;

/// The revision that has no handshake, and the last that has one.
pub const STATELESS: &str = "2026-07-28";
pub const HANDSHAKE: &str = "2025-11-25";

pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
pub const LEVEL_KEY: &str = "io.modelcontextprotocol/logLevel";
pub const SERVER_INFO_KEY: &str = "io.modelcontextprotocol/serverInfo";

pub const VERSION_HEADER: &str = "mcp-protocol-version";
pub const SESSION_HEADER: &str = "mcp-session-id";
pub const ACCEPT: &str = "application/json, text/event-stream";

/// The headers that mirror a request of the stateless revision, each with the value in the body, which may be null.
/// `schema` is the `inputSchema` of the tool that it calls.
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

fn sentinel(header: &str) -> Option<&str> {
    header.strip_prefix("=?base64?")?.strip_suffix("?=")
}

fn encode(value: &Value) -> Option<String> {
    let is_plain = |text: &str| {
        text.bytes().all(|c| c.is_ascii_graphic() || c == b' ') && text.trim() == text && sentinel(text).is_none()
    };
    match value {
        Value::String(text) if is_plain(text) => Some(text.clone()),
        Value::String(text) => Some(format!("=?base64?{}?=", BASE64_STANDARD.encode(text))),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Whether a header, or the lack of one, says the same as the body.
pub fn agrees(header: Option<&header::HeaderValue>, value: &Value) -> bool {
    let Some(header) = header else { return encode(value).is_none() };
    let text = header.to_str().ok().and_then(|text| match sentinel(text) {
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

/// The messages of a reply: its body, or the data of its events. One over `limit` is the error `FileTooLarge`.
pub fn messages<B>(response: Response<B>, limit: usize) -> BoxStream<'static, io::Result<Vec<u8>>>
where
    B: hyper::body::Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
{
    let kind = response.headers().get(header::CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
    let unread = Arc::new(AtomicUsize::new(0));
    let counter = unread.clone();
    let chunks = response.into_body().into_data_stream().map(move |chunk| match chunk.map_err(io::Error::other)? {
        chunk if counter.fetch_add(chunk.len(), Ordering::Relaxed) + chunk.len() > limit => {
            Err(io::ErrorKind::FileTooLarge.into())
        }
        chunk => io::Result::Ok(chunk),
    });
    if !kind.is_some_and(|kind| kind.starts_with(b"text/event-stream")) {
        let whole =
            chunks.try_fold(Vec::new(), async |mut whole, chunk| Ok((whole.extend_from_slice(&chunk), whole).1));
        return futures::stream::once(whole).boxed();
    }
    let events = sse_stream::SseStream::from_bytes_stream(chunks).map(move |event| {
        match (event, unread.swap(0, Ordering::Relaxed)) {
            (Ok(event), _) => Ok(event.data.unwrap_or_default().into_bytes()),
            (Err(_), bytes) if bytes > limit => Err(io::ErrorKind::FileTooLarge.into()),
            (Err(error), _) => Err(io::Error::other(error.to_string())),
        }
    });
    events.try_filter(|data| std::future::ready(!data.is_empty())).boxed()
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
