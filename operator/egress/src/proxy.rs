//! Accepts a copy's connections, and checks each of its requests against the sink.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use germline_flow::{Endpoint, Host, Origin};
use http::header::{self, HeaderName};
use http::uri::{Authority, PathAndQuery};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Empty, Full, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, Semaphore};
use tokio_rustls::LazyConfigAcceptor;

use crate::record::Reason;
use crate::scrub::Scrubber;
use crate::upstream::Upstream;
use crate::{Shared, credential};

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

    async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        let host =
            request.headers().get(header::HOST).map(|host| String::from_utf8_lossy(host.as_bytes()).into_owned());
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let (status, text) = match self.forward(request).await {
            Ok(response) => return response,
            Err(Failure::Refused(reason, detail)) => {
                self.shared.deny(reason, &host.unwrap_or_default(), Some((method.as_str(), uri.path())));
                let sinks_fault = matches!(reason, Reason::Unreachable | Reason::Certificate);
                let status = if sinks_fault { StatusCode::BAD_GATEWAY } else { StatusCode::FORBIDDEN };
                (status, format!("Germline refused this request: {reason}{detail}\n"))
            }
            Err(Failure::Lost(why)) => {
                self.shared.note(|record| record.lost_a_reply = true);
                (
                    StatusCode::BAD_GATEWAY,
                    format!("Germline sent this request, which may have had its effect, but {why}\n"),
                )
            }
        };
        let response = Response::builder().status(status).header(header::CONTENT_TYPE, "text/plain; charset=utf-8");
        response.body(Full::from(text).map_err(io::Error::other).boxed_unsync()).expect("the parts are fixed")
    }

    async fn forward(&self, request: Request<Incoming>) -> Result<Response<Body>, Failure> {
        let config = &self.shared.config;
        let endpoint = self.check(&request)?;
        let (head, body) = request.into_parts();

        let mut headers = head.headers;
        remove_hop_by_hop(&mut headers);
        // The body's own length frames the request, whatever the headers claimed.
        let had_length = headers.remove(header::CONTENT_LENGTH).is_some();
        match body.size_hint().exact() {
            Some(0) if !had_length => {}
            Some(length) => _ = headers.insert(header::CONTENT_LENGTH, length.into()),
            None => _ = headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
        }
        headers.insert(header::HOST, endpoint.origin.authority().parse().map_err(|_| Reason::Host)?);
        let scrubber = Scrubber::new(config);
        if scrubber.is_some() {
            headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        let target = head.uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
        let head_bytes = target.as_str().len() + headers.iter().map(|(k, v)| k.as_str().len() + v.len()).sum::<usize>();
        let credentials = config.sink.as_ref().map_or(&[][..], |sink| &sink.credentials);
        let injections =
            credential::inject(&mut headers, &endpoint.origin.host, credentials, &config.materials.secrets)?;

        let mut request = Request::new(self.counted(body));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (head.method.clone(), target.into(), headers);
        let leaving = || {
            self.shared.note(|record| {
                record.requests += 1;
                record.bytes += head_bytes as u64;
                record.injections += injections;
            })
        };
        let response = self.upstream.lock().await.send(&self.shared, endpoint, request, leaving).await?;
        relay(response, scrubber).map_err(Failure::Lost)
    }

    /// Finds the endpoint that admits the request.
    fn check(&self, request: &Request<Incoming>) -> Result<&Endpoint, Reason> {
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

        let mut endpoints = self.shared.endpoints().filter(|endpoint| endpoint.origin == origin).peekable();
        endpoints.peek().ok_or(Reason::Host)?;
        endpoints.find(|endpoint| endpoint.admits(request.uri().path())).ok_or(Reason::Path)
    }

    /// Streams a request's body without its trailers, which could carry another credential.
    fn counted(&self, body: Incoming) -> Body {
        if body.is_end_stream() {
            return Empty::new().map_err(io::Error::other).boxed_unsync();
        }
        let shared = self.shared.clone();
        let count = move |chunk: &Bytes| _ = shared.note(|record| record.bytes += chunk.len() as u64);
        streamed(body.into_data_stream().map_err(io::Error::other).inspect_ok(count))
    }
}

/// Passes on a reply's status, headers and body. Its reason phrase and trailers are dropped.
fn relay(response: Response<Incoming>, scrubber: Option<Scrubber>) -> Result<Response<Body>, Lost> {
    let (head, body) = response.into_parts();
    let (mut headers, empty) = (head.headers, body.is_end_stream());
    if scrubber.is_some()
        && headers.get_all(header::TRANSFER_ENCODING).iter().any(|c| !c.as_bytes().eq_ignore_ascii_case(b"chunked"))
    {
        return Err(Lost::Encoding);
    }
    remove_hop_by_hop(&mut headers);
    let chunks = body.into_data_stream().map_err(io::Error::other);
    let body = match scrubber {
        None => streamed(chunks),
        Some(mut scrubber) => {
            scrubber.headers(&mut headers);
            if empty { streamed(chunks) } else { streamed(scrubber.body(&mut headers, chunks)?) }
        }
    };
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (head.status, headers);
    Ok(response)
}

fn streamed(chunks: impl futures::Stream<Item = io::Result<Bytes>> + Send + 'static) -> Body {
    StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync()
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers.get_all(header::CONNECTION).iter().flat_map(|value| value.as_bytes().split(|c| *c == b','));
    for name in listed.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok()).collect::<Vec<_>>() {
        headers.remove(name);
    }
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
}
