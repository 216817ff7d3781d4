//! What an endpoint's host stands for: the addresses that the broker dials, and the rule that lets it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use germline_flow::{Host, Origin, Sink};
use germline_protocol::node::{BlockedAddresses, EgressRoute, NetworkAccess, PolicyRanges};
use germline_protocol::proxy::Proxy;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use crate::Context;

const TIMEOUT: Duration = Duration::from_secs(5);
/// How long the NetworkPolicy keeps an address that a name no longer has. Calls in flight still use it, and names that
/// rotate through a set of addresses then cause no write each time.
const LINGER: Duration = Duration::from_secs(300);
const MAX_ADDRESSES: usize = 32;

/// Where packets go after the node has translated a Service's address.
#[derive(Clone, Debug, PartialEq)]
pub enum Peer {
    Address(IpAddr, i32),
    Pods { namespace: String, selector: BTreeMap<String, String>, port: IntOrString },
}

#[derive(Clone, Debug, Default)]
pub struct Resolved {
    entries: BTreeMap<Origin, Entry>,
    /// No ceiling applies to the way to the proxy, so it has an entry apart from any endpoint's.
    proxy: Option<(Proxy, Option<Entry>)>,
}

#[derive(Clone, Debug)]
struct Entry {
    dial: Result<EgressRoute, String>,
    /// Each with when it was last found.
    peers: Vec<(Peer, Instant)>,
    backends: Vec<IpAddr>,
}

struct Found {
    dial: EgressRoute,
    peers: Vec<Peer>,
    /// Those behind a Service's own address.
    backends: Vec<IpAddr>,
}

enum Miss {
    /// Nothing was learnt, so what was known stands for a while.
    Unknown(String),
    Refused(String),
}

impl Resolved {
    pub fn covers(&self, origins: &BTreeSet<Origin>) -> bool {
        self.entries.keys().eq(origins)
    }

    /// With every endpoint closed that can lead beyond these ranges.
    pub fn within(mut self, ceiling: &[PolicyRanges]) -> Self {
        for entry in self.entries.values_mut() {
            ceiling.iter().for_each(|ranges| entry.hold_to(ranges));
        }
        self
    }

    pub fn reach(&self, barred: BlockedAddresses, [max_sent, max_received]: [Option<u64>; 2]) -> NetworkAccess {
        let proxy = self.proxy.clone().map(|(proxy, entry)| match entry.map(|entry| entry.dial) {
            Some(Ok(EgressRoute::Direct(addresses))) => (proxy, addresses),
            _ => (proxy, Vec::new()),
        });
        let route = |(origin, entry): (&Origin, &Entry)| (origin.to_string(), entry.dial.clone());
        NetworkAccess { routes: self.entries.iter().map(route).collect(), barred, proxy, max_sent, max_received }
    }

    /// Where the sink's pods connect for the hosts that it names, and to reach the proxy.
    pub fn peers<'a>(&'a self, sink: &'a Sink) -> impl Iterator<Item = &'a Peer> {
        let own = || sink.endpoints.iter().filter_map(|endpoint| self.entries.get(&endpoint.origin));
        let is_proxied = sink.open_terms().next().is_some() || own().any(|entry| entry.dial == Ok(EgressRoute::Proxy));
        let proxy = self.proxy.as_ref().filter(|_| is_proxied).and_then(|(_, entry)| entry.as_ref());
        own().chain(proxy).flat_map(|entry| &entry.peers).map(|(peer, _)| peer)
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        self.entries.iter().filter_map(|(origin, entry)| {
            let proxy =
                self.proxy.as_ref().filter(|(proxy, _)| proxy.origin == *origin).and_then(|(_, entry)| entry.as_ref());
            let entry = proxy.unwrap_or(entry);
            Some(format!("the endpoint {origin} cannot be used: {}", entry.dial.as_ref().err()?))
        })
    }

    pub async fn refreshed(&self, context: &Context, namespace: &str, origins: &BTreeSet<Origin>) -> Self {
        let entries = origins.iter().map(|origin| async move {
            let found = tokio::time::timeout(TIMEOUT, find(context, namespace, origin)).await;
            let found = found.unwrap_or_else(|_| Err(Miss::Unknown("the look-up timed out".into())));
            (origin.clone(), Entry::next(self.entries.get(origin), found))
        });
        let entries: BTreeMap<_, _> = futures::future::join_all(entries).await.into_iter().collect();
        let proxy = context.options.proxy().map(|proxy| (proxy.clone(), entries.get(&proxy.origin).cloned()));
        Self { entries, proxy }
    }
}

impl Entry {
    fn hold_to(&mut self, ranges: &PolicyRanges) {
        let beyond = match &self.dial {
            Ok(EgressRoute::Direct(addresses)) => {
                addresses.iter().chain(&self.backends).find(|address| !ranges.admits(**address)).map(IpAddr::to_string)
            }
            Ok(EgressRoute::Proxy) => Some("an address that the proxy chooses".into()),
            Err(_) => None,
        };
        self.peers.retain(|(peer, _)| {
            beyond.is_none() && !matches!(peer, Peer::Address(address, _) if !ranges.admits(*address))
        });
        if let Some(what) = beyond {
            self.dial = Err(format!("the GermlinePolicy {} does not allow {what}", ranges.policy));
        }
    }

    fn next(old: Option<&Self>, found: Result<Found, Miss>) -> Self {
        let mut peers = old.map(|old| old.peers.clone()).unwrap_or_default();
        peers.retain(|(_, seen)| seen.elapsed() < LINGER);
        match (found, old) {
            (Ok(found), _) => {
                peers.retain(|(peer, _)| matches!(peer, Peer::Address(..)) && !found.peers.contains(peer));
                peers.sort_by_key(|(_, seen)| seen.elapsed());
                peers.truncate(MAX_ADDRESSES * 2);
                peers.extend(found.peers.into_iter().map(|peer| (peer, Instant::now())));
                Self { dial: Ok(found.dial), peers, backends: found.backends }
            }
            (Err(Miss::Unknown(_)), Some(old)) if !peers.is_empty() => old.clone(),
            (Err(Miss::Unknown(why) | Miss::Refused(why)), _) => {
                Self { dial: Err(why), peers: Vec::new(), backends: Vec::new() }
            }
        }
    }
}

async fn find(context: &Context, namespace: &str, origin: &Origin) -> Result<Found, Miss> {
    let name = match &origin.host {
        Host::Address(_) => return outside(context, &origin.host, origin.port).await,
        Host::Name(name) => name,
        Host::Wildcard(_) => return Err(Miss::Refused("the broker resolves a wildcard's hosts".into())),
    };
    let Some((service, namespace, certain)) = as_service(name, namespace, &context.options.cluster_domain) else {
        return outside(context, &origin.host, origin.port).await;
    };
    let services = Api::<Service>::namespaced(context.client.clone(), namespace);
    match services.get_opt(service).await.map_err(|error| Miss::Unknown(error.to_string()))? {
        Some(service) => by_service(context, &service, origin.port).await,
        None if certain => Err(Miss::Refused(format!("there is no Service {namespace}/{service}"))),
        None => outside(context, &origin.host, origin.port).await,
    }
}

/// The Service and namespace that a name would mean in a pod, and whether it can mean nothing else.
fn as_service<'a>(name: &'a str, namespace: &'a str, domain: &str) -> Option<(&'a str, &'a str, bool)> {
    match name.splitn(4, '.').collect::<Vec<_>>()[..] {
        [service] => Some((service, namespace, true)),
        [service, namespace] => Some((service, namespace, false)),
        [service, namespace, "svc"] => Some((service, namespace, true)),
        [service, namespace, "svc", rest] if rest == domain => Some((service, namespace, true)),
        _ => None,
    }
}

/// A host that is no Service. Behind a proxy the cluster often cannot resolve such names, which is then no fault.
async fn outside(context: &Context, host: &Host, port: u16) -> Result<Found, Miss> {
    let found = match host {
        Host::Address(address) => direct(context, vec![*address], port),
        name => {
            let found = tokio::time::timeout(TIMEOUT * 4 / 5, by_dns(context, &name.to_string(), port)).await;
            found.unwrap_or_else(|_| Err(Miss::Unknown("the look-up timed out".into())))
        }
    };
    let Some(proxy) = context.options.proxy().filter(|proxy| proxy.origin.host != *host && proxy.serves(host)) else {
        return found;
    };
    match found {
        Ok(Found { dial: EgressRoute::Direct(ref addresses), .. })
            if !addresses.iter().any(|one| proxy.serves(&Host::Address(*one))) =>
        {
            found
        }
        Ok(_) | Err(Miss::Unknown(_)) => {
            Ok(Found { dial: EgressRoute::Proxy, peers: Vec::new(), backends: Vec::new() })
        }
        refused => refused,
    }
}

async fn by_dns(context: &Context, name: &str, port: u16) -> Result<Found, Miss> {
    // The final dot keeps the controller's own search path out of it.
    let found = tokio::net::lookup_host((format!("{}.", name.trim_end_matches('.')), port)).await;
    let found = found.map_err(|error| Miss::Unknown(format!("{name} does not resolve: {error}")))?;
    direct(context, found.map(|address| address.ip()).collect(), port)
}

fn direct(context: &Context, addresses: Vec<IpAddr>, port: u16) -> Result<Found, Miss> {
    let dial = admitted(context, addresses)?;
    Ok(Found {
        peers: dial.iter().map(|address| Peer::Address(*address, port.into())).collect(),
        dial: EgressRoute::Direct(dial),
        backends: Vec::new(),
    })
}

/// Sorted, and so with IPv4 first.
fn admitted(context: &Context, addresses: Vec<IpAddr>) -> Result<Vec<IpAddr>, Miss> {
    let addresses: BTreeSet<_> = addresses.iter().map(IpAddr::to_canonical).collect();
    match addresses.iter().find_map(|address| Some((address, context.forbidden.check(*address)?))) {
        Some((address, what)) => {
            Err(Miss::Refused(format!("{address} is {what} (see the chart value egress.allowCIDRs)")))
        }
        None => Ok(addresses.into_iter().take(MAX_ADDRESSES).collect()),
    }
}

async fn by_service(context: &Context, service: &Service, port: u16) -> Result<Found, Miss> {
    let (name, namespace, spec) =
        (service.name_any(), service.namespace().unwrap_or_default(), service.spec.clone().unwrap_or_default());
    if let Some(external) = spec.external_name.filter(|_| spec.type_.as_deref() == Some("ExternalName")) {
        return by_dns(context, &external, port).await;
    }
    let own = ListParams::default().labels(&format!("kubernetes.io/service-name={name}"));
    let slices = Api::<EndpointSlice>::namespaced(context.client.clone(), &namespace).list(&own).await;
    let slices = slices.map_err(|error| Miss::Unknown(error.to_string()))?.items;
    // A Service can lead to a node, through a pod on the node's network or an endpoint written by hand.
    let backends: Vec<_> = slices.iter().flat_map(addresses).collect();
    admitted(context, backends.clone())?;

    let virtual_addresses: Vec<IpAddr> = spec.cluster_ips.iter().flatten().filter_map(|ip| ip.parse().ok()).collect();
    if virtual_addresses.is_empty() {
        let found = Some(backends).filter(|backends| !backends.is_empty());
        return direct(
            context,
            found.ok_or_else(|| Miss::Refused(format!("the Service {namespace}/{name} has no endpoints")))?,
            port,
        );
    }
    let declared = (spec.ports.iter().flatten())
        .find(|declared| {
            declared.port == i32::from(port) && declared.protocol.as_deref().is_none_or(|protocol| protocol == "TCP")
        })
        .ok_or_else(|| Miss::Refused(format!("the Service {namespace}/{name} has no TCP port {port}")))?;
    let peers = match spec.selector.filter(|selector| !selector.is_empty()) {
        Some(selector) => {
            vec![Peer::Pods {
                namespace,
                selector,
                port: declared.target_port.clone().unwrap_or(IntOrString::Int(declared.port)),
            }]
        }
        None => {
            let name = declared.name.as_deref().unwrap_or_default();
            let target = |slice: &EndpointSlice| {
                slice.ports.as_ref()?.iter().find(|port| port.name.as_deref().unwrap_or_default() == name)?.port
            };
            let peers = slices.iter().filter_map(|slice| Some((slice, target(slice)?)));
            peers.flat_map(|(slice, port)| addresses(slice).map(move |address| Peer::Address(address, port))).collect()
        }
    };
    Ok(Found { dial: EgressRoute::Direct(admitted(context, virtual_addresses)?), peers, backends })
}

pub fn addresses(slice: &EndpointSlice) -> impl Iterator<Item = IpAddr> {
    slice.endpoints.iter().flat_map(|endpoint| &endpoint.addresses).filter_map(|address| address.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn service_names_are_read_as_a_pod_would() {
        let read = |name| as_service(name, "own", "cluster.local");
        assert_eq!(read("api"), Some(("api", "own", true)));
        assert_eq!(read("example.com"), Some(("example", "com", false)));
        assert_eq!(read("api.other.svc.cluster.local"), Some(("api", "other", true)));
        assert_eq!((read("api.example.com"), read("a.b.svc.example.com")), (None, None));
    }

    #[test]
    fn an_old_address_lingers_in_the_policy_but_is_not_dialled_and_a_refusal_ends_it() {
        let found = |text: &str| {
            let address = text.parse().unwrap();
            Ok(Found {
                dial: EgressRoute::Direct(vec![address]),
                peers: vec![Peer::Address(address, 443)],
                backends: vec![],
            })
        };
        let moved = Entry::next(Some(&Entry::next(None, found("203.0.113.1"))), found("203.0.113.2"));
        assert_eq!(
            (moved.dial.clone(), moved.peers.len()),
            (Ok(EgressRoute::Direct(vec!["203.0.113.2".parse().unwrap()])), 2)
        );
        assert_eq!(Entry::next(Some(&moved), Err(Miss::Unknown("down".into()))).dial, moved.dial);
        assert!(Entry::next(Some(&moved), Err(Miss::Refused("a node".into()))).peers.is_empty());
    }
}
