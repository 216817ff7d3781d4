//! A call, from a gateway to a broker.

use std::collections::BTreeSet;

use germline_flow::{CatalogKind, Input};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::copying::CopyMethod;
use crate::evidence::CallStarted;
use crate::grant::{Grant, LIFE};
use crate::node::ServerId;
use crate::replay::Staging;

/// Stands for `Authorization` in a request that comes through the API server's proxy, which takes that header itself.
pub const PROXIED_AUTHORIZATION: &str = "x-germline-authorization";
/// Names the person for whom an account acts. RBAC must allow the account that.
pub const USER_HEADER: &str = "germline-user";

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
    pub subject: Subject,
    #[serde(deserialize_with = "crate::json::object")]
    pub arguments: Map<String, Value>,
    pub asker: CallerInfo,
    /// If set, one copy runs, no request of it leaves, and the result is a [`crate::replay::Transcript`].
    #[serde(deserialize_with = "Option::deserialize")]
    pub replay: Option<Staging>,
    pub grant: Grant,
}

impl Grant {
    /// A digest that ties a grant to the call's server, tool and caller, and to the questions that the caller can answer.
    pub fn subject_of(call: &Call) -> String {
        crate::digest(&(&call.server, &call.subject, &call.asker.identity, &call.asker.capabilities, &call.replay))
    }
}

/// The entry of the catalog that a call is about.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject {
    pub kind: CatalogKind,
    pub name: String,
    pub completes: bool,
}

impl Subject {
    pub fn tool(name: &str) -> Self {
        Self { kind: CatalogKind::Tool, name: name.into(), completes: false }
    }

    pub fn method(&self) -> &'static str {
        match self.kind {
            _ if self.completes => "completion/complete",
            CatalogKind::Tool => "tools/call",
            CatalogKind::Prompt => "prompts/get",
            CatalogKind::Resource => "resources/read",
        }
    }
}

/// What the broker needs in order to talk with a caller. Only `capabilities` and `answers` can reach a copy, as the
/// source `input`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CallerInfo {
    /// A digest of the caller's name, the same for all of their tokens.
    pub identity: String,
    /// A digest of the account that was authenticated. It equals `identity` unless the account acts for someone.
    pub account: String,
    /// The questions that the caller can answer.
    pub capabilities: BTreeSet<Input>,
    pub wants_progress: bool,
    /// The least severity of log messages, as an index of [`LEVELS`]. None are wanted if this is not set.
    #[serde(deserialize_with = "Option::deserialize")]
    pub level: Option<usize>,
    /// A digest of the caller's session, whose [`Control::Level`] replaces `level`.
    #[serde(deserialize_with = "Option::deserialize")]
    pub session: Option<String>,
    /// The key by which [`Control::Cancel`] finds the call.
    #[serde(deserialize_with = "Option::deserialize")]
    pub request: Option<String>,
    /// A question ends the stream, and the caller comes back with `resume`. Otherwise it sends a [`Control::Answer`].
    pub retries: bool,
    /// The handle of the question that `answers` are for.
    #[serde(deserialize_with = "Option::deserialize")]
    pub resume: Option<String>,
    #[serde(deserialize_with = "crate::json::object")]
    pub answers: Map<String, Value>,
}

pub const LEVELS: [&str; 8] = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

/// A JSON-RPC result or error.
pub type InputResponse = Result<Value, Value>;

/// What a caller of an earlier revision sends beside a call. Any gateway may get it, so the brokers hold the state.
#[derive(Serialize, Deserialize)]
pub enum Control {
    Answer {
        identity: String,
        handle: String,
        index: usize,
        #[serde(deserialize_with = "crate::json::result")]
        response: InputResponse,
    },
    Cancel {
        request: String,
    },
    Level {
        session: String,
        level: usize,
    },
}

/// One line of a call's stream. A server's JSON travels as text, so that the envelope adds nothing to its nesting.
#[derive(Serialize, Deserialize)]
pub enum CallEvent {
    /// It comes first, unless the call is refused or is a replay.
    Begun(Box<CallStarted>),
    /// The parameters of `notifications/progress`.
    Progress(String),
    /// The parameters of `notifications/message`.
    Log(String),
    /// Requests to the caller, as an object by key. The handle works once, and only for that caller.
    Ask {
        handle: String,
        requests: String,
    },
    Reply(CallReply),
}

#[derive(Serialize, Deserialize)]
pub enum CallReply {
    /// No copy has seen the call, so another node may take it.
    NotStarted(Refusal),
    Finished(CallAnswer),
}

#[derive(Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("no germline serves this tool just now")]
    NotServing,
    #[error("all copies are busy and {0} calls already wait; try again later, or raise spec.pool.max")]
    QueueFull(usize),
    #[error(
        "all copies are busy and no place is free for this caller among the {0} at which calls of this namespace wait; try again later"
    )]
    NamespaceQueueFull(usize),
    #[error(
        "no copy became free within {0} s; try again later, or raise spec.pool.warm, spec.pool.max or maxConcurrent"
    )]
    QueueTimeout(u64),
    #[error("no copy can be made: {0}")]
    Broken(String),
    #[error("{0}")]
    Policy(String),
    #[error(
        "the requestState is not one that waits for this caller and request: it is wrong, used or expired; the call that gave it may have had its effect, so {DO_NOT_RETRY}"
    )]
    UnknownHandle,
    /// The call may have run, so it must not be sent anywhere again.
    #[error("the grant has been used")]
    GrantUsed,
    #[error("the grant is not valid: it is for another call")]
    GrantMismatch,
    #[error("the grant is not valid: it has expired, or the clocks of two nodes differ by over {} s", LIFE.as_secs())]
    GrantExpired,
}

#[derive(Serialize, Deserialize)]
pub struct CallAnswer {
    pub outcome: Outcome,
    pub body: AnswerBody,
    pub copies: Vec<CopyUsed>,
    pub denied: Vec<Denied>,
    /// The oneWay sinks whose copies did not answer. What they were refused has no bearing on the result.
    pub one_way: Vec<String>,
    pub diverged: Vec<String>,
    /// Lines for the caller, to follow the result's content.
    pub notes: Vec<String>,
    /// For each copy, its [`crate::evidence::CopyRecord::sent`].
    pub sent: Vec<Option<String>>,
}

impl CallAnswer {
    pub fn new(outcome: Outcome, body: AnswerBody) -> Self {
        let (copies, denied, one_way, diverged, notes, sent) = Default::default();
        Self { outcome, body, copies, denied, one_way, diverged, notes, sent }
    }
}

#[derive(Serialize, Deserialize)]
pub enum AnswerBody {
    /// The server's result, as JSON text.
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

/// What a caller is told with [`Outcome::Indeterminate`].
pub const DO_NOT_RETRY: &str = "check before you retry";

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
    pub method: CopyMethod,
}

/// An entry of `_meta["germline.dev/denied"]`. A refused DNS question has only a host.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Denied {
    pub sink: Option<String>,
    pub method: Option<String>,
    pub host: String,
    pub path: Option<String>,
    pub reason: DenialReason,
}

/// Why a copy's request did not leave. Users see the variant's name in lower case.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr, thiserror::Error,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DenialReason {
    #[error("the host and port are not among the sink's endpoints")]
    Host,
    #[error("the path is outside the sink's endpoints")]
    Path,
    #[error("the method is not among the endpoint's")]
    Method,
    #[error("a redirect may not lead to another sink")]
    Redirect,
    #[error("the TLS server name, the Host header and the request's target disagree")]
    Mismatch,
    #[error("tunnels and upgrades are not allowed, except for WebSockets at an endpoint that allows POST")]
    Tunnel,
    #[error("the credential's place holds something other than the placeholder")]
    Credential,
    #[error("the call would send more than the chart's egress.maxSentMiB allows")]
    Size,
    #[error("the call would receive more than the chart's egress.maxReceivedMiB allows")]
    Received,
    #[error("the copy has too many connections open")]
    Connections,
    #[error("the host has no address that may be dialled")]
    Address,
    #[error("the sink cannot be reached")]
    Unreachable,
    #[error("the sink's certificate is not trusted")]
    Certificate,
}

impl DenialReason {
    pub fn name(self) -> &'static str {
        self.into()
    }
}
