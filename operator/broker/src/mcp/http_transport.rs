//! JSON-RPC messages over Streamable HTTP, to a server on its own loopback.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use germline_mcp::SESSION_HEADER;
use germline_protocol::call::MAX_RESULT_BYTES;
use germline_protocol::node::HttpListener;
use http::{HeaderValue, Method, Request, StatusCode, header};
use http_body_util::{BodyStream, Full, StreamBody};
use hyper::body::Frame;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::sync::{Notify, mpsc};
use tokio::task::{AbortHandle, JoinSet};

use crate::cloner::ClonerConnection;
use crate::mcp::process::{Error, MAX_OUTPUT, Message, parse};

/// How many requests may be open at once. A server that leaves this many unanswered gets no more.
const MAX_OPEN: usize = 64;
const LISTEN_PATIENCE: Duration = Duration::from_millis(100);

/// Each request has a connection of its own, so that none is open at a checkpoint.
pub struct Web {
    endpoint: Arc<Endpoint>,
    inbox: mpsc::Receiver<Result<Message, Error>>,
    requests: JoinSet<()>,
    /// The latest that needs a response.
    latest: Option<AbortHandle>,
    /// The GET.
    stream: Option<AbortHandle>,
}

struct Endpoint {
    channel: ClonerConnection,
    http: HttpListener,
    session: Mutex<Option<HeaderValue>>,
    inbox: mpsc::Sender<Result<Message, Error>>,
    /// The GET has been answered.
    opened: Notify,
    /// The bytes of the replies' bodies since the last request.
    heard: Arc<AtomicUsize>,
}

impl Web {
    pub fn new(channel: ClonerConnection, http: HttpListener, session: Option<HeaderValue>) -> Self {
        let (sender, inbox) = mpsc::channel(1);
        Self {
            endpoint: Arc::new(Endpoint {
                channel,
                http,
                session: session.into(),
                inbox: sender,
                opened: Notify::new(),
                heard: Arc::default(),
            }),
            inbox,
            requests: JoinSet::new(),
            latest: None,
            stream: None,
        }
    }

    pub fn session(&self) -> Option<HeaderValue> {
        self.endpoint.session.lock().clone()
    }

    pub async fn is_listening(&self) -> bool {
        self.endpoint.connect().await.is_ok()
    }

    pub fn send(&mut self, message: &Value, headers: Vec<(String, String)>) {
        if message["method"] == "initialize" {
            *self.endpoint.session.lock() = None;
        }
        let id = message.get("method").and(message.get("id")).cloned();
        if id.is_some() {
            self.endpoint.heard.store(0, Relaxed);
        }
        let (is_request, task) = (id.is_some(), self.spawn(Method::POST, message.to_string(), headers, id));
        self.latest = task.filter(|_| is_request).or(self.latest.take());
    }

    /// Opens the stream on which a server with sessions sends what it ties to no request.
    pub async fn listen(&mut self, headers: Vec<(String, String)>) {
        if self.session().is_some() {
            self.stream = self.spawn(Method::GET, String::new(), headers, None);
            // A server may drop what it has to say while no stream is open.
            let _ = tokio::time::timeout(LISTEN_PATIENCE, self.endpoint.opened.notified()).await;
        }
    }

    /// Closes the latest request, which cancels it at a server without sessions.
    pub fn abandon(&mut self) {
        self.latest.take().inspect(|request| request.abort());
        while self.inbox.try_recv().is_ok() {}
    }

    fn spawn(
        &mut self,
        method: Method,
        body: String,
        headers: Vec<(String, String)>,
        id: Option<Value>,
    ) -> Option<AbortHandle> {
        while self.requests.try_join_next().is_some() {}
        (self.requests.len() < MAX_OPEN)
            .then(|| self.requests.spawn(self.endpoint.clone().request(method, body, headers, id)))
    }

    /// Waits until the server has taken all that was sent, which keeps messages in order.
    pub async fn flush(&mut self) {
        self.stream.take().inspect(|stream| stream.abort());
        loop {
            tokio::select! {
                ended = self.requests.join_next() => if ended.is_none() { return },
                _ = self.inbox.recv() => {}
            }
        }
    }

    /// Cancel safe.
    pub async fn receive(&mut self) -> Result<Message, Error> {
        self.inbox.recv().await.unwrap_or(Err(Error::Closed))
    }
}

impl Endpoint {
    async fn connect(&self) -> io::Result<TcpStream> {
        let dial = async |address: IpAddr| {
            self.channel
                .tcp_socket(address.is_ipv6(), true)
                .await?
                .connect(SocketAddr::new(address, self.http.port))
                .await
        };
        let stream = match dial(Ipv4Addr::LOCALHOST.into()).await {
            Err(_) => dial(Ipv6Addr::LOCALHOST.into()).await?,
            Ok(stream) => stream,
        };
        stream.set_nodelay(true).map(|()| stream)
    }

    /// `id` is set if the message needs a response.
    async fn request(self: Arc<Self>, method: Method, body: String, headers: Vec<(String, String)>, id: Option<Value>) {
        let is_stream = method == Method::GET;
        let mut request = Request::builder()
            .method(method)
            .uri(&self.http.path)
            .header(header::HOST, format!("localhost:{}", self.http.port))
            .header(header::CONNECTION, "close")
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::ACCEPT, germline_mcp::ACCEPT);
        request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        request = self.session.lock().iter().fold(request, |request, session| request.header(SESSION_HEADER, session));
        let exchange = async {
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(self.connect().await.ok()?)).await.ok()?;
            let _connection = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(connection));
            let response = sender.send_request(request.body(Full::<Bytes>::from(body)).ok()?).await.ok()?;
            is_stream.then(|| self.opened.notify_one());
            Some(if is_stream || id.is_some() { self.read(response, id.as_ref()).await } else { Ok(()) })
        };
        if let (Err(error), Some(_)) = (exchange.await.unwrap_or(Err(Error::Closed)), &id) {
            let _ = self.inbox.send(Err(error)).await;
        }
    }

    async fn read(&self, response: http::Response<hyper::body::Incoming>, id: Option<&Value>) -> Result<(), Error> {
        let status = response.status();
        if status == StatusCode::NOT_FOUND && id.is_some() && self.session.lock().is_some() {
            return Err(Error::SessionEnded);
        }
        if let Some(session) = response.headers().get(SESSION_HEADER).filter(|_| status.is_success()) {
            self.session.lock().get_or_insert(session.clone());
        }
        let heard = self.heard.clone();
        let count = move |frame: hyper::Result<Frame<Bytes>>| {
            let length = frame.as_ref().ok().and_then(Frame::data_ref).map_or(0, Bytes::len);
            match heard.fetch_add(length, Relaxed) + length > MAX_OUTPUT {
                true => Err(io::ErrorKind::QuotaExceeded.into()),
                false => frame.map_err(io::Error::other),
            }
        };
        let response = response.map(|body| StreamBody::new(BodyStream::new(body).map(count)));
        let (mut messages, mut error) = (germline_mcp::messages(response, MAX_RESULT_BYTES), None);
        while let Some(data) = messages.next().await {
            let data = data.map_err(|error| match error.kind() {
                io::ErrorKind::FileTooLarge => Error::TooLarge,
                _ if self.heard.load(Relaxed) > MAX_OUTPUT => Error::TooMuch("in HTTP replies"),
                _ => Error::Closed,
            })?;
            let Some(mut message) = parse(&data)? else { continue };
            let is_its_error = id.is_some() && message.get("id") == id && message.contains_key("error");
            if !status.is_success() && !is_its_error {
                error = message.remove("error").filter(Value::is_object);
                break;
            }
            let is_last = !message.contains_key("method") && id.is_some() && message.get("id") == id;
            let _ = self.inbox.send(Ok(message)).await;
            if is_last {
                return Ok(());
            }
        }
        let Some(id) = id else { return Ok(()) };
        // Only a refusal shows that the request did not run.
        if !status.is_client_error() && !status.is_redirection() {
            return Err(Error::NoResponse(status));
        }
        let text = format!("HTTP {status} at {} had no MCP response (see spec.transport.http)", self.http.path);
        let error = error.unwrap_or_else(|| json!({"code": -32603, "message": text}));
        let fields = [("jsonrpc", "2.0".into()), ("id", id.clone()), ("error", error)];
        let _ = self.inbox.send(Ok(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())).await;
        Ok(())
    }
}
