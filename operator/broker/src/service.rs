//! The broker's HTTP/2 routes, over mutual TLS. The peer's certificate decides which routes it may use. The client for
//! them is `germline_rpc::client`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use germline_protocol::call::{Call, CallEvent};
use germline_protocol::grant;
use germline_rpc::client::{self, KEEP_ALIVE};
use germline_rpc::identity::{Component, TlsIdentity};
use http::{Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body, Frame};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::{TcpListener, TcpStream};

use crate::broker::Broker;

/// How long the `Begun` event waits for the call's reply. A short call then wakes the gateway only once. A long call still
/// sends it early, so its receipt lists its copies even if this node is lost.
const BEGUN_DELAY: Duration = Duration::from_millis(20);

pub type RouteBody = UnsyncBoxBody<Bytes, Infallible>;

pub async fn serve(broker: Arc<Broker>, listener: TcpListener, identity: TlsIdentity) {
    loop {
        let stream = germline_net::accept(&listener).await;
        tokio::spawn(connection(broker.clone(), identity.clone(), stream));
    }
}

async fn connection(broker: Arc<Broker>, identity: TlsIdentity, stream: TcpStream) {
    let peer = stream.peer_addr().ok();
    let (role, stream) = match async { tokio::time::timeout(KEEP_ALIVE, identity.accept(stream)).await? }.await {
        Ok(accepted) => accepted,
        Err(error) => return tracing::warn!(?peer, %error, "refused a connection"),
    };
    let _controller = (role == Component::Controller).then(|| broker.controller_connected());
    let service = hyper::service::service_fn(move |request| {
        let broker = broker.clone();
        async move {
            let (status, body) = route(&broker, role, request)
                .await
                .map_or_else(|status| (status, RouteBody::default()), |body| (StatusCode::OK, body));
            Response::builder().status(status).body(body)
        }
    });
    let mut http = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    http.timer(TokioTimer::new()).keep_alive_interval(KEEP_ALIVE).keep_alive_timeout(KEEP_ALIVE * 2);
    // The peer is trusted, and one connection carries all its calls and cancellations.
    http.max_concurrent_streams(None).max_pending_accept_reset_streams(usize::MAX);
    let _ = http.serve_connection(TokioIo::new(stream), service).await;
}

pub async fn route(broker: &Broker, role: Component, request: Request<impl Body>) -> Result<RouteBody, StatusCode> {
    match (role, request.uri().path()) {
        (Component::Controller, client::ASSIGN) => {
            broker.assign(read(request).await?).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
            Ok(json(&()))
        }
        (Component::Controller, client::SYNCED) => {
            broker.synced.cancel();
            Ok(json(&()))
        }
        (Component::Controller, client::CATALOG) => {
            let (server, germline) = read(request).await?;
            Ok(json(&broker.catalog(&server, germline).await))
        }
        (Component::Controller | Component::Gateway, client::REPORTS) => Ok(lines(broker.node.reports.lines())),
        (Component::Gateway, client::CATALOGS) => Ok(lines(broker.node.catalogs.lines())),
        (Component::Gateway, client::CALL) => Ok(call(broker, read(request).await?).await),
        (Component::Gateway, client::CONTROL) => Ok(json(&broker.control(read(request).await?))),
        _ => Err(StatusCode::FORBIDDEN),
    }
}

/// Streams the call's events, one JSON line each.
async fn call(broker: &Broker, call: Call) -> RouteBody {
    let mut events = broker.call(call, grant::now()).fuse();
    let mut first = Vec::from_iter(events.next().await);
    if let [CallEvent::Started(_)] = first[..] {
        first.extend(tokio::time::timeout(BEGUN_DELAY, events.next()).await.ok().flatten());
    }
    match &first[..] {
        [reply @ CallEvent::Reply(_)] => json(reply),
        [begun, reply @ CallEvent::Reply(_)] => {
            Full::from(write_line(write_line(Vec::new(), begun), reply)).boxed_unsync()
        }
        _ => lines(futures::stream::iter(first).chain(events).map(|event| line(&event))),
    }
}

async fn read<T: DeserializeOwned>(request: Request<impl Body>) -> Result<T, StatusCode> {
    let body = request.into_body().collect().await.map_err(|_| StatusCode::BAD_REQUEST)?;
    serde_json::from_slice(&body.to_bytes()).map_err(|_| StatusCode::BAD_REQUEST)
}

fn json(message: &impl Serialize) -> RouteBody {
    Full::from(line(message)).boxed_unsync()
}

fn line(message: &impl Serialize) -> Bytes {
    write_line(Vec::new(), message).into()
}

fn write_line(mut text: Vec<u8>, message: &impl Serialize) -> Vec<u8> {
    serde_json::to_writer(&mut text, message).expect("messages have only string keys");
    text.push(b'\n');
    text
}

fn lines(lines: impl Stream<Item = Bytes> + Send + 'static) -> RouteBody {
    StreamBody::new(lines.map(|line| Ok(Frame::data(line)))).boxed_unsync()
}
