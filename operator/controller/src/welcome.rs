//! Tells each broker that connects when it has been assigned its replicated servers. It stays unready until then, and so
//! holds up a rollout.

use std::sync::Arc;
use std::time::Duration;

use germline_api::labels;
use germline_rpc::client::BrokerClient;
use k8s_openapi::api::core::v1::Pod;

use crate::germline::{label, node_of};
use crate::{Context, server_of};

const EVERY: Duration = Duration::from_millis(250);

pub async fn run(context: Arc<Context>) {
    loop {
        let mut brokers = context.brokers.connected();
        brokers.retain(|broker| !broker.is_welcomed() && has_all(&context, broker));
        for broker in brokers {
            tokio::spawn(broker.welcome());
        }
        tokio::time::sleep(EVERY).await;
    }
}

/// Whether the broker reports on every replicated server that has a germline on its node.
fn has_all(context: &Context, broker: &BrokerClient) -> bool {
    let is_here = |pod: &&Arc<Pod>| {
        label(pod, labels::ROLE) == labels::GERMLINE
            && pod.metadata.deletion_timestamp.is_none()
            && node_of(pod) == Some(&broker.node)
    };
    context.pods.store.state().iter().filter(is_here).map(|pod| server_of(&**pod)).all(|id| {
        let is_replicated = context.server(&id).is_some_and(|server| server.spec.replicas > 1);
        !is_replicated || broker.report(&id).is_some()
    })
}
