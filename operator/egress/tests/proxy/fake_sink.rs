//! An HTTPS server that plays every sink and records what it receives. A connection without TLS is echoed,
//! unless it begins with `X`, which closes it.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use http::{HeaderMap, Request, Response, Version};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

pub type TestBody = UnsyncBoxBody<Bytes, Infallible>;
pub type SinkHandler = Arc<dyn Fn(&SinkRequest) -> Response<TestBody> + Send + Sync>;

#[derive(Clone)]
pub struct SinkRequest {
    pub method: String,
    /// The path and the query.
    pub target: String,
    pub version: Version,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl SinkRequest {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

pub struct FakeSink {
    /// Its self-signed certificate.
    pub pem: String,
    acceptor: TlsAcceptor,
    handler: SinkHandler,
    received: Mutex<Vec<SinkRequest>>,
}

pub fn body(text: impl Into<Bytes>) -> TestBody {
    Full::new(text.into()).boxed_unsync()
}

pub fn ok(_: &SinkRequest) -> Response<TestBody> {
    Response::new(body("ok"))
}

/// Replies with the request's target, `Authorization` header and body.
pub fn echo(request: &SinkRequest) -> Response<TestBody> {
    let (authorization, sent) = (request.header("authorization"), String::from_utf8_lossy(&request.body));
    let text = format!("{}\n{authorization}\n{sent}", request.target);
    Response::builder().header("x-echo", authorization).body(body(text)).unwrap()
}

impl FakeSink {
    pub fn start(listener: TcpListener, handler: SinkHandler) -> Result<Arc<Self>> {
        let key = rcgen::generate_simple_self_signed(["api.example".into(), "stats.example".into()])?;
        let private = PrivatePkcs8KeyDer::from(key.signing_key.serialize_der());
        let config = germline_net::tls::server_builder().with_no_client_auth();
        let mut config = config.with_single_cert(vec![key.cert.der().clone()], private.into())?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let (pem, acceptor) = (key.cert.pem(), Arc::new(config).into());
        let sink = Arc::new(Self { pem, acceptor, handler, received: Mutex::default() });
        let serving = sink.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serving.clone().serve(stream));
            }
        });
        Ok(sink)
    }

    pub fn received(&self) -> Vec<SinkRequest> {
        self.received.lock().clone()
    }

    async fn serve(self: Arc<Self>, mut stream: TcpStream) -> Result<()> {
        const TLS_HANDSHAKE: u8 = 0x16;
        let mut first = [0];
        stream.peek(&mut first).await?;
        if first == *b"X" {
            stream.read_u8().await?;
            return Ok(());
        } else if first != [TLS_HANDSHAKE] {
            let (mut from, mut to) = stream.split();
            tokio::io::copy(&mut from, &mut to).await?;
            return Ok(());
        }
        let stream = self.acceptor.accept(stream).await?;
        let is_h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        let (stream, service) = (TokioIo::new(stream), service_fn(move |request| self.clone().answer(request)));
        match is_h2 {
            true => http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await?,
            false => http1::Builder::new().serve_connection(stream, service).with_upgrades().await?,
        }
        Ok(())
    }

    /// A WebSocket gets one text message: its request's `Authorization` header.
    async fn answer(self: Arc<Self>, mut request: Request<Incoming>) -> Result<Response<TestBody>> {
        let upgrade = request.headers().contains_key("upgrade").then(|| hyper::upgrade::on(&mut request));
        let (head, sent) = request.into_parts();
        let request = SinkRequest {
            method: head.method.to_string(),
            target: head.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
            version: head.version,
            headers: head.headers,
            body: sent.collect().await?.to_bytes(),
        };
        self.received.lock().push(request.clone());
        let Some(upgrade) = upgrade else { return Ok((self.handler)(&request)) };
        tokio::spawn(async move {
            let (mut socket, message) = (TokioIo::new(upgrade.await?), request.header("authorization").as_bytes());
            socket.write_all(&[&[0x81, message.len() as u8], message].concat()).await?;
            anyhow::Ok(socket.shutdown().await?)
        });
        let response = Response::builder().status(101).header("connection", "upgrade").header("upgrade", "websocket");
        Ok(response.body(body(""))?)
    }
}
