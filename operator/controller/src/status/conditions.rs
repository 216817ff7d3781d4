//! Computes a server's conditions. At most one of `Ready`, `Reconciling` and `Stalled` is true.

use germline_api::{DEGRADED, GermlineTool, GermlineToolStatus, LEAK_PROVEN, READY, RECONCILING, STALLED};
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::node::GermlinePhase;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use crate::nodes::observed::ObservedGermline;
use crate::nodes::plan::ServerPlan;
use crate::status::pod_fault::pod_fault;

const MAX_MESSAGE: usize = 8192;

pub enum ServerState {
    Ready,
    ScaledToZero,
    Reconciling(Fault),
    Stalled(Fault),
}

/// The worst state of any germline of the revision.
pub fn revision_state(plan: &ServerPlan<'_>, revision: &str, is_verifying: bool) -> ServerState {
    let states: Vec<_> = plan.active(revision).map(germline_state).collect();
    let missing = (states.len() < plan.sizes.replicas as usize).then(|| match is_verifying {
        true => reconciling(Reason::Verifying, "the image's signatures are being read"),
        false => reconciling(Reason::Starting, "a germline's pod is being created"),
    });
    let urgency = |state: &ServerState| match state {
        ServerState::Stalled(_) => 0,
        ServerState::Reconciling(_) => 1,
        ServerState::Ready | ServerState::ScaledToZero => 2,
    };
    states.into_iter().chain(missing).min_by_key(urgency).unwrap_or(ServerState::ScaledToZero)
}

fn reconciling(reason: Reason, message: impl ToString) -> ServerState {
    ServerState::Reconciling(Fault::new(reason, message))
}

fn germline_state(germline: &ObservedGermline<'_>) -> ServerState {
    if let Some(fault) = pod_fault(germline.pod) {
        return ServerState::Stalled(fault);
    }
    let report = match (germline.report, germline.node) {
        (Some(report), _) => report,
        (None, Some(node)) if !germline.is_broker_connected => {
            return reconciling(
                Reason::NoBroker,
                format!("Germline's node pod on {node} is not running, or cannot be reached"),
            );
        }
        (None, _) => return reconciling(Reason::Starting, "the germline is starting"),
    };
    match &report.phase {
        GermlinePhase::Starting => reconciling(Reason::Starting, "the germline is starting"),
        GermlinePhase::Slow(note) => reconciling(Reason::Starting, note),
        GermlinePhase::Failed(fault) if fault.reason == Reason::NoBroker => ServerState::Reconciling(fault.clone()),
        GermlinePhase::Failed(fault) => ServerState::Stalled(fault.clone()),
        GermlinePhase::Up(_) if !report.review.refusals.is_empty() => {
            ServerState::Stalled(Fault::new(Reason::PolicyRefused, report.review.refusals.join("; ")))
        }
        GermlinePhase::Up(_) => {
            // A copy pod that cannot start matters only if a pool has no copy. Under load, some pods may wait for room.
            let starved = report.pools.values().any(|pool| !pool.dormant && pool.ready + pool.busy == 0);
            let stuck = || {
                germline
                    .copies
                    .iter()
                    .filter(|pod| !germline.is_spent(pod))
                    .find_map(|pod| pod_fault(pod))
                    .filter(|_| starved)
            };
            match report.pools.values().find_map(|pool| pool.fault.clone()).or_else(stuck) {
                Some(fault) => ServerState::Stalled(fault),
                None if germline.is_ready() => ServerState::Ready,
                None => reconciling(Reason::FillingPools, "the first copies are being made"),
            }
        }
    }
}

pub fn conditions(
    server: &GermlineTool,
    previous: &GermlineToolStatus,
    state: ServerState,
    problems: &[String],
    leak: Option<Fault>,
) -> Vec<Condition> {
    let (true_condition, why) = match state {
        ServerState::Ready => (READY, Fault::new(Reason::Serving, format!("{} serves calls", server.name_any()))),
        ServerState::ScaledToZero => ("", Fault::new(Reason::ScaledToZero, "spec.replicas is 0")),
        ServerState::Reconciling(why) => (RECONCILING, why),
        ServerState::Stalled(why) => (STALLED, why),
    };
    let condition = |kind: &str, holds: bool, reason: Reason, message: &str| {
        let status = if holds { "True" } else { "False" };
        let unchanged = previous.condition(kind).filter(|condition| condition.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.to_string(),
            message: message[..message.floor_char_boundary(MAX_MESSAGE)].into(),
            observed_generation: server.metadata.generation,
            last_transition_time: unchanged
                .map_or_else(|| Time(Timestamp::now()), |old| old.last_transition_time.clone()),
        }
    };
    let main = [READY, RECONCILING, STALLED].map(|kind| {
        condition(
            kind,
            kind == true_condition,
            why.reason,
            if kind == READY || kind == true_condition { &why.message } else { "" },
        )
    });
    let degraded = condition(
        DEGRADED,
        !problems.is_empty(),
        if problems.is_empty() { Reason::AsSpecified } else { Reason::SpecPartlyUnusable },
        &problems.join("; "),
    );
    main.into_iter()
        .chain([degraded])
        .chain(leak.map(|leak| condition(LEAK_PROVEN, true, leak.reason, &leak.message)))
        .collect()
}
