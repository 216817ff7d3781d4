//! Parses a caller's JSON-RPC messages.

use std::collections::BTreeSet;

use germline_flow::Input;
use germline_mcp::{CAPABILITIES_KEY, LEVEL_KEY, STATELESS, VERSION_HEADER, VERSION_KEY};
use germline_protocol::call::{InputResponse, LEVELS};
use http::{HeaderMap, StatusCode};
use rmcp::model::{ErrorCode, ProtocolVersion};
use serde_json::{Value, json};

use super::error::McpError;

/// The only revision that has batches. A request that names no revision is assumed to use it.
pub const BATCH_REVISION: &str = "2025-03-26";

pub fn revisions() -> impl Iterator<Item = &'static str> {
    ProtocolVersion::KNOWN_VERSIONS.iter().rev().map(ProtocolVersion::as_str).filter(|revision| *revision <= STATELESS)
}

pub enum CallerMessage {
    Request(CallerRequest),
    Notification { method: String, params: Value },
    Response { id: Value, response: InputResponse },
}

pub struct CallerRequest {
    pub id: Value,
    pub method: String,
    /// Always an object.
    pub params: Value,
    /// Whether it uses the 2026-07-28 revision, which has no handshake and no sessions.
    pub is_stateless: bool,
}

pub fn parse(body: &str) -> Result<Value, McpError> {
    germline_protocol::json::parse(body).map_err(|error| {
        McpError::malformed(
            ErrorCode::PARSE_ERROR,
            format!("the body is not JSON, or is nested more than 128 deep: {error}"),
        )
    })
}

/// The message's id, if it has one of a valid kind.
pub fn id_of(message: &Value) -> Option<Value> {
    let is_integer = |id: &Value| id.as_number().is_some_and(|id| !id.as_str().contains(['.', 'e']));
    message.get("id").filter(|id| id.is_string() || is_integer(id)).cloned()
}

pub fn response(id: Option<Value>, response: InputResponse) -> Value {
    let outcome = response.map_or_else(|error| ("error", error), |result| ("result", result));
    [("jsonrpc", "2.0".into())].into_iter().chain(id.map(|id| ("id", id))).chain([outcome]).collect()
}

pub fn notification(method: &str, params: Value) -> Value {
    Value::from_iter([("jsonrpc", "2.0".into()), ("method", method.into()), ("params", params)])
}

impl CallerMessage {
    pub fn read(message: Value, headers: &HeaderMap) -> Result<Self, McpError> {
        let invalid = |why| Err(McpError::malformed(ErrorCode::INVALID_REQUEST, why));
        let (id, is_json_rpc) = (id_of(&message), message["jsonrpc"] == "2.0");
        let (Value::Object(mut fields), true) = (message, is_json_rpc) else {
            return invalid("the body must be one object with \"jsonrpc\": \"2.0\"");
        };
        if id.is_none() && fields.contains_key("id") {
            return invalid("an id must be a string or an integer");
        }
        let params = fields.remove("params").filter(|params| !params.is_null()).unwrap_or_else(|| json!({}));
        match (fields.remove("method"), id, fields.remove("result"), fields.remove("error")) {
            (Some(Value::String(_)), ..) if !params.is_object() => invalid("params must be an object"),
            (Some(Value::String(method)), None, ..) => Ok(Self::Notification { method, params }),
            (Some(Value::String(method)), Some(id), ..) => {
                CallerRequest::check(id, method, params, headers).map(Self::Request)
            }
            (None, Some(id), Some(result), None) => Ok(Self::Response { id, response: Ok(result) }),
            (None, Some(id), None, Some(error)) if error.is_object() => Ok(Self::Response { id, response: Err(error) }),
            _ => invalid("a message needs a method that is a string, or else an id with a result or an error"),
        }
    }
}

impl CallerRequest {
    fn check(id: Value, method: String, params: Value, headers: &HeaderMap) -> Result<Self, McpError> {
        let header = headers.get(VERSION_HEADER).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let (meta, header) = (&params["_meta"], header.as_deref());
        if meta.get(VERSION_KEY).is_some_and(|stated| stated.is_string() && stated.as_str() != header) {
            return Err(mismatch(VERSION_HEADER));
        }
        // A handshake negotiates its revision.
        if let Some(unknown) =
            header.filter(|header| method != "initialize" && !revisions().any(|known| known == *header))
        {
            let data = json!({"supported": revisions().collect::<Vec<_>>(), "requested": unknown});
            return Err(McpError::malformed(ErrorCode::UNSUPPORTED_PROTOCOL_VERSION, "Unsupported protocol version")
                .with_data(data));
        }
        let is_stateless = header == Some(STATELESS) && (method != "initialize" || meta.get(VERSION_KEY).is_some());
        if is_stateless && !(meta[VERSION_KEY].is_string() && meta[CAPABILITIES_KEY].is_object()) {
            return Err(McpError::malformed(
                ErrorCode::INVALID_PARAMS,
                format!("_meta needs {VERSION_KEY} and {CAPABILITIES_KEY}"),
            ));
        }
        let request = Self { id, method, params, is_stateless };
        request.check_headers(headers, &Value::Null).map(|()| request)
    }

    /// `schema` is that of the tool which is called, once that is known.
    pub fn check_headers(&self, headers: &HeaderMap, schema: &Value) -> Result<(), McpError> {
        let method = Value::from(&*self.method);
        let agrees = |name: &String, value| {
            headers.get_all(name).iter().count() <= 1 && germline_mcp::agrees(headers.get(name), value)
        };
        let mirrored = germline_mcp::mirrored(&method, &self.params, schema).into_iter().filter(|_| self.is_stateless);
        { mirrored }.find(|(name, value)| !agrees(name, value)).map_or(Ok(()), |(name, _)| Err(mismatch(&name)))
    }

    pub fn text(&self, field: &str) -> Result<&str, McpError> {
        self.params[field].as_str().ok_or_else(|| McpError::invalid_params(format!("{field} must be a string")))
    }

    /// The level of log messages that a stateless request asks for.
    pub fn level(&self) -> Result<Option<usize>, McpError> {
        self.params["_meta"].get(LEVEL_KEY).map(level).transpose()
    }

    pub fn not_found(&self) -> McpError {
        let status = if self.is_stateless { StatusCode::NOT_FOUND } else { StatusCode::OK };
        McpError::new(status, ErrorCode::METHOD_NOT_FOUND, format!("Method not found: {}", self.method))
    }
}

fn mismatch(header: &str) -> McpError {
    McpError::malformed(
        ErrorCode::HEADER_MISMATCH,
        format!("Header mismatch: {header} is missing, or disagrees with the body"),
    )
}

/// Returns the index of a log level in [`LEVELS`].
pub fn level(name: &Value) -> Result<usize, McpError> {
    LEVELS
        .iter()
        .position(|level| name == level)
        .ok_or_else(|| McpError::invalid_params(format!("a log level is one of {}", LEVELS.join(", "))))
}

/// The kinds of input that a client with these capabilities can provide. Elicitation counts only if it supports forms.
pub fn supported_inputs(capabilities: &Value) -> BTreeSet<Input> {
    let has = |kind: &Input| {
        capabilities[kind.name()]
            .as_object()
            .is_some_and(|modes| !modes.contains_key("url") || modes.contains_key("form"))
    };
    Input::ALL.into_iter().filter(has).collect()
}
