//! A plain HTTP client of the gateway, which shows what is on the wire.

use std::net::Ipv4Addr;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use germline_mcp::{ACCEPT, CAPABILITIES_KEY, HANDSHAKE, SESSION_HEADER, STATELESS, VERSION_HEADER, VERSION_KEY};
use http::{HeaderMap, HeaderName, Method, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};

use crate::endpoint::{Gateway, serve_http};

/// Each request has its own connection. Dropping the request or its reply closes it.
#[derive(Clone)]
pub struct HttpCaller {
    gateway: Arc<Gateway>,
    method: Method,
    path: String,
    /// They replace the default headers. `None` removes one.
    headers: Vec<(String, Option<String>)>,
    /// The caller's capabilities, if it uses the stateless revision.
    stateless: Option<Value>,
}

pub struct HttpReply {
    pub status: u16,
    pub headers: HeaderMap,
    messages: BoxStream<'static, std::io::Result<Vec<u8>>>,
}

pub fn request(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

impl HttpCaller {
    pub fn new(gateway: Arc<Gateway>) -> Self {
        Self { gateway, method: Method::POST, path: "/mcp/tools/time".into(), headers: Vec::new(), stateless: None }
    }

    pub fn at(&self, path: &str) -> Self {
        Self { path: path.into(), ..self.clone() }
    }

    pub fn using(&self, method: Method) -> Self {
        Self { method, ..self.clone() }
    }

    pub fn with(&self, name: &str, value: &str) -> Self {
        Self { headers: [self.headers.clone(), vec![(name.into(), Some(value.into()))]].concat(), ..self.clone() }
    }

    pub fn without(&self, name: &str) -> Self {
        Self { headers: [self.headers.clone(), vec![(name.into(), None)]].concat(), ..self.clone() }
    }

    pub fn token(&self, token: &str) -> Self {
        self.with("authorization", &format!("Bearer {token}"))
    }

    pub fn stateless(&self, capabilities: Value) -> Self {
        Self { stateless: Some(capabilities), ..self.clone() }
    }

    pub async fn session(&self, capabilities: Value) -> Self {
        let client = json!({"name": "test", "version": "1"});
        let params = json!({"protocolVersion": HANDSHAKE, "capabilities": capabilities, "clientInfo": client});
        self.with(SESSION_HEADER, self.begin("initialize", params).await.headers[SESSION_HEADER].to_str().unwrap())
    }

    pub async fn send(&self, body: impl Into<Bytes>, mirrored: Vec<(String, String)>) -> Response<Incoming> {
        let (ours, theirs) = tokio::io::duplex(64 << 10);
        tokio::spawn(serve_http(self.gateway.clone(), theirs, Ipv4Addr::LOCALHOST.into(), false, Default::default()));
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(ours)).await.unwrap();
        tokio::spawn(connection);

        let request = http::Request::builder().method(self.method.clone()).uri(&self.path);
        let mut request = request.body(Full::new(body.into())).unwrap();
        let defaults = [
            ("host", "localhost:8080"),
            ("authorization", "Bearer ada"),
            ("content-type", "application/json"),
            ("accept", ACCEPT),
            (VERSION_HEADER, HANDSHAKE),
        ];
        let defaults = defaults.map(|(name, value)| (name.to_owned(), value.to_owned())).into_iter().chain(mirrored);
        for (name, value) in defaults.map(|(name, value)| (name, Some(value))).chain(self.headers.clone()) {
            let name: HeaderName = name.parse().unwrap();
            request.headers_mut().remove(&name);
            request.headers_mut().extend(value.map(|value| (name, value.parse().unwrap())));
        }
        sender.send_request(request).await.unwrap()
    }

    /// Sends a body as it is. Returns the HTTP status and the last message, which is null if there is none.
    pub async fn post(&self, body: impl ToString) -> (u16, Value) {
        HttpReply::of(self.send(body.to_string(), Vec::new()).await).last().await
    }

    /// Sends a request, with the `_meta` and the headers that the caller's revision needs.
    pub async fn open(&self, mut request: Value) -> Response<Incoming> {
        let mirrored = self.stateless.as_ref().map(|capabilities| {
            request["params"]["_meta"][VERSION_KEY] = STATELESS.into();
            request["params"]["_meta"][CAPABILITIES_KEY] = capabilities.clone();
            germline_mcp::headers(&request, &Value::Null)
        });
        self.send(request.to_string(), mirrored.unwrap_or_default()).await
    }

    pub async fn begin(&self, method: &str, params: Value) -> HttpReply {
        HttpReply::of(self.open(request(method, params)).await)
    }

    pub async fn result(&self, method: &str, params: Value) -> Value {
        let (status, mut response) = self.begin(method, params).await.last().await;
        assert!(status == 200 && response["result"].is_object(), "{status} {response}");
        response["result"].take()
    }

    /// The HTTP status and the JSON-RPC error code, which is 0 if the request succeeded.
    pub async fn error(&self, method: &str, params: Value) -> (u16, i64) {
        let (status, response) = self.begin(method, params).await.last().await;
        (status, response["error"]["code"].as_i64().unwrap_or_default())
    }

    /// Calls the tool `echo`, and returns its `germline.dev/outcome`.
    pub async fn outcome(&self) -> Value {
        self.result("tools/call", json!({"name": "echo"})).await["_meta"]["germline.dev/outcome"].take()
    }
}

impl HttpReply {
    pub fn of(response: Response<Incoming>) -> Self {
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, messages: germline_mcp::messages(response, usize::MAX) }
    }

    pub async fn next(&mut self) -> Option<Value> {
        let message = self.messages.try_next().await.unwrap().filter(|message| !message.is_empty())?;
        Some(germline_protocol::json::parse(message).unwrap())
    }

    pub async fn all(mut self) -> Vec<Value> {
        let mut all = Vec::new();
        while let Some(message) = self.next().await {
            all.push(message);
        }
        all
    }

    pub async fn last(self) -> (u16, Value) {
        (self.status, self.all().await.pop().unwrap_or_default())
    }
}
