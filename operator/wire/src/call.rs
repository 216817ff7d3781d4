//! A call, from a gateway to a broker.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::node::{Method, ServerId};
use crate::replay::Staging;

/// Stands for `Authorization` in a request that comes through the API server's proxy, which takes that header itself.
pub const PROXIED_AUTHORIZATION: &str = "x-germline-authorization";

/// The most that a caller may send in one request.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;

/// The most that a server may write in one message.
pub const MAX_RESULT_BYTES: usize = 32 << 20;

/// The most JSON values in either. A parsed value takes some 40 times the bytes of a short one.
pub const MAX_VALUES: usize = 500_000;

/// About how many values a JSON text holds, found without parsing it.
pub fn count_values(json: &[u8]) -> usize {
    let (mut count, mut in_string, mut bytes) = (0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            b',' | b'[' | b'{' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}

/// Nothing else of the caller's request passes the gateway. It has no `Debug`, so that it cannot be logged.
#[derive(Serialize, Deserialize)]
pub struct Call {
    pub server: ServerId,
    pub tool: String,
    pub arguments: Map<String, Value>,
    /// If set, one copy runs, no request of it leaves, and the result is a [`crate::replay::Transcript`].
    pub replay: Option<Staging>,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// No copy has seen the call, so another node may take it.
    NotStarted(Refusal),
    Finished(Answer),
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("no germline serves this tool just now")]
    NotServing,
    #[error("all copies are busy and {0} calls already wait; try again later, or raise spec.pool.max")]
    QueueFull(usize),
    #[error("no copy became free within {0} s; try again later, or raise spec.pool.warm or spec.pool.max")]
    QueueTimeout(u64),
    #[error("no copy can be made: {0}")]
    Broken(String),
    #[error("{0}")]
    Policy(String),
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub outcome: Outcome,
    pub body: Body,
    pub copies: Vec<CopyUsed>,
    pub denied: Vec<Denied>,
    pub diverged: Vec<String>,
    /// Lines for the caller, to follow the result's content.
    pub notes: Vec<String>,
}

impl Answer {
    pub fn new(outcome: Outcome, body: Body) -> Self {
        Self { outcome, body, copies: Vec::new(), denied: Vec::new(), diverged: Vec::new(), notes: Vec::new() }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Body {
    /// The server's result, as JSON text, so that the envelope adds nothing to its nesting.
    Result(String),
    /// The server's JSON-RPC error, likewise.
    Error(String),
    /// Why there is neither.
    Failure(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Ok,
    ToolError,
    Refused,
    Timeout,
    Cancelled,
    Failed,
    /// A sink may have acted, and no result is known.
    Indeterminate,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::ToolError => "tool_error",
            Self::Refused => "refused",
            Self::Timeout => "timeout",
            Self::Cancelled => "cancelled",
            Self::Failed => "failed",
            Self::Indeterminate => "indeterminate",
        }
    }
}

/// An entry of `_meta["germline.dev/copies"]`.
#[derive(Clone, Serialize, Deserialize)]
pub struct CopyUsed {
    pub sink: Option<String>,
    pub pod: String,
    pub method: Method,
}

/// An entry of `_meta["germline.dev/denied"]`. A refused DNS question has only a host.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Denied {
    pub sink: Option<String>,
    pub method: Option<String>,
    pub host: String,
    pub path: Option<String>,
    pub reason: String,
}
