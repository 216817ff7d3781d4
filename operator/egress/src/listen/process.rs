//! The state that the listeners of one server process share.

use std::sync::Arc;

use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::ca::EgressCa;
use crate::call::state::CallNetwork;
use crate::credentials::vault::TokenVault;

/// The state that lasts as long as the server process.
pub(crate) struct ProcessNetwork {
    pub ca: Arc<EgressCa>,
    pub connection_permits: Arc<Semaphore>,
    pub vault: Arc<TokenVault>,
    /// The current call. No connection is accepted and no DNS query is answered until there is one.
    pub current: watch::Sender<Option<Arc<CallNetwork>>>,
    pub stop: CancellationToken,
}

impl ProcessNetwork {
    pub async fn wait_for_call(&self) -> Arc<CallNetwork> {
        let mut current = self.current.subscribe();
        let current = current.wait_for(Option::is_some).await.expect("this holds the sender");
        current.clone().expect("it was waited for")
    }

    /// Waits for the current call, and records that the copy has just used its network.
    pub async fn current(&self) -> Arc<CallNetwork> {
        let call = self.wait_for_call().await;
        call.record.lock().last_active = Some(tokio::time::Instant::now());
        call
    }
}
