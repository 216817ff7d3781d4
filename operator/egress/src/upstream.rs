//! Sends a request to the sink, at most once.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use germline_flow::{Endpoint, Host};
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::RootCertStore;
use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::Shared;
use crate::proxy::{Body, Failure, Lost};
use crate::record::Reason;

/// For each address, and again for the TLS handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The CAs that may sign a sink's certificate.
#[derive(Clone)]
pub struct Trust(TlsConnector);

impl Trust {
    /// Gives nothing if the PEM holds no certificate.
    pub fn from_pem(pem: &[u8]) -> Option<Self> {
        let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten());
        (!roots.is_empty()).then(|| Self::new(roots))
    }

    fn public() -> &'static Self {
        static PUBLIC: LazyLock<Trust> = LazyLock::new(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            Trust::new(roots)
        });
        &PUBLIC
    }

    fn new(roots: RootCertStore) -> Self {
        let mut config = germline_wire::tls::client_builder().with_root_certificates(roots).with_no_client_auth();
        // A resumed session would link one copy to another.
        config.resumption = Resumption::disabled();
        config.alpn_protocols = vec![b"http/1.1".into()];
        Self(Arc::new(config).into())
    }
}

/// The connection to the sink that stands behind one connection of the copy.
#[derive(Default)]
pub(crate) struct Upstream(Option<(Endpoint, SendRequest<Body>)>);

impl Upstream {
    /// `leaving` is called just before any byte of the request can leave, and may stop it.
    pub async fn send(
        &mut self,
        shared: &Shared,
        endpoint: &Endpoint,
        request: Request<Body>,
        leaving: impl FnOnce() -> bool,
    ) -> Result<Response<Incoming>, Failure> {
        let same = |old: &Endpoint| old.origin == endpoint.origin && old.ca_bundle == endpoint.ca_bundle;
        let mut kept = self.0.take().filter(|(old, _)| same(old)).map(|(_, sender)| sender);
        if let Some(sender) = &mut kept
            && sender.ready().await.is_err()
        {
            kept = None;
        }
        let mut sender = match kept {
            Some(sender) => sender,
            None => connect(shared, endpoint).await?,
        };
        if !leaving() {
            return Err(Reason::Unreachable.into());
        }
        // The error is not passed on: it may quote the reply, which has not been scrubbed.
        let response = sender.send_request(request).await.map_err(|_| Failure::Lost(Lost::Connection))?;
        self.0 = Some((endpoint.clone(), sender));
        Ok(response)
    }
}

async fn connect(shared: &Shared, endpoint: &Endpoint) -> Result<SendRequest<Body>, Failure> {
    let origin = &endpoint.origin;
    let addresses = match shared.config.routes.get(&origin.to_string()) {
        Some(Ok(addresses)) => addresses,
        Some(Err(why)) => return Err(Failure::refused(Reason::Address, why)),
        None => return Err(Reason::Address.into()),
    };
    let stream =
        dial(shared, addresses, origin.port).await.map_err(|error| Failure::refused(Reason::Unreachable, error))?;
    if !origin.tls {
        return handshake(shared, stream).await;
    }

    let trust = match &endpoint.ca_bundle {
        Some(bundle) => shared.config.materials.ca_bundles.get(bundle).ok_or(Reason::Certificate)?,
        None => Trust::public(),
    };
    let name = match &origin.host {
        Host::Name(name) => {
            ServerName::try_from(name.clone()).map_err(|error| Failure::refused(Reason::Certificate, error))?
        }
        Host::Address(address) => (*address).into(),
    };
    let secured = async { tokio::time::timeout(CONNECT_TIMEOUT, trust.0.connect(name, stream)).await? };
    let stream = secured.await.map_err(|error: io::Error| {
        let cause = error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>());
        let untrusted = matches!(cause, Some(rustls::Error::InvalidCertificate(_)));
        Failure::refused(if untrusted { Reason::Certificate } else { Reason::Unreachable }, error)
    })?;
    handshake(shared, stream).await
}

async fn dial(shared: &Shared, addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable);
    for address in addresses {
        let socket = shared.config.dial.socket(address.is_ipv6()).await?;
        match tokio::time::timeout(CONNECT_TIMEOUT, socket.connect(SocketAddr::new(*address, port))).await {
            Ok(Ok(stream)) => return stream.set_nodelay(true).map(|()| stream),
            Ok(Err(error)) => failure = error,
            Err(elapsed) => failure = elapsed.into(),
        }
    }
    Err(failure)
}

async fn handshake(
    shared: &Shared,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> Result<SendRequest<Body>, Failure> {
    let opened = http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(stream)).await;
    let (sender, connection) = opened.map_err(|error| Failure::refused(Reason::Unreachable, error))?;
    shared.spawn(connection);
    Ok(sender)
}
