//! MCP's Streamable HTTP transport, to a server that listens on the loopback interface of its sandbox.
//!
//! rmcp's HTTP transport does not fit. It parses events into typed structs. It learns a session id only from its own
//! handshake, so it cannot continue the session of a restored server. It keeps a stream open from the handshake on,
//! which would prevent the checkpoint.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use germline_egress::SocketFactory;
use germline_mcp::client::{JsonMessage, MessageTransport};
use germline_mcp::{SESSION_HEADER, VERSION_HEADER};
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
use tokio_util::task::AbortOnDropHandle;

use super::message::{MAX_OUTPUT, TransportError, is_request, parse};

/// How many HTTP requests may be open at once. A server that leaves this many unanswered gets no more.
const MAX_OPEN: usize = 64;
/// How long a call waits for the server to answer the GET that opens its event stream.
const STREAM_OPEN_TIMEOUT: Duration = Duration::from_millis(100);

/// Each HTTP request has its own connection, so that none is open at a checkpoint. No request is ever retried.
pub struct StreamableHttpTransport {
    server: Arc<LoopbackServer>,
    inbox: mpsc::Receiver<Result<JsonMessage, TransportError>>,
    open_requests: JoinSet<()>,
    /// The POST of the latest JSON-RPC request.
    latest_request: Option<AbortHandle>,
    /// The GET for messages that belong to no request.
    event_stream: Option<AbortHandle>,
}

/// What the tasks of the open HTTP requests share.
struct LoopbackServer {
    sockets: Box<dyn SocketFactory>,
    http: HttpListener,
    session_id: Mutex<Option<HeaderValue>>,
    inbox: mpsc::Sender<Result<JsonMessage, TransportError>>,
    stream_opened: Notify,
    /// The server has accepted the latest GET.
    has_stream: AtomicBool,
    bytes_since_request: Arc<AtomicUsize>,
}

impl StreamableHttpTransport {
    /// `sockets` must make its sockets in the server's network namespace.
    pub fn new(sockets: Box<dyn SocketFactory>, http: HttpListener, session_id: Option<HeaderValue>) -> Self {
        let (sender, inbox) = mpsc::channel(1);
        let server = Arc::new(LoopbackServer {
            sockets,
            http,
            session_id: session_id.into(),
            inbox: sender,
            stream_opened: Notify::new(),
            has_stream: false.into(),
            bytes_since_request: Arc::default(),
        });
        Self { server, inbox, open_requests: JoinSet::new(), latest_request: None, event_stream: None }
    }

    pub fn session_id(&self) -> Option<HeaderValue> {
        self.server.session_id.lock().clone()
    }

    pub async fn accepts_connections(&self) -> bool {
        self.server.connect().await.is_ok()
    }

    /// Opens the stream on which the server sends messages that belong to no request, unless it is open or was refused.
    pub async fn open_event_stream(&mut self, revision: Option<String>) {
        let has_ended = |stream: &AbortHandle| stream.is_finished() && self.server.has_stream.swap(false, Relaxed);
        if self.event_stream.as_ref().is_none_or(has_ended) && self.session_id().is_some() {
            let headers = Vec::from_iter(revision.map(|revision| (VERSION_HEADER.into(), revision)));
            self.event_stream = self.spawn(Method::GET, String::new(), headers, None);
            // A server may drop such messages while no stream is open.
            let _ = tokio::time::timeout(STREAM_OPEN_TIMEOUT, self.server.stream_opened.notified()).await;
        }
    }

    fn spawn(
        &mut self,
        method: Method,
        body: String,
        headers: Vec<(String, String)>,
        id: Option<Value>,
    ) -> Option<AbortHandle> {
        while self.open_requests.try_join_next().is_some() {}
        (self.open_requests.len() < MAX_OPEN)
            .then(|| self.open_requests.spawn(self.server.clone().request(method, body, headers, id)))
    }
}

impl MessageTransport for StreamableHttpTransport {
    type Error = TransportError;

    fn send(&mut self, message: Value, headers: Vec<(String, String)>) {
        if message["method"] == "initialize" {
            *self.server.session_id.lock() = None;
        } else if message["method"] == "notifications/cancelled" {
            // A server without sessions cancels a request when its connection closes.
            self.latest_request.take().inspect(|request| request.abort());
            while self.inbox.try_recv().is_ok() {}
        }
        if is_request(&message) {
            self.server.bytes_since_request.store(0, Relaxed);
            self.latest_request = self.spawn(
                Method::POST,
                germline_protocol::json::to_string(&message),
                headers,
                Some(message["id"].clone()),
            );
        } else {
            self.spawn(Method::POST, germline_protocol::json::to_string(&message), headers, None);
        }
    }

    async fn receive(&mut self) -> Result<JsonMessage, TransportError> {
        self.inbox.recv().await.unwrap_or(Err(TransportError::Closed))
    }

    /// Also closes the event stream, which belongs to the previous session.
    async fn flush(&mut self) {
        self.event_stream.take().inspect(|stream| stream.abort());
        loop {
            tokio::select! {
                ended = self.open_requests.join_next() => if ended.is_none() { return },
                _ = self.inbox.recv() => {}
            }
        }
    }
}

impl LoopbackServer {
    async fn connect(&self) -> io::Result<TcpStream> {
        let dial = async |address: IpAddr| {
            self.sockets.socket(address.is_ipv6()).await?.connect(SocketAddr::new(address, self.http.port)).await
        };
        let stream = match dial(Ipv4Addr::LOCALHOST.into()).await {
            Err(_) => dial(Ipv6Addr::LOCALHOST.into()).await?,
            Ok(stream) => stream,
        };
        stream.set_nodelay(true).map(|()| stream)
    }

    /// Makes one HTTP request, and puts what comes back in the inbox. `id` is set if the body is a JSON-RPC request.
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
        request = self.session_id.lock().iter().fold(request, |request, id| request.header(SESSION_HEADER, id));
        let exchange = async {
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(self.connect().await.ok()?)).await.ok()?;
            let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
            let response = sender.send_request(request.body(Full::<Bytes>::from(body)).ok()?).await.ok()?;
            if is_stream {
                self.has_stream.store(response.status().is_success(), Relaxed);
                self.stream_opened.notify_one();
            }
            Some(if is_stream || id.is_some() { self.read(response, id.as_ref()).await } else { Ok(()) })
        };
        if let (Err(error), Some(_)) = (exchange.await.unwrap_or(Err(TransportError::Closed)), &id) {
            let _ = self.inbox.send(Err(error)).await;
        }
    }

    async fn read(
        &self,
        response: http::Response<hyper::body::Incoming>,
        id: Option<&Value>,
    ) -> Result<(), TransportError> {
        let status = response.status();
        if status == StatusCode::NOT_FOUND && id.is_some() && self.session_id.lock().is_some() {
            return Err(TransportError::SessionEnded);
        }
        if let Some(session_id) = response.headers().get(SESSION_HEADER).filter(|_| status.is_success()) {
            self.session_id.lock().get_or_insert(session_id.clone());
        }
        let total = self.bytes_since_request.clone();
        let count = move |frame: hyper::Result<Frame<Bytes>>| {
            let length = frame.as_ref().ok().and_then(Frame::data_ref).map_or(0, Bytes::len);
            match total.fetch_add(length, Relaxed) + length > MAX_OUTPUT {
                true => Err(io::ErrorKind::QuotaExceeded.into()),
                false => frame.map_err(io::Error::other),
            }
        };
        let response = response.map(|body| StreamBody::new(BodyStream::new(body).map(count)));
        let (mut messages, mut error) = (germline_mcp::messages(response, MAX_RESULT_BYTES), None);
        while let Some(data) = messages.next().await {
            let data = data.map_err(|error| match error.kind() {
                io::ErrorKind::FileTooLarge => TransportError::TooLarge,
                _ if self.bytes_since_request.load(Relaxed) > MAX_OUTPUT => TransportError::HttpFlood,
                _ => TransportError::Closed,
            })?;
            let Some(mut message) = parse(&data)? else { continue };
            let has_our_id = id.is_some() && message.get("id") == id;
            if !(status.is_success() || has_our_id && message.contains_key("error")) {
                error = message.remove("error").filter(Value::is_object);
                break;
            }
            let is_response = has_our_id && !message.contains_key("method");
            let _ = self.inbox.send(Ok(message)).await;
            if is_response {
                return Ok(());
            }
        }
        let Some(id) = id else { return Ok(()) };
        // Only a 3xx or 4xx status shows that the request did not run. That becomes an ordinary JSON-RPC error.
        if !status.is_client_error() && !status.is_redirection() {
            return Err(TransportError::NoResponse(status));
        }
        let text = format!("HTTP {status} at {} had no MCP response (see spec.transport.http)", self.http.path);
        let error = error.unwrap_or_else(|| json!({"code": -32603, "message": text}));
        let fields = [("jsonrpc", "2.0".into()), ("id", id.clone()), ("error", error)];
        let _ = self.inbox.send(Ok(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())).await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures::future::BoxFuture;
    use germline_mcp::client::{McpClient, SessionPosition, capabilities};
    use germline_mcp::{HANDSHAKE, STATELESS};
    use http::HeaderMap;
    use http_body_util::BodyExt;
    use tokio::net::{TcpListener, TcpSocket};
    use tokio::sync::oneshot;

    use super::*;

    struct OwnNamespace;

    impl SocketFactory for OwnNamespace {
        fn socket(&self, ipv6: bool) -> BoxFuture<'_, io::Result<TcpSocket>> {
            Box::pin(async move { if ipv6 { TcpSocket::new_v6() } else { TcpSocket::new_v4() } })
        }
    }

    /// A request that the test's server has read.
    struct Posted {
        headers: HeaderMap,
        message: Value,
        response: oneshot::Sender<http::Response<String>>,
    }

    impl Posted {
        /// Responds with the session id `new`. `$ID` in the body stands for the request's id.
        fn respond(self, status: u16, body: &str) -> HeaderMap {
            let kind = if body.starts_with("data:") { "text/event-stream" } else { "application/json" };
            let response = http::Response::builder().status(status).header(header::CONTENT_TYPE, kind);
            let body = body.replace("$ID", &self.message["id"].to_string());
            self.response.send(response.header(SESSION_HEADER, "new").body(body).unwrap()).unwrap();
            self.headers
        }
    }

    /// A client, with or without a session to continue, and the requests that its server reads.
    async fn connect(
        session_id: Option<&str>,
    ) -> (McpClient<StreamableHttpTransport>, mpsc::UnboundedReceiver<Posted>) {
        let (listener, (sender, posted)) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), mpsc::unbounded_channel());
        let http = HttpListener { port: listener.local_addr().unwrap().port(), path: "/mcp".into() };
        let service = hyper::service::service_fn(move |request: Request<hyper::body::Incoming>| {
            let (sender, (head, body), (response, responded)) =
                (sender.clone(), request.into_parts(), oneshot::channel());
            async move {
                let message = germline_protocol::json::parse(body.collect().await.unwrap().to_bytes()).unwrap();
                let _ = sender.send(Posted { headers: head.headers, message, response });
                responded.await
            }
        });
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let server = hyper::server::conn::http1::Builder::new();
                tokio::spawn(server.serve_connection(TokioIo::new(stream), service.clone()));
            }
        });
        let transport =
            StreamableHttpTransport::new(Box::new(OwnNamespace), http, session_id.map(|id| id.parse().unwrap()));
        let position = SessionPosition { last_id: 0, revision: session_id.map(|_| HANDSHAKE.into()) };
        (McpClient::new(transport, position), posted)
    }

    #[tokio::test]
    async fn a_restored_session_continues_until_a_404_and_a_handshake_begins_the_next() {
        let (mut client, mut posted) = connect(Some("old")).await;
        let mut respond = async |status, body: &str| posted.recv().await.unwrap().respond(status, body);
        let result = r#"{"x-future":[100000000000000000001,-0]}"#;
        let events = format!("data: junk\n\ndata: {{\"id\":$ID,\"result\":{result}}}\n\n");
        let (response, headers) = tokio::join!(client.request("tools/call", json!({})), respond(200, &events));
        assert_eq!(response.unwrap().unwrap().to_string(), result);
        assert_eq!([&headers[SESSION_HEADER], &headers[VERSION_HEADER]], ["old", HANDSHAKE]);

        let (response, _) = tokio::join!(client.request("tools/call", json!({})), respond(404, ""));
        assert_eq!(response, Err(TransportError::SessionEnded));
        let script = async { [respond(200, r#"{"id":$ID,"result":{}}"#).await, respond(202, "").await] };
        let (_, [hello, initialized]) = tokio::join!(client.initialize(capabilities([])), script);
        assert!(!hello.contains_key(SESSION_HEADER) && initialized[SESSION_HEADER] == "new");
    }

    #[tokio::test]
    async fn a_server_that_refuses_the_handshake_with_a_400_is_stateless() {
        let (mut client, mut posted) = connect(None).await;
        let script = async {
            posted.recv().await.unwrap().respond(400, "Bad Request");
            posted.recv().await.unwrap().respond(200, r#"{"id":$ID,"result":{"instructions":"Hello."}}"#)
        };
        let (greeting, headers) = tokio::join!(client.greet(capabilities([])), script);
        assert_eq!(greeting.unwrap().unwrap().instructions.as_deref(), Some("Hello."));
        assert_eq!([&headers["mcp-method"], &headers[VERSION_HEADER]], ["server/discover", STATELESS]);
    }

    #[tokio::test]
    async fn a_request_that_may_have_run_fails_and_is_not_repeated() {
        let (mut client, mut posted) = connect(Some("old")).await;
        let (result, huge) = (r#"{"id":$ID,"result":{}}"#, " ".repeat(MAX_RESULT_BYTES + 1));
        for (id, response, expected) in [
            (1, Some((500, result)), TransportError::NoResponse(StatusCode::INTERNAL_SERVER_ERROR)),
            (2, Some((200, "data: {}\n\n")), TransportError::NoResponse(StatusCode::OK)),
            (3, Some((200, &huge)), TransportError::TooLarge),
            (4, None, TransportError::Closed),
        ] {
            let script = async {
                let request = posted.recv().await.unwrap();
                assert_eq!(request.message["id"], id);
                response.map(|(status, body)| request.respond(status, body))
            };
            assert_eq!(tokio::join!(client.request("tools/call", json!({})), script).0, Err(expected));
        }
    }

    #[tokio::test]
    async fn cancelling_closes_the_connection_and_notifies_the_server() {
        let (mut client, mut posted) = connect(Some("old")).await;
        client.begin_call("tools/call", json!({}), capabilities([]), &Value::Null).await;
        let mut call = posted.recv().await.unwrap();
        client.cancel().await;
        call.response.closed().await;
        assert_eq!(posted.recv().await.unwrap().message["params"]["requestId"], call.message["id"]);
    }
}
