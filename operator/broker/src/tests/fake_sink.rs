//! An HTTP server on loopback that plays a sink, and records what it receives.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;

use bytes::Bytes;
use germline_flow::{Endpoint, Receives, Sink, Source};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::fake_server::Step;

pub struct FakeSink {
    name: &'static str,
    port: u16,
    bodies: Arc<Mutex<Vec<String>>>,
    _task: AbortOnDropHandle<()>,
}

impl FakeSink {
    /// It replies to each request with its own name.
    pub async fn replying(name: &'static str) -> Self {
        Self::start(name, true).await
    }

    /// It reads each request and never replies.
    pub async fn stalling(name: &'static str) -> Self {
        Self::start(name, false).await
    }

    async fn start(name: &'static str, replies: bool) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let (port, bodies) = (listener.local_addr().unwrap().port(), Arc::<Mutex<Vec<String>>>::default());
        let received = bodies.clone();
        let service = hyper::service::service_fn(move |request: http::Request<Incoming>| {
            let received = received.clone();
            async move {
                let body = request.into_body().collect().await.unwrap().to_bytes();
                received.lock().push(String::from_utf8_lossy(&body).into());
                if !replies {
                    std::future::pending::<()>().await;
                }
                Ok::<_, Infallible>(http::Response::new(Full::<Bytes>::from(name)))
            }
        });
        let task = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let http = hyper::server::conn::http1::Builder::new();
                tokio::spawn(http.serve_connection(TokioIo::new(stream), service.clone()));
            }
        });
        Self { name, port, bodies, _task: AbortOnDropHandle::new(task) }
    }

    pub fn bodies(&self) -> Vec<String> {
        self.bodies.lock().clone()
    }

    /// A step that posts the argument `secret` to this sink.
    pub fn post_secret(&self) -> Step {
        Step::Post { host: format!("{}.test", self.name), port: self.port, body: None }
    }

    pub fn post(&self, body: &str) -> Step {
        Step::Post { host: format!("{}.test", self.name), port: self.port, body: Some(body.into()) }
    }

    pub fn get(&self) -> Step {
        Step::Get(format!("{}.test", self.name), self.port)
    }

    /// The policy entry for a sink that receives all arguments.
    pub fn wide(&self) -> Sink {
        let mut sink = self.narrow();
        sink.receives.all_arguments = true;
        sink
    }

    /// The policy entry for a sink that receives the argument `steps`, but not `secret`.
    pub fn narrow(&self) -> Sink {
        let sources = [Source::Argument("steps".into()), Source::Sink(self.name.into())].into();
        Sink {
            name: self.name.into(),
            receives: Receives { all_arguments: false, sources },
            allow_stand_ins: true,
            endpoints: vec![Endpoint::parse(&format!("http://{}.test:{}", self.name, self.port)).unwrap()],
            ..Sink::default()
        }
    }
}
