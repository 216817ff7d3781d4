//! Sends a request to the sink, at most once.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use germline_flow::{Host, Origin, Terms};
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

use crate::proxy::{Body, Failure, Lost};
use crate::record::Reason;
use crate::{Real, Shared};

/// For each address, and again for the TLS handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

static PUBLIC_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

/// The CAs of an endpoint's bundle.
pub struct Trust(RootCertStore);

impl Trust {
    /// Gives nothing if the PEM holds no certificate.
    pub fn from_pem(pem: &[u8]) -> Option<Self> {
        let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten());
        (!roots.is_empty()).then_some(Self(roots))
    }
}

#[derive(PartialEq)]
pub(crate) struct Target {
    pub origin: Origin,
    pub terms: Terms,
    /// The spec names the host, so the controller has resolved it.
    pub named: bool,
    /// The public CAs count even if there is a bundle.
    pub public_cas: bool,
}

/// The connection to the sink that stands behind one connection of the copy.
#[derive(Default)]
pub(crate) struct Upstream(Option<(Target, SendRequest<Body>)>);

impl Upstream {
    /// `leaving` is called just before any byte of the request can leave, and may stop it.
    pub async fn send(
        &mut self,
        shared: &Shared,
        real: &Real,
        target: Target,
        request: Request<Body>,
        leaving: impl FnOnce() -> bool,
    ) -> Result<Response<Incoming>, Failure> {
        let mut kept = self.0.take().filter(|(old, _)| *old == target).map(|(_, sender)| sender);
        if let Some(sender) = &mut kept
            && sender.ready().await.is_err()
        {
            kept = None;
        }
        let mut sender = match kept {
            Some(sender) => sender,
            None => connect(shared, real, &target).await?,
        };
        if !leaving() {
            return Err(Reason::Unreachable.into());
        }
        // The error is not passed on: it may quote the reply, which has not been scrubbed.
        let response = sender.send_request(request).await.map_err(|_| Failure::Lost(Lost::Connection))?;
        self.0 = Some((target, sender));
        Ok(response)
    }
}

/// The addresses that may be dialled. Only they are, so a name that changes its answer gains nothing.
async fn addresses(real: &Real, target: &Target) -> Result<Vec<IpAddr>, Failure> {
    if target.named {
        let route = real.routes.get(&target.origin.to_string()).ok_or(Reason::Address)?;
        return route.clone().map_err(|why| Failure::refused(Reason::Address, why));
    }
    let look_up = async |name: String| {
        let found = tokio::time::timeout(CONNECT_TIMEOUT, tokio::net::lookup_host((name, 0))).await;
        Some(found.ok()?.ok()?.map(|address| address.ip()).collect::<Vec<_>>())
    };
    let mut found = match &target.origin.host {
        Host::Address(address) => vec![*address],
        // The search path is of use only for names inside the cluster, and those take `cidrs`.
        Host::Name(name) => match look_up(format!("{name}.")).await {
            None if !target.terms.cidrs.is_empty() => look_up(name.clone()).await.unwrap_or_default(),
            found => found.unwrap_or_default(),
        },
        Host::Wildcard(_) => Vec::new(),
    };
    found.retain(|address| real.barred.admits(*address, &target.terms.cidrs));
    let none = || {
        Failure::refused(Reason::Address, "it does not resolve to a public address or to one in the endpoint's cidrs")
    };
    (!found.is_empty()).then_some(found).ok_or_else(none)
}

fn connector(real: &Real, target: &Target) -> Option<TlsConnector> {
    let mut roots = match &target.terms.ca_bundle {
        Some(bundle) => real.materials.ca_bundles.get(bundle)?.0.clone(),
        None => RootCertStore::empty(),
    };
    if roots.is_empty() || target.public_cas {
        roots.roots.extend_from_slice(&PUBLIC_ROOTS.roots);
    }
    let mut config = germline_wire::tls::client_builder().with_root_certificates(roots).with_no_client_auth();
    // A resumed session would link one copy to another.
    config.resumption = Resumption::disabled();
    config.alpn_protocols = vec![b"http/1.1".into()];
    Some(Arc::new(config).into())
}

async fn connect(shared: &Shared, real: &Real, target: &Target) -> Result<SendRequest<Body>, Failure> {
    let (origin, addresses) = (&target.origin, addresses(real, target).await?);
    let stream =
        dial(real, &addresses, origin.port).await.map_err(|error| Failure::refused(Reason::Unreachable, error))?;
    if !origin.tls {
        return handshake(shared, stream).await;
    }

    let connector = connector(real, target).ok_or(Reason::Certificate)?;
    let name = match &origin.host {
        Host::Name(name) | Host::Wildcard(name) => {
            ServerName::try_from(name.clone()).map_err(|error| Failure::refused(Reason::Certificate, error))?
        }
        Host::Address(address) => (*address).into(),
    };
    let secured = async { tokio::time::timeout(CONNECT_TIMEOUT, connector.connect(name, stream)).await? };
    let stream = secured.await.map_err(|error: io::Error| {
        let cause = error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>());
        let untrusted = matches!(cause, Some(rustls::Error::InvalidCertificate(_)));
        Failure::refused(if untrusted { Reason::Certificate } else { Reason::Unreachable }, error)
    })?;
    handshake(shared, stream).await
}

async fn dial(real: &Real, addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable);
    for address in addresses {
        let socket = real.dial.socket(address.is_ipv6()).await?;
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
