//! Relays MCP messages between stdin and stdout and a Streamable HTTP endpoint.
//!
//! The session belongs to the client, so its ids, handshake and fields must pass unchanged. rmcp cannot relay: its stdio
//! and HTTP transports parse every message into typed structs, which drop unknown fields.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use futures::StreamExt;
use futures::stream::BoxStream;
use germline_mcp::{SESSION_HEADER, VERSION_HEADER, VERSION_KEY};
use germline_protocol::call::MAX_REQUEST_BYTES;
use germline_protocol::json;
use http::{Response, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::task::{AbortHandle, JoinSet};

use super::gateway::{MAX_BYTES, describe_refusal};

pub type HeaderList = Vec<(String, String)>;

/// The HTTP side.
pub trait RelayTarget: Send + Sync + 'static {
    /// It starts the relay's own error messages.
    const NAME: &str;

    fn post(&self, message: &Value, headers: HeaderList) -> impl Future<Output = Result<RelayReply>> + Send;

    /// The tools, for a client that calls one which it has not listed.
    fn tools(&self) -> impl Future<Output = Vec<Value>> + Send;

    /// Runs before the client gets the response to its request.
    fn finish(&self, request: &Value, response: &mut Value) -> impl Future<Output = ()> + Send;
}

pub struct RelayReply {
    pub status: StatusCode,
    pub session: Option<String>,
    pub messages: BoxStream<'static, std::io::Result<Vec<u8>>>,
}

impl RelayReply {
    pub fn of<B>(response: Response<B>) -> Self
    where
        B: hyper::body::Body<Data = bytes::Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
    {
        let session = response.headers().get(SESSION_HEADER).and_then(|id| id.to_str().ok()).map(Into::into);
        Self { status: response.status(), session, messages: germline_mcp::messages(response, MAX_BYTES) }
    }
}

struct Relay<T> {
    server: T,
    /// The session id and protocol revision from the handshake, as headers.
    session: Mutex<HeaderList>,
    /// The input schema of each listed tool. It says which arguments a stateless call must repeat in headers.
    schemas: Mutex<HashMap<String, Value>>,
}

/// Returns when stdin has ended and every request has its response.
pub async fn run<T: RelayTarget>(server: T) -> Result<()> {
    let relay = Arc::new(Relay { server, session: Mutex::default(), schemas: Mutex::default() });
    let (mut stdin, mut tasks, mut running) =
        (BufReader::new(tokio::io::stdin()), JoinSet::new(), HashMap::<String, AbortHandle>::new());
    while let Some(line) = read_line(&mut stdin).await? {
        while tasks.try_join_next().is_some() {}
        running.retain(|_, task| !task.is_finished());
        let message = match line.as_deref().map(parse_line) {
            Some(Ok(Some(message))) => message,
            Some(Ok(None)) => continue,
            Some(Err(error)) => {
                write_error::<T>(None, -32700, &format!("the line is not JSON: {error}"))?;
                continue;
            }
            None => {
                write_error::<T>(
                    None,
                    -32600,
                    &format!("the message is larger than the limit of {} MiB", MAX_REQUEST_BYTES >> 20),
                )?;
                continue;
            }
        };
        if message["method"] == "notifications/cancelled" {
            // Without a session, a request is cancelled by closing its connection.
            running.remove(&message["params"]["requestId"].to_string()).inspect(|task| task.abort());
        }
        if is_handshake(&message) {
            // Later messages depend on these, so they must wait.
            relay.clone().relay(message).await?;
        } else {
            let id = message.get("method").and(message.get("id")).map(Value::to_string);
            let task = tasks.spawn(relay.clone().relay(message));
            running.extend(id.map(|id| (id, task)));
        }
    }
    while tasks.join_next().await.is_some() {}
    Ok(())
}

/// Whether the message sets a session up.
pub fn is_handshake(message: &Value) -> bool {
    matches!(message["method"].as_str(), Some("initialize" | "notifications/initialized" | "logging/setLevel"))
}

/// Gives `None` for a blank line.
fn parse_line(line: &[u8]) -> Result<Option<Value>> {
    let text = germline_text::decode(line).map_err(|error| anyhow!("it {error}"))?;
    Ok(Some(text.trim_ascii()).filter(|text| !text.is_empty()).map(json::parse).transpose()?)
}

/// Gives `None` at the end of stdin, and `Some(None)` for a line that is too long.
async fn read_line(stdin: &mut BufReader<tokio::io::Stdin>) -> Result<Option<Option<Vec<u8>>>> {
    let mut is_too_long = false;
    loop {
        let mut line = Vec::new();
        let length =
            stdin.take(MAX_REQUEST_BYTES as u64 + 1).read_until(b'\n', &mut line).await.context("cannot read stdin")?;
        is_too_long |= length > MAX_REQUEST_BYTES;
        if length <= MAX_REQUEST_BYTES || line.ends_with(b"\n") {
            return Ok((length > 0 || is_too_long).then(|| (!is_too_long).then_some(line)));
        }
    }
}

fn write(message: &Value) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    writeln!(stdout, "{message}").and_then(|()| stdout.flush()).context("cannot write to stdout")
}

fn write_error<T: RelayTarget>(id: Option<&Value>, code: i32, why: &str) -> Result<()> {
    write(&json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": format!("{}: {why}", T::NAME)}}))
}

impl<T: RelayTarget> Relay<T> {
    /// Forwards a message. If that fails, a request gets an error response.
    async fn relay(self: Arc<Self>, message: Value) -> Result<()> {
        let id = message.get("method").and(message.get("id"));
        match (self.forward(&message, id).await, id) {
            (Err(error), Some(_)) => write_error::<T>(id, -32603, &super::describe(&error))?,
            (Err(error), None) => eprintln!("error: {}", super::printable(&super::describe(&error))),
            (Ok(()), _) => {}
        }
        Ok(())
    }

    async fn headers(&self, message: &Value) -> HeaderList {
        if message["params"]["_meta"][VERSION_KEY].is_null() {
            return self.session.lock().clone();
        }
        let tool = message["params"]["name"].as_str().filter(|_| message["method"] == "tools/call");
        if tool.is_some_and(|name| !self.schemas.lock().contains_key(name)) {
            // If listing fails, the call fails for the same reason and reports it.
            self.remember_schemas(&self.server.tools().await);
        }
        germline_mcp::headers(
            message,
            &tool.and_then(|name| self.schemas.lock().get(name).cloned()).unwrap_or_default(),
        )
    }

    fn remember_schemas(&self, tools: &[Value]) {
        self.schemas
            .lock()
            .extend(tools.iter().filter_map(|tool| Some((tool["name"].as_str()?.into(), tool["inputSchema"].clone()))));
    }

    /// Posts a message, and writes what comes back to stdout. `id` is set if the message is a request.
    async fn forward(&self, message: &Value, id: Option<&Value>) -> Result<()> {
        let RelayReply { status, session, messages: mut replies } =
            self.server.post(message, self.headers(message).await).await?;
        let cut_off = "the connection ended before the response, and the request may have had its effect";
        let mut mistake = None;
        while let Some(body) = replies.next().await {
            let body = match body {
                // It may be only a notification.
                Err(error) if error.kind() == std::io::ErrorKind::FileTooLarge && mistake.is_none() => {
                    mistake = Some(format!("the answer has more than {} MiB", MAX_BYTES >> 20));
                    continue;
                }
                Ok(body) if body.is_empty() => break,
                body => body.with_context(|| mistake.clone().unwrap_or(cut_off.into()))?,
            };
            let mut reply = json::parse(&body).or_else(|_| json::parse(json::repair(&body))).unwrap_or_default();
            if !reply.is_object() && status.is_success() {
                mistake = Some(format!("the answer is not valid JSON: {}", json::describe_mistake(&body)));
                continue;
            }
            let is_last = id.is_some() && reply.get("id") == id && reply.get("method").is_none();
            if !is_last && !status.is_success() {
                bail!(describe_refusal(status, &body));
            }
            if let (Some(revision), true) =
                (reply["result"]["protocolVersion"].as_str(), message["method"] == "initialize")
            {
                let session = session.iter().map(|id| (SESSION_HEADER.into(), id.clone()));
                *self.session.lock() = session.chain([(VERSION_HEADER.into(), revision.into())]).collect();
            } else if let (Some(tools), true) = (reply["result"]["tools"].as_array(), message["method"] == "tools/list")
            {
                self.remember_schemas(tools);
            }
            if is_last {
                self.server.finish(message, &mut reply).await;
            }
            write(&reply)?;
            if is_last {
                return Ok(());
            }
        }
        match id {
            _ if !status.is_success() => bail!("{status}"),
            Some(_) => bail!(mistake.unwrap_or(cut_off.into())),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_may_have_a_byte_order_mark_and_keeps_its_numbers() {
        let message = parse_line(b"\xef\xbb\xbf{\"id\": 100000000000000000001}\r\n").unwrap().unwrap();
        assert_eq!(message.to_string(), r#"{"id":100000000000000000001}"#);
        assert!(parse_line(b" \r\n").unwrap().is_none() && parse_line(b"{").is_err() && parse_line(b"\xff").is_err());
    }
}
