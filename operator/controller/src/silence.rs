//! Which of a server's nodes have had no broker for so long that their germlines should start elsewhere. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use germline_api::{GermlineToolSpec, GermlineToolStatus, STALLED, duration};
use germline_protocol::node::Report;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;

use crate::germline::node_of;

/// Longer than Kubernetes takes to stop scheduling on a node that it has lost.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long a silent node is remembered when it has none of the server's pods.
const MEMORY: Duration = Duration::from_secs(3600);

/// When each node was first found silent.
#[derive(Default)]
pub struct Silence(BTreeMap<String, Timestamp>);

/// How long a server's pods stay on a silent node, if they are to be given up at all. `revision` is that of `spec`.
pub fn patience(spec: &GermlineToolSpec, revision: &str, status: &GermlineToolStatus) -> Option<Duration> {
    // Only the present spec's pods can be made again, and a claim's node may still write to it.
    let can_move = status.revision.as_ref().is_none_or(|served| served == revision)
        && !status.holds(STALLED)
        && crate::claims::names(spec).is_empty();
    // From the pods a new controller learns which nodes may have the lead.
    let has_lead = spec.sinks.iter().any(|sink| sink.max_concurrent.is_some());
    can_move.then(|| if has_lead { crate::lead::lapse(duration(&spec.timeout)) } else { PATIENCE })
}

impl Silence {
    /// Takes the pods that are to be given up out of `pods`. None is while no broker at all can be reached, and none
    /// that came to a node which was silent already, since its successor might too.
    pub fn stranded(
        &mut self,
        pods: &mut Vec<Arc<Pod>>,
        reports: &BTreeMap<String, Arc<Report>>,
        patience: Duration,
        now: Timestamp,
    ) -> Vec<Arc<Pod>> {
        let used: BTreeSet<_> = pods.iter().filter_map(|pod| node_of(pod)).collect();
        used.iter().for_each(|node| _ = self.0.entry((*node).clone()).or_insert(now));
        self.0.retain(|node, since| {
            !reports.is_empty() && !reports.contains_key(node) && (used.contains(node) || now < *since + MEMORY)
        });
        let is_stranded = |pod: &mut Arc<Pod>| {
            let since = node_of(pod).and_then(|node| self.0.get(node));
            let made = pod.metadata.creation_timestamp.as_ref();
            since.zip(made).is_some_and(|(since, made)| made.0 <= *since && now >= *since + patience)
        };
        pods.extract_if(.., is_stranded).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_pods_that_can_be_made_again_are_given_up_and_a_lead_is_waited_out() {
        let wait = |sink, served: &str| {
            let spec = serde_json::from_value(json!({"image": "a", "timeout": "10m", "sinks": sink})).unwrap();
            patience(&spec, "new", &GermlineToolStatus { revision: Some(served.into()), ..Default::default() })
        };
        assert_eq!([wait(json!([]), "new"), wait(json!([]), "old")], [Some(PATIENCE), None]);
        let limited = json!([{"name": "a", "receives": [], "maxConcurrent": 1}]);
        assert_eq!(wait(limited, "new"), Some(Duration::from_secs(675)));
    }

    #[test]
    fn a_silent_nodes_pods_are_given_up_once_and_only_while_another_broker_answers() {
        let (mut silence, at) = (Silence::default(), |second| Timestamp::from_second(second).unwrap());
        let mut given_up = |now, made, brokers: &[&str]| {
            let pod = json!({"metadata": {"creationTimestamp": at(made).to_string()}, "spec": {"nodeName": "a", "containers": []}});
            let reports = brokers.iter().map(|node| (node.to_string(), Arc::default())).collect();
            silence
                .stranded(&mut vec![Arc::new(serde_json::from_value(pod).unwrap())], &reports, PATIENCE, at(now))
                .len()
        };
        assert_eq!([given_up(10, 0, &[]), given_up(100, 0, &[]), given_up(110, 0, &["b"])], [0; 3]);
        assert_eq!([given_up(160, 0, &["a", "b"]), given_up(200, 0, &["b"]), given_up(259, 0, &["b"])], [0; 3]);
        assert_eq!([given_up(260, 0, &["b"]), given_up(900, 261, &["b"])], [1, 0]);
    }
}
