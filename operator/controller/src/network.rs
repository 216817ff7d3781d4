//! A server's NetworkPolicies: the second wall, behind each copy's empty network namespace.

use std::collections::BTreeMap;

use germline_api::{GermlineTool, labels};
use germline_flow::{EndpointOptions, Policy, Sink, address};
use k8s_openapi::api::networking::v1::{
    IPBlock, NetworkPolicy, NetworkPolicyEgressRule, NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use kube::api::ObjectMeta;

use crate::pods::metadata;
use crate::resolve::{Peer, Resolved};

/// One policy that denies everything to all of the server's pods, and one that admits the endpoints of each sink and of
/// the start.
pub fn policies(server: &GermlineTool, policy: &Policy, resolved: &Resolved) -> Vec<NetworkPolicy> {
    let name = server.name_any();
    let all = BTreeMap::from([(labels::SERVER.to_owned(), name.clone())]);
    let make = |name, labels, egress: Vec<_>| NetworkPolicy {
        // The garbage collector would take them from calls that still run. The controller removes them afterwards.
        metadata: ObjectMeta { owner_references: None, ..metadata(server, name) },
        spec: Some(NetworkPolicySpec {
            pod_selector: Some(selector(labels)),
            policy_types: Some(vec!["Ingress".into(), "Egress".into()]),
            ingress: None,
            egress: Some(egress).filter(|rules| !rules.is_empty()),
        }),
    };
    // A sink is there twice while calls that began under an earlier spec run.
    let is_first =
        |(index, sink): &(usize, &Sink)| policy.sinks.iter().take(*index).all(|other| other.name != sink.name);
    let destinations =
        policy.sinks.iter().enumerate().filter(is_first).map(|(_, sink)| sink).chain(&policy.startup).map(|sink| {
            let mut labels = all.clone();
            // A server's name has no dot, and nor has a sink's, so these names cannot collide.
            let suffix = if policy.startup.as_ref() == Some(sink) {
                labels.insert(labels::ROLE.into(), labels::GERMLINE.into());
                "germline.startup"
            } else {
                labels.insert(labels::SINK.into(), sink.name.clone());
                &sink.name
            };
            let same =
                policy.sinks.iter().filter(|other| other.name == sink.name && policy.startup.as_ref() != Some(sink));
            let rules = same.chain([sink]).flat_map(|sink| resolved.peers(sink).map(rule).chain(open_rules(sink)));
            let mut rules: Vec<_> = rules.collect();
            rules.sort_by_cached_key(|rule| format!("{rule:?}"));
            rules.dedup();
            make(format!("germline-{name}.{suffix}"), labels, rules)
        });
    [make(format!("germline-{name}"), all.clone(), Vec::new())].into_iter().chain(destinations).collect()
}

/// Rules for hosts that the spec does not name: a wildcard's port, and any port for an argument's or a redirect's host.
fn open_rules(sink: &Sink) -> impl Iterator<Item = NetworkPolicyEgressRule> {
    let rule = |(terms, port): (&EndpointOptions, Option<u16>)| {
        let blocks = address::PUBLIC.iter().cloned().chain(terms.cidrs.iter().map(|cidr| (*cidr, Vec::new())));
        let peer = |(cidr, except): (ipnet::IpNet, Vec<ipnet::IpNet>)| {
            let except = (!except.is_empty()).then(|| except.iter().map(ToString::to_string).collect());
            NetworkPolicyPeer { ip_block: Some(IPBlock { cidr: cidr.to_string(), except }), ..Default::default() }
        };
        let port = NetworkPolicyPort {
            protocol: Some("TCP".into()),
            port: port.map(|port| IntOrString::Int(port.into())),
            end_port: None,
        };
        NetworkPolicyEgressRule { to: Some(blocks.map(peer).collect()), ports: Some(vec![port]) }
    };
    sink.open_terms().map(rule)
}

fn rule(peer: &Peer) -> NetworkPolicyEgressRule {
    let (to, port) = match peer {
        Peer::Address(address, port) => {
            let ip_block = Some(IPBlock { cidr: ipnet::IpNet::from(*address).to_string(), except: None });
            (NetworkPolicyPeer { ip_block, ..Default::default() }, IntOrString::Int(*port))
        }
        Peer::Pods { namespace, selector: pods, port } => {
            let namespace_selector = Some(selector([("kubernetes.io/metadata.name".into(), namespace.clone())].into()));
            (
                NetworkPolicyPeer { namespace_selector, pod_selector: Some(selector(pods.clone())), ip_block: None },
                port.clone(),
            )
        }
    };
    let port = NetworkPolicyPort { protocol: Some("TCP".into()), port: Some(port), end_port: None };
    NetworkPolicyEgressRule { to: Some(vec![to]), ports: Some(vec![port]) }
}

pub fn selector(labels: BTreeMap<String, String>) -> LabelSelector {
    LabelSelector { match_labels: Some(labels), match_expressions: None }
}
