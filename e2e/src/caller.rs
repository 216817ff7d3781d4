//! A plain MCP client of the gateway, which shows what is on the wire.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::Uri;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::cluster::variable;
use crate::{items, text};

type Connection = SendRequest<Full<Bytes>>;

/// Keeps its connection between requests. Dropping it in the middle of a call cancels the call.
pub struct Caller {
    uri: Uri,
    headers: Vec<(&'static str, String)>,
    connection: Option<Connection>,
}

/// A tool's result.
#[derive(Debug)]
pub struct Answer(pub Value);

impl Caller {
    /// A caller of this path who may invoke every server.
    pub fn new(path: &str) -> Result<Self> {
        let headers = vec![("authorization", format!("Bearer {}", variable("GERMLINE_TOKEN")?))];
        Ok(Self { uri: format!("{}{path}", variable("GERMLINE_URL")?).parse()?, headers, connection: None })
    }

    /// Replaces a header.
    pub fn with(mut self, name: &'static str, value: &str) -> Self {
        self.headers.retain(|(other, _)| *other != name);
        self.headers.push((name, value.trim().into()));
        self
    }

    /// The HTTP status and the body.
    pub async fn post(&mut self, body: String) -> Result<(u16, String)> {
        let mut connection = match self.connection.take().filter(|connection| !connection.is_closed()) {
            Some(connection) => connection,
            None => connect(&self.uri).await?,
        };
        let mut request = http::Request::post(self.uri.path())
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream")
            .header("mcp-protocol-version", "2025-11-25");
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        let response = exchange(&mut connection, &self.uri, request, body).await?;
        self.connection = Some(connection);
        Ok(response)
    }

    /// The result of a request. An HTTP or JSON-RPC error is an error that starts with the status.
    pub async fn request(&mut self, method: &str, params: Value) -> Result<Value> {
        let (status, body) =
            self.post(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string()).await?;
        let mut response: Value = serde_json::from_str(&body).unwrap_or_default();
        ensure!(status == 200 && response["result"].is_object(), "{status} {body}");
        Ok(response["result"].take())
    }

    pub async fn tools(&mut self) -> Result<Vec<String>> {
        Ok(items(&self.request("tools/list", json!({})).await?["tools"])
            .iter()
            .map(|tool| text(&tool["name"]))
            .collect())
    }

    pub async fn call(&mut self, tool: &str, arguments: Value) -> Result<Answer> {
        Ok(Answer(self.request("tools/call", json!({"name": tool, "arguments": arguments})).await?))
    }

    /// Has the probe run this Python.
    pub async fn run(&mut self, code: &str) -> Result<Answer> {
        self.call("run", json!({"code": code})).await
    }
}

impl Answer {
    pub fn text(&self) -> String {
        text(&self.0["content"][0]["text"])
    }

    /// The text of a successful result, as JSON.
    pub fn json(&self) -> Result<Value> {
        ensure!(self.outcome() == "ok", "the call did not succeed: {}", self.0);
        serde_json::from_str(&self.text()).with_context(|| format!("not JSON: {}", self.0))
    }

    /// The value of `_meta["germline.dev/KEY"]`.
    pub fn meta(&self, key: &str) -> &Value {
        &self.0["_meta"][format!("germline.dev/{key}")]
    }

    pub fn outcome(&self) -> String {
        text(self.meta("outcome"))
    }

    /// The pod of the first copy.
    pub fn pod(&self) -> String {
        text(&self.meta("copies")[0]["pod"])
    }

    /// The reasons of the refused requests.
    pub fn denied(&self) -> Vec<String> {
        items(self.meta("denied")).iter().map(|denied| text(&denied["reason"])).collect()
    }
}

pub(crate) async fn connect(uri: &Uri) -> Result<Connection> {
    let stream = TcpStream::connect((uri.host().context("no host")?, uri.port_u16().unwrap_or(80))).await?;
    stream.set_nodelay(true)?;
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

pub(crate) async fn exchange(
    connection: &mut Connection,
    uri: &Uri,
    request: http::request::Builder,
    body: String,
) -> Result<(u16, String)> {
    connection.ready().await?;
    let request = request.header("host", uri.authority().context("no host")?.as_str()).body(body.into())?;
    let (head, body) = connection.send_request(request).await?.into_parts();
    Ok((head.status.as_u16(), String::from_utf8_lossy(&body.collect().await?.to_bytes()).into()))
}
