//! Predicts whether the scheduler may put a server's pod on a node.

use germline_api::GermlineToolSpec;
use k8s_openapi::api::core::v1::{Node, NodeSelectorRequirement, NodeSelectorTerm, Taint};
use kube::ResourceExt;

pub fn has_labels<'a>(node: &Node, selector: impl IntoIterator<Item = (&'a String, &'a String)>) -> bool {
    selector.into_iter().all(|(key, value)| node.labels().get(key) == Some(value))
}

/// The node's taints that keep the server off it.
pub fn untolerated<'a>(spec: &'a GermlineToolSpec, node: &'a Node) -> impl Iterator<Item = &'a Taint> {
    let is_tolerated = |taint: &Taint| {
        spec.tolerations.iter().any(|toleration| {
            let is_any_or =
                |own: &Option<String>, value: &str| own.as_ref().is_none_or(|own| own.is_empty() || own == value);
            let has_value = toleration.operator.as_deref() == Some("Exists")
                || toleration.value.as_deref().unwrap_or_default() == taint.value.as_deref().unwrap_or_default();
            is_any_or(&toleration.key, &taint.key) && is_any_or(&toleration.effect, &taint.effect) && has_value
        })
    };
    let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    taints.filter(move |taint| taint.effect != "PreferNoSchedule" && !is_tolerated(taint))
}

pub fn is_schedulable(spec: &GermlineToolSpec, node: &Node) -> bool {
    node.spec.as_ref().is_some_and(|spec| spec.unschedulable != Some(true)) && untolerated(spec, node).next().is_none()
}

pub fn meets_affinity(spec: &GermlineToolSpec, node: &Node) -> bool {
    let affinity = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    let required = affinity.and_then(|affinity| affinity.required_during_scheduling_ignored_during_execution.as_ref());
    required.is_none_or(|required| required.node_selector_terms.iter().any(|term| matches(term, node)))
}

fn matches(term: &NodeSelectorTerm, node: &Node) -> bool {
    let holds = |requirement: &NodeSelectorRequirement, value: Option<&String>| {
        let values = requirement.values.as_deref().unwrap_or_default();
        let number = |text: Option<&String>| text?.parse::<i64>().ok();
        let order = number(value).zip(number(values.first())).map(|(own, bound)| own.cmp(&bound));
        match &*requirement.operator {
            "In" => value.is_some_and(|value| values.contains(value)),
            "NotIn" => value.is_none_or(|value| !values.contains(value)),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => order.is_some_and(|order| order.is_gt()),
            _ => order.is_some_and(|order| order.is_lt()),
        }
    };
    term.match_expressions.iter().flatten().all(|one| holds(one, node.labels().get(&one.key)))
        && term.match_fields.iter().flatten().all(|one| holds(one, node.metadata.name.as_ref()))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::testing::spec;

    #[test]
    fn a_node_is_schedulable_unless_it_is_cordoned_or_has_a_taint_that_is_not_tolerated() {
        let team = json!({"key": "team", "value": "a", "effect": "NoSchedule"});
        let spec = spec(json!({"tolerations": [{"key": "gpu", "operator": "Exists"}, team]}));
        let taint = |key, value, effect| json!({"taints": [{"key": key, "value": value, "effect": effect}]});
        for (node, expected) in [
            (json!({}), true),
            (json!({"unschedulable": true}), false),
            (taint("gpu", "any", "NoExecute"), true),
            (taint("team", "a", "NoSchedule"), true),
            (taint("team", "b", "NoSchedule"), false),
            (taint("team", "a", "NoExecute"), false),
            (taint("other", "", "NoSchedule"), false),
            (taint("other", "", "PreferNoSchedule"), true),
        ] {
            assert_eq!(is_schedulable(&spec, &from_value(json!({"spec": node})).unwrap()), expected, "{node}");
        }
    }
}
