//! Chooses the architecture that a server runs on. A pod gets its pause binary before it is scheduled, so the choice cannot
//! be left to the scheduler.

use std::sync::Arc;

use germline_api::GermlineToolSpec;
use germline_pause::Architecture;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;

use crate::nodes::scheduling::{has_labels, meets_affinity, untolerated};
use crate::pod_info::{container_status, node_of};

pub const LABEL: &str = "kubernetes.io/arch";

/// What the choice depends on, besides the spec.
pub struct Placement<'a> {
    /// The node selector of the brokers.
    pub node_labels: &'a [(String, String)],
    pub nodes: &'a [Arc<Node>],
    pub nodes_with_broker: &'a [&'a str],
    /// The server's pods.
    pub pods: &'a [Arc<Pod>],
}

impl Placement<'_> {
    /// The architecture that a node selector names. Otherwise it is that of the nodes which suit the server best, and amd64, for
    /// which most images are built, if both do.
    pub fn choose(&self, spec: &GermlineToolSpec) -> Architecture {
        let selector = || spec.node_selector.iter().chain(self.node_labels.iter().map(|(key, value)| (key, value)));
        if let Some(named) = selector().find(|(key, _)| *key == LABEL).and_then(|(_, name)| Architecture::named(name)) {
            return named;
        }
        let is_selected = |node: &Node| has_labels(node, selector()) && meets_affinity(spec, node);
        // Kubernetes' own taints come and go, as during a drain.
        let is_open = |node: &Node| {
            is_selected(node) && untolerated(spec, node).all(|taint| taint.key.starts_with("node.kubernetes.io/"))
        };
        let has_broker = |node: &Node| self.nodes_with_broker.contains(&&*node.name_any());
        let runs_on = |node: &Node| {
            let mut running =
                self.pods.iter().filter(|pod| container_status(pod).is_some_and(|container| container.ready));
            running.any(|pod| node_of(pod) == node.metadata.name.as_ref())
        };
        let first_with = |is_wanted: &dyn Fn(&Node) -> bool| {
            let is_of =
                |one: Architecture, node: &Node| node.labels().get(LABEL).is_some_and(|name| name == one.name());
            Architecture::ALL.into_iter().find(|one| self.nodes.iter().any(|node| is_of(*one, node) && is_wanted(node)))
        };
        // An autoscaler may have removed all the nodes that fit.
        let awaited = || {
            self.pods.iter().find_map(|pod| Architecture::named(pod.spec.as_ref()?.node_selector.as_ref()?.get(LABEL)?))
        };
        first_with(&|node| runs_on(node) && is_selected(node))
            .or_else(|| first_with(&|node| has_broker(node) && is_open(node)))
            .or_else(|| first_with(&is_open))
            .or_else(awaited)
            .or_else(|| first_with(&|_| true))
            .unwrap_or(Architecture::NATIVE)
    }
}

#[cfg(test)]
mod tests {
    use Architecture::{Amd64, Arm64};
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::testing::spec;

    /// Each node is its architecture, which is also its name, and the key of its taint. The server's pod is on the node `running`.
    fn chosen(fields: Value, nodes: &[(&str, &str)], running: Option<&str>) -> Architecture {
        let status = json!({"containerStatuses": [{"name": "server", "ready": true}]});
        let pod = running.map(|node| json!({"spec": {"containers": [], "nodeName": node}, "status": status}));
        chosen_with(fields, nodes, &["amd64", "arm64"], pod)
    }

    fn chosen_with(
        fields: Value,
        nodes: &[(&str, &str)],
        nodes_with_broker: &[&str],
        pod: Option<Value>,
    ) -> Architecture {
        let node = |(name, taint): &(&str, &str)| {
            let taints = Vec::from_iter((!taint.is_empty()).then(|| json!({"key": taint, "effect": "NoSchedule"})));
            let metadata = json!({"name": name, "labels": {LABEL: name, "pool": name}});
            Arc::new(from_value(json!({"metadata": metadata, "spec": {"taints": taints}})).unwrap())
        };
        let pods = Vec::from_iter(pod.map(|pod| Arc::new(from_value(pod).unwrap())));
        let nodes = Vec::from_iter(nodes.iter().map(node));
        Placement { node_labels: &[], nodes: &nodes, nodes_with_broker, pods: &pods }.choose(&spec(fields))
    }

    const BOTH: &[(&str, &str)] = &[("arm64", ""), ("amd64", "")];

    #[test]
    fn a_server_runs_where_its_selector_affinity_and_tolerations_allow() {
        assert_eq!([chosen(json!({}), BOTH, None), chosen(json!({}), &BOTH[..1], None)], [Amd64, Arm64]);
        assert_eq!(chosen(json!({"nodeSelector": {LABEL: "arm64"}}), &BOTH[1..], Some("amd64")), Arm64);
        assert_eq!(chosen(json!({"nodeSelector": {"pool": "arm64"}}), BOTH, Some("amd64")), Arm64);
        for term in [
            json!({"matchExpressions": [{"key": LABEL, "operator": "NotIn", "values": ["amd64"]}]}),
            json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["arm64"]}]}),
        ] {
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
            assert_eq!(chosen(json!({"affinity": {"nodeAffinity": required}}), BOTH, None), Arm64);
        }
        let reserved = [("arm64", ""), ("amd64", "system")];
        assert_eq!(chosen(json!({}), &reserved, None), Arm64);
        assert_eq!(chosen(json!({"tolerations": [{"key": "system", "operator": "Exists"}]}), &reserved, None), Amd64);
    }

    #[test]
    fn a_running_server_moves_only_when_its_node_is_gone() {
        assert_eq!(chosen(json!({}), BOTH, Some("arm64")), Arm64);
        assert_eq!(chosen(json!({}), &[("arm64", ""), ("amd64", "karpenter.sh/disrupted")], Some("amd64")), Amd64);
        assert_eq!(chosen(json!({}), &BOTH[..1], Some("amd64")), Arm64);
    }

    #[test]
    fn a_node_with_no_broker_and_a_pod_that_does_not_run_count_only_if_nothing_else_does() {
        let stuck = || Some(json!({"spec": {"containers": [], "nodeName": "arm64", "nodeSelector": {LABEL: "arm64"}}}));
        assert_eq!([&["arm64"][..], &[]].map(|brokers| chosen_with(json!({}), BOTH, brokers, None)), [Arm64, Amd64]);
        assert_eq!(chosen_with(json!({}), BOTH, &["amd64", "arm64"], stuck()), Amd64);
        assert_eq!(chosen_with(json!({"nodeSelector": {"pool": "gone"}}), BOTH, &[], stuck()), Arm64);
    }
}
