//! The routes of `germline_wire::link`.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use germline_wire::call::{self, Call};
use germline_wire::link::{self, KEEP_ALIVE};
use germline_wire::node::Assignment;
use germline_wire::tls::{Identity, Role};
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

type Body = UnsyncBoxBody<Bytes, Infallible>;

pub async fn serve(broker: Arc<Broker>, listener: TcpListener, identity: Identity) {
    loop {
        let stream = link::accept(&listener).await;
        tokio::spawn(connection(broker.clone(), identity.clone(), stream));
    }
}

async fn connection(broker: Arc<Broker>, identity: Identity, stream: TcpStream) {
    let peer = stream.peer_addr().ok();
    let (role, stream) = match async { tokio::time::timeout(KEEP_ALIVE, identity.accept(stream)).await? }.await {
        Ok(accepted) => accepted,
        Err(error) => return tracing::warn!(?peer, %error, "refused a connection"),
    };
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

async fn route(broker: &Arc<Broker>, role: Role, request: Request<Incoming>) -> Result<Body, StatusCode> {
    match (role, request.uri().path()) {
        (Role::Controller, link::ASSIGN) => Ok(json(&assign(broker, read(request).await?).await?)),
        (Role::Controller | Role::Gateway, link::REPORTS) => Ok(lines(broker.reports.lines())),
        (Role::Gateway, link::OFFERS) => Ok(lines(broker.offers.lines())),
        (Role::Gateway, link::CALL) => {
            let call: Call = read(request).await?;
            let mut events = broker.desk.converse(call, |call| broker.call(call)).boxed();
            // Most calls have one event. Their whole response then wakes the gateway once.
            Ok(match events.next().await {
                Some(reply @ call::Event::Reply(_)) => json(&reply),
                first => lines(futures::stream::iter(first).chain(events).map(|event| line(&event))),
            })
        }
        (Role::Gateway, link::CONTROL) => Ok(json(&broker.desk.control(read(request).await?))),
        _ => Err(StatusCode::FORBIDDEN),
    }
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
    let mut line = serde_json::to_vec(message).expect("messages have only string keys");
    line.push(b'\n');
    line.into()
}

fn lines(lines: impl Stream<Item = Bytes> + Send + 'static) -> Body {
    StreamBody::new(lines.map(|line| Ok(Frame::data(line)))).boxed_unsync()
}
