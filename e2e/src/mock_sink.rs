//! A stand-in for a host on the internet: HTTPS on a documentation address of the cluster's own network.

use std::convert::Infallible;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures::{SinkExt, Stream, StreamExt};
use http::{HeaderMap, Request, Response, Version};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use sha1::{Digest, Sha1};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::WebSocketStream;

use tokio_tungstenite::tungstenite::protocol::Role;

use crate::{TestNamespace, cluster, eventually, unique};

pub struct MockSink {
    pub host: String,
    pub address: IpAddr,
    pub ca: String,
    shared: Arc<MockState>,
    tasks: Vec<tokio::task::AbortHandle>,
}

struct MockState {
    tls: TlsAcceptor,
    received: Mutex<Vec<Received>>,
    reply: Box<dyn Fn(&Received) -> Reply + Send + Sync>,
}

#[derive(Clone, Debug)]
pub struct Received {
    pub from: IpAddr,
    pub to: IpAddr,
    pub version: Version,
    pub method: String,
    pub target: String,
    pub headers: HeaderMap,
    /// As much as has arrived.
    pub body: Vec<u8>,
}

pub struct Reply(Response<UnsyncBoxBody<Bytes, Infallible>>);

impl Received {
    /// All that the request says.
    pub fn bytes(&self) -> String {
        format!("{} {} {:?} {}", self.method, self.target, self.headers, self.body.escape_ascii())
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }
}

impl Reply {
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self(Response::new(http_body_util::Full::new(body.into()).boxed_unsync()))
    }

    pub fn json(body: Value) -> Self {
        Self::new(body.to_string()).header("content-type", "application/json")
    }

    pub fn stream(chunks: impl Stream<Item = String> + Send + 'static) -> Self {
        Self(Response::new(StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk.into())))).boxed_unsync()))
    }

    pub fn trailer(self, name: &'static str, value: &str) -> Self {
        let trailers = HeaderMap::from_iter([(name.parse().expect("a name"), value.parse().expect("a value"))]);
        Self(self.0.map(|body| {
            StreamBody::new(
                http_body_util::BodyStream::new(body).chain(futures::stream::iter([Ok(Frame::trailers(trailers))])),
            )
            .boxed_unsync()
        }))
    }

    pub fn status(mut self, status: u16) -> Self {
        *self.0.status_mut() = status.try_into().expect("a valid status");
        self
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.0.headers_mut().insert(name, value.parse().expect("a valid header"));
        self
    }
}

impl MockSink {
    /// One `caBundle` that trusts all these hosts.
    pub async fn bundle(space: &TestNamespace, hosts: &[&Self]) -> Result<Value> {
        space.ca_bundle("bundle", &hosts.iter().map(|host| host.ca.as_str()).collect::<String>()).await
    }

    /// Serves `NAME.NAMESPACE.example`, or NAME itself if it has a dot, and puts its CA in the ConfigMap `HOST`.
    /// A host whose name starts with `h2` offers HTTP/2. A WebSocket says its `Authorization`, and then echoes.
    pub async fn start(
        space: &TestNamespace,
        name: &str,
        reply: impl Fn(&Received) -> Reply + Send + Sync + 'static,
    ) -> Result<Self> {
        let host = if name.contains('.') { name.into() } else { format!("{name}.{}.example", space.name) };
        let Certificate { ca, certificate, key } = Certificate::new(&host)?;
        let (chain, key) = (
            vec![CertificateDer::from_pem_slice(certificate.as_bytes())?],
            PrivateKeyDer::from_pem_slice(key.as_bytes())?,
        );
        let mut config = germline_net::tls::server_builder().with_no_client_auth().with_single_cert(chain, key)?;
        config.alpn_protocols = if host.starts_with("h2") { vec![b"h2".into()] } else { Vec::new() };
        let tls = Arc::new(config).into();
        space.ca_bundle(&host, &ca).await?;
        let shared = Arc::new(MockState { tls, received: Mutex::default(), reply: Box::new(reply) });
        let mut stand_in = Self { host, address: Ipv4Addr::UNSPECIFIED.into(), ca, shared, tasks: Vec::new() };
        stand_in.move_to_a_new_address().await?;
        Ok(stand_in)
    }

    /// Points the name at a new address. The old one still answers.
    pub async fn move_to_a_new_address(&mut self) -> Result<()> {
        let mut listener = None;
        for number in 1..200 {
            listener = TcpListener::bind((Ipv4Addr::new(203, 0, 113, number), 443)).await.ok();
            if listener.is_some() {
                break;
            }
        }
        let listener = listener.context("no address is free")?;
        self.address = listener.local_addr()?.ip();
        self.tasks.push(tokio::spawn(accept(self.shared.clone(), listener)).abort_handle());
        Self::name(&self.host, self.address).await
    }

    /// Makes the cluster's DNS give this address for a name.
    pub async fn name(host: &str, address: IpAddr) -> Result<()> {
        let (path, next) = (cluster::home("cluster/hosts")?, cluster::home("cluster/hosts.next")?);
        {
            let lock = std::fs::File::open(cluster::home("cluster/Corefile")?)?;
            lock.lock()?;
            let mut file = std::fs::File::create(&next)?;
            for line in std::fs::read_to_string(&path)?.lines().filter(|line| !line.ends_with(&format!(" {host}"))) {
                writeln!(file, "{line}")?;
            }
            writeln!(file, "{address} {host}")?;
            std::fs::rename(next, path)?;
        }
        eventually(async || {
            ensure!(
                tokio::net::lookup_host((host, 0)).await?.all(|found| found.ip() == address),
                "{host} has not moved"
            );
            Ok(())
        })
        .await
    }

    pub fn url(&self, path: &str) -> String {
        format!("https://{}{path}", self.host)
    }

    /// An endpoint for a spec.
    pub fn endpoint(&self, path: &str) -> Value {
        json!({"url": self.url(path), "caBundle": {"configMapKeyRef": {"name": self.host, "key": "ca.crt"}}})
    }

    /// A sink `api` for a spec, whose credential `TOKEN` is the Secret `api`.
    pub fn sink(&self, path: &str) -> Value {
        let credential = json!({"secretKeyRef": {"name": "api", "key": "token"}, "env": "TOKEN"});
        json!({"name": "api", "receives": ["all"], "endpoints": [self.endpoint(path)], "credentials": [credential]})
    }

    pub fn received(&self) -> Vec<Received> {
        self.shared.received.lock().clone()
    }
}

impl Drop for MockSink {
    fn drop(&mut self) {
        self.tasks.iter().for_each(tokio::task::AbortHandle::abort);
    }
}

/// A certificate for a host and the names under it, from a CA of its own, in PEM.
pub struct Certificate {
    pub ca: String,
    pub certificate: String,
    pub key: String,
}

impl Certificate {
    pub fn new(host: &str) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, unique("stand-in CA "));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let (issuer, key) = (CertifiedIssuer::self_signed(params, KeyPair::generate()?)?, KeyPair::generate()?);
        let mut params = CertificateParams::new([host.to_owned(), format!("*.{host}")])?;
        params.use_authority_key_identifier_extension = true;
        Ok(Self { ca: issuer.pem(), certificate: params.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
    }
}

async fn accept(shared: Arc<MockState>, listener: TcpListener) -> Result<()> {
    loop {
        let (stream, from) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let (shared, to) = (shared.clone(), stream.local_addr()?.ip());
        tokio::spawn(async move {
            let stream = shared.tls.accept(stream).await?;
            let service = hyper::service::service_fn(move |request| answer(shared.clone(), from.ip(), to, request));
            match stream.get_ref().1.alpn_protocol() {
                Some(_) => {
                    http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await?
                }
                None => http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades().await?,
            }
            anyhow::Ok(())
        });
    }
}

async fn answer(
    shared: Arc<MockState>,
    from: IpAddr,
    to: IpAddr,
    mut request: Request<Incoming>,
) -> hyper::Result<Response<UnsyncBoxBody<Bytes, Infallible>>> {
    let upgrade = hyper::upgrade::on(&mut request);
    let (head, mut body) = request.into_parts();
    let (method, target) = (head.method.to_string(), head.uri.to_string());
    let index = {
        let mut received = shared.received.lock();
        received.push(Received {
            from,
            to,
            version: head.version,
            method,
            target,
            headers: head.headers,
            body: Vec::new(),
        });
        received.len() - 1
    };
    while let Some(frame) = body.frame().await {
        let data = frame?.into_data().unwrap_or_default();
        shared.received.lock()[index].body.extend_from_slice(&data);
    }
    let received = shared.received.lock()[index].clone();
    if received.header("upgrade") != "websocket" {
        return Ok((shared.reply)(&received).0);
    }
    tokio::spawn(echo(upgrade, received.header("authorization").into()));
    let accept = BASE64_STANDARD
        .encode(Sha1::digest(format!("{}258EAFA5-E914-47DA-95CA-C5AB0DC85B11", received.header("sec-websocket-key"))));
    Ok(Reply::new("")
        .status(101)
        .header("connection", "upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-accept", &accept)
        .0)
}

async fn echo(upgrade: OnUpgrade, greeting: String) -> Result<()> {
    let mut socket = WebSocketStream::from_raw_socket(TokioIo::new(upgrade.await?), Role::Server, None).await;
    socket.send(greeting.into()).await?;
    while let Some(message) = socket.next().await {
        socket.send(message?).await?;
    }
    Ok(())
}
