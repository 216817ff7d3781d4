//! The error that a caller gets.

use http::StatusCode;
use rmcp::model::ErrorCode;
use serde_json::{Value, json};

use crate::auth::AuthError;

const GET_A_TOKEN: &str = "For a service account, get one with `kubectl create token SERVICE_ACCOUNT --audience germline`, or in a pod from a \
    projected serviceAccountToken volume with `audience: germline`, and send it as `Authorization: Bearer TOKEN`";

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

    pub fn unauthorized(why: impl std::fmt::Display) -> Self {
        Self::http(StatusCode::UNAUTHORIZED, format!("{why}. {GET_A_TOKEN}"))
    }

    pub fn with_data(mut self, data: Value) -> Self {
        self.error["data"] = data;
        self
    }
}

impl From<AuthError> for McpError {
    fn from(error: AuthError) -> Self {
        let unavailable = |why: &dyn std::fmt::Display| {
            tracing::warn!(%error, "cannot check a caller");
            let why = format!("the gateway cannot check the caller right now: {why}");
            Self::new(StatusCode::SERVICE_UNAVAILABLE, ErrorCode::INTERNAL_ERROR, why)
        };
        match &error {
            AuthError::Token(flaw) => Self::unauthorized(flaw),
            AuthError::OverBudget => Self::http(StatusCode::TOO_MANY_REQUESTS, &error),
            AuthError::NoLoginPolicy => unavailable(&error),
            _ => unavailable(&"the API server or the OIDC provider does not answer"),
        }
    }
}
