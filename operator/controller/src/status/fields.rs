//! Computes a server's status from its plan.

use std::collections::BTreeMap;

use germline_api::{GermlineTool, GermlineToolStatus, PoolStatus, labels};
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::node::{ReadyGermline, policy_digest};

use crate::admission::image::AdmissionVerdict;
use crate::admission::revisions::Admission;
use crate::nodes::observed::ObservedGermline;
use crate::nodes::plan::ServerPlan;
use crate::pod_info::image_id;
use crate::status::conditions::{ServerState, conditions, revision_state};
use crate::status::quarantine::{self, FallbackProgress};

pub struct StatusInputs<'a> {
    pub server: &'a GermlineTool,
    pub plan: &'a ServerPlan<'a>,
    pub previous: &'a GermlineToolStatus,
    pub admission: &'a Admission,
    /// What stalls the current spec, such as a mistake in it or a GermlinePolicy that denies it.
    pub fault: Option<Fault>,
    /// A write that the API server refused. It stalls every revision.
    pub refused_write: Option<Fault>,
    /// For the `Degraded` condition: endpoints that cannot be used, and sizes that were lowered.
    pub problems: Vec<String>,
    pub gateway_url: &'a str,
}

/// The germline that the status describes: the first serving one that has started and has the pinned catalog.
pub fn described_germline<'a>(plan: &'a ServerPlan<'a>) -> Option<(&'a ObservedGermline<'a>, &'a ReadyGermline)> {
    plan.serving()
        .find_map(|germline| Some((germline, germline.started().filter(|_| germline.catalog_mismatch().is_none())?)))
}

pub fn compute(inputs: StatusInputs<'_>) -> GermlineToolStatus {
    let StatusInputs { server, plan, previous, admission, fault, refused_write, mut problems, gateway_url } = inputs;
    let serving: Vec<_> = plan.serving().collect();
    let first = described_germline(plan);
    let ready = serving.iter().filter(|germline| germline.is_ready()).count();

    let mut pools = BTreeMap::<&str, PoolStatus>::new();
    for (name, counts) in serving.iter().filter_map(|germline| germline.report).flat_map(|report| &report.pools) {
        let pool = pools.entry(name).or_default();
        pool.sink = Some(name.clone()).filter(|name| !name.is_empty());
        (pool.ready, pool.busy, pool.queued) =
            (pool.ready + counts.ready, pool.busy + counts.busy, pool.queued + counts.queued);
    }
    let current =
        plan.germlines.iter().filter(|germline| germline.revision == plan.revision && germline.started().is_some());
    problems.extend(
        current.filter_map(|germline| germline.report).take(1).flat_map(|report| report.review.problems.clone()),
    );

    let missing_pods = refused_write.or(plan.refill.fault.clone());
    let fallback = FallbackProgress::of(plan, missing_pods.as_ref());
    let quarantine = admission.quarantine.as_ref().map(|leak| quarantine::explain(server, leak, fallback.as_ref()));
    let leak = match &quarantine {
        Some(quarantine) => Some(Fault::new(Reason::WitnessFound, &quarantine.message)),
        None => quarantine::released_leak(server, plan, &admission.leaks),
    };
    let is_verifying = matches!(admission.verdict, AdmissionVerdict::Pending);
    let fault = quarantine.or(fault).or(missing_pods);
    let mut state = fault.map_or_else(|| revision_state(plan, &plan.revision, is_verifying), ServerState::Stalled);
    if let ServerState::Reconciling(fault) | ServerState::Stalled(fault) = &mut state
        && admission.quarantine.is_none()
        && serving.iter().any(|germline| germline.revision != plan.revision && germline.is_ready())
    {
        fault.message.insert_str(0, "the previous revision still serves; ");
    }
    // A revision that has served keeps its place while it restarts.
    let revision = serving.first().map(|germline| germline.revision.to_owned());
    // If an old germline's broker is unreachable, it may still serve the gateways with the policy from before the edit.
    let is_edit_undelivered = serving
        .iter()
        .any(|germline| germline.revision != plan.revision && germline.node.is_some() && !germline.is_broker_connected);
    let id = server.id();
    GermlineToolStatus {
        observed_generation: if is_edit_undelivered {
            previous.observed_generation
        } else {
            server.metadata.generation
        },
        conditions: conditions(server, previous, state, &problems, leak),
        url: Some(format!("{}/mcp/{id}", gateway_url.trim_end_matches('/'))),
        revision: revision.filter(|revision| ready > 0 || previous.revision.as_ref() == Some(revision)),
        image_id: first.and_then(|(germline, _)| image_id(germline.pod)).map(Into::into),
        catalog_digest: first.and_then(|(_, started)| started.catalog_digest.clone()),
        policy_digest: first.map(|(germline, _)| policy_digest(&germline.policy)),
        images: admission.images.clone(),
        checkpoint_digest: first.and_then(|(_, started)| started.checkpoint_digest.clone()),
        copy_method: first.map(|(_, started)| started.method),
        copy_method_reason: first.map(|(_, started)| started.method_reason.to_string()),
        tools: first.and_then(|(germline, _)| germline.report).map(|report| report.review.tools),
        replicas: Some(ready as u32),
        selector: Some(format!("{}={},{}={}", labels::SERVER, id.name, labels::ROLE, labels::GERMLINE)),
        ready_copies: Some(pools.values().map(|pool| pool.ready).sum()),
        pools: pools.into_values().collect(),
        leaks: admission.leaks.0.clone(),
        history: admission.history.0.clone(),
        fallback: fallback.map(|fallback| fallback.status()),
    }
}

#[cfg(test)]
mod tests {
    use germline_api::{DEGRADED, READY, RECONCILING, STALLED};
    use germline_protocol::copying::CopyMethod;
    use germline_protocol::node::GermlinePhase;
    use serde_json::json;

    use super::*;
    use crate::testing::simulation::Simulation;

    /// Reconciles once, and returns which of the three main conditions is true, with its reason.
    fn step(cluster: &mut Simulation) -> (Option<&'static str>, Reason) {
        cluster.step();
        let holding: Vec<_> =
            [READY, RECONCILING, STALLED].into_iter().filter(|kind| cluster.status.holds(kind)).collect();
        assert!(holding.len() <= 1);
        (holding.first().copied(), cluster.status.reason(READY).unwrap())
    }

    #[test]
    fn a_server_starts_fills_its_pools_and_serves() {
        let mut cluster = Simulation::new(json!({}));
        assert_eq!(step(&mut cluster), (Some(RECONCILING), Reason::Starting));
        cluster.germline(0).review.tools = 3;
        assert_eq!(step(&mut cluster), (Some(RECONCILING), Reason::FillingPools));
        assert_eq!(cluster.status.revision, None);
        (cluster.pool(0).proven, cluster.pool(0).ready) = (true, 2);
        assert_eq!(step(&mut cluster), (Some(READY), Reason::Serving));
        let status = &cluster.status;
        assert_eq!((status.replicas, status.ready_copies, status.tools), (Some(1), Some(2), Some(3)));
        assert_eq!((status.copy_method, status.image_id.as_deref()), (Some(CopyMethod::Restore), Some("sha256:1")));
        assert_eq!(status.url.as_deref(), Some("http://gateway/mcp/n/s"));
        assert!(status.revision.is_some() && !status.holds(DEGRADED));
    }

    #[test]
    fn the_status_is_the_same_while_nothing_changes() {
        let mut cluster = Simulation::serving(json!({}));
        let before = cluster.status.clone();
        cluster.step();
        assert_eq!(cluster.status, before);
    }

    #[test]
    fn each_kind_of_trouble_has_its_reason() {
        let after = |trouble: fn(&mut Simulation)| {
            let mut cluster = Simulation::serving(json!({}));
            trouble(&mut cluster);
            step(&mut cluster)
        };
        assert_eq!(after(|cluster| cluster.is_broker_connected = false), (Some(RECONCILING), Reason::NoBroker));
        assert_eq!(after(|cluster| cluster.server.spec.replicas = 0), (None, Reason::ScaledToZero));
        assert_eq!(
            after(|cluster| cluster.germline(0).review.refusals.push("two sinks overlap".into())),
            (Some(STALLED), Reason::PolicyRefused)
        );
        assert_eq!(
            after(|cluster| cluster.pool(0).fault = Some(Fault::new(Reason::SecretMissing, ""))),
            (Some(STALLED), Reason::SecretMissing)
        );
        assert_eq!(
            after(|cluster| cluster.set_pod_status(0, json!({"phase": "Failed"}))),
            (Some(STALLED), Reason::PodFailed)
        );
    }

    #[test]
    fn a_copy_pod_that_cannot_be_scheduled_stalls_the_server_only_if_its_pool_is_empty() {
        let mut cluster = Simulation::serving(json!({}));
        cluster.set_pod_status(1, json!({"conditions": [{"type": "PodScheduled", "status": "False"}]}));
        cluster.pool(0).busy = 1;
        assert_eq!(step(&mut cluster), (Some(READY), Reason::Serving));
        cluster.pool(0).busy = 0;
        assert_eq!(step(&mut cluster), (Some(STALLED), Reason::Unschedulable));
    }

    #[test]
    fn after_a_broken_edit_the_status_still_describes_the_revision_that_serves() {
        let mut cluster = Simulation::serving(json!({}));
        let revision = cluster.status.revision.clone();
        cluster.server.spec.image = "two".into();
        cluster.step();
        cluster.germline(3).phase = GermlinePhase::Failed(Fault::new(Reason::ServerExited, ""));
        assert_eq!(step(&mut cluster), (Some(STALLED), Reason::ServerExited));
        assert_eq!((&cluster.status.revision, cluster.status.replicas), (&revision, Some(1)));
    }

    #[test]
    fn an_edit_is_not_observed_until_the_old_germlines_broker_has_it() {
        let mut cluster = Simulation::serving(json!({}));
        (cluster.server.spec.image, cluster.server.metadata.generation) = ("two".into(), Some(2));
        for (is_connected, generation) in [(false, 1), (true, 2)] {
            cluster.is_broker_connected = is_connected;
            cluster.step();
            assert_eq!(cluster.status.observed_generation, Some(generation));
        }
    }
}
