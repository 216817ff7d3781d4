//! The HTTP requests to a server in its sandbox. What comes back goes into the transport's inbox.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use germline_egress::SocketFactory;
use germline_mcp::SESSION_HEADER;
use germline_mcp::client::JsonMessage;
use germline_protocol::call::MAX_RESULT_BYTES;
use germline_protocol::json::describe_mistake;
use germline_protocol::node::HttpListener;
use http::{HeaderValue, Method, Request, StatusCode, header};
use http_body_util::{BodyStream, Full, StreamBody};
use hyper::body::Frame;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::sync::{Notify, mpsc};
use tokio_util::task::AbortOnDropHandle;
use url::{Position, Url};

use super::message::{MAX_OUTPUT, TransportError, answers, parse, starts_as_response};
use super::stderr::StderrTail;

const MAX_REDIRECTS: usize = 4;
/// Where servers of the HTTP+SSE transport usually have their stream.
const OLD_PATH: &str = "/sse";
/// How long such a stream may take to name the path for messages.
const ENDPOINT_TIMEOUT: Duration = Duration::from_secs(10);

type Inbox = mpsc::Sender<Result<JsonMessage, TransportError>>;
type RequestHeaders = Vec<(String, String)>;

/// What a copy needs to know of its germline's requests.
#[derive(Clone, Default)]
pub struct HttpSession {
    pub(super) id: Option<HeaderValue>,
    /// The endpoint, if it is not where the spec says.
    pub(super) path: Option<String>,
    /// The server has only the HTTP+SSE transport. Its sessions end with their stream, so each copy begins its own.
    pub(super) is_old: bool,
}

/// What the tasks of the open HTTP requests share.
pub(super) struct LoopbackServer {
    sockets: Box<dyn SocketFactory>,
    http: HttpListener,
    inbox: Inbox,
    log: StderrTail,
    pub session: Mutex<HttpSession>,
    /// With HTTP+SSE: the path for messages, and the task that reads all responses.
    pub old_stream: Mutex<Option<(String, AbortOnDropHandle<()>)>>,
    pub stream_opened: Notify,
    /// The server has accepted the latest GET.
    pub has_stream: AtomicBool,
    pub bytes_since_request: Arc<AtomicUsize>,
}

struct HttpReply {
    status: StatusCode,
    /// The path that answered, after any redirects.
    path: String,
    messages: BoxStream<'static, io::Result<Vec<u8>>>,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

impl LoopbackServer {
    pub fn new(
        sockets: Box<dyn SocketFactory>,
        http: HttpListener,
        session: HttpSession,
        inbox: Inbox,
        log: StderrTail,
    ) -> Self {
        let (session, (old_stream, stream_opened, has_stream, bytes_since_request)) =
            (session.into(), Default::default());
        Self { sockets, http, inbox, log, session, old_stream, stream_opened, has_stream, bytes_since_request }
    }

    pub async fn connect(&self) -> io::Result<TcpStream> {
        let dial = async |address: IpAddr| {
            self.sockets.socket(address.is_ipv6()).await?.connect(SocketAddr::new(address, self.http.port)).await
        };
        let stream = match dial(Ipv4Addr::LOCALHOST.into()).await {
            Err(_) => dial(Ipv6Addr::LOCALHOST.into()).await?,
            Ok(stream) => stream,
        };
        stream.set_nodelay(true).map(|()| stream)
    }

    fn path(&self) -> String {
        self.session.lock().path.clone().unwrap_or_else(|| self.http.path.clone())
    }

    /// Reads the messages that belong to no request.
    pub async fn listen(self: Arc<Self>, headers: RequestHeaders) {
        let Some(reply) = self.send(Method::GET, self.path(), Bytes::new(), &headers).await else { return };
        self.has_stream.store(reply.status.is_success(), Relaxed);
        self.stream_opened.notify_one();
        let _ = self.read(reply, None).await;
    }

    /// Sends one message. `id` is set if it is a request.
    pub async fn post(self: Arc<Self>, body: Bytes, headers: RequestHeaders, id: Option<Value>, is_greeting: bool) {
        let posted = async {
            let mut refusal = None;
            if !self.session.lock().is_old {
                let reply = self.send(Method::POST, self.path(), body.clone(), &headers).await;
                match reply.ok_or(TransportError::Closed)? {
                    _ if id.is_none() => return Ok(()),
                    reply if is_greeting && [404, 405].contains(&reply.status.as_u16()) => refusal = Some(reply),
                    reply => {
                        self.session.lock().path = Some(reply.path.clone());
                        return self.read(reply, id.as_ref()).await;
                    }
                }
            }
            if is_greeting && !self.open_old_stream().await {
                return self.read(refusal.ok_or(TransportError::Closed)?, id.as_ref()).await;
            }
            let path = self.old_stream.lock().as_ref().map(|(path, _)| path.clone());
            let reply = self.send(Method::POST, path.ok_or(TransportError::SessionEnded)?, body, &headers).await;
            match reply.ok_or(TransportError::Closed)? {
                reply if reply.status.is_success() => Ok(()),
                reply => self.read(reply, id.as_ref()).await,
            }
        };
        if let (Err(error), Some(_)) = (posted.await, &id) {
            let _ = self.inbox.send(Err(error)).await;
        }
    }

    /// Returns whether the server speaks HTTP+SSE. The first event of its stream names the path for messages.
    async fn open_old_stream(self: &Arc<Self>) -> bool {
        let open = async |path: String| {
            let reply = self.send(Method::GET, path, Bytes::new(), &[]).await;
            let mut reply = reply.filter(|reply| reply.status.is_success())?;
            let first = String::from_utf8(reply.messages.next().await?.ok()?).ok()?;
            let endpoint = follow(&reply.path, first.trim()).filter(|_| !first.trim().contains(['{', '<', ' ']))?;
            Some((endpoint, reply))
        };
        for path in [self.path(), OLD_PATH.into()] {
            let Ok(Some((endpoint, reply))) = tokio::time::timeout(ENDPOINT_TIMEOUT, open(path)).await else {
                continue;
            };
            *self.session.lock() = HttpSession { id: None, path: Some(reply.path.clone()), is_old: true };
            let (inbox, log, bytes) = (self.inbox.clone(), self.log.clone(), self.bytes_since_request.clone());
            *self.old_stream.lock() =
                Some((endpoint, AbortOnDropHandle::new(tokio::spawn(relay(reply, inbox, log, bytes)))));
            return true;
        }
        false
    }

    /// A redirect says that the request has not run, so it is sent again. It always goes to the same port.
    async fn send(
        &self,
        method: Method,
        mut path: String,
        body: Bytes,
        headers: &[(String, String)],
    ) -> Option<HttpReply> {
        for redirects in 0.. {
            let mut request = Request::builder()
                .method(&method)
                .uri(&path)
                .header(header::HOST, format!("localhost:{}", self.http.port))
                .header(header::CONNECTION, "close")
                .header(header::CONTENT_TYPE, "application/json")
                .header(header::ACCEPT, germline_mcp::ACCEPT);
            request = headers.iter().fold(request, |request, (name, value)| request.header(name, value));
            request = self.session.lock().id.iter().fold(request, |request, id| request.header(SESSION_HEADER, id));
            let stream = TokioIo::new(self.connect().await.ok()?);
            let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.ok()?;
            let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
            let response = sender.send_request(request.body(Full::new(body.clone())).ok()?).await.ok()?;
            let (status, header) = (response.status(), |name: &str| response.headers().get(name));
            let has_moved = [301, 302, 307, 308].contains(&status.as_u16()) && redirects < MAX_REDIRECTS;
            if let Some(next) = header("location").filter(|_| has_moved).and_then(|to| follow(&path, to.to_str().ok()?))
            {
                path = next;
                continue;
            } else if let Some(id) = header(SESSION_HEADER).filter(|_| status.is_success()) {
                self.session.lock().id.get_or_insert(id.clone());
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
            return Some(HttpReply {
                status,
                path,
                messages: germline_mcp::messages(response, MAX_RESULT_BYTES),
                _connection,
            });
        }
        None
    }

    async fn read(&self, mut reply: HttpReply, id: Option<&Value>) -> Result<(), TransportError> {
        let (status, mut error) = (reply.status, None);
        if status == StatusCode::NOT_FOUND && id.is_some() && self.session.lock().id.is_some() {
            return Err(TransportError::SessionEnded);
        }
        while let Some(data) = reply.messages.next().await {
            let is_response = |text: &[u8]| id.and_then(Value::as_i64).is_some_and(|id| answers(text, id));
            let Some(mut message) = decode(data, is_response, &self.log, &self.bytes_since_request)? else { continue };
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

/// The path that a link on the page at `from` leads to.
fn follow(from: &str, link: &str) -> Option<String> {
    let url = Url::parse(&format!("http://localhost{from}")).and_then(|from| from.join(link)).ok()?;
    Some(url[Position::BeforePath..Position::AfterQuery].into())
}

/// Passes on the messages of an HTTP+SSE stream.
async fn relay(mut reply: HttpReply, inbox: Inbox, log: StderrTail, bytes: Arc<AtomicUsize>) {
    while let Some(data) = reply.messages.next().await {
        let Some(message) = decode(data, |text| starts_as_response(text) == Some(true), &log, &bytes).transpose()
        else {
            continue;
        };
        if message.as_ref().is_err_and(|error| matches!(error, TransportError::Closed | TransportError::HttpFlood)) {
            break;
        }
        let _ = inbox.send(message).await;
    }
    // The connection must stay open until here.
    drop(reply);
    let _ = inbox.send(Err(TransportError::Closed)).await;
}

/// Gives `None` for what is skipped: text that is no message, and a notification that passes a limit.
fn decode(
    data: io::Result<Vec<u8>>,
    is_response: impl Fn(&[u8]) -> bool,
    log: &StderrTail,
    bytes: &AtomicUsize,
) -> Result<Option<JsonMessage>, TransportError> {
    let (parsed, text) = match data {
        Ok(text) => (parse(&text), text),
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
            (Err(TransportError::TooLarge), error.to_string().into())
        }
        Err(_) if bytes.load(Relaxed) > MAX_OUTPUT => return Err(TransportError::HttpFlood),
        Err(_) => return Err(TransportError::Closed),
    };
    match parsed {
        Ok(None) if is_response(&text) => return Err(TransportError::Malformed(describe_mistake(&text))),
        Ok(None) => log.note_skipped(&text),
        Err(_) if starts_as_response(&text) == Some(false) => {}
        parsed => return parsed,
    }
    Ok(None)
}
