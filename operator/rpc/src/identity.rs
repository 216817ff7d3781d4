//! Mutual TLS between components. A certificate names a role, not an address.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use germline_net::tls::{client_builder, provider, server_builder};
use parking_lot::Mutex;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

/// The keys of a component's Secret, in the order of [`Pem`]'s fields.
pub const FILES: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Component {
    Controller,
    Gateway,
    Broker,
}

impl Component {
    pub const ALL: [Self; 3] = [Self::Controller, Self::Gateway, Self::Broker];

    pub fn name(self) -> &'static str {
        match self {
            Self::Controller => "controller",
            Self::Gateway => "gateway",
            Self::Broker => "broker",
        }
    }

    fn server_name(self) -> ServerName<'static> {
        self.name().try_into().expect("a role's name is a DNS name")
    }
}

#[derive(Clone)]
pub struct Pem {
    pub ca: String,
    pub certificate: String,
    pub key: String,
}

/// Where a component's certificate is. It is read anew for each connection, so a renewal needs no restart.
#[derive(Clone)]
pub enum TlsIdentity {
    Folder(PathBuf),
    Memory(Arc<Mutex<Pem>>),
}

impl TlsIdentity {
    fn load(&self) -> io::Result<(Arc<RootCertStore>, Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        let pem = match self {
            Self::Memory(pem) => pem.lock().clone(),
            Self::Folder(folder) => {
                let [ca, certificate, key] = FILES.map(|file| std::fs::read_to_string(folder.join(file)));
                Pem { ca: ca?, certificate: certificate?, key: key? }
            }
        };
        let chain = |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect::<Vec<_>>();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(chain(&pem.ca));
        let key = PrivateKeyDer::from_pem_slice(pem.key.as_bytes()).map_err(io::Error::other)?;
        Ok((Arc::new(roots), chain(&pem.certificate), key))
    }

    /// Opens a connection to a broker.
    pub async fn connect(&self, stream: TcpStream) -> io::Result<client::TlsStream<TcpStream>> {
        let (roots, chain, key) = self.load()?;
        let config = client_builder().with_root_certificates(roots).with_client_auth_cert(chain, key);
        TlsConnector::from(Arc::new(config.map_err(io::Error::other)?))
            .connect(Component::Broker.server_name(), stream)
            .await
    }

    /// Accepts a connection from another component, and says which it is.
    pub async fn accept(&self, stream: TcpStream) -> io::Result<(Component, server::TlsStream<TcpStream>)> {
        let (roots, chain, key) = self.load()?;
        let clients =
            WebPkiClientVerifier::builder_with_provider(roots, provider()).build().map_err(io::Error::other)?;
        let config = server_builder().with_client_cert_verifier(clients).with_single_cert(chain, key);
        let stream = TlsAcceptor::from(Arc::new(config.map_err(io::Error::other)?)).accept(stream).await?;

        let peer = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let peer = peer.and_then(|certificate| ParsedCertificate::try_from(certificate).ok());
        let names = |role: &Component| {
            peer.as_ref().is_some_and(|peer| rustls::client::verify_server_name(peer, &role.server_name()).is_ok())
        };
        let role =
            Component::ALL.into_iter().find(names).ok_or_else(|| io::Error::other("the certificate names no role"))?;
        Ok((role, stream))
    }
}
