//! Runs a long-lived component with JSON logs, a metrics endpoint, health probes and graceful shutdown.

use std::convert::Infallible;

use bytes::Bytes;
use http::{Response, StatusCode, header};
use http_body_util::Full;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(clap::Args)]
pub struct RuntimeOptions {
    /// The port of /metrics, /healthz and /readyz.
    #[arg(long, default_value_t = 9090)]
    metrics_port: u16,
    /// error, warn or info.
    #[arg(long, default_value_t = Level::INFO)]
    log_level: Level,
}

impl RuntimeOptions {
    /// Runs a component, which takes its options, a token to cancel once it is ready, and one that tells it to end.
    pub fn run<O, E>(
        self,
        options: O,
        component: impl AsyncFnOnce(O, CancellationToken, CancellationToken) -> Result<(), E>,
    ) -> anyhow::Result<()>
    where
        E: std::error::Error,
    {
        // Libraries log the messages that pass through them, so no level turns their logs on.
        let own =
            Targets::new().with_target("germline", self.log_level).with_target(germline_gateway::AUDIT, Level::INFO);
        tracing_subscriber::registry()
            .with(tracing_subscriber::fmt::layer().json().flatten_event(true))
            .with(own)
            .init();
        // A task that has panicked leaves state that nothing should trust. The exception is the controller's work
        // for one server, whose state is discarded and rebuilt.
        std::panic::set_hook(Box::new(|panic| {
            tracing::error!(at = panic.location().map(ToString::to_string), "panicked");
            if !germline_controller::is_panic_contained() {
                std::process::exit(101);
            }
        }));

        // Some runtimes start a container with a soft limit of 1,024, and a ready copy takes six.
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;

        tokio::runtime::Runtime::new()?.block_on(async {
            let (ready, shutdown) = (CancellationToken::new(), CancellationToken::new());
            tokio::spawn(serve(germline_net::listen(self.metrics_port).await?, ready.clone()));
            let (mut term, end) = (signal(SignalKind::terminate())?, shutdown.clone());
            tokio::spawn(async move {
                term.recv().await;
                end.cancel();
            });
            tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
            let result = component(options, ready, shutdown).await;
            let failed = result
                .inspect_err(|error| tracing::error!(error = germline_protocol::causes(error), "stopping"))
                .is_err();
            // Dropping the runtime would wait for threads that wait for the cloner.
            std::process::exit(failed.into())
        })
    }
}

async fn serve(listener: TcpListener, ready: CancellationToken) {
    loop {
        let (stream, ready) = (germline_net::accept(&listener).await, ready.clone());
        let service = hyper::service::service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(answer(request.uri().path(), ready.is_cancelled())))
        });
        let mut http = hyper::server::conn::http1::Builder::new();
        tokio::spawn(http.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service));
    }
}

fn answer(path: &str, ready: bool) -> Response<Full<Bytes>> {
    let (status, text) = match path {
        "/metrics" => {
            (StatusCode::OK, prometheus::TextEncoder::new().encode_to_string(&prometheus::gather()).unwrap_or_default())
        }
        "/readyz" if !ready => (StatusCode::SERVICE_UNAVAILABLE, "starting\n".into()),
        "/readyz" | "/healthz" => (StatusCode::OK, "ok\n".into()),
        _ => (StatusCode::NOT_FOUND, "the paths are /metrics, /healthz and /readyz\n".into()),
    };
    let response = Response::builder().status(status).header(header::CONTENT_TYPE, prometheus::TEXT_FORMAT);
    response.body(text.into()).expect("the parts are fixed")
}
