//! Moves a replica off a node that has several, once another node is free to take it, as after a drain.
//!
//! It only deletes a germline's pod. The scheduler places the new one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use germline_api::{GermlineToolSpec, labels};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;

use crate::desired::volumes::claim_names;
use crate::pod_info::{label, node_of};

/// How long a node must have been free. The next drain of a rolling update usually begins sooner, and moves pods anyway.
const SETTLE_TIME: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct ReplicaSpread {
    free_since: BTreeMap<String, Timestamp>,
    /// The nodes that were free at the last move. If the scheduler chose none of them, another move would not help.
    tried: BTreeSet<String>,
}

/// A move would end kept copies, or might not be possible.
pub fn may_move(spec: &GermlineToolSpec) -> bool {
    spec.replicas > 1 && spec.keep().is_none() && spec.affinity.is_none() && claim_names(spec).is_empty()
}

impl ReplicaSpread {
    /// Removes the pod to move from `pods`, and returns it. `nodes` could run the server. Nothing moves unless all
    /// replicas serve.
    pub fn take_crowded(
        &mut self,
        pods: &mut Vec<Arc<Pod>>,
        nodes: &[&str],
        all_serve: bool,
        now: Timestamp,
    ) -> Option<Arc<Pod>> {
        let is_germline = |pod: &Pod| label(pod, labels::ROLE) == labels::GERMLINE;
        let count = |node: &str| {
            pods.iter().filter(|pod| is_germline(pod) && node_of(pod).is_some_and(|own| own == node)).count()
        };
        let free: BTreeSet<_> = nodes.iter().filter(|node| count(node) == 0).map(|node| node.to_string()).collect();
        self.free_since.retain(|node, _| free.contains(node));
        free.iter().for_each(|node| _ = self.free_since.entry(node.clone()).or_insert(now));
        if self.tried.iter().any(|node| count(node) > 0) {
            self.tried.clear();
        }
        self.tried.retain(|node| free.contains(node));

        let is_new = |(node, since): (&String, &Timestamp)| !self.tried.contains(node) && now >= *since + SETTLE_TIME;
        let is_crowded = |pod: &Arc<Pod>| is_germline(pod) && node_of(pod).is_some_and(|node| count(node) > 1);
        let index = pods.iter().position(is_crowded).filter(|_| all_serve && self.free_since.iter().any(is_new))?;
        self.tried = free;
        Some(pods.remove(index))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_replica_moves_once_for_each_node_that_returns() {
        let mut spread = ReplicaSpread::default();
        let mut moves = |seconds, placed: &str, nodes: &[&str], all_serve| {
            let pod = |node: char| {
                let pod = json!({"metadata": {"labels": {labels::ROLE: labels::GERMLINE}}, "spec": {"containers": [], "nodeName": node}});
                Arc::new(serde_json::from_value(pod).unwrap())
            };
            let now = Timestamp::UNIX_EPOCH + Duration::from_secs(seconds);
            spread.take_crowded(&mut placed.chars().map(pod).collect(), nodes, all_serve, now).is_some()
        };
        let all = &["a", "b", "c"];
        assert!(!moves(0, "aaa", &["a"], true) && !moves(100, "aaa", all, true) && !moves(130, "aaa", all, false));
        assert!(moves(131, "aaa", all, true) && moves(140, "aab", all, true));
        // The scheduler did not choose c.
        assert!(
            !moves(200, "aab", all, true) && !moves(300, "aab", &["a", "b"], true) && !moves(400, "aab", all, true)
        );
        assert!(moves(420, "aab", all, true) && !moves(500, "abc", &["a", "b", "c", "d"], true));
    }
}
