//! The little of an HTTP client that components share: the public CAs, a tunnel through the proxy, a GET and a POST.

use std::io;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use germline_flow::{Host, Origin, Scheme};
use http::{HeaderMap, HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::proxy::Proxy;

const MAX_BYTES: usize = 8 << 20;
const TIMEOUT: Duration = Duration::from_secs(8);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

/// The system's CAs, and the administrator's, which the chart adds through `SSL_CERT_DIR`.
pub static PUBLIC_CAS: LazyLock<Vec<CertificateDer<'static>>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

pub static PUBLIC_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(PUBLIC_CAS.iter().cloned());
    roots
});

/// The `Proxy-Authorization` of the user that the chart puts in the environment.
pub fn proxy_authorization() -> Option<HeaderValue> {
    let [user, password] = ["USERNAME", "PASSWORD"].map(|name| std::env::var(format!("GERMLINE_PROXY_{name}")).ok());
    format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{}", user?.trim(), password?.trim()))).parse().ok()
}

pub fn server_name(host: &Host) -> io::Result<ServerName<'static>> {
    match host {
        Host::Name(name) | Host::Wildcard(name) => name.clone().try_into().map_err(io::Error::other),
        Host::Address(address) => Ok((*address).into()),
    }
}

/// Asks the proxy at the other end of `stream` for a connection to the host.
pub async fn tunnel(stream: TcpStream, host: &Host, port: u16) -> io::Result<Box<dyn Stream>> {
    let authority = format!("{host}:{port}");
    let mut request = Request::connect(&authority).header(header::HOST, &authority);
    if let Some(authorization) = proxy_authorization() {
        request = request.header(header::PROXY_AUTHORIZATION, authorization);
    }
    let response = exchange(Box::new(stream), request, Bytes::new()).await?;
    if !response.status().is_success() {
        return Err(io::Error::other(format!("the proxy answered {}", response.status())));
    }
    Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(io::Error::other)?)))
}

/// The body of a successful reply. It follows no redirect.
pub async fn get(url: &str, proxy: Option<&Proxy>) -> io::Result<Bytes> {
    match fetch(url, HeaderMap::new(), proxy, MAX_BYTES, |_| Ok(())).await? {
        response if response.status().is_success() => Ok(response.into_body()),
        response => Err(io::Error::other(format!("it answered {}", response.status()))),
    }
}

/// The reply to a GET, with a body of at most `limit` bytes. `vet` may refuse each address of the host before any is dialled.
pub async fn fetch(
    url: &str,
    headers: HeaderMap,
    proxy: Option<&Proxy>,
    limit: usize,
    vet: impl Fn(IpAddr) -> io::Result<()>,
) -> io::Result<Response<Bytes>> {
    send(url, headers, None, proxy, limit, vet).await
}

/// The status of the reply. It uses no proxy.
pub async fn post(url: &str, headers: HeaderMap, body: Bytes) -> io::Result<http::StatusCode> {
    Ok(send(url, headers, Some(body), None, MAX_BYTES, |_| Ok(())).await?.status())
}

async fn send(
    url: &str,
    headers: HeaderMap,
    body: Option<Bytes>,
    proxy: Option<&Proxy>,
    limit: usize,
    vet: impl Fn(IpAddr) -> io::Result<()>,
) -> io::Result<Response<Bytes>> {
    let uri: http::Uri = url.parse().map_err(io::Error::other)?;
    let origin = Origin::of(url).ok_or_else(|| io::Error::other("it is no HTTP URL"))?;
    let place = |origin: &Origin| format!("{}:{}", origin.host, origin.port);
    let fetch = async {
        let addresses = tokio::net::lookup_host(place(&origin)).await.map(Vec::from_iter);
        addresses.iter().flatten().try_for_each(|address| vet(address.ip()))?;
        let mut stream: Box<dyn Stream> = match proxy.filter(|proxy| proxy.serves(&origin.host)) {
            Some(proxy) => tunnel(TcpStream::connect(place(&proxy.origin)).await?, &origin.host, origin.port).await?,
            None => Box::new(TcpStream::connect(&addresses?[..]).await?),
        };
        if origin.scheme == Scheme::Https {
            let config =
                crate::tls::client_builder().with_root_certificates(PUBLIC_ROOTS.clone()).with_no_client_auth();
            stream = Box::new(TlsConnector::from(Arc::new(config)).connect(server_name(&origin.host)?, stream).await?);
        }
        let mut request = Request::get(uri.path_and_query().map_or("/", |path| path.as_str()))
            .method(if body.is_some() { http::Method::POST } else { http::Method::GET })
            .header(header::HOST, origin.authority())
            .header(header::USER_AGENT, "germline");
        if let Some(own) = request.headers_mut() {
            own.extend(headers);
        }
        let (head, body) = exchange(stream, request, body.unwrap_or_default()).await?.into_parts();
        let body = Limited::new(body, limit).collect().await.map_err(io::Error::other)?;
        Ok(Response::from_parts(head, body.to_bytes()))
    };
    tokio::time::timeout(TIMEOUT, fetch).await?
}

async fn exchange(
    stream: Box<dyn Stream>,
    request: http::request::Builder,
    body: Bytes,
) -> io::Result<Response<Incoming>> {
    let request = request.body(Full::new(body)).map_err(io::Error::other)?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    sender.send_request(request).await.map_err(io::Error::other)
}
