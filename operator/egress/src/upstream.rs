//! Sends a request to the sink, at most once.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use germline_flow::{EndpointOptions, Host, Origin, Scheme};
use germline_net::web::{self, PUBLIC_ROOTS, Stream};
use germline_protocol::call::DenialReason;
use germline_protocol::node::EgressRoute;
use http::{HeaderValue, Request, Response, header};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::RootCertStore;
use rustls::client::Resumption;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::accept::Executor;
use crate::proxy::{Body, Failure, Lost};
use crate::{Real, Shared, spawn};

/// For each address, and again for the proxy's answer and the TLS handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How many connections to the sink stay open behind one HTTP/2 connection of the copy.
const MAX_KEPT: usize = 8;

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
    pub terms: EndpointOptions,
    /// The spec names the host, so the controller has resolved it.
    pub named: bool,
    /// The public CAs count even if there is a bundle.
    pub public_cas: bool,
    /// The copy speaks HTTP/2, so the sink is offered it too.
    pub h2: bool,
}

enum Sender {
    One(http1::SendRequest<Body>),
    /// To the proxy, which wants whole URLs.
    Proxied(http1::SendRequest<Body>),
    Two(http2::SendRequest<Body>),
}

/// The connections to the sink that stand behind one connection of the copy.
#[derive(Default)]
pub(crate) struct Upstream(Mutex<Vec<(Target, Sender)>>);

impl Upstream {
    /// `leaving` is called just before any byte of the request can leave, and may stop it.
    pub async fn send(
        &self,
        shared: &Shared,
        real: &Real,
        target: Target,
        request: Request<Body>,
        leaving: impl FnOnce() -> bool,
    ) -> Result<Response<Incoming>, Failure> {
        let mut sender = match self.reuse(&target).await {
            Some(sender) => sender,
            None => connect(shared, real, &target).await?,
        };
        let request = sender.adapt(request, &target.origin).ok_or(DenialReason::Mismatch)?;
        if !leaving() {
            return Err(DenialReason::Unreachable.into());
        }
        let response = match &mut sender {
            Sender::One(sender) | Sender::Proxied(sender) => {
                futures::future::Either::Left(sender.send_request(request))
            }
            Sender::Two(sender) => futures::future::Either::Right(sender.send_request(request)),
        };
        self.keep(target, sender);
        // The error is not passed on: it may quote the reply, which has not been scrubbed.
        response.await.map_err(|_| Failure::Lost(Lost::Connection))
    }

    async fn reuse(&self, target: &Target) -> Option<Sender> {
        // Requests of an HTTP/1.1 copy come one by one, so its connection is about to be free.
        let fits = |(other, sender): &(Target, Sender)| match sender {
            _ if other != target => false,
            Sender::One(sender) | Sender::Proxied(sender) => !target.h2 || sender.is_ready(),
            Sender::Two(sender) => !sender.is_closed(),
        };
        let mut sender = {
            let mut kept = self.0.lock();
            let index = kept.iter().position(fits)?;
            kept.remove(index).1
        };
        if let Sender::One(sender) | Sender::Proxied(sender) = &mut sender {
            sender.ready().await.ok()?;
        }
        Some(sender)
    }

    fn keep(&self, target: Target, sender: Sender) {
        let mut kept = self.0.lock();
        let limit = if target.h2 { MAX_KEPT } else { 1 };
        kept.insert(0, (target, sender));
        kept.truncate(limit);
    }
}

impl Sender {
    /// Puts a request, which has a path and a `Host`, in this connection's form.
    fn adapt(&self, mut request: Request<Body>, origin: &Origin) -> Option<Request<Body>> {
        if !matches!(self, Self::One(_)) {
            *request.uri_mut() = format!("{origin}{}", request.uri()).parse().ok()?;
        }
        let headers = request.headers_mut();
        if let Self::Two(_) = self {
            headers.remove(header::HOST);
            headers.remove(header::TRANSFER_ENCODING);
            headers.insert(header::TE, HeaderValue::from_static("trailers"));
            return Some(request);
        }
        // HTTP/2 lets a client split this header, and HTTP/1.1 does not.
        if let cookies @ [_, _, ..] =
            &headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect::<Vec<_>>()[..]
        {
            let joined = HeaderValue::from_bytes(&cookies.join(&b"; "[..])).ok()?;
            headers.insert(header::COOKIE, joined);
        }
        if let (Self::Proxied(_), Some(authorization)) = (self, web::proxy_authorization()) {
            headers.insert(header::PROXY_AUTHORIZATION, authorization);
        }
        Some(request)
    }
}

/// What to dial, and the host to ask for if that is the proxy.
async fn way(real: &Real, target: &Target) -> Result<(Vec<IpAddr>, u16, Option<Host>), Failure> {
    let origin = &target.origin;
    let (route, proxy) = {
        let reach = real.reach.borrow();
        (reach.routes.get(&origin.to_string()).cloned(), reach.proxy.clone())
    };
    let host = if target.named {
        match route.ok_or(DenialReason::Address)?.map_err(|why| Failure::refused(DenialReason::Address, why))? {
            EgressRoute::Direct(addresses) => return Ok((addresses, origin.port, None)),
            EgressRoute::Proxy => origin.host.clone(),
        }
    } else {
        let addresses = addresses(real, target).await?;
        // The proxy is asked for the address that was checked, or a second look-up could lead it elsewhere.
        let first = Host::Address(addresses[0]);
        let is_served = proxy.as_ref().is_some_and(|(proxy, _)| proxy.serves(&origin.host) && proxy.serves(&first));
        if !is_served || !germline_flow::address::is_public(addresses[0]) {
            return Ok((addresses, origin.port, None));
        }
        first
    };
    let (proxy, addresses) = proxy.ok_or(DenialReason::Address)?;
    Ok((addresses, proxy.origin.port, Some(host)))
}

/// The addresses of a host that the spec does not name. Only they are dialled, so a name that changes its answer gains
/// nothing.
async fn addresses(real: &Real, target: &Target) -> Result<Vec<IpAddr>, Failure> {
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
    found.retain(|address| real.reach.borrow().barred.admits(*address, &target.terms.cidrs));
    let none = || {
        Failure::refused(
            DenialReason::Address,
            "it does not resolve to a public address or to one in the endpoint's cidrs",
        )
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
    let mut config = germline_net::tls::client_builder().with_root_certificates(roots).with_no_client_auth();
    // A resumed session would link one copy to another.
    config.resumption = Resumption::disabled();
    config.alpn_protocols = target.h2.then(|| b"h2".into()).into_iter().chain([b"http/1.1".into()]).collect();
    Some(Arc::new(config).into())
}

fn unreachable(error: impl ToString) -> Failure {
    Failure::refused(DenialReason::Unreachable, error)
}

/// A connection to the target, with no TLS.
pub(crate) async fn open(real: &Real, target: &Target) -> Result<Box<dyn Stream>, Failure> {
    let (addresses, port, beyond) = way(real, target).await?;
    let stream = dial(real, &addresses, port).await.map_err(unreachable)?;
    let Some(host) = beyond else { return Ok(Box::new(stream)) };
    let tunnel = tokio::time::timeout(CONNECT_TIMEOUT, web::tunnel(stream, &host, target.origin.port));
    tunnel.await.map_err(unreachable)?.map_err(unreachable)
}

async fn connect(shared: &Shared, real: &Real, target: &Target) -> Result<Sender, Failure> {
    if target.origin.scheme == Scheme::Http {
        // Proxies commonly allow a tunnel only to port 443.
        if target.named
            && !target.h2
            && let (addresses, port, Some(_)) = way(real, target).await?
        {
            let stream = dial(real, &addresses, port).await.map_err(unreachable)?;
            return one(shared, Box::new(stream)).await.map(Sender::Proxied);
        }
        return handshake(shared, open(real, target).await?, target.h2).await;
    }
    let (stream, connector) = (open(real, target).await?, connector(real, target).ok_or(DenialReason::Certificate)?);
    let name =
        web::server_name(&target.origin.host).map_err(|error| Failure::refused(DenialReason::Certificate, error))?;
    let secured = async { tokio::time::timeout(CONNECT_TIMEOUT, connector.connect(name, stream)).await? };
    let stream = secured.await.map_err(|error: io::Error| {
        let cause = error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>());
        let untrusted = matches!(cause, Some(rustls::Error::InvalidCertificate(_)));
        Failure::refused(if untrusted { DenialReason::Certificate } else { DenialReason::Unreachable }, error)
    })?;
    let h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    handshake(shared, Box::new(stream), h2).await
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

async fn handshake(shared: &Shared, stream: Box<dyn Stream>, h2: bool) -> Result<Sender, Failure> {
    if !h2 {
        return one(shared, stream).await.map(Sender::One);
    }
    let (sender, connection) =
        http2::handshake(Executor(shared.stop.clone()), TokioIo::new(stream)).await.map_err(unreachable)?;
    spawn(&shared.stop, connection);
    Ok(Sender::Two(sender))
}

async fn one(shared: &Shared, stream: Box<dyn Stream>) -> Result<http1::SendRequest<Body>, Failure> {
    let opened = http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(stream)).await;
    let (sender, connection) = opened.map_err(unreachable)?;
    spawn(&shared.stop, connection.with_upgrades());
    Ok(sender)
}
