//! Accepts a copy's connections, and decides what becomes of each request.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures::TryStreamExt;
use germline_flow::{Host, Match, Miss, Origin, Treatment};
use http::header::{self, HeaderName};
use http::uri::Authority;
use http::{HeaderMap, Method, Request, Response, StatusCode, Version};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, Semaphore};
use tokio_rustls::LazyConfigAcceptor;

use crate::ledger::NoReply;
use crate::record::Reason;
use crate::request::{BodyHash, Fingerprint};
use crate::send::Outgoing;
use crate::upstream::Upstream;
use crate::{Shared, World};

pub(crate) type Body = UnsyncBoxBody<Bytes, io::Error>;

const TLS_HANDSHAKE: u8 = 0x16;
const MAX_HEAD_BYTES: usize = 128 << 10;
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// Why the copy gets Germline's reply and not the sink's.
pub(crate) enum Failure {
    /// Nothing of the request left.
    Refused(Reason, String),
    Lost(Lost),
}

/// Why a request that may have reached the sink has no reply.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Lost {
    #[error("the connection failed")]
    Connection,
    #[error("its reply is in an encoding that cannot be searched for the secret")]
    Encoding,
}

impl Failure {
    pub fn refused(reason: Reason, detail: impl ToString) -> Self {
        Self::Refused(reason, format!(": {}", detail.to_string()))
    }
}

impl From<Reason> for Failure {
    fn from(reason: Reason) -> Self {
        Self::Refused(reason, String::new())
    }
}

/// One connection of the copy.
struct Connection {
    shared: Arc<Shared>,
    tls: bool,
    server_name: Option<String>,
    port: u16,
    upstream: Mutex<Upstream>,
}

pub(crate) async fn accept(shared: Arc<Shared>, listener: TcpListener, places: Arc<Semaphore>) {
    while let Ok((stream, _)) = listener.accept().await
        && let Ok(place) = places.clone().acquire_owned().await
    {
        let served = serve(shared.clone(), stream);
        shared.spawn(async move {
            // A broken connection is the copy's own affair, and its errors may hold the copy's data.
            let _ = served.await;
            drop(place);
        });
    }
}

async fn serve(shared: Arc<Shared>, stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (local, mut first) = (stream.local_addr()?, [0]);
    stream.peek(&mut first).await?;
    let tls = first == [TLS_HANDSHAKE];
    let mut connection = Connection { shared, tls, server_name: None, port: local.port(), upstream: Mutex::default() };
    if !tls {
        return connection.serve(stream).await;
    }
    let hello = LazyConfigAcceptor::new(Default::default(), stream).await?;
    connection.server_name = hello.client_hello().server_name().map(Into::into);
    let config = connection.shared.config.authority.server_config(connection.server_name.as_deref(), local.ip());
    connection.serve(hello.into_stream(config.ok_or(io::ErrorKind::InvalidInput)?).await?).await
}

impl Connection {
    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let service = service_fn(|request| async { Ok::<_, Infallible>(self.answer(request).await) });
        let mut http = hyper::server::conn::http1::Builder::new();
        http.title_case_headers(true).auto_date_header(false).max_buf_size(MAX_HEAD_BYTES);
        http.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
    }

    async fn answer(&self, mut request: Request<Incoming>) -> Response<Body> {
        let host =
            request.headers().get(header::HOST).map(|host| String::from_utf8_lossy(host.as_bytes()).into_owned());
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let explain = |failure| self.explain(failure, host.as_deref().unwrap_or_default(), method.as_str(), uri.path());
        let (origin, found) = match self.check(&request) {
            Ok(checked) => checked,
            Err(reason) => return explain(reason.into()),
        };
        remove_hop_by_hop(request.headers_mut());
        request.headers_mut().insert(header::HOST, origin.authority().parse().expect("a parsed host is plain text"));

        let (head, body) = request.into_parts();
        let (shared, sink) = (&self.shared, found.sink);
        let real = match &shared.config.world {
            World::Real(real) => real,
            World::Staged { replies, placeholders } => {
                self.swallow(sink, Fingerprint::new(&origin, &head, Some(placeholders)), body).await;
                return success(replies.get(sink).map_or("{}", String::as_str));
            }
        };
        let (fingerprint, hash) = Fingerprint::new(&origin, &head, None);
        if found.treatment == Treatment::Send {
            if shared.sealed.load(Ordering::SeqCst) {
                return plain(
                    StatusCode::FAILED_DEPENDENCY,
                    "Germline did not send this request: the call is over\n".into(),
                );
            }
            let writer = real.ledger.open(sink, fingerprint);
            let (request, mut upstream) = (Request::from_parts(head, body), self.upstream.lock().await);
            let response = Outgoing { shared, real, origin, found }
                .send(&mut upstream, request, hash)
                .await
                .unwrap_or_else(explain);
            return match writer {
                Some(writer) => writer.tee(response),
                None => response,
            };
        }

        let replayed = match (self.swallow(sink, (fingerprint, hash), body).await, found.treatment) {
            (_, Treatment::Acknowledge) => Ok(Response::new(whole(""))),
            (Some(request), Treatment::Replay) => real.ledger.replay(shared.config.view.pool(), sink, &request).await,
            _ => Err(NoReply::NotSent),
        };
        let fixed =
            "Germline did not send this request: it is for another copy's sink, and there is no reply to it here\n";
        replayed.unwrap_or_else(|why| match why {
            NoReply::NotSent => plain(StatusCode::FAILED_DEPENDENCY, fixed.into()),
            NoReply::Lost => explain(Failure::Lost(Lost::Connection)),
        })
    }

    /// Reads and records a request that goes nowhere. Gives nothing if it breaks off.
    async fn swallow(
        &self,
        sink: &str,
        (mut request, mut hash): (Fingerprint, BodyHash),
        mut body: Incoming,
    ) -> Option<Fingerprint> {
        while let Some(frame) = body.frame().await {
            let chunk = frame.ok()?.into_data().unwrap_or_default();
            hash.update(&chunk);
            request.keep_text(&chunk);
        }
        hash.finish();
        self.shared.note(|record| record.meant(sink, &request));
        Some(request)
    }

    fn explain(&self, failure: Failure, host: &str, method: &str, path: &str) -> Response<Body> {
        match failure {
            Failure::Refused(reason, detail) => {
                self.shared.deny(reason, host, Some((method, path)));
                let sinks_fault = matches!(reason, Reason::Unreachable | Reason::Certificate);
                let status = if sinks_fault { StatusCode::BAD_GATEWAY } else { StatusCode::FORBIDDEN };
                plain(status, format!("Germline refused this request: {reason}{detail}\n"))
            }
            Failure::Lost(why) => {
                self.shared.note(|record| record.lost_a_reply = true);
                plain(
                    StatusCode::BAD_GATEWAY,
                    format!("Germline sent this request, which may have had its effect, but {why}\n"),
                )
            }
        }
    }

    /// Finds where the request is going, and the endpoint that admits it.
    fn check(&self, request: &Request<Incoming>) -> Result<(Origin, Match<'_>), Reason> {
        let websocket = request.headers().get_all(header::UPGRADE).iter().any(|protocol| protocol != "h2c");
        if request.method() == Method::CONNECT || websocket || request.version() > Version::HTTP_11 {
            return Err(Reason::Tunnel);
        }
        let origin = |authority: Authority| {
            let port = authority.port_u16().unwrap_or(Origin::default_port(self.tls));
            Some(Origin { tls: self.tls, host: Host::parse(authority.host()).ok()?, port })
        };
        let hosts =
            request.headers().get_all(header::HOST).iter().map(|host| Authority::try_from(host.as_bytes()).ok());
        let mut named = hosts.chain(request.uri().authority().cloned().map(Some)).map(|name| name.and_then(origin));
        let origin = named.next().flatten().ok_or(Reason::Mismatch)?;
        let agree = named.all(|other| other.as_ref() == Some(&origin))
            && origin.port == self.port
            && self.server_name.as_ref().is_none_or(|name| Host::parse(name).as_ref() == Ok(&origin.host));
        if !agree {
            return Err(Reason::Mismatch);
        }

        match self.shared.config.view.route(&origin, request.method().as_str(), request.uri().path()) {
            Ok(found) => Ok((origin, found)),
            Err(Miss::Host) => Err(Reason::Host),
            Err(Miss::Path) => Err(Reason::Path),
            Err(Miss::Method) => Err(Reason::Method),
        }
    }
}

/// Germline's own reply.
fn plain(status: StatusCode, text: String) -> Response<Body> {
    let response = Response::builder().status(status).header(header::CONTENT_TYPE, "text/plain; charset=utf-8");
    response.header(header::CONTENT_LENGTH, text.len()).body(whole(text)).expect("the parts are fixed")
}

fn success(body: &str) -> Response<Body> {
    let response = Response::builder().header(header::CONTENT_TYPE, "application/json").body(whole(body.to_owned()));
    response.expect("the parts are fixed")
}

pub(crate) fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(io::Error::other).boxed_unsync()
}

pub(crate) fn streamed(chunks: impl futures::Stream<Item = io::Result<Bytes>> + Send + 'static) -> Body {
    StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync()
}

pub(crate) fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers.get_all(header::CONNECTION).iter().flat_map(|value| value.as_bytes().split(|c| *c == b','));
    for name in listed.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok()).collect::<Vec<_>>() {
        headers.remove(name);
    }
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
}
