//! A plain MCP client of the gateway, which shows what is on the wire.

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use germline_mcp::{CAPABILITIES_KEY, HANDSHAKE, SESSION_HEADER, STATELESS, VERSION_HEADER, VERSION_KEY};
use http::{HeaderMap, Uri};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::cluster::variable;
use crate::http_client::{HttpConnection, connect, handshake};
use crate::{items, text};

/// Keeps its connection between requests. Dropping it in the middle of a call cancels the call.
pub struct TestClient {
    uri: Uri,
    headers: Vec<(String, String)>,
    connection: Option<HttpConnection>,
    /// Its capabilities, if it speaks the stateless revision.
    stateless: Option<Value>,
    /// The host to dial in place of the URL's, and the CA of its certificate.
    secure: Option<(String, String)>,
}

/// The messages of one reply, as they arrive.
pub struct Events {
    pub status: u16,
    pub headers: HeaderMap,
    messages: BoxStream<'static, io::Result<Vec<u8>>>,
}

/// A tool's result.
#[derive(Debug)]
pub struct ToolResult(pub Value);

impl TestClient {
    /// A caller of this path who may invoke every server.
    pub fn new(path: &str) -> Result<Self> {
        Ok(Self::at(&format!("{}{path}", variable("GERMLINE_URL")?))?.token(&variable("GERMLINE_TOKEN")?))
    }

    /// A caller with no token.
    pub fn at(url: &str) -> Result<Self> {
        Ok(Self { uri: url.parse()?, headers: Vec::new(), connection: None, stateless: None, secure: None })
    }

    /// Replaces a header.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.headers.retain(|(other, _)| other != name);
        self.headers.push((name.into(), value.trim().into()));
        self
    }

    pub fn token(self, token: &str) -> Self {
        self.with("authorization", &format!("Bearer {}", token.trim()))
    }

    /// Speaks 2026-07-28, with these capabilities.
    pub fn stateless(self, capabilities: Value) -> Self {
        Self { stateless: Some(capabilities), ..self }
    }

    /// Speaks HTTPS to this `HOST:PORT`.
    pub fn secure(self, address: &str, ca: &str) -> Self {
        Self { secure: Some((address.into(), ca.into())), connection: None, ..self }
    }

    /// The same caller, on a connection of its own.
    pub fn again(&self) -> Self {
        let (uri, headers, stateless, secure) =
            (self.uri.clone(), self.headers.clone(), self.stateless.clone(), self.secure.clone());
        Self { uri, headers, connection: None, stateless, secure }
    }

    /// Opens a session of 2025-11-25, with these capabilities.
    pub async fn session(mut self, capabilities: Value) -> Result<Self> {
        let hello = json!({"protocolVersion": HANDSHAKE, "capabilities": capabilities, "clientInfo": {"name": "t", "version": "1"}});
        let greeting = self.begin("initialize", hello).await?;
        let headers = greeting.headers.clone();
        greeting.all().await?;
        Ok(self.again().with(SESSION_HEADER, headers.get(SESSION_HEADER).context("no session")?.to_str()?))
    }

    async fn connect(&self) -> Result<HttpConnection> {
        let Some((address, ca)) = &self.secure else { return connect(&self.uri).await };
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca.as_bytes()).flatten());
        let config = germline_net::tls::client_builder().with_root_certificates(roots).with_no_client_auth();
        let name = self.uri.host().context("no host")?.to_owned().try_into()?;
        handshake(
            tokio_rustls::TlsConnector::from(Arc::new(config))
                .connect(name, TcpStream::connect(address).await?)
                .await?,
        )
        .await
    }

    /// Sends a body. The caller's own headers replace those that are given here.
    pub async fn send(&mut self, body: String, headers: Vec<(String, String)>) -> Result<Events> {
        let mut connection = match self.connection.take().filter(|connection| !connection.is_closed()) {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let mut request = http::Request::post(self.uri.path()).body(body.into())?;
        let usual = [
            ("host", self.uri.authority().context("no host")?.as_str()),
            ("content-type", "application/json"),
            ("accept", germline_mcp::ACCEPT),
            (VERSION_HEADER, HANDSHAKE),
        ];
        for (name, value) in
            usual.into_iter().chain(headers.iter().chain(&self.headers).map(|(name, value)| (&**name, &**value)))
        {
            request.headers_mut().insert(name.parse::<http::HeaderName>()?, value.parse()?);
        }
        connection.ready().await?;
        let response = connection.send_request(request).await?;
        self.connection = Some(connection);
        Ok(Events {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            messages: germline_mcp::messages(response, usize::MAX),
        })
    }

    /// The HTTP status and the last message, which is null if there is none.
    pub async fn post(&mut self, body: impl ToString) -> Result<(u16, Value)> {
        let events = self.send(body.to_string(), Vec::new()).await?;
        Ok((events.status, events.all().await?.pop().unwrap_or_default()))
    }

    /// Sends a request with the id 1.
    pub async fn begin(&mut self, method: &str, params: Value) -> Result<Events> {
        let mut request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let headers = self.stateless.as_ref().map(|capabilities| {
            request["params"]["_meta"][VERSION_KEY] = STATELESS.into();
            request["params"]["_meta"][CAPABILITIES_KEY] = capabilities.clone();
            germline_mcp::headers(&request, &Value::Null)
        });
        self.send(request.to_string(), headers.unwrap_or_default()).await
    }

    /// The result of a request. An HTTP or JSON-RPC error is an error that starts with the status.
    pub async fn request(&mut self, method: &str, params: Value) -> Result<Value> {
        let events = self.begin(method, params).await?;
        let (status, mut response) = (events.status, events.all().await?.pop().unwrap_or_default());
        ensure!(status == 200 && response["result"].is_object(), "{status} {response}");
        Ok(response["result"].take())
    }

    pub async fn tools(&mut self) -> Result<Vec<String>> {
        Ok(items(&self.request("tools/list", json!({})).await?["tools"])
            .iter()
            .map(|tool| text(&tool["name"]))
            .collect())
    }

    pub async fn call(&mut self, tool: &str, arguments: Value) -> Result<ToolResult> {
        Ok(ToolResult(self.request("tools/call", json!({"name": tool, "arguments": arguments})).await?))
    }

    /// Has the probe run this Python.
    pub async fn run(&mut self, code: &str) -> Result<ToolResult> {
        self.call("run", json!({"code": code})).await
    }
}

impl Events {
    pub async fn next_bytes(&mut self) -> Result<Option<Vec<u8>>> {
        Ok(self.messages.try_next().await?.filter(|message| !message.is_empty()))
    }

    pub async fn next(&mut self) -> Result<Option<Value>> {
        Ok(self.next_bytes().await?.map(|message| {
            germline_protocol::json::parse(&message).unwrap_or_else(|_| String::from_utf8_lossy(&message).into())
        }))
    }

    pub async fn all(mut self) -> Result<Vec<Value>> {
        let mut all = Vec::new();
        while let Some(message) = self.next().await? {
            all.push(message);
        }
        Ok(all)
    }
}

impl ToolResult {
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
