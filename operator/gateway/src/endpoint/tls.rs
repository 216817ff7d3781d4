//! Loads the certificate with which the gateway serves HTTPS.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

pub fn load(folder: &Path) -> io::Result<TlsAcceptor> {
    let unusable =
        |error: String| io::Error::other(format!("the certificate in {} is unusable: {error}", folder.display()));
    let chain = CertificateDer::pem_file_iter(folder.join("tls.crt")).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let (chain, key) = chain
        .and_then(|chain| Ok((chain, PrivateKeyDer::from_pem_file(folder.join("tls.key"))?)))
        .map_err(|error| unusable(error.to_string()))?;
    let config = germline_net::tls::server_builder().with_no_client_auth().with_single_cert(chain, key);
    Ok(Arc::new(config.map_err(|error| unusable(error.to_string()))?).into())
}
