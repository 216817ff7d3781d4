//! The error that a caller gets.

use http::StatusCode;
use rmcp::model::ErrorCode;
use serde_json::{Value, json};

pub struct McpError {
    /// Used only if the reply has not begun as a stream.
    pub status: StatusCode,
    /// The JSON-RPC error object. It is not rmcp's `ErrorData`, which would drop unknown fields of a server's error.
    pub error: Value,
}

impl McpError {
    pub fn new(status: StatusCode, code: ErrorCode, message: impl ToString) -> Self {
        Self { status, error: json!({"code": code, "message": message.to_string()}) }
    }

    /// A refusal whose cause is in the HTTP status.
    pub fn http(status: StatusCode, message: impl ToString) -> Self {
        Self::new(status, ErrorCode::INVALID_REQUEST, message)
    }

    pub fn malformed(code: ErrorCode, message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code, message)
    }

    pub fn invalid_params(message: impl ToString) -> Self {
        Self::new(StatusCode::OK, ErrorCode::INVALID_PARAMS, message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::OK, ErrorCode::INTERNAL_ERROR, message)
    }

    pub fn with_data(mut self, data: Value) -> Self {
        self.error["data"] = data;
        self
    }
}
