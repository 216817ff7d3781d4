//! Tells a broker that has just connected when it has been assigned all its replicated servers.
//!
//! The broker's pod is not ready until then, so a rolling update of the DaemonSet does not move on to the next node.

use std::sync::Arc;
use std::time::Duration;

use germline_api::{GermlineTool, labels};
use germline_protocol::node::ServerId;
use germline_rpc::client::{BrokerClient, BrokerClients};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::reflector::Store;

use crate::pod_info::{label, node_of, server_of};

const CHECK_EVERY: Duration = Duration::from_millis(250);

pub async fn run(
    brokers: Arc<BrokerClients>,
    pods: Store<Pod>,
    server: impl Fn(&ServerId) -> Option<Arc<GermlineTool>>,
) {
    let is_replicated = move |id: &ServerId| server(id).is_some_and(|server| server.spec.replicas > 1);
    loop {
        let mut connected = brokers.connected();
        connected.retain(|broker| !broker.is_synced() && has_all(broker, &pods, &is_replicated));
        for broker in connected {
            tokio::spawn(broker.mark_synced());
        }
        tokio::time::sleep(CHECK_EVERY).await;
    }
}

/// Whether the broker reports on every replicated server that has a germline on its node.
fn has_all(broker: &BrokerClient, pods: &Store<Pod>, is_replicated: impl Fn(&ServerId) -> bool) -> bool {
    let is_here = |pod: &&Arc<Pod>| {
        label(pod, labels::ROLE) == labels::GERMLINE
            && pod.metadata.deletion_timestamp.is_none()
            && node_of(pod) == Some(&broker.node)
    };
    let pods = pods.state();
    pods.iter()
        .filter(is_here)
        .map(|pod| server_of(&**pod))
        .all(|id| !is_replicated(&id) || broker.report(&id).is_some())
}
