//! Accepts a copy's connections, and finds out what each speaks.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use germline_flow::{Origin, Scheme};
use germline_net::web::Stream;
use germline_protocol::call::DenialReason;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use tokio_rustls::LazyConfigAcceptor;
use tokio_util::sync::CancellationToken;

use crate::proxy::Connection;
use crate::{CONNECTION_PATIENCE, Network, address_of, spawn, tunnel};

const TLS_HANDSHAKE: u8 = 0x16;
/// How HTTP/2 starts without TLS, as no method of HTTP/1.1 does.
const PREFACE: &[u8; 4] = b"PRI ";
const MAX_HEAD_BYTES: usize = 128 << 10;
const MAX_STREAMS: u32 = 32;

/// Runs the tasks of an HTTP/2 connection, and ends them with the egress.
#[derive(Clone)]
pub(crate) struct Executor(pub CancellationToken);

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, task: F) {
        spawn(&self.0, task);
    }
}

pub(crate) async fn accept(network: Arc<Network>, listener: TcpListener) {
    network.current().await;
    let mut full_since = None;
    while let Ok((stream, _)) = listener.accept().await {
        let deadline = *full_since.get_or_insert_with(Instant::now) + CONNECTION_PATIENCE;
        let Ok(Ok(place)) = tokio::time::timeout_at(deadline, network.places.clone().acquire_owned()).await else {
            network.current().await.deny(DenialReason::Connections, "", None);
            continue;
        };
        full_since = None;
        // A broken connection is the copy's own affair, and its errors may hold the copy's data.
        spawn(&network.stop, serve(network.clone(), stream, place));
    }
}

async fn serve(network: Arc<Network>, stream: TcpStream, _place: OwnedSemaphorePermit) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (local, shared) = (stream.local_addr()?, network.current().await);
    let origins = || shared.config.view.origins();
    let is_here = |origin: &&Origin| (address_of(&origin.host, origins()), origin.port) == (local.ip(), local.port());
    let tcp = origins().filter(|origin| origin.scheme == Scheme::Tcp).find(is_here).cloned();
    if let Some(origin) = tcp {
        return tunnel::tcp(&network, &shared, origin, stream).await;
    }
    drop(shared);

    let mut first = [0; PREFACE.len()];
    stream.peek(&mut first).await?;
    let (stream, scheme, server_name, h2): (Box<dyn Stream>, _, _, _) = if first[0] == TLS_HANDSHAKE {
        let hello = LazyConfigAcceptor::new(Default::default(), stream).await?;
        let name = hello.client_hello().server_name().map(String::from);
        let config = network.authority.server_config(name.as_deref(), local.ip());
        let stream = hello.into_stream(config.ok_or(io::ErrorKind::InvalidInput)?).await?;
        let h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        (Box::new(stream), Scheme::Https, name, h2)
    } else {
        (Box::new(stream), Scheme::Http, None, first == *PREFACE)
    };

    let (executor, port, upstream) = (Executor(network.stop.clone()), local.port(), Default::default());
    let connection = Arc::new(Connection { network, scheme, server_name, port, upstream, _place });
    let service = service_fn(move |request| {
        let connection = connection.clone();
        async move { Ok::<_, Infallible>(connection.answer(request).await) }
    });
    let served = if h2 {
        let mut http = http2::Builder::new(executor);
        http.auto_date_header(false).max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEAD_BYTES as u32);
        http.serve_connection(TokioIo::new(stream), service).await
    } else {
        let mut http = http1::Builder::new();
        http.title_case_headers(true).auto_date_header(false).max_buf_size(MAX_HEAD_BYTES);
        http.serve_connection(TokioIo::new(stream), service).with_upgrades().await
    };
    served.map_err(io::Error::other)
}
