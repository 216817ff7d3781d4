//! JSON-RPC with a confined process.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use germline_mcp::VERSION_HEADER;
use germline_protocol::call::{InputResponse, MAX_RESULT_BYTES, MAX_VALUES, count_values};
use germline_protocol::node::HttpListener;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio_util::task::AbortOnDropHandle;

use crate::cloner::PodLease;
use crate::mcp::http_transport::Web;
use crate::mcp::stdio::Stdio;

/// How much of the end of stderr is kept.
const STDERR_BYTES: usize = 4096;
/// The most that a process may write to stdout or in HTTP replies, and again to stderr, between two requests to it.
pub const MAX_OUTPUT: usize = 256 << 20;

pub type Message = serde_json::Map<String, Value>;

pub struct Process {
    transport: Transport,
    stderr: Stderr,
    draining: AbortOnDropHandle<()>,
    last_id: u64,
    /// The revision of its handshake, if it had one.
    pub revision: Option<String>,
}

enum Transport {
    Stdio(Stdio),
    /// With its stdin, which stays open because some servers end with it.
    Web {
        web: Web,
        _stdin: OwnedFd,
        is_listening: bool,
    },
}

/// Where the conversation with a germline stood, so that a restored copy can go on from there.
#[derive(Clone, Default)]
pub struct Memory {
    last_id: u64,
    revision: Option<String>,
    session: Option<http::HeaderValue>,
}

/// What a process says.
pub enum Heard {
    /// To the latest request.
    Response(InputResponse),
    Request {
        id: Value,
        method: String,
        params: Value,
    },
    Notification {
        method: String,
        params: Value,
    },
}

/// The end of what a process wrote to stderr. A copy's holds data once it has a call.
#[derive(Clone, Default)]
pub struct Stderr(Arc<Mutex<VecDeque<u8>>>, Arc<AtomicUsize>);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("closed its stdin, stdout or connection")]
    Closed,
    #[error("wrote a message of more than {} MiB", MAX_RESULT_BYTES >> 20)]
    TooLarge,
    #[error("wrote more than {limit} MiB {0}", limit = MAX_OUTPUT >> 20)]
    TooMuch(&'static str),
    #[error("wrote a message that is nested more than 128 deep")]
    TooDeep,
    #[error("wrote a message of more than {MAX_VALUES} JSON values")]
    TooMany,
    #[error("ended its HTTP session")]
    SessionEnded,
    #[error("sent HTTP {0} with no MCP response (see spec.transport.http)")]
    NoResponse(http::StatusCode),
}

impl Stderr {
    async fn drain(self, mut pipe: pipe::Receiver) {
        let mut chunk = [0; STDERR_BYTES];
        while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
            let mut tail = self.0.lock();
            let excess = (tail.len() + length).saturating_sub(STDERR_BYTES);
            tail.drain(..excess);
            tail.extend(&chunk[..length]);
            if self.1.fetch_add(length, Relaxed) > MAX_OUTPUT {
                *tail = format!("Germline closed it after {} MiB", MAX_OUTPUT >> 20).into_bytes().into();
                return;
            }
        }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.0.lock().make_contiguous()).trim().into()
    }

    /// The text as the end of a message.
    pub fn suffix(&self) -> String {
        Some(self.text())
            .filter(|text| !text.is_empty())
            .map(|text| format!("; its stderr:\n{text}"))
            .unwrap_or_default()
    }
}

impl Process {
    pub fn new(
        [stdin, stdout, stderr]: [OwnedFd; 3],
        lease: &PodLease,
        http: Option<&HttpListener>,
        memory: Memory,
    ) -> io::Result<Self> {
        let (mut logs, tail) = (vec![pipe::Receiver::from_owned_fd(stderr)?], Stderr::default());
        let transport = match http {
            None => Transport::Stdio(Stdio::new(stdin, stdout)?),
            Some(http) => {
                logs.push(pipe::Receiver::from_owned_fd(stdout)?);
                Transport::Web {
                    web: Web::new(lease.channel(), http.clone(), memory.session),
                    _stdin: stdin,
                    is_listening: false,
                }
            }
        };
        let drains = futures::future::join_all(logs.into_iter().map(|pipe| tail.clone().drain(pipe)));
        let draining = AbortOnDropHandle::new(tokio::spawn(async move { drop(drains.await) }));
        Ok(Self { transport, stderr: tail, draining, last_id: memory.last_id, revision: memory.revision })
    }

    pub fn memory(&self) -> Memory {
        let session = if let Transport::Web { web, .. } = &self.transport { web.session() } else { None };
        Memory { last_id: self.last_id, revision: self.revision.clone(), session }
    }

    pub fn stderr(&self) -> Stderr {
        self.stderr.clone()
    }

    /// All of stderr's end, once the process has been stopped.
    pub async fn last_words(mut self) -> Stderr {
        let _ = tokio::time::timeout(Duration::from_millis(100), &mut self.draining).await;
        self.stderr
    }

    /// Closes its stdin. What it still writes is read for as long as the result lives, or it would block or get SIGPIPE.
    pub fn close_input(self) -> impl Send {
        let stdout = if let Transport::Stdio(stdio) = self.transport { Some(stdio.close_input()) } else { None };
        (self.draining, stdout.map(|stdout| AbortOnDropHandle::new(tokio::spawn(Stderr::default().drain(stdout)))))
    }

    /// Reads and drops what it says after its answer.
    pub async fn ignore(&mut self) -> std::convert::Infallible {
        while self.hear().await.is_ok() {}
        std::future::pending().await
    }

    pub fn is_alive(&self) -> bool {
        match &self.transport {
            Transport::Stdio(stdio) => stdio.is_alive(),
            Transport::Web { .. } => !self.draining.is_finished(),
        }
    }

    /// Waits until a process that has just started can be sent a message.
    pub async fn reachable(&self) -> Result<(), Error> {
        while let Transport::Web { web, .. } = &self.transport
            && !web.is_listening().await
        {
            self.is_alive().then_some(()).ok_or(Error::Closed)?;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    /// From now on, also hears what the process ties to no request.
    pub async fn listen(&mut self) {
        let headers = self.headers(&Value::Null, &Value::Null);
        if let Transport::Web { web, is_listening: is_listening @ false, .. } = &mut self.transport {
            web.listen(headers).await;
            *is_listening = true;
        }
    }

    fn headers(&self, message: &Value, schema: &Value) -> Vec<(String, String)> {
        match &self.revision {
            Some(revision) => vec![(VERSION_HEADER.into(), revision.clone())],
            None if message["method"] == "initialize" => Vec::new(),
            None => germline_mcp::headers(message, schema),
        }
    }

    fn send(&mut self, message: &Value, schema: &Value) {
        let headers = matches!(self.transport, Transport::Web { .. }).then(|| self.headers(message, schema));
        match &mut self.transport {
            Transport::Stdio(stdio) => stdio.send(message),
            Transport::Web { web, .. } => web.send(message, headers.unwrap_or_default()),
        }
    }

    /// Ends the handshake.
    pub async fn initialized(&mut self) {
        self.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}), &Value::Null);
        if let Transport::Web { web, is_listening, .. } = &mut self.transport {
            web.flush().await;
            *is_listening = false;
        }
    }

    /// Asks the process to give up the latest request.
    pub fn cancel(&mut self) {
        if let Transport::Web { web, .. } = &mut self.transport {
            web.abandon();
        }
        let params = json!({"requestId": self.last_id});
        self.send(&json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}), &Value::Null);
    }

    pub fn next_id(&self) -> u64 {
        self.last_id + 1
    }

    /// Sends a request. `schema` is that of the tool which it calls.
    pub fn begin(&mut self, method: &str, params: Value, schema: &Value) {
        self.last_id += 1;
        self.stderr.1.store(0, Relaxed);
        if let Transport::Stdio(stdio) = &mut self.transport {
            stdio.heard = 0;
        }
        let fields =
            [("jsonrpc", "2.0".into()), ("id", self.last_id.into()), ("method", method.into()), ("params", params)];
        self.send(&Value::from_iter(fields), schema);
    }

    pub fn respond(&mut self, id: Value, response: InputResponse) {
        let outcome = response.map_or_else(|error| ("error", error), |result| ("result", result));
        self.send(&Value::from_iter([("jsonrpc", "2.0".into()), ("id", id), outcome]), &Value::Null);
    }

    /// Refuses a request of the process, unless it is a ping.
    pub fn decline(&mut self, id: Value, method: &str) {
        let refusal =
            json!({"code": -32601, "message": "Method not found: see spec.input and the caller's capabilities"});
        self.respond(id, if method == "ping" { Ok(json!({})) } else { Err(refusal) });
    }

    /// Cancel safe.
    pub async fn hear(&mut self) -> Result<Heard, Error> {
        loop {
            let mut message = match &mut self.transport {
                Transport::Stdio(stdio) => stdio.receive().await?,
                Transport::Web { web, .. } => web.receive().await?,
            };
            // A line of a JSON log may have an id too.
            let is_response = message.contains_key("result") || message.contains_key("jsonrpc");
            let mut take = |key| message.remove(key).unwrap_or_default();
            return Ok(match (take("method"), take("id")) {
                (Value::String(method), Value::Null) => Heard::Notification { method, params: take("params") },
                // The response repeats the id, and may wait for long.
                (Value::String(method), id)
                    if id.as_number().map(|id| id.as_str()).or(id.as_str()).is_some_and(|id| id.len() <= 256) =>
                {
                    Heard::Request { id, method, params: take("params") }
                }
                (Value::Null, id) if is_response && id == self.last_id => Heard::Response(match take("error") {
                    Value::Null => Ok(take("result")),
                    error => Err(error),
                }),
                _ => continue,
            });
        }
    }

    /// A request during which the process can ask and tell nothing.
    pub async fn request(&mut self, method: &str, params: Value) -> Result<InputResponse, Error> {
        self.begin(method, params, &Value::Null);
        loop {
            match self.hear().await? {
                Heard::Response(response) => return Ok(response),
                Heard::Request { id, method, .. } => self.decline(id, &method),
                Heard::Notification { .. } => {}
            }
        }
    }
}

/// Gives nothing if the text is no JSON object.
pub fn parse(text: &[u8]) -> Result<Option<Message>, Error> {
    if count_values(text) > MAX_VALUES {
        return Err(Error::TooMany);
    }
    match germline_protocol::json::parse_object(text).map_err(|error| error.to_string()) {
        Ok(message) => Ok(Some(message)),
        Err(error) if error.starts_with("recursion limit") => Err(Error::TooDeep),
        Err(error) if ["surrogate", "hex escape", "unicode"].iter().any(|cause| error.contains(cause)) => {
            Ok(germline_protocol::json::parse_object(mend(&String::from_utf8_lossy(text))).ok())
        }
        Err(_) => Ok(None),
    }
}

/// Replaces escapes of lone surrogates, which JavaScript writes when it cuts a string inside a character.
fn mend(json: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let (mut output, mut rest) = (String::new(), json);
    while let Some(at) = rest.find('\\') {
        let escape = &rest[at..];
        let (length, is_lone) = match (unit(escape), escape.get(6..).and_then(unit)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (12, false),
            (Some(0xd800..0xe000), _) => (6, true),
            _ => (escape.ceil_char_boundary(2), false),
        };
        output.extend([&rest[..at], if is_lone { "\u{fffd}" } else { &escape[..length] }]);
        rest = &escape[length..];
    }
    output + rest
}
