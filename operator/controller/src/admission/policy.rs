//! Checks a spec against the GermlinePolicies of its namespace. A policy can only deny, and a server must satisfy all
//! that apply to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use germline_api::{GermlinePolicy, GermlinePolicySpec, GermlineToolSpec, ImageSigner, PoolSpec};
use germline_flow::{Filter, Host, Policy, SeedList, Sink};
use germline_protocol::copying::Isolation;
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::node::PolicyRanges;
use ipnet::IpNet;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

use crate::admission::image_reference::ImageReference;

/// The policies that apply, sorted by name.
#[derive(Default)]
pub struct NamespacePolicies(Vec<Arc<GermlinePolicy>>);

/// The spec's `replicas`, `pool.warm` and `pool.max`, after the policies have lowered them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ServerSizes {
    pub replicas: u32,
    pub warm: u32,
    pub max: u32,
}

/// A part of a spec that a policy does not allow.
#[derive(Debug, PartialEq, thiserror::Error)]
enum Violation {
    #[error("any server, since {0}")]
    MalformedPolicy(String),
    #[error("the image {0}")]
    Image(String),
    #[error("a remote server, which is relayed by the image {0}")]
    Remote(String),
    #[error("isolation: {0}")]
    Isolation(Isolation),
    #[error("delivery: {delivery} of {credential}")]
    Delivery { delivery: String, credential: String },
    #[error("the sink {0} without requests")]
    NoRules(String),
    #[error("a tcp:// endpoint in the sink {0}, since it requires requests")]
    Unchecked(String),
    #[error("{destination} in the sink {sink}")]
    Destination { sink: String, destination: DeniedDestination },
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum DeniedDestination {
    #[error("the host {0}")]
    Host(Host),
    #[error("the CIDR {0}")]
    Cidr(IpNet),
    #[error("fromArgument")]
    FromArgument,
    #[error("redirects: Follow")]
    Redirects,
}

impl NamespacePolicies {
    /// Selects the policies that apply. To fail closed, a selector matches if it is malformed or if the namespace's
    /// `labels` are not known.
    pub fn of(
        mut policies: Vec<Arc<GermlinePolicy>>,
        namespace: &str,
        labels: Option<&BTreeMap<String, String>>,
    ) -> Self {
        policies.retain(|policy| {
            let selector =
                policy.spec.namespace_selector.clone().and_then(|selector| Selector::try_from(selector).ok());
            Filter::new(policy.spec.namespaces.clone(), Vec::new()).allows(namespace)
                && selector.zip(labels).is_none_or(|(selector, labels)| selector.matches(labels))
        });
        policies.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        Self(policies)
    }

    /// Why the spec may not run. Signatures are checked elsewhere. `policy` is the spec's own sinks and tools.
    pub fn denial(&self, spec: &GermlineToolSpec, policy: &Policy) -> Option<Fault> {
        let denial = |object: &Arc<GermlinePolicy>| {
            let denied =
                denied(&object.spec, spec, policy).unwrap_or_else(|problem| vec![Violation::MalformedPolicy(problem)]);
            let denied: Vec<_> = denied.iter().map(ToString::to_string).collect();
            (!denied.is_empty())
                .then(|| format!("the GermlinePolicy {} does not allow {}", object.name_any(), denied.join(", or ")))
        };
        let denials: Vec<_> = self.0.iter().filter_map(denial).collect();
        (!denials.is_empty()).then(|| Fault::new(Reason::PolicyDenied, denials.join("; ")))
    }

    /// Also returns a message for each size that was lowered. A size that equals the default is lowered without one.
    pub fn sizes(&self, spec: &GermlineToolSpec) -> (ServerSizes, Vec<String>) {
        let mut notes = Vec::new();
        let mut lower = |field, (asked, default): (u32, u32), limit: fn(&GermlinePolicySpec) -> Option<u32>| {
            let limits = self.0.iter().filter_map(|policy| Some((limit(&policy.spec)?, policy.name_any())));
            let Some((limit, name)) = limits.min().filter(|(limit, _)| *limit < asked) else { return asked };
            if asked != default {
                notes.push(format!("the GermlinePolicy {name} lowers {field} from {asked} to {limit}"));
            }
            limit
        };
        let replicas = lower("replicas", (spec.replicas, 1), |policy| policy.replicas);
        let warm = lower("pool.warm", (spec.pool.warm, PoolSpec::default().warm), |policy| policy.pool.as_ref()?.warm);
        let max = lower("pool.max", (spec.pool.max, PoolSpec::default().max), |policy| policy.pool.as_ref()?.max);
        (ServerSizes { replicas, warm: warm.min(max), max }, notes)
    }

    /// The address ranges of each policy that has any. A malformed policy allows no address.
    pub fn ranges(&self) -> Vec<PolicyRanges> {
        let limiting =
            self.0.iter().filter(|policy| policy.spec.cidrs.is_some() || !policy.spec.exclude_cidrs.is_empty());
        let none = || PolicyRanges { only: Some(Vec::new()), ..PolicyRanges::default() };
        limiting
            .map(|policy| PolicyRanges { policy: policy.name_any(), ..ranges(&policy.spec).unwrap_or_else(|_| none()) })
            .collect()
    }

    /// For each policy with `signers`: how messages name the policy, and the keys of which one must have signed.
    pub fn signers(&self) -> impl Iterator<Item = (String, &[ImageSigner])> {
        self.0.iter().filter_map(|policy| {
            Some((format!("the GermlinePolicy {}", policy.name_any()), policy.spec.signers.as_deref()?))
        })
    }
}

fn ranges(limits: &GermlinePolicySpec) -> Result<PolicyRanges, String> {
    let parse = |list: &Vec<String>| {
        list.iter()
            .map(|text| text.parse().map_err(|_| format!("its {text:?} is not a CIDR")))
            .collect::<Result<Vec<IpNet>, _>>()
    };
    Ok(PolicyRanges {
        policy: String::new(),
        only: limits.cidrs.as_ref().map(parse).transpose()?,
        except: parse(&limits.exclude_cidrs)?,
    })
}

/// The parts of a spec that one policy denies. An error means that the policy itself is malformed.
fn denied(limits: &GermlinePolicySpec, spec: &GermlineToolSpec, policy: &Policy) -> Result<Vec<Violation>, String> {
    let mut denied = Vec::new();
    let lacks = |list: &Option<Vec<String>>, value: &str| {
        list.as_ref().is_some_and(|list| !list.iter().any(|one| one == value))
    };
    let is_allowed = |patterns: &Vec<String>| {
        ImageReference::parse(&spec.image).is_ok_and(|image| patterns.iter().any(|pattern| image.matches(pattern)))
    };
    if !limits.images.as_ref().is_none_or(is_allowed) {
        denied.push(if spec.remote.is_some() { Violation::Remote } else { Violation::Image }(spec.image.clone()));
    }
    let isolation = spec.isolation.unwrap_or_default();
    denied.extend(
        limits
            .isolations
            .as_ref()
            .is_some_and(|allowed| !allowed.contains(&isolation))
            .then_some(Violation::Isolation(isolation)),
    );
    for credential in spec.sinks.iter().flat_map(|sink| &sink.credentials) {
        let delivery = credential.delivery.as_deref().unwrap_or("Placeholder");
        denied.extend(
            lacks(&limits.deliveries, delivery)
                .then(|| Violation::Delivery { delivery: delivery.into(), credential: credential.name().into() }),
        );
    }
    for sink in policy
        .sinks
        .iter()
        .filter(|sink| limits.require_requests && (sink.options().next().is_some() || sink.has_tcp()))
    {
        denied.extend((!sink.requests.is_enforced()).then(|| Violation::NoRules(sink.name.clone())));
        denied.extend(sink.has_tcp().then(|| Violation::Unchecked(sink.name.clone())));
    }

    let host = |text: &String| {
        let address = text.parse().map(|address: std::net::IpAddr| Host::Address(address.to_canonical()));
        address.or_else(|_| Host::pattern(text)).map_err(|_| format!("its {text:?} is not a host"))
    };
    let hosts = limits.hosts.as_ref().filter(|_| lacks(&limits.hosts, "*"));
    let hosts = hosts.map(|hosts| hosts.iter().map(host).collect::<Result<Vec<_>, _>>()).transpose()?;
    let ranges = ranges(limits)?;
    for sink in policy.destinations() {
        denied.extend(
            denied_destinations(sink, hosts.as_deref(), &ranges)
                .into_iter()
                .map(|destination| Violation::Destination { sink: sink.name.clone(), destination }),
        );
    }
    denied.dedup();
    Ok(denied)
}

/// The sink's destinations that are outside these hosts and ranges. A name's addresses are checked later, when it is
/// resolved.
fn denied_destinations(sink: &Sink, hosts: Option<&[Host]>, ranges: &PolicyRanges) -> Vec<DeniedDestination> {
    let is_denied = |host: &&Host| {
        hosts.is_some_and(|hosts| !hosts.iter().any(|allowed| allowed.covers(host)))
            || matches!(host, Host::Address(address) if !ranges.admits(*address))
    };
    let domains = Vec::from_iter(sink.seed_lists.iter().map(SeedList::domain));
    let named = sink.endpoints.iter().map(|endpoint| &endpoint.origin.host).chain(&domains).filter(is_denied);
    let is_wider = |cidr: &&IpNet| {
        let within = |list: &Vec<IpNet>| IpNet::aggregate(list).iter().any(|range| range.contains(*cidr));
        !ranges.only.as_ref().is_none_or(within) || within(&ranges.except)
    };
    let cidrs = sink.options().flat_map(|options| &options.cidrs).filter(is_wider);
    let open = [
        (DeniedDestination::FromArgument, !sink.from_arguments.is_empty()),
        (DeniedDestination::Redirects, sink.options().any(|options| options.follow)),
    ];
    (named.cloned().map(DeniedDestination::Host))
        .chain(cidrs.copied().map(DeniedDestination::Cidr))
        .chain(open.into_iter().filter(|(_, has)| *has && hosts.is_some()).map(|(field, _)| field))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn policies(specs: &[Value]) -> Vec<Arc<GermlinePolicy>> {
        let policy = |(index, spec): (usize, &Value)| {
            GermlinePolicy::new(&format!("p{index}"), serde_json::from_value(spec.clone()).unwrap())
        };
        specs.iter().enumerate().map(policy).map(Arc::new).collect()
    }

    /// The destinations that the policies deny to a sink with this endpoint, or `None` if a policy is malformed.
    fn denials(specs: &[Value], endpoint: Value) -> Option<Vec<DeniedDestination>> {
        let spec =
            crate::testing::spec(json!({"sinks": [{"name": "s", "receives": ["all"], "endpoints": [endpoint]}]}));
        let (own, policies, mut destinations) = (spec.policy("").unwrap(), policies(specs), Vec::new());
        let fault = NamespacePolicies::of(policies.clone(), "n", None).denial(&spec, &own);
        for policy in policies {
            for violation in denied(&policy.spec, &spec, &own).inspect_err(|_| assert!(fault.is_some())).ok()? {
                let Violation::Destination { destination, .. } = violation else { panic!("{violation:?}") };
                destinations.push(destination);
            }
        }
        assert_eq!(fault.is_some(), !destinations.is_empty());
        Some(destinations)
    }

    #[test]
    fn a_policy_can_require_rules_for_all_that_a_sink_sends() {
        let violations = |url: &str, requests: Value| {
            let endpoints = json!([{"url": "https://api.example"}, {"url": url}]);
            let sink = json!({"name": "s", "receives": ["all"], "endpoints": endpoints, "requests": requests});
            let spec = crate::testing::spec(json!({"sinks": [sink]}));
            denied(&policies(&[json!({"requireRequests": true})])[0].spec, &spec, &spec.policy("").unwrap()).unwrap()
        };
        let rules = json!([{"method": "GET", "path": "/"}]);
        assert_eq!(violations("https://b.example", rules.clone()), []);
        assert_eq!(violations("https://b.example", Value::Null), [Violation::NoRules("s".into())]);
        assert_eq!(violations("tcp://db.example:1", rules), [Violation::Unchecked("s".into())]);
    }

    fn host(name: &str) -> DeniedDestination {
        DeniedDestination::Host(Host::pattern(name).unwrap())
    }

    #[test]
    fn no_kind_of_endpoint_gets_past_a_list_of_hosts_and_no_policy_lifts_another() {
        let specs = [json!({"hosts": ["*"]}), json!({"hosts": ["API.example.", "*.corp.example", "2001:db8::1"]})];
        for url in
            ["https://api.example/v1", "https://*.a.corp.example", "tcp://db.corp.example:1", "http://[2001:db8::1]"]
        {
            assert_eq!(denials(&specs, json!({"url": url})), Some(vec![]), "{url}");
        }
        for (endpoint, denied) in [
            (json!({"url": "https://*.example"}), host("*.example")),
            (json!({"url": "https://evilcorp.example"}), host("evilcorp.example")),
            (json!({"url": "https://203.0.113.1"}), host("203.0.113.1")),
            (json!({"fromArgument": "url"}), DeniedDestination::FromArgument),
            (json!({"url": "https://api.example", "redirects": "Follow"}), DeniedDestination::Redirects),
        ] {
            assert_eq!(denials(&specs[..1], endpoint.clone()), Some(vec![]));
            assert_eq!(denials(&specs, endpoint), Some(vec![denied]));
        }
    }

    #[test]
    fn addresses_must_lie_within_the_cidrs_and_a_malformed_policy_allows_nothing() {
        let limits = [json!({"cidrs": ["10.0.0.0/9", "10.128.0.0/9"], "excludeCIDRs": ["10.1.0.0/16"]})];
        let open = |cidr| json!({"fromArgument": "url", "cidrs": [cidr]});
        assert_eq!(denials(&limits, open("10.0.0.0/8")), Some(vec![]));
        for cidr in ["10.0.0.0/7", "10.1.2.0/24"] {
            assert_eq!(denials(&limits, open(cidr)), Some(vec![DeniedDestination::Cidr(cidr.parse().unwrap())]));
        }
        assert_eq!(denials(&limits, json!({"url": "http://[::ffff:10.1.0.1]"})), Some(vec![host("10.1.0.1")]));
        let malformed = [json!({"excludeCIDRs": ["10.0.0/8"]})];
        assert_eq!(denials(&malformed, open("10.0.0.0/8")), None);
        assert!(!NamespacePolicies::of(policies(&malformed), "n", None).ranges()[0].admits([203, 0, 113, 1].into()));
    }

    #[test]
    fn each_limit_denies_a_spec_that_exceeds_it() {
        let mut sink = crate::testing::sink("api");
        sink["credentials"] = json!([{"secretKeyRef": {"name": "s", "key": "k"}, "env": "T", "delivery": "Plain"}]);
        let spec = crate::testing::spec(json!({"image": "a.example/x", "isolation": "Process", "sinks": [sink]}));
        let reason = |limits| {
            let policies = NamespacePolicies::of(policies(&[limits]), "n", None);
            policies.denial(&spec, &spec.policy("").unwrap()).map(|fault| fault.reason)
        };
        for (field, fitting, tighter) in [
            ("images", "a.example/*", "b.example/*"),
            ("hosts", "api.example", "*.corp.example"),
            ("isolations", "Process", "Pod"),
            ("deliveries", "Plain", "Placeholder"),
        ] {
            let reasons = [json!({field: [fitting]}), json!({field: [tighter]}), json!({field: []})].map(reason);
            assert_eq!(reasons, [None, Some(Reason::PolicyDenied), Some(Reason::PolicyDenied)], "{field}");
        }
    }

    #[test]
    fn the_smallest_size_of_any_policy_applies() {
        let spec = crate::testing::spec(json!({"replicas": 3, "pool": {"warm": 4, "max": 8}}));
        let all = policies(&[json!({"replicas": 5, "pool": {"max": 6}}), json!({"replicas": 2, "pool": {"max": 3}})]);
        let policies = NamespacePolicies::of(all, "n", None);
        let (sizes, lowered) = policies.sizes(&spec);
        assert_eq!((sizes, lowered.len()), (ServerSizes { replicas: 2, warm: 3, max: 3 }, 2));
        let (sizes, lowered) = policies.sizes(&crate::testing::spec(json!({})));
        assert_eq!((sizes.max, lowered.len()), (3, 0));
    }

    #[test]
    fn a_policy_applies_by_name_and_labels_and_when_in_doubt() {
        let selecting =
            |operator| json!({"namespaceSelector": {"matchExpressions": [{"key": "tier", "operator": operator}]}});
        let all = policies(&[json!({}), json!({"namespaces": ["team-*"]}), selecting("Exists"), selecting("Misspelt")]);
        let count = |namespace, labels| NamespacePolicies::of(all.clone(), namespace, labels).0.len();
        let (none, some) = (BTreeMap::new(), BTreeMap::from([("tier".into(), "a".into())]));
        assert_eq!([count("other", Some(&none)), count("team-a", Some(&some)), count("other", None)], [2, 4, 3]);
    }
}
