//! The certificate that callers see.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

const REREAD: Duration = Duration::from_secs(5);

pub struct Certificate(Arc<Mutex<TlsAcceptor>>);

impl Certificate {
    /// Keeps reading the folder, so that a renewal needs no restart. A broken renewal leaves the old certificate.
    pub fn watch(folder: PathBuf) -> io::Result<Self> {
        let current = Arc::new(Mutex::new(load(&folder)?));
        let shared = current.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(REREAD).await;
                match load(&folder) {
                    Ok(acceptor) => *shared.lock() = acceptor,
                    Err(error) => tracing::warn!(%error, "cannot renew the certificate"),
                }
            }
        });
        Ok(Self(current))
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.0.lock().clone()
    }
}

fn load(folder: &Path) -> io::Result<TlsAcceptor> {
    let unusable =
        |error: String| io::Error::other(format!("the certificate in {} is unusable: {error}", folder.display()));
    let chain = CertificateDer::pem_file_iter(folder.join("tls.crt")).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let (chain, key) = chain
        .and_then(|chain| Ok((chain, PrivateKeyDer::from_pem_file(folder.join("tls.key"))?)))
        .map_err(|error| unusable(error.to_string()))?;
    let config = germline_wire::tls::server_builder().with_no_client_auth().with_single_cert(chain, key);
    Ok(Arc::new(config.map_err(|error| unusable(error.to_string()))?).into())
}
