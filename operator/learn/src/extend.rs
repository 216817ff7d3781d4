//! Finds the examples' requests that an existing spec refuses, and adds what they need to that spec.

use std::collections::BTreeSet;

use germline_api::{EndpointSpec, GermlineToolSpec, RequestSpec, SinkSpec};
use germline_flow::rules::RuleCounts;
use germline_flow::{Endpoint, Miss, Policy, View};

use crate::request::{ObservedRequest, raw_request};
use crate::sinks::LearnedSinks;
use crate::study::{ObservedRun, Study};

pub struct Extension {
    pub spec: GermlineToolSpec,
    /// What the examples asked for that the spec did not allow.
    pub refused: Vec<String>,
    pub remarks: Vec<(Option<String>, String)>,
}

/// `policy` is that of `spec`, with the placeholders that the study's server had.
pub fn extend(spec: &GermlineToolSpec, policy: &Policy, study: &Study, learned: LearnedSinks) -> Extension {
    let mut extension = Extension { spec: spec.clone(), refused: Vec::new(), remarks: Vec::new() };
    let mut positions = BTreeSet::new();
    for run in study.examples() {
        for (index, why) in refusals(policy, study, run) {
            let request = &run.requests[index].recorded;
            let line = format!("{}: {} {}{}: {why}", run.call.tool, request.method, request.origin, request.path);
            extension.refused.extend((!extension.refused.contains(&line)).then_some(line));
            positions.insert((run.example, index));
        }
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
            Some(index) => add_to_sink(&mut extension.spec.sinks[index], sink, rules),
            None => extension.add_sink(sink),
        }
    }
    let is_relevant = |(rule, text): &(Option<String>, String)| match rule {
        Some(rule) => added.contains(rule),
        None => {
            extension.spec != *spec
                && !spec.sinks.iter().flat_map(|sink| &sink.credentials).any(|own| text.starts_with(own.name()))
        }
    };
    let relevant: Vec<_> = learned.remarks.into_iter().filter(is_relevant).collect();
    extension.remarks.extend(relevant);
    extension
}

/// The position of each request of a run that the policy refuses, with the reason.
fn refusals(policy: &Policy, study: &Study, run: &ObservedRun) -> Vec<(usize, String)> {
    let plan = policy.plan(&study.schemas[&run.call.tool].tool, &run.call.arguments);
    let mut counts: std::collections::BTreeMap<String, RuleCounts> = Default::default();
    let mut check = |view: &View, request: &ObservedRequest| {
        let found =
            view.route(&request.origin, &request.recorded.method, &request.recorded.path).map_err(
                |miss| match miss {
                    Miss::Host => "no sink of this tool has the host",
                    Miss::Path => "the path is outside the sink's endpoints",
                    Miss::Method => "the endpoint does not allow the method",
                },
            )?;
        // A oneWay sink's own copy has less data, so it does not send this very request.
        if found.rules.is_enforced() && policy.sink(found.sink).is_some_and(|sink| !sink.one_way) {
            let host = request.origin.host.to_string();
            let counts = counts.entry(found.sink.into()).or_default();
            found
                .check(&raw_request(&request.recorded, &host), &run.call.arguments, counts)
                .map_err(|why| why.to_string())?;
        }
        Ok::<_, String>(())
    };
    let verdicts = run.requests.iter().map(|request| match &plan {
        Ok(plan) => check(&plan.views[plan.answering], request),
        Err(refusal) => Err(refusal.to_string()),
    });
    verdicts.enumerate().filter_map(|(index, verdict)| Some((index, verdict.err()?))).collect()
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
        if let Some(requests) = &mut sink.requests {
            while requests.iter().any(|own| own.name == rule.name) {
                rule.name.iter_mut().for_each(|name| name.push_str(".new"));
            }
            requests.push(rule);
        }
    }
}

impl Extension {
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
