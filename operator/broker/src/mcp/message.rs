//! Parses a server's message, within the limits that both transports enforce.

use germline_mcp::client::JsonMessage;
use germline_protocol::call::{MAX_RESULT_BYTES, MAX_VALUES, count_values};
use germline_protocol::json::{parse_object, repair};
use memchr::memmem;
use serde::de::IgnoredAny;
use serde_json::Value;

/// The most that a server may write between two requests to it. Its messages and its stderr are counted separately.
pub const MAX_OUTPUT: usize = 256 << 20;

/// How much of each end of a broken message is searched for its keys.
const HEAD_BYTES: usize = 1024;
/// JSON-RPC's code for a request that could not be parsed.
const PARSE_ERROR: i64 = -32700;

/// Why no message could be read. Each text continues a sentence that begins "the server".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TransportError {
    #[error("closed its stdin, stdout or connection")]
    Closed,
    #[error("wrote a message of more than {} MiB", MAX_RESULT_BYTES >> 20)]
    TooLarge,
    #[error("wrote more than {} MiB to stdout", MAX_OUTPUT >> 20)]
    StdoutFlood,
    #[error("wrote more than {} MiB in HTTP replies", MAX_OUTPUT >> 20)]
    HttpFlood,
    #[error("wrote a message that is nested more than 127 deep")]
    TooDeep,
    #[error("wrote a message of more than {MAX_VALUES} JSON values")]
    TooManyValues,
    #[error("gave an answer that is not valid JSON: {0}")]
    Malformed(String),
    #[error("could not parse the request, as happens to a server that takes each read of stdin for a whole message")]
    RequestUnparsed,
    #[error("ended its HTTP session")]
    SessionEnded,
    #[error("sent HTTP {0} with no MCP response (see spec.transport.http)")]
    NoResponse(http::StatusCode),
}

impl TransportError {
    /// Whether the server can still answer other requests.
    pub fn is_of_one_response(&self) -> bool {
        matches!(self, Self::Malformed(_) | Self::NoResponse(_))
    }
}

/// Gives `None` if the text is not a JSON object. A broken character in a string becomes U+FFFD.
pub fn parse(text: &[u8]) -> Result<Option<JsonMessage>, TransportError> {
    if count_values(text) > MAX_VALUES {
        return Err(TransportError::TooManyValues);
    }
    // Skipping over JSON checks its grammar, but neither the characters in its strings nor its depth.
    let is_grammatical = || !serde_json::from_slice::<IgnoredAny>(text).is_err_and(|error| error.is_syntax());
    match parse_object(text) {
        Err(error) if error.is_syntax() && is_grammatical() => match parse_object(repair(text)) {
            Err(error) if error.is_syntax() => Err(TransportError::TooDeep),
            parsed => Ok(parsed.ok()),
        },
        parsed => Ok(parsed.ok()),
    }
}

/// Whether an object is JSON-RPC, and not a line of a JSON log.
pub fn is_message(object: &JsonMessage) -> bool {
    let has_id = object.get("id").is_some_and(|id| !id.is_null());
    object.get("method").is_some_and(Value::is_string)
        || (has_id && ["jsonrpc", "result", "error"].iter().any(|key| object.contains_key(*key)))
}

/// Whether an object is the error for a request that could not be parsed, and whose id is therefore unknown.
pub fn is_parse_error(object: &JsonMessage) -> bool {
    object.contains_key("jsonrpc")
        && object.get("id").is_none_or(Value::is_null)
        && object.get("error").is_some_and(|error| error["code"] == PARSE_ERROR)
}

/// What follows each place where `key` is a key, in JSON or as Python prints a dictionary.
fn after_key<'a>(text: &'a [u8], key: &'static str) -> impl Iterator<Item = &'a [u8]> {
    memmem::find_iter(text, key).filter_map(move |at| {
        let quote = text[..at].last().filter(|quote| b"\"'".contains(quote))?;
        Some(text[at + key.len()..].strip_prefix(&[*quote])?.trim_ascii_start().strip_prefix(b":")?.trim_ascii_start())
    })
}

/// For text that cannot be parsed: whether it starts like a response, or like any other message. `None` if neither.
pub fn starts_as_response(text: &[u8]) -> Option<bool> {
    let head = &text[..text.len().min(HEAD_BYTES)];
    let keys = [("result", true), ("error", true), ("method", false), ("params", false)];
    let found =
        keys.into_iter().filter_map(|(key, is_response)| Some((after_key(head, key).next()?.len(), is_response)));
    found.max().map(|(_, is_response)| is_response)
}

/// Whether text that cannot be parsed is meant as the response with this id.
pub fn answers(text: &[u8], id: i64) -> bool {
    let has_id = |value: &[u8]| {
        let digits = value.iter().skip_while(|c| b"\"'".contains(c)).take_while(|c| c.is_ascii_digit());
        digits.copied().eq(id.to_string().bytes())
    };
    let mut ends = [&text[..text.len().min(HEAD_BYTES)], &text[text.len().saturating_sub(HEAD_BYTES)..]].into_iter();
    starts_as_response(text) == Some(true) && ends.any(|end| after_key(end, "id").any(has_id))
}

/// Whether a message to the server needs a response.
pub fn is_request(message: &Value) -> bool {
    message.get("method").is_some() && message.get("id").is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn broken_characters_are_replaced() {
        let text = |json: &[u8]| parse(json).unwrap().unwrap()["a"].clone();
        assert_eq!(text(br#"{"a": "\ud83d \ud83d\ude00 \\ud83d \ude00"}"#), "\u{fffd} \u{1f600} \\ud83d \u{fffd}");
        assert_eq!(text(b"{\"a\": \"\xff\"}"), "\u{fffd}");
    }

    #[test]
    fn text_that_is_not_a_json_object_is_no_message() {
        let braces = "{".repeat(200);
        for text in ["", "[1]", "{'a': 1}", r#"{"a": 1,}"#, r#"{"a": 1} x"#, r#"{"a": "\ud83d"#, r#"{"a": -"#, &braces]
        {
            assert_eq!(parse(text.as_bytes()), Ok(None), "{text}");
        }
    }

    #[test]
    fn depth_and_the_number_of_values_are_limited() {
        let nested = |depth| format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
        assert!(parse(nested(127).as_bytes()).unwrap().is_some());
        assert_eq!(parse(nested(128).as_bytes()), Err(TransportError::TooDeep));
        assert_eq!(parse(r#"{"a":"#.repeat(200).as_bytes()), Err(TransportError::TooDeep));
        let wide = format!(r#"{{"a":[{}0]}}"#, "0,".repeat(MAX_VALUES));
        assert_eq!(parse(wide.as_bytes()), Err(TransportError::TooManyValues));
    }
}
