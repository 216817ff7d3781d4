//! The state that all of the gateway's connections share.

use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::oauth::OAuthMetadata;
use crate::auth::Authenticator;
use crate::mcp::McpServices;
use crate::reload::Reloading;

pub struct Gateway {
    pub authenticator: Box<dyn Authenticator>,
    pub services: Arc<McpServices>,
    pub external_url: Option<String>,
    /// Set if there is an OIDC provider.
    pub oauth: Option<OAuthMetadata>,
    /// If set, plain HTTP is refused.
    pub certificate: Option<Reloading<TlsAcceptor>>,
    /// Cancelled when the pod is told to terminate.
    pub terminating: CancellationToken,
}
