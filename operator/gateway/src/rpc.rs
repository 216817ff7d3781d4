//! The form of a caller's messages, and the errors that the specification names for each fault.

use std::collections::BTreeSet;

use germline_flow::Input;
use germline_mcp::{CAPABILITIES_KEY, LEVEL_KEY, STATELESS, VERSION_HEADER, VERSION_KEY};
use germline_protocol::call::{InputResponse, LEVELS};
use http::{HeaderMap, StatusCode};
use rmcp::model::{ErrorCode, ProtocolVersion};
use serde_json::{Value, json};

/// Assumed for a request that names no revision. It is the only one with batches.
pub const UNSTATED: &str = "2025-03-26";

pub fn revisions() -> impl Iterator<Item = &'static str> {
    ProtocolVersion::KNOWN_VERSIONS.iter().rev().map(ProtocolVersion::as_str).filter(|revision| *revision <= STATELESS)
}

/// A JSON-RPC error, with the HTTP status for it if no reply has begun.
pub struct Error {
    pub status: StatusCode,
    pub error: Value,
}

impl Error {
    pub fn new(status: StatusCode, code: ErrorCode, message: impl ToString) -> Self {
        Self { status, error: json!({"code": code, "message": message.to_string()}) }
    }

    pub fn malformed(code: ErrorCode, message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code, message)
    }

    pub fn params(message: impl ToString) -> Self {
        Self::new(StatusCode::OK, ErrorCode::INVALID_PARAMS, message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::OK, ErrorCode::INTERNAL_ERROR, message)
    }

    pub fn with(mut self, data: Value) -> Self {
        self.error["data"] = data;
        self
    }
}

pub enum Message {
    Request(Request),
    Notification { method: String, params: Value },
    Response { id: Value, response: InputResponse },
}

pub struct Request {
    pub id: Value,
    pub method: String,
    /// An object.
    pub params: Value,
    /// It is of the revision that has no handshake.
    pub is_stateless: bool,
}

pub fn parse(body: &[u8]) -> Result<Value, Error> {
    germline_protocol::json::parse(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)).map_err(
        |error| match error.to_string() {
            text if text.starts_with("recursion limit") => {
                Error::malformed(ErrorCode::PARSE_ERROR, "the body is nested more than 128 deep")
            }
            text => Error::malformed(ErrorCode::PARSE_ERROR, format!("the body is not JSON: {text}")),
        },
    )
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

impl Message {
    pub fn read(message: Value, headers: &HeaderMap) -> Result<Self, Error> {
        let invalid = |why| Err(Error::malformed(ErrorCode::INVALID_REQUEST, why));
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
                Request::check(id, method, params, headers).map(Self::Request)
            }
            (None, Some(id), Some(result), None) => Ok(Self::Response { id, response: Ok(result) }),
            (None, Some(id), None, Some(error)) if error.is_object() => Ok(Self::Response { id, response: Err(error) }),
            _ => invalid("a message needs a method that is a string, or else an id with a result or an error"),
        }
    }
}

impl Request {
    fn check(id: Value, method: String, params: Value, headers: &HeaderMap) -> Result<Self, Error> {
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
            return Err(
                Error::malformed(ErrorCode::UNSUPPORTED_PROTOCOL_VERSION, "Unsupported protocol version").with(data)
            );
        }
        let is_stateless = header == Some(STATELESS) && (method != "initialize" || meta.get(VERSION_KEY).is_some());
        if is_stateless && !(meta[VERSION_KEY].is_string() && meta[CAPABILITIES_KEY].is_object()) {
            return Err(Error::malformed(
                ErrorCode::INVALID_PARAMS,
                format!("_meta needs {VERSION_KEY} and {CAPABILITIES_KEY}"),
            ));
        }
        let request = Self { id, method, params, is_stateless };
        request.check_headers(headers, &Value::Null).map(|()| request)
    }

    /// `schema` is that of the tool which is called, once that is known.
    pub fn check_headers(&self, headers: &HeaderMap, schema: &Value) -> Result<(), Error> {
        let method = Value::from(&*self.method);
        let agrees = |name: &String, value| {
            headers.get_all(name).iter().count() <= 1 && germline_mcp::agrees(headers.get(name), value)
        };
        let mirrored = germline_mcp::mirrored(&method, &self.params, schema).into_iter().filter(|_| self.is_stateless);
        { mirrored }.find(|(name, value)| !agrees(name, value)).map_or(Ok(()), |(name, _)| Err(mismatch(&name)))
    }

    pub fn text(&self, field: &str) -> Result<&str, Error> {
        self.params[field].as_str().ok_or_else(|| Error::params(format!("{field} must be a string")))
    }

    /// The level of log messages that a stateless request asks for.
    pub fn level(&self) -> Result<Option<usize>, Error> {
        self.params["_meta"].get(LEVEL_KEY).map(level).transpose()
    }

    pub fn not_found(&self) -> Error {
        let status = if self.is_stateless { StatusCode::NOT_FOUND } else { StatusCode::OK };
        Error::new(status, ErrorCode::METHOD_NOT_FOUND, format!("Method not found: {}", self.method))
    }
}

fn mismatch(header: &str) -> Error {
    Error::malformed(
        ErrorCode::HEADER_MISMATCH,
        format!("Header mismatch: {header} is missing, or disagrees with the body"),
    )
}

pub fn level(name: &Value) -> Result<usize, Error> {
    LEVELS
        .iter()
        .position(|level| name == level)
        .ok_or_else(|| Error::params(format!("a log level is one of {}", LEVELS.join(", "))))
}

/// The questions that a client with these capabilities can answer. Elicitation counts only with forms.
pub fn inputs(capabilities: &Value) -> BTreeSet<Input> {
    let has = |kind: &Input| {
        capabilities[kind.name()]
            .as_object()
            .is_some_and(|modes| !modes.contains_key("url") || modes.contains_key("form"))
    };
    Input::ALL.into_iter().filter(has).collect()
}
