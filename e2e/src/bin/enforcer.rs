//! A stand-in for a network plugin's NetworkPolicy enforcement, for one node of the local cluster.
//!
//! It turns policies into nftables rules on the forward hook. Like real plugins, it lets a pod reach its own node, and
//! filters a new pod only once its address is in the API. The annotation `e2e.germline.dev/enforce: "false"` on a
//! namespace or on the node switches it off there.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, ensure};
use futures::StreamExt;
use germline_api::watch::cache;
use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::core::{Selector, SelectorExt};
use kube::runtime::reflector::ObjectRef;
use kube::{Api, Client, ResourceExt};
use tokio::io::AsyncWriteExt;

struct World {
    pods: Vec<Arc<Pod>>,
    namespaces: Vec<Arc<Namespace>>,
    policies: Vec<Arc<NetworkPolicy>>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let node = std::env::args().nth(1).context("usage: enforcer NODE")?;
    let client = Client::try_default().await?;
    let (pods, pod_events) = cache(Api::<Pod>::all(client.clone()), "");
    let (namespaces, namespace_events) = cache(Api::<Namespace>::all(client.clone()), "");
    let (policies, policy_events) = cache(Api::<NetworkPolicy>::all(client.clone()), "");
    let (nodes, node_events) = cache(Api::<Node>::all(client), "");
    let events = [
        pod_events.map(drop).boxed(),
        namespace_events.map(drop).boxed(),
        policy_events.map(drop).boxed(),
        node_events.map(drop).boxed(),
    ];
    let mut changes = futures::stream::select_all(events).ready_chunks(1024);

    let mut applied = String::new();
    while changes.next().await.is_some() {
        let policies = if nodes.get(&ObjectRef::new(&node)).is_some_and(|node| is_off(&*node)) {
            Vec::new()
        } else {
            policies.state()
        };
        let rules = World { pods: pods.state(), namespaces: namespaces.state(), policies }.rules(&node);
        if rules != applied {
            let mut nft = tokio::process::Command::new("nft").args(["-f", "-"]).stdin(Stdio::piped()).spawn()?;
            nft.stdin.take().context("no stdin")?.write_all(rules.as_bytes()).await?;
            ensure!(nft.wait().await?.success(), "nft refused:\n{rules}");
            applied = rules;
        }
    }
    Ok(())
}

fn is_off(object: &impl ResourceExt) -> bool {
    object.annotations().get("e2e.germline.dev/enforce").is_some_and(|value| value == "false")
}

fn selects(selector: Option<&LabelSelector>, labels: &BTreeMap<String, String>) -> bool {
    selector.is_none_or(|selector| Selector::try_from(selector.clone()).is_ok_and(|selector| selector.matches(labels)))
}

fn address(pod: &Pod) -> Option<&str> {
    let status =
        pod.status.as_ref().filter(|status| !matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")))?;
    status.pod_ip.as_deref().filter(|_| pod.spec.as_ref().is_some_and(|spec| spec.host_network != Some(true)))
}

impl World {
    fn rules(&self, node: &str) -> String {
        let mut pods: Vec<_> = self.pods.iter().filter_map(|pod| Some((address(pod)?, pod))).collect();
        pods.retain(|(_, pod)| pod.spec.as_ref().is_some_and(|spec| spec.node_name.as_deref() == Some(node)));
        pods.sort_by_key(|(address, _)| *address);

        let mut text = String::from("table ip germline_e2e\ndelete table ip germline_e2e\ntable ip germline_e2e {\n");
        // A packet must pass both chains.
        for (kind, own, other) in [("Egress", "saddr", "daddr"), ("Ingress", "daddr", "saddr")] {
            let _ = writeln!(
                text,
                "chain {kind} {{ type filter hook forward priority -10; ct state established,related accept"
            );
            for (address, pod) in &pods {
                let Some(allowed) = self.allowed(pod, kind, other) else { continue };
                for matcher in allowed {
                    let _ = writeln!(text, "ip {own} {address} {matcher} accept");
                }
                let _ = writeln!(
                    text,
                    "ip {own} {address} meta l4proto tcp reject with tcp reset\nip {own} {address} reject"
                );
            }
            text.push_str("}\n");
        }
        text + "}\n"
    }

    /// What a pod may do in one direction, or nothing if no policy restricts that.
    fn allowed(&self, pod: &Pod, kind: &str, other: &str) -> Option<Vec<String>> {
        self.namespace(pod).filter(|namespace| !is_off(*namespace))?;
        let specs = self
            .policies
            .iter()
            .filter(|policy| policy.namespace() == pod.namespace())
            .filter_map(|policy| policy.spec.as_ref());
        let specs: Vec<_> = specs
            .filter(|spec| {
                spec.policy_types.iter().flatten().any(|named| named == kind)
                    && selects(spec.pod_selector.as_ref(), pod.labels())
            })
            .collect();
        let mut allowed = Vec::new();
        for spec in &specs {
            let rules: Vec<_> = match kind {
                "Egress" => spec.egress.iter().flatten().map(|rule| (&rule.to, &rule.ports)).collect(),
                _ => spec.ingress.iter().flatten().map(|rule| (&rule.from, &rule.ports)).collect(),
            };
            for (peers, ports) in rules {
                let peers = match peers.as_deref() {
                    None | Some([]) => vec![(String::new(), None)],
                    Some(peers) => peers.iter().flat_map(|peer| self.peer(peer, pod, other)).collect(),
                };
                for (matcher, peer) in peers {
                    let target = if kind == "Egress" { peer } else { Some(pod) };
                    match ports.as_deref() {
                        None | Some([]) => allowed.push(matcher),
                        Some(ports) => {
                            allowed.extend(ports.iter().filter_map(|p| Some(format!("{matcher} {}", port(p, target)?))))
                        }
                    }
                }
            }
        }
        allowed.sort();
        (!specs.is_empty()).then_some(allowed)
    }

    /// Matchers for a peer's addresses, each with its pod if it is one.
    fn peer(&self, peer: &NetworkPolicyPeer, subject: &Pod, side: &str) -> Vec<(String, Option<&Pod>)> {
        if let Some(block) = &peer.ip_block {
            let except: String = block.except.iter().flatten().map(|cidr| format!(" ip {side} != {cidr}")).collect();
            return if block.cidr.contains(':') {
                Vec::new()
            } else {
                vec![(format!("ip {side} {}{except}", block.cidr), None)]
            };
        }
        let in_namespace = |pod: &Pod| match &peer.namespace_selector {
            None => pod.namespace() == subject.namespace(),
            selector => self.namespace(pod).is_some_and(|namespace| selects(selector.as_ref(), namespace.labels())),
        };
        let pods =
            self.pods.iter().filter(|pod| in_namespace(pod) && selects(peer.pod_selector.as_ref(), pod.labels()));
        pods.filter_map(|pod| Some((format!("ip {side} {}", address(pod)?), Some(&**pod)))).collect()
    }

    fn namespace(&self, pod: &Pod) -> Option<&Namespace> {
        self.namespaces.iter().map(Arc::as_ref).find(|namespace| namespace.metadata.name == pod.metadata.namespace)
    }
}

fn port(port: &NetworkPolicyPort, target: Option<&Pod>) -> Option<String> {
    let protocol = port.protocol.as_deref().unwrap_or("TCP").to_lowercase();
    let first = match &port.port {
        None => return Some(format!("meta l4proto {protocol}")),
        Some(IntOrString::Int(number)) => *number,
        Some(IntOrString::String(name)) => {
            let mut declared =
                target?.spec.as_ref()?.containers.iter().flat_map(|container| container.ports.iter().flatten());
            declared.find(|declared| declared.name.as_ref() == Some(name))?.container_port
        }
    };
    Some(
        port.end_port
            .map_or_else(|| format!("{protocol} dport {first}"), |last| format!("{protocol} dport {first}-{last}")),
    )
}
