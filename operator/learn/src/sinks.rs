//! Groups the hosts that the examples reached into sinks, and works out each sink's endpoints, credentials and `receives`.

use std::collections::BTreeSet;

use germline_api::{CredentialSpec, EndpointSpec, Inject, RequestSpec, SinkSpec};
use germline_flow::{Delivery, Source};

use crate::request::{Destination, ObservedRequest};
use crate::rules::{LearnedRule, learn_rules};
use crate::study::{RunKind, Study};

/// What the user has decided.
#[derive(Default)]
pub struct SinkChoices {
    /// The credentials that the server was given. Their `inject` and `hosts` are learned.
    pub credentials: Vec<CredentialSpec>,
    /// Hosts that the server needs, even if its results do not show that.
    pub needed_hosts: Vec<String>,
    /// Give each of the other hosts a oneWay sink that receives nothing, and do not leave it out.
    pub keeps_telemetry: bool,
}

#[derive(Default)]
pub struct LearnedSinks {
    pub sinks: Vec<SinkSpec>,
    /// What a person should look at, each with the name of its rule if it has one.
    pub remarks: Vec<(Option<String>, String)>,
    /// For each rule's name, the requests that need it, by their example's position and their own.
    pub(crate) examples: Vec<(String, Vec<(usize, usize)>)>,
    /// The telemetry hosts that have no sink.
    pub(crate) left_out: DestinationSet,
}

type DestinationSet = BTreeSet<Destination>;

pub fn learn_sinks(study: &Study, choices: &SinkChoices) -> LearnedSinks {
    let rules = learn_rules(study);
    let (needed, telemetry): (DestinationSet, DestinationSet) = rules
        .iter()
        .map(|rule| rule.destination.clone())
        .partition(|destination| is_needed(study, destination, choices));
    let groups = sharing_credentials(study, &needed);
    let mut learned = LearnedSinks::default();
    for group in &groups {
        let own: Vec<_> = rules.iter().filter(|rule| group.contains(&rule.destination)).collect();
        let sink = learned.sink(study, group, &own, choices, groups.len() > 1);
        learned.sinks.push(sink);
    }
    learned.add_replies(study, &groups);

    for destination in &telemetry {
        let own: Vec<_> = rules.iter().filter(|rule| rule.destination == *destination).collect();
        let host = own[0].requests[0].origin.authority();
        let carried = own.iter().flat_map(|rule| &rule.requests).flat_map(|request| request.credentials.keys());
        for name in BTreeSet::from_iter(carried) {
            learned.remark(format!("{host} does not get {name}, but the server tried to send it there"));
        }
        if choices.keeps_telemetry {
            learned.remark(format!("{host} is allowed as telemetry: it gets any request, but none of the call's data"));
            let any = |method: &String| RequestSpec {
                method: method.clone(),
                path: "/**".into(),
                query: Some("**".into()),
                body: Some("**".into()),
                ..RequestSpec::default()
            };
            let endpoint =
                EndpointSpec { url: Some(own[0].requests[0].origin.to_string()), ..endpoint(destination, &own) };
            let requests = Some(endpoint.methods.iter().flatten().map(any).collect());
            let (name, endpoints) = (learned.free_name(destination), vec![endpoint]);
            learned.sinks.push(SinkSpec { name, one_way: true, endpoints, requests, ..SinkSpec::default() });
        } else {
            learned.left_out.insert(destination.clone());
            learned.remark(format!(
                "{host} was left out as telemetry: no result changed when it refused. --telemetry allows it with no data, \
                 and --allow-host allows it as an API"
            ));
        }
    }
    for credential in &choices.credentials {
        if !learned.sinks.iter().flat_map(|sink| &sink.credentials).any(|own| own.name() == credential.name()) {
            learned.remark(format!(
                "{} was left out: no example sent it in a place that `inject` can name. If the server needs it, see delivery: Plain",
                credential.name()
            ));
        }
    }
    learned
}

fn example_requests(study: &Study) -> impl Iterator<Item = &ObservedRequest> {
    study.examples().flat_map(|run| &run.requests)
}

/// A destination is needed if a result changes when it refuses, or if it is the only one that gets some credential.
fn is_needed(study: &Study, destination: &Destination, choices: &SinkChoices) -> bool {
    let Destination::Origin(origin) = destination else { return true };
    let is_stable = |example: usize| {
        study
            .pairs(|kind| *kind == RunKind::Repeat)
            .any(|(first, again)| first.example == example && first.result == again.result)
    };
    let outage = RunKind::Outage(destination.clone());
    let matters = study.pairs(|kind| *kind == outage).any(|(example, run)| {
        example.succeeded != run.succeeded || (example.result != run.result && is_stable(run.example))
    });
    let only_here = |name: &String| {
        example_requests(study)
            .all(|request| request.destination == *destination || !request.credentials.contains_key(name))
    };
    let mut own = example_requests(study).filter(|request| request.destination == *destination);
    matters
        || own.any(|request| request.credentials.keys().any(only_here))
        || choices
            .needed_hosts
            .iter()
            .any(|host| [origin.host.to_string(), origin.authority()].contains(&host.to_lowercase()))
}

/// Each destination gets a sink of its own, unless it shares a credential, since that belongs to one sink. A secret in a
/// form is exchanged for a token, which other hosts then get.
fn sharing_credentials(study: &Study, needed: &DestinationSet) -> Vec<DestinationSet> {
    let mut groups: Vec<DestinationSet> = needed.iter().map(|destination| [destination.clone()].into()).collect();
    for name in study.credentials.iter().map(|credential| &credential.name) {
        let is_exchanged = example_requests(study)
            .any(|request| request.credentials.get(name).is_some_and(|place| place.form.is_some()));
        let uses = |request: &&ObservedRequest| {
            request.credentials.contains_key(name) || (is_exchanged && request.headers.get("authorization").is_some())
        };
        let users: DestinationSet =
            example_requests(study).filter(uses).map(|request| request.destination.clone()).collect();
        let merged: DestinationSet = groups.extract_if(.., |group| !group.is_disjoint(&users)).flatten().collect();
        groups.splice(..0, (!merged.is_empty()).then_some(merged));
    }
    groups
}

fn endpoint(destination: &Destination, rules: &[&LearnedRule<'_>]) -> EndpointSpec {
    let own = || rules.iter().filter(|rule| rule.destination == *destination).map(|rule| &rule.spec);
    let methods = Some(own().map(|rule| rule.method.clone()).collect::<BTreeSet<_>>().into_iter().collect());
    let mut paths = own().map(|rule| Vec::from_iter(rule.path.split('/').skip(1)));
    let mut prefix = paths.next().unwrap_or_default();
    prefix.truncate(prefix.iter().take_while(|segment| !segment.is_empty() && !segment.contains(['{', '*'])).count());
    paths.for_each(|path| prefix.truncate(prefix.iter().zip(path).take_while(|(a, b)| **a == *b).count()));
    match destination {
        Destination::Origin(origin) => {
            let url = prefix.iter().fold(origin.to_string(), |url, segment| format!("{url}/{segment}"));
            EndpointSpec { url: Some(url), methods, ..EndpointSpec::default() }
        }
        Destination::Argument(name) => {
            EndpointSpec { from_argument: Some(name.clone()), methods, ..EndpointSpec::default() }
        }
    }
}

impl LearnedSinks {
    fn remark(&mut self, text: String) {
        self.remarks.push((None, text));
    }

    fn free_name(&self, destination: &Destination) -> String {
        let stem = match destination {
            Destination::Origin(origin) => origin.host.to_string(),
            Destination::Argument(_) => "web".into(),
        };
        SinkSpec::name_for(&stem, &self.sinks)
    }

    fn sink(
        &mut self,
        study: &Study,
        group: &DestinationSet,
        rules: &[&LearnedRule<'_>],
        choices: &SinkChoices,
        has_others: bool,
    ) -> SinkSpec {
        let tools: BTreeSet<_> = rules.iter().flat_map(|rule| rule.spec.tools.iter().flatten().cloned()).collect();
        let mut sink = SinkSpec {
            name: self.free_name(&rules[0].destination),
            endpoints: group.iter().map(|destination| endpoint(destination, rules)).collect(),
            requests: Some(rules.iter().map(|rule| self.add_rule(study, rule, group.len() > 1)).collect()),
            ..SinkSpec::default()
        };
        let requests = || rules.iter().flat_map(|rule| rule.requests.iter().copied());
        for credential in &choices.credentials {
            // Only the ID of an AWS key shows in a request.
            let is_aws = |own: &CredentialSpec| matches!(own.places()[..], [Delivery::Aws(_)]);
            if is_aws(credential) {
                let mut parts = choices.credentials.iter().filter(|own| is_aws(own));
                let is_used = parts.any(|part| requests().any(|request| request.credentials.contains_key(part.name())));
                sink.credentials.extend(is_used.then(|| CredentialSpec { hosts: None, ..credential.clone() }));
                continue;
            }
            let carriers =
                || requests().filter_map(|request| Some((request, request.credentials.get(credential.name())?)));
            let place = &Inject::of(carriers().flat_map(|(_, place)| place.places()));
            if *place == Inject::default() {
                continue;
            }
            let hosts: BTreeSet<_> = carriers().map(|(request, _)| request.origin.host.to_string()).collect();
            self.remark(format!("{} is sent to {}", credential.name(), Vec::from_iter(hosts.clone()).join(" and ")));
            if let places @ [_, _, ..] = &place.places()[..] {
                let (name, count) = (credential.name(), places.len());
                self.remark(format!("{name} is sent in {count} places; check that the API publishes none of them"));
            }
            let is_default = *place == Inject { header: Some("authorization".into()), ..Inject::default() };
            sink.credentials.push(match credential.delivery.as_deref() {
                Some("Plain") => credential.clone(),
                _ => CredentialSpec {
                    inject: (!is_default).then(|| place.clone()),
                    hosts: (group.len() > 1).then(|| hosts.into_iter().collect()),
                    ..credential.clone()
                },
            });
        }
        if sink.credentials.is_empty() {
            let hosts = sink.endpoints.iter().flat_map(|endpoint| &endpoint.url);
            hosts
                .for_each(|url| self.remark(format!("{url} is allowed, and gets data, though it takes no credential")));
        }

        // An argument that only matters together with another could be missed. So one is withheld from a sink that takes
        // writes only if the server has other sinks, which that argument is then likely meant for.
        let writes = requests().any(|request| !request.is_read());
        let is_plain = sink.credentials.iter().any(|own| own.delivery.as_deref() == Some("Plain"));
        let declared = tools.iter().flat_map(|tool| study.schemas[tool].tool.arguments()).collect::<BTreeSet<_>>();
        let (used, unused): (Vec<_>, Vec<_>) =
            declared.into_iter().partition(|name| uses(study, group, &sink, &tools, name));
        sink.receives = match () {
            () if is_plain => vec!["all".into()],
            () if unused.is_empty() || (writes && !has_others) => vec!["arguments".into()],
            () => {
                sink.allow_stand_ins = writes;
                self.remark(format!(
                    "{} had no effect on the requests to {}, which does not receive it",
                    unused.join(", "),
                    sink.name
                ));
                used.into_iter().map(|name| Source::Argument(name.into()).to_string()).collect()
            }
        };
        SinkSpec {
            tools: Some(tools.into_iter().collect()).filter(|own: &Vec<_>| own.len() < study.schemas.len()),
            ..sink
        }
    }

    fn add_rule(&mut self, study: &Study, rule: &LearnedRule<'_>, names_host: bool) -> RequestSpec {
        let tool = rule.spec.tools.iter().flatten().flat_map(|tool| tool.chars()).take(100);
        let stem: String = tool.map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' }).collect();
        let mut names = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}.{number}")));
        let name = names.find(|name| self.examples.iter().all(|(other, _)| other != name)).unwrap_or_default();
        self.remarks.extend(rule.remarks.iter().map(|remark| (Some(name.clone()), remark.clone())));
        let positions = study.examples().flat_map(|run| {
            let is_own =
                |(_, request): &(usize, &ObservedRequest)| rule.requests.iter().any(|own| std::ptr::eq(*own, *request));
            run.requests.iter().enumerate().filter(is_own).map(|(index, _)| (run.example, index))
        });
        self.examples.push((name.clone(), positions.collect()));
        let host = match &rule.destination {
            Destination::Origin(origin) if names_host => Some(origin.host.to_string()),
            _ => None,
        };
        RequestSpec { name: Some(name), host, ..rule.spec.clone() }
    }

    /// A sink whose requests change when another refuses must receive that sink's replies, and so all that it receives.
    fn add_replies(&mut self, study: &Study, groups: &[DestinationSet]) {
        let depends = |own: &DestinationSet, other: &DestinationSet| {
            let outages =
                study.pairs(|kind| matches!(kind, RunKind::Outage(destination) if other.contains(destination)));
            own != other && { outages }.any(|(example, run)| !example.sent_same(run, own))
        };
        let indexes = || (0..groups.len()).flat_map(|own| (0..groups.len()).map(move |other| (own, other)));
        let edges: Vec<_> = indexes().filter(|(own, other)| depends(&groups[*own], &groups[*other])).collect();
        for (own, other) in groups.iter().flat_map(|_| edges.iter().copied()) {
            let SinkSpec { name, receives, .. } = self.sinks[other].clone();
            let sink = &mut self.sinks[own];
            let mut all: BTreeSet<_> =
                sink.receives.drain(..).chain(receives).chain([format!("sinks/{name}")]).collect();
            let has_all = all.contains("arguments");
            all.retain(|entry| {
                *entry != format!("sinks/{}", sink.name) && !(has_all && entry.starts_with("arguments/"))
            });
            sink.allow_stand_ins &= !has_all;
            sink.receives = all.into_iter().collect();
        }
    }
}

/// Whether a sink needs an argument: a rule names it, changing it changed a request, or it was never changed.
fn uses(study: &Study, group: &DestinationSet, sink: &SinkSpec, tools: &BTreeSet<String>, name: &str) -> bool {
    let rules = sink.requests.iter().flatten().filter_map(|rule| rule.to_flow(0).ok());
    let is_named =
        { rules }.any(|rule| rule.references().iter().any(|own| *own == name || own.split('.').next() == Some(name)));
    let probe = RunKind::Probe(name.into());
    let probes: Vec<_> = study.pairs(|kind| *kind == probe).filter(|(_, run)| tools.contains(&run.call.tool)).collect();
    is_named
        || group.contains(&Destination::Argument(name.into()))
        || probes.is_empty()
        || probes.iter().any(|(example, run)| !example.sent_same(run, group))
}
