//! Adds to an existing spec what the requests that it refuses need.

use std::collections::BTreeSet;

use germline_api::{EndpointSpec, GermlineToolSpec, RequestSpec, SinkSpec};
use germline_flow::{Endpoint, Policy, PolicyError};
use germline_protocol::recording::RecordedRequest;

use crate::amend::amend;
use crate::refusals::{refusals, refused_requests};
use crate::request::Destination;
use crate::sinks::LearnedSinks;
use crate::study::{RunKind, Study};

pub struct Extension {
    pub spec: GermlineToolSpec,
    /// What the examples asked for that the spec did not allow.
    pub refused: Vec<String>,
    pub remarks: Vec<(Option<String>, String)>,
}

/// `uid` is that of the study's server, from which its placeholders come.
pub fn extend(
    spec: &GermlineToolSpec,
    uid: &str,
    study: &Study,
    learned: LearnedSinks,
) -> Result<Extension, PolicyError> {
    let policy = spec.policy(uid)?;
    let (mut positions, refused) = refused_requests(&policy, study, &learned);
    let mut extension = Extension { spec: spec.clone(), refused, remarks: Vec::new() };
    positions.retain(|position| extension.amend_a_rule(study, &learned, *position).is_none());
    if let Ok(amended) = extension.spec.policy(uid) {
        positions = refused_requests(&amended, study, &learned).0;
        extension.remark_on_variations(&amended, study, &learned);
    }
    let is_new = |rule: &RequestSpec| {
        let mut own =
            learned.examples.iter().filter(|(name, _)| Some(name) == rule.name.as_ref()).flat_map(|(_, own)| own);
        own.any(|position| positions.contains(position))
    };
    let mut added = BTreeSet::new();
    for sink in &learned.sinks {
        let rules: Vec<_> = sink.requests.iter().flatten().filter(|rule| is_new(rule)).cloned().collect();
        let is_needed = !rules.is_empty() || (sink.one_way && !positions.is_empty());
        added.extend(rules.iter().filter_map(|rule| rule.name.clone()));
        match extension
            .spec
            .sinks
            .iter()
            .position(|own| own.endpoints.iter().any(|a| sink.endpoints.iter().any(|b| is_same_host(a, b))))
        {
            _ if !is_needed => {}
            Some(index) => {
                let declared = Vec::from_iter(spec.sinks.iter().flat_map(|own| &own.credentials).map(|own| own.name()));
                let own = &mut extension.spec.sinks[index];
                own.credentials.extend(sink.credentials.iter().filter(|new| !declared.contains(&new.name())).cloned());
                add_to_sink(own, sink, rules);
            }
            None => extension.add_sink(sink),
        }
    }
    let is_relevant = |(rule, text): &(Option<String>, String)| match rule {
        Some(rule) => added.contains(rule),
        None if learned.left_out.iter().any(|own| is_about(text, own)) => true,
        None => {
            extension.spec != *spec
                && !spec.sinks.iter().flat_map(|sink| &sink.credentials).any(|own| text.starts_with(own.name()))
        }
    };
    let relevant: Vec<_> = learned.remarks.iter().filter(|remark| is_relevant(remark)).cloned().collect();
    extension.remarks.extend(
        added
            .iter()
            .map(|name| (Some(name.clone()), "this rule is new, and has none of the other rules' limits".into())),
    );
    extension.remarks.extend(relevant);
    Ok(extension)
}

fn is_about(remark: &str, destination: &Destination) -> bool {
    matches!(destination, Destination::Origin(origin) if remark.starts_with(&format!("{} ", origin.authority())))
}

fn parse(endpoint: &EndpointSpec) -> Option<Endpoint> {
    Endpoint::parse(endpoint.url.as_ref()?).ok()
}

fn is_same_host(own: &EndpointSpec, learned: &EndpointSpec) -> bool {
    match parse(own).zip(parse(learned)) {
        Some((own, learned)) => own.origin.covers(&learned.origin),
        None => own.from_argument.is_some() && own.from_argument == learned.from_argument,
    }
}

/// It never widens `receives`. A rule that needs more makes the spec invalid, and the error says what to add.
fn add_to_sink(sink: &mut SinkSpec, learned: &SinkSpec, rules: Vec<RequestSpec>) {
    for mut rule in rules {
        for tool in rule.tools.iter().flatten() {
            sink.exclude_tools.retain(|name| name != tool);
            let is_served = germline_flow::Filter::new(sink.tools.clone(), Vec::new()).allows(tool);
            sink.tools.iter_mut().filter(|_| !is_served).for_each(|tools| tools.push(tool.clone()));
        }
        for wanted in
            learned.endpoints.iter().filter(|wanted| wanted.methods.iter().flatten().any(|one| *one == rule.method))
        {
            let is_for_rule =
                |endpoint: &Endpoint| rule.host.as_ref().is_none_or(|host| *host == endpoint.origin.host.to_string());
            let admits = |own: &EndpointSpec| {
                is_same_host(own, wanted)
                    && own
                        .methods
                        .as_ref()
                        .is_none_or(|methods| methods.iter().any(|one| one.eq_ignore_ascii_case(&rule.method)))
                    && parse(own).is_none_or(|own| own.admits(&rule.path))
            };
            if parse(wanted).as_ref().is_none_or(is_for_rule) && !sink.endpoints.iter().any(admits) {
                // The new endpoint keeps the CA bundle of the host's present one.
                let like = sink.endpoints.iter().find(|own| is_same_host(own, wanted)).unwrap_or(wanted).clone();
                let prefix: String = rule
                    .path
                    .split('/')
                    .skip(1)
                    .take_while(|one| !one.contains(['{', '*']))
                    .map(|one| format!("/{one}"))
                    .collect();
                let url = parse(wanted).map(|wanted| format!("{}{prefix}", wanted.origin));
                sink.endpoints.push(EndpointSpec { url, methods: Some(vec![rule.method.clone()]), ..like });
            }
        }
        let hosts = |sink: &SinkSpec| {
            BTreeSet::from_iter(sink.endpoints.iter().filter_map(parse).map(|own| own.origin.host.to_string()))
        };
        if rule.host.is_none() && hosts(sink).len() > 1 {
            rule.host = hosts(learned).pop_first();
        }
        if let Some(requests) = &mut sink.requests {
            while requests.iter().any(|own| own.name == rule.name) {
                rule.name.iter_mut().for_each(|name| name.push_str(".new"));
            }
            requests.push(rule);
        }
    }
}

impl Extension {
    /// Of the rules for this request's method and path, amends the one that needs the fewest changes.
    fn amend_a_rule(&mut self, study: &Study, learned: &LearnedSinks, position: (usize, usize)) -> Option<()> {
        let (name, _) = learned.examples.iter().find(|(_, own)| own.contains(&position))?;
        let mut rules = learned.sinks.iter().flat_map(|sink| sink.requests.iter().flatten());
        let (wanted, run) = (rules.find(|rule| rule.name.as_ref() == Some(name))?, study.example(position.0)?);
        let (call, request) = ((&study.schemas[&run.call.tool].tool, &run.call.arguments), &run.requests[position.1]);
        let has_host = |sink: &&mut SinkSpec| {
            sink.endpoints.iter().filter_map(parse).any(|own| own.origin.covers(&request.origin))
        };
        let own =
            self.spec.sinks.iter_mut().filter(has_host).flat_map(|sink| sink.requests.iter_mut().flatten().enumerate());
        let amended = own.filter_map(|(index, old)| Some((amend(old, wanted, call, request)?, index, old)));
        let ((rule, changes), index, old) = amended.min_by_key(|((_, changes), ..)| changes.len())?;
        let name = rule.name.clone().unwrap_or(format!("requests[{index}]"));
        self.remarks.extend(changes.into_iter().map(|change| (Some(name.clone()), change)));
        *old = rule;
        Some(())
    }

    /// A server may ask for more only in calls that have some argument. The spec may also refuse such calls on purpose.
    fn remark_on_variations(&mut self, policy: &Policy, study: &Study, learned: &LearnedSinks) {
        let mut seen = BTreeSet::new();
        for (example, run) in study.pairs(|kind| matches!(kind, RunKind::Probe(_))) {
            let RunKind::Probe(name) = &run.kind else { continue };
            seen.extend(refusals(policy, study, example).into_iter().map(|(_, why)| (&run.call.tool, why)));
            for (index, why) in refusals(policy, study, run) {
                let request = &run.requests[index];
                if !learned.left_out.contains(&request.destination) && seen.insert((&run.call.tool, why.clone())) {
                    let RecordedRequest { method, origin, .. } = &request.recorded;
                    let text = format!(
                        "{}: with another value of {name}, the spec below refuses a {method} to {origin}: {why}",
                        run.call.tool
                    );
                    self.remarks.push((None, text));
                }
            }
        }
    }

    /// A host that is new to the spec gets none of its credentials.
    fn add_sink(&mut self, learned: &SinkSpec) {
        let mut sink = SinkSpec { name: SinkSpec::name_for(&learned.name, &self.spec.sinks), ..learned.clone() };
        let declared: Vec<_> =
            self.spec.sinks.iter().flat_map(|sink| &sink.credentials).map(|own| own.name()).collect();
        for credential in sink.credentials.extract_if(.., |credential| declared.contains(&credential.name())) {
            let text =
                format!("the server sends {} to the new sink {}, which was not given it", credential.name(), sink.name);
            self.remarks.push((None, text));
        }
        // Sinks have other names in the spec, so the user must say whose replies the new one may get.
        sink.receives.retain(|entry| !entry.starts_with("sinks/"));
        self.spec.sinks.push(sink);
    }
}
