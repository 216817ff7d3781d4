//! Gives up a server's pods on nodes whose broker has been unreachable for too long, so that its germlines start
//! elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use germline_api::{GermlineToolSpec, GermlineToolStatus, STALLED, duration};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;

use crate::desired::volumes::claim_names;
use crate::nodes::observed::NodeReports;
use crate::nodes::primary::failover_time;
use crate::pod_info::node_of;

/// Longer than Kubernetes takes to stop scheduling on a node that it has lost.
const DEFAULT_TOLERATION: Duration = Duration::from_secs(60);
/// How long an unreachable node is remembered once it has none of the server's pods.
const REMEMBER_FOR: Duration = Duration::from_secs(3600);

/// Since when each node's broker has been unreachable.
#[derive(Default)]
pub struct UnreachableNodes(BTreeMap<String, Timestamp>);

/// How long a server's pods stay on an unreachable node. `None` leaves them until Kubernetes evicts them. `revision` is
/// the revision of `spec`.
pub fn failover_delay(spec: &GermlineToolSpec, revision: &str, status: &GermlineToolStatus) -> Option<Duration> {
    // Only the current spec's pods can be created again, and an unreachable node may still write to a claim.
    let can_move = status.revision.as_ref().is_none_or(|served| served == revision)
        && !status.holds(STALLED)
        && claim_names(spec).is_empty();
    // The pods must stay until the failover, because a new controller learns from them which nodes may be the primary.
    let has_primary = spec.sinks.iter().any(|sink| sink.max_concurrent.is_some());
    can_move.then(|| if has_primary { failover_time(duration(&spec.timeout)) } else { DEFAULT_TOLERATION })
}

impl UnreachableNodes {
    /// Removes the pods to give up from `pods`, and returns them.
    ///
    /// No pod is given up while no broker at all can be reached. Nor is a pod that was created after its node became
    /// unreachable, because its replacement might be scheduled there too.
    pub fn take_stranded(
        &mut self,
        pods: &mut Vec<Arc<Pod>>,
        reports: &NodeReports,
        toleration: Duration,
        now: Timestamp,
    ) -> Vec<Arc<Pod>> {
        let used: BTreeSet<_> = pods.iter().filter_map(|pod| node_of(pod)).collect();
        used.iter().for_each(|node| _ = self.0.entry((*node).clone()).or_insert(now));
        self.0.retain(|node, since| {
            !reports.is_empty() && !reports.contains_key(node) && (used.contains(node) || now < *since + REMEMBER_FOR)
        });
        let is_stranded = |pod: &mut Arc<Pod>| {
            let since = node_of(pod).and_then(|node| self.0.get(node));
            let made = pod.metadata.creation_timestamp.as_ref();
            since.zip(made).is_some_and(|(since, made)| made.0 <= *since && now >= *since + toleration)
        };
        pods.extract_if(.., is_stranded).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_pods_that_can_be_made_again_are_given_up_and_a_primarys_failover_is_waited_out() {
        let wait = |sink, served: &str| {
            let spec = serde_json::from_value(json!({"image": "a", "timeout": "10m", "sinks": sink})).unwrap();
            failover_delay(&spec, "new", &GermlineToolStatus { revision: Some(served.into()), ..Default::default() })
        };
        assert_eq!([wait(json!([]), "new"), wait(json!([]), "old")], [Some(DEFAULT_TOLERATION), None]);
        let limited = json!([{"name": "a", "receives": [], "maxConcurrent": 1}]);
        assert_eq!(wait(limited, "new"), Some(Duration::from_secs(675)));
    }

    #[test]
    fn an_unreachable_nodes_pods_are_given_up_once_and_only_while_another_broker_answers() {
        let (mut unreachable, at) = (UnreachableNodes::default(), |second| Timestamp::from_second(second).unwrap());
        let mut given_up = |now, made, brokers: &[&str]| {
            let pod = json!({"metadata": {"creationTimestamp": at(made).to_string()}, "spec": {"nodeName": "a", "containers": []}});
            let reports = brokers.iter().map(|node| (node.to_string(), Arc::default())).collect();
            unreachable
                .take_stranded(
                    &mut vec![Arc::new(serde_json::from_value(pod).unwrap())],
                    &reports,
                    DEFAULT_TOLERATION,
                    at(now),
                )
                .len()
        };
        assert_eq!([given_up(10, 0, &[]), given_up(100, 0, &[]), given_up(110, 0, &["b"])], [0; 3]);
        assert_eq!([given_up(160, 0, &["a", "b"]), given_up(200, 0, &["b"]), given_up(259, 0, &["b"])], [0; 3]);
        assert_eq!([given_up(260, 0, &["b"]), given_up(900, 261, &["b"])], [1, 0]);
    }
}
