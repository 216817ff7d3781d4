//! HTTP/1.1 connections that a test controls directly, so that it can keep one open or drop it.

use anyhow::{Context, Result};
use bytes::Bytes;
use germline_net::web::Stream;
use http::Uri;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

pub type HttpConnection = SendRequest<Full<Bytes>>;

pub async fn connect(uri: &Uri) -> Result<HttpConnection> {
    let stream = TcpStream::connect((uri.host().context("no host")?, uri.port_u16().unwrap_or(80))).await?;
    stream.set_nodelay(true)?;
    handshake(stream).await
}

pub async fn handshake(stream: impl Stream) -> Result<HttpConnection> {
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

pub async fn exchange(
    connection: &mut HttpConnection,
    uri: &Uri,
    request: http::request::Builder,
    body: String,
) -> Result<(u16, String)> {
    connection.ready().await?;
    let request = request.header("host", uri.authority().context("no host")?.as_str()).body(body.into())?;
    let (head, body) = connection.send_request(request).await?.into_parts();
    Ok((head.status.as_u16(), String::from_utf8_lossy(&body.collect().await?.to_bytes()).into()))
}
