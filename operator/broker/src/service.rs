//! The routes of `germline_rpc::client`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use germline_protocol::call::{self, Call, CallReply};
use germline_protocol::catalog::Catalog;
use germline_protocol::grant;
use germline_protocol::node::{Assignment, ServerId};
use germline_rpc::client::{self, KEEP_ALIVE};
use germline_rpc::identity::{Component, TlsIdentity};
use http::{Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

use crate::Broker;
use crate::server::{Event, Server};

/// How long the news that a call has begun waits for the answer, so that the two wake the gateway once.
const HOLD_BACK: Duration = Duration::from_millis(20);

type Body = UnsyncBoxBody<Bytes, Infallible>;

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
    let _visit = (role == Component::Controller).then(|| broker.controller.visit());
    let service = hyper::service::service_fn(move |request| {
        let broker = broker.clone();
        async move {
            let (status, body) = route(&broker, role, request)
                .await
                .map_or_else(|status| (status, Body::default()), |body| (StatusCode::OK, body));
            Response::builder().status(status).body(body)
        }
    });
    let mut http = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    http.timer(TokioTimer::new()).keep_alive_interval(KEEP_ALIVE).keep_alive_timeout(KEEP_ALIVE * 2);
    // The peer is trusted, and one connection carries all its calls and cancellations.
    http.max_concurrent_streams(None).max_pending_accept_reset_streams(usize::MAX);
    let _ = http.serve_connection(TokioIo::new(stream), service).await;
}

async fn route(broker: &Arc<Broker>, role: Component, request: Request<Incoming>) -> Result<Body, StatusCode> {
    match (role, request.uri().path()) {
        (Component::Controller, client::ASSIGN) => Ok(json(&assign(broker, read(request).await?).await?)),
        (Component::Controller, client::WELCOME) => {
            broker.welcomed.cancel();
            Ok(json(&()))
        }
        (Component::Controller, client::CATALOG) => Ok(json(&catalog(broker, read(request).await?).await)),
        (Component::Controller | Component::Gateway, client::REPORTS) => Ok(lines(broker.reports.lines())),
        (Component::Gateway, client::OFFERS) => Ok(lines(broker.offers.lines())),
        (Component::Gateway, client::CALL) => Ok(call(broker, read(request).await?).await),
        (Component::Gateway, client::CONTROL) => Ok(json(&broker.desk.control(read(request).await?))),
        _ => Err(StatusCode::FORBIDDEN),
    }
}

async fn call(broker: &Arc<Broker>, call: Call) -> Body {
    if let Err(refusal) = broker.grants.redeem(&call, grant::now()) {
        return json(&call::CallEvent::Reply(CallReply::NotStarted(refusal)));
    }
    let mut events = broker.desk.converse(call, |call| broker.call(call)).boxed().fuse();
    let mut first = Vec::from_iter(events.next().await);
    if let [call::CallEvent::Begun(_)] = first[..] {
        first.extend(tokio::time::timeout(HOLD_BACK, events.next()).await.ok().flatten());
    }
    match &first[..] {
        [reply @ call::CallEvent::Reply(_)] => json(reply),
        [begun, reply @ call::CallEvent::Reply(_)] => {
            Full::from(write_line(write_line(Vec::new(), begun), reply)).boxed_unsync()
        }
        _ => lines(futures::stream::iter(first).chain(events).map(|event| line(&event))),
    }
}

async fn catalog(broker: &Broker, (server, germline): (ServerId, String)) -> Option<Catalog> {
    let (tell, catalog) = oneshot::channel();
    broker.servers.lock().get(&server)?.send(Event::Catalog(germline, tell)).ok()?;
    catalog.await.ok()?
}

async fn assign(broker: &Arc<Broker>, assignment: Assignment) -> Result<(), StatusCode> {
    let (done, in_force) = oneshot::channel();
    {
        let mut servers = broker.servers.lock();
        let server = servers.entry(assignment.server.clone()).or_insert_with(|| Server::spawn(broker.clone()));
        let _ = server.send(Event::Assign(Box::new(assignment), done));
    }
    in_force.await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

async fn read<T: DeserializeOwned>(request: Request<Incoming>) -> Result<T, StatusCode> {
    let body = request.into_body().collect().await.map_err(|_| StatusCode::BAD_REQUEST)?;
    serde_json::from_slice(&body.to_bytes()).map_err(|_| StatusCode::BAD_REQUEST)
}

fn json(message: &impl Serialize) -> Body {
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

fn lines(lines: impl Stream<Item = Bytes> + Send + 'static) -> Body {
    StreamBody::new(lines.map(|line| Ok(Frame::data(line)))).boxed_unsync()
}
