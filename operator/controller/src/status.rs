//! A server's status, from what its pods and brokers say. It does no I/O.

use std::collections::BTreeMap;

use germline_api::{
    DEGRADED, GermlineTool, GermlineToolStatus, ImageStatus, LEAK_PROVEN, PoolStatus, READY, RECONCILING, STALLED,
    labels,
};
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::node::{DesiredState, GermlinePhase, ReadyGermline, policy_digest};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use crate::fleet::Fleet;
use crate::germline::Germline;
use crate::pods;

const MAX_MESSAGE: usize = 8192;

pub struct Inputs<'a> {
    pub server: &'a GermlineTool,
    pub fleet: &'a Fleet<'a>,
    pub previous: &'a GermlineToolStatus,
    /// A spec that is invalid or not approved, or a write that the API server refused.
    pub fault: Option<Fault>,
    /// The first look at the image's signatures has not ended.
    pub is_verifying: bool,
    pub images: Vec<ImageStatus>,
    /// Endpoints that cannot be used, and sizes that were lowered.
    pub problems: Vec<String>,
    pub gateway_url: &'a str,
}

enum State {
    Ready,
    Off,
    Working(Fault),
    Stalled(Fault),
}

/// The germline that the status describes: the first that is up and has the pinned catalog.
pub fn described<'a>(fleet: &'a Fleet<'a>) -> Option<(&'a Germline<'a>, &'a ReadyGermline)> {
    fleet.serving().find_map(|germline| Some((germline, germline.seed().filter(|_| germline.broken_pin().is_none())?)))
}

pub fn status(inputs: Inputs<'_>) -> GermlineToolStatus {
    let Inputs { server, fleet, previous, fault, is_verifying, images, mut problems, gateway_url } = inputs;
    let serving: Vec<_> = fleet.serving().collect();
    let first = described(fleet);
    let ready = serving.iter().filter(|germline| germline.is_ready()).count();

    let mut pools = BTreeMap::<&str, PoolStatus>::new();
    for (name, counts) in serving.iter().filter_map(|germline| germline.report).flat_map(|report| &report.pools) {
        let pool = pools.entry(name).or_default();
        pool.sink = Some(name.clone()).filter(|name| !name.is_empty());
        (pool.ready, pool.busy, pool.queued) =
            (pool.ready + counts.ready, pool.busy + counts.busy, pool.queued + counts.queued);
    }
    let current =
        fleet.germlines.iter().filter(|germline| germline.revision == fleet.revision && germline.seed().is_some());
    problems.extend(
        current.filter_map(|germline| germline.report).take(1).flat_map(|report| report.review.problems.clone()),
    );

    let mut state = fault.map_or_else(|| state(fleet, is_verifying), State::Stalled);
    if let State::Working(fault) | State::Stalled(fault) = &mut state
        && serving.iter().any(|germline| germline.revision != fleet.revision && germline.is_ready())
    {
        fault.message.insert_str(0, "the previous revision still serves; ");
    }
    // A revision that has served stays the fallback while it restarts.
    let revision = serving.first().map(|germline| germline.revision.to_owned());
    // An outdated germline whose broker cannot be told may still serve the gateways, with the policy before the edit.
    let untold = serving.iter().any(|germline| germline.revision != fleet.revision && !germline.connected);
    // A proof stands until the revision that it is about has gone, even if the broker that found it restarts.
    let known =
        previous.condition(LEAK_PROVEN).filter(|_| revision == previous.revision).map(|proven| proven.message.as_str());
    let witness = known.or(serving.iter().find_map(|germline| germline.report?.witness.as_deref()));
    let id = server.id();
    GermlineToolStatus {
        observed_generation: if untold { previous.observed_generation } else { server.metadata.generation },
        conditions: conditions(server, previous, state, &problems, witness),
        url: Some(format!("{}/mcp/{id}", gateway_url.trim_end_matches('/'))),
        revision: revision.filter(|revision| ready > 0 || previous.revision.as_ref() == Some(revision)),
        image_id: first.and_then(|(germline, _)| pods::image_id(germline.pod)).map(Into::into),
        catalog_digest: first.and_then(|(_, seed)| seed.catalog_digest.clone()),
        policy_digest: first.map(|(germline, _)| policy_digest(&germline.policy)),
        images,
        checkpoint_digest: first.and_then(|(_, seed)| seed.checkpoint_digest.clone()),
        copy_method: first.map(|(_, seed)| seed.method),
        copy_method_reason: first.map(|(_, seed)| seed.method_reason.to_string()),
        tools: first.and_then(|(germline, _)| germline.report).map(|report| report.review.tools),
        replicas: Some(ready as u32),
        selector: Some(format!("{}={},{}={}", labels::SERVER, id.name, labels::ROLE, labels::GERMLINE)),
        ready_copies: Some(pools.values().map(|pool| pool.ready).sum()),
        pools: pools.into_values().collect(),
    }
}

fn state(fleet: &Fleet<'_>, is_verifying: bool) -> State {
    let current = fleet
        .germlines
        .iter()
        .filter(|germline| germline.revision == fleet.revision && germline.duty != DesiredState::Retire);
    let states: Vec<_> = current.map(germline_state).collect();
    let missing = (states.len() < fleet.sizes.replicas as usize).then(|| match is_verifying {
        true => working(Reason::Verifying, "the image's signatures are being read"),
        false => working(Reason::Starting, "a germline's pod is being made"),
    });
    let urgency = |state: &State| match state {
        State::Stalled(_) => 0,
        State::Working(_) => 1,
        State::Ready | State::Off => 2,
    };
    states.into_iter().chain(missing).min_by_key(urgency).unwrap_or(State::Off)
}

fn working(reason: Reason, message: impl ToString) -> State {
    State::Working(Fault::new(reason, message))
}

fn germline_state(germline: &Germline<'_>) -> State {
    if let Some(fault) = pods::fault(germline.pod) {
        return State::Stalled(fault);
    }
    let report = match (germline.report, germline.node) {
        (Some(report), _) => report,
        (None, Some(node)) if !germline.connected => {
            return working(
                Reason::NoBroker,
                format!("Germline's node pod on {node} is not running, or cannot be reached"),
            );
        }
        (None, _) => return working(Reason::Starting, "the germline is starting"),
    };
    match &report.stage {
        GermlinePhase::Starting => working(Reason::Starting, "the germline is starting"),
        GermlinePhase::Slow(note) => working(Reason::Starting, note),
        GermlinePhase::Failed(fault) if fault.reason == Reason::NoBroker => State::Working(fault.clone()),
        GermlinePhase::Failed(fault) => State::Stalled(fault.clone()),
        GermlinePhase::Up(_) if !report.review.refusals.is_empty() => {
            State::Stalled(Fault::new(Reason::PolicyRefused, report.review.refusals.join("; ")))
        }
        GermlinePhase::Up(_) => {
            // Under load, some of a working pool's pods may wait for room.
            let starved = report.pools.values().any(|pool| !pool.dormant && pool.ready + pool.busy == 0);
            let stuck = || {
                germline
                    .copies
                    .iter()
                    .filter(|pod| !report.spent.contains(&pod.uid().unwrap_or_default()))
                    .find_map(|pod| pods::fault(pod))
                    .filter(|_| starved)
            };
            match report.pools.values().find_map(|pool| pool.fault.clone()).or_else(stuck) {
                Some(fault) => State::Stalled(fault),
                None if germline.is_ready() => State::Ready,
                None => working(Reason::FillingPools, "the first copies are being made"),
            }
        }
    }
}

fn conditions(
    server: &GermlineTool,
    previous: &GermlineToolStatus,
    state: State,
    problems: &[String],
    witness: Option<&str>,
) -> Vec<Condition> {
    let (true_one, why) = match state {
        State::Ready => (READY, Fault::new(Reason::Serving, format!("{} serves calls", server.name_any()))),
        State::Off => ("", Fault::new(Reason::ScaledToZero, "spec.replicas is 0")),
        State::Working(why) => (RECONCILING, why),
        State::Stalled(why) => (STALLED, why),
    };
    let condition = |kind: &str, holds: bool, reason: &str, message: &str| {
        let status = if holds { "True" } else { "False" };
        let unchanged = previous.condition(kind).filter(|condition| condition.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message[..message.floor_char_boundary(MAX_MESSAGE)].into(),
            observed_generation: server.metadata.generation,
            last_transition_time: unchanged
                .map_or_else(|| Time(Timestamp::now()), |old| old.last_transition_time.clone()),
        }
    };
    let main = [READY, RECONCILING, STALLED].map(|kind| {
        condition(
            kind,
            kind == true_one,
            &why.reason.to_string(),
            if kind == READY || kind == true_one { &why.message } else { "" },
        )
    });
    let degraded = condition(
        DEGRADED,
        !problems.is_empty(),
        if problems.is_empty() { "AsSpecified" } else { "SpecPartlyUnusable" },
        &problems.join("; "),
    );
    main.into_iter()
        .chain([degraded])
        .chain(witness.map(|message| condition(LEAK_PROVEN, true, "WitnessFound", message)))
        .collect()
}
