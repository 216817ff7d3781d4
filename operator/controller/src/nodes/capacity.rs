//! Finds out how many pods each node has room for, so that the pod budget never exceeds the kubelet's limit.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use germline_api::labels;
use germline_rpc::client::BrokerClients;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::{Api, Client};

use crate::nodes::budget::{NodeCapacity, PodBudget};

const CHECK_EVERY: Duration = Duration::from_secs(30);
const NOTICE_NEW_NODES: Duration = Duration::from_millis(500);

/// Other workloads' pods are counted from time to time, because a watch would cache every pod of the cluster.
pub async fn follow(client: Client, nodes: Store<Node>, brokers: Arc<BrokerClients>, budget: Arc<PodBudget>) {
    let mut counted = HashMap::<String, Instant>::new();
    loop {
        counted.retain(|_, when| when.elapsed() < CHECK_EVERY);
        for broker in
            brokers.connected().into_iter().filter(|broker| !counted.contains_key(&broker.node)).collect::<Vec<_>>()
        {
            counted.insert(broker.node.clone(), Instant::now());
            let Some(node) = nodes.get(&ObjectRef::new(&broker.node)) else { continue };
            let running = format!("spec.nodeName={},status.phase!=Failed,status.phase!=Succeeded", broker.node);
            let others = ListParams::default().fields(&running).labels(&format!("!{}", labels::SERVER)).match_any();
            match Api::<Pod>::all(client.clone()).list_metadata(&others).await {
                Ok(others) => budget.set_capacity(&broker.node, capacity(&node, others.items.len() as u32)),
                Err(error) => tracing::warn!(node = broker.node, %error, "cannot count the node's pods"),
            }
        }
        tokio::time::sleep(NOTICE_NEW_NODES).await;
    }
}

fn capacity(node: &Node, other_pods: u32) -> NodeCapacity {
    let allocatable = |name: &str| Some(node.status.as_ref()?.allocatable.as_ref()?.get(name)?.0.as_str());
    let pods = allocatable("pods").and_then(|pods| pods.parse::<u32>().ok());
    let cpus = allocatable("cpu").and_then(|cpu| match cpu.strip_suffix('m') {
        Some(thousandths) => thousandths.parse().ok().map(|thousandths: u32| thousandths.div_ceil(1000)),
        None => cpu.parse().ok(),
    });
    NodeCapacity { pods: pods.map(|pods| pods.saturating_sub(other_pods)), cpus: cpus.unwrap_or_default() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_has_room_for_what_other_pods_leave() {
        let node = json!({"metadata": {}, "status": {"allocatable": {"pods": "29", "cpu": "3920m"}}});
        let NodeCapacity { pods, cpus } = capacity(&serde_json::from_value(node).unwrap(), 9);
        assert_eq!((pods, cpus), (Some(20), 4));
    }
}
