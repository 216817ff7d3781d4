//! Builds a server's NetworkPolicies.
//!
//! A copy's network namespace has no route out, so these are a second line of defence. They limit the pod's own network
//! namespace, from which the broker connects on the copy's behalf.

use std::collections::BTreeMap;

use germline_api::{GermlineTool, labels};
use germline_flow::{EndpointOptions, Policy, Sink, address};
use k8s_openapi::api::networking::v1::{
    IPBlock, NetworkPolicy, NetworkPolicyEgressRule, NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use kube::api::ObjectMeta;

use crate::desired::metadata::{metadata, selector};
use crate::endpoints::resolved::{EgressPeer, ResolvedEndpoints};

/// One policy denies all traffic of the server's pods. One more for each sink allows its endpoints, and another allows
/// the germline's `startup` endpoints.
pub fn network_policies(server: &GermlineTool, policy: &Policy, resolved: &ResolvedEndpoints) -> Vec<NetworkPolicy> {
    let name = server.name_any();
    let all = BTreeMap::from([(labels::SERVER.to_owned(), name.clone())]);
    let make = |name, labels, egress: Vec<_>| NetworkPolicy {
        // With an owner, the garbage collector would delete the policy while calls still need it.
        metadata: ObjectMeta { owner_references: None, ..metadata(server, name) },
        spec: Some(NetworkPolicySpec {
            pod_selector: Some(selector(labels)),
            policy_types: Some(vec!["Ingress".into(), "Egress".into()]),
            ingress: None,
            egress: Some(egress).filter(|rules| !rules.is_empty()),
        }),
    };
    // A sink is listed twice while calls from before an edit still run. Its policy allows the endpoints of both.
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
            let rules =
                same.chain([sink]).flat_map(|sink| resolved.peers(sink).map(rule).chain(unnamed_host_rules(sink)));
            let mut rules: Vec<_> = rules.collect();
            rules.sort_by_cached_key(|rule| format!("{rule:?}"));
            rules.dedup();
            make(format!("germline-{name}.{suffix}"), labels, rules)
        });
    [make(format!("germline-{name}"), all.clone(), Vec::new())].into_iter().chain(destinations).collect()
}

/// Rules for hosts that the spec does not name. A wildcard host gets its own port. A host from an argument or a
/// redirect gets any port.
fn unnamed_host_rules(sink: &Sink) -> impl Iterator<Item = NetworkPolicyEgressRule> {
    let rule = |(options, port): (&EndpointOptions, Option<u16>)| {
        let blocks = address::PUBLIC.iter().cloned().chain(options.cidrs.iter().map(|cidr| (*cidr, Vec::new())));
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
    sink.open_endpoints().map(rule)
}

fn rule(peer: &EgressPeer) -> NetworkPolicyEgressRule {
    let (to, port) = match peer {
        EgressPeer::Address(address, port) => {
            let ip_block = Some(IPBlock { cidr: ipnet::IpNet::from(*address).to_string(), except: None });
            (NetworkPolicyPeer { ip_block, ..Default::default() }, IntOrString::Int(*port))
        }
        EgressPeer::Pods { namespace, selector: pods, port } => {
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{server, sink};

    /// Each policy's spec by its name. No host is resolved.
    fn policies(spec: Value) -> Value {
        let server = server(spec);
        let policies = network_policies(&server, &server.spec.policy("").unwrap(), &ResolvedEndpoints::default());
        assert!(policies.iter().all(|policy| policy.owner_references().is_empty()));
        policies.into_iter().map(|policy| (policy.name_any(), json!(policy.spec))).collect()
    }

    #[test]
    fn nothing_is_allowed_until_a_host_is_resolved() {
        let closed = |labels| json!({"podSelector": {"matchLabels": labels}, "policyTypes": ["Ingress", "Egress"]});
        assert_eq!(
            policies(json!({"sinks": [sink("api")], "startup": {"endpoints": [{"url": "https://index.example"}]}})),
            json!({
                "germline-s": closed(json!({labels::SERVER: "s"})),
                "germline-s.api": closed(json!({labels::SERVER: "s", labels::SINK: "api"})),
                "germline-s.germline.startup": closed(json!({labels::SERVER: "s", labels::ROLE: "germline"})),
            })
        );
    }

    #[test]
    fn an_unnamed_host_may_have_only_public_addresses_and_the_endpoints_cidrs() {
        let rule = |endpoint| {
            let sink = json!({"name": "api", "receives": ["all"], "endpoints": [endpoint]});
            policies(json!({"sinks": [sink]}))["germline-s.api"]["egress"][0].take()
        };
        let wildcard = rule(json!({"url": "https://*.corp.example"}));
        assert_eq!(wildcard["ports"], json!([{"protocol": "TCP", "port": 443}]));
        let excepted = wildcard["to"][0]["ipBlock"]["except"].as_array().unwrap();
        assert!(excepted.contains(&json!("10.0.0.0/8")) && excepted.contains(&json!("169.254.0.0/16")));

        let argument = rule(json!({"fromArgument": "url", "cidrs": ["10.1.0.0/16"]}));
        assert_eq!(argument["ports"], json!([{"protocol": "TCP"}]));
        assert_eq!(argument["to"].as_array().unwrap().last().unwrap(), &json!({"ipBlock": {"cidr": "10.1.0.0/16"}}));
    }
}
