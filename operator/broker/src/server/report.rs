//! Builds a server's status report, and publishes it to the controller, the gateways and the metrics.

use std::collections::BTreeMap;

use germline_protocol::node::{Assignment, GermlinePhase, GermlineReport, PoolName, Report, ServerId};

use super::node::NodeState;
use crate::metrics::METRICS;
use crate::pool::{AssignedGermline, CallQueue};

/// The part of the report that follows from the germlines and the queue.
pub fn describe(assignment: &Assignment, germlines: &BTreeMap<String, AssignedGermline>, queue: &CallQueue) -> Report {
    let mut reports: BTreeMap<_, _> =
        germlines.iter().map(|(uid, assigned)| (uid.clone(), assigned.report())).collect();
    for (uid, report) in &mut reports {
        report.pools.iter_mut().for_each(|(pool, counts)| counts.queued = queue.waiting(uid, pool));
    }
    let runs_limited_call =
        |assigned: &AssignedGermline| assigned.concurrency_limits().any(|(pool, _)| assigned.pools.busy(pool) > 0);
    let has_started_or_failed = |report: &GermlineReport| {
        matches!(report.phase, GermlinePhase::Failed(_)) || report.has_pools(|pool| pool.proven || pool.fault.is_some())
    };
    let serving = germlines.values().find(|assigned| assigned.serving().is_some());
    Report {
        is_warming: !assignment.is_single_replica
            && assignment.no_capacity.is_none()
            && !reports.values().all(has_started_or_failed),
        is_primary: assignment.is_primary || germlines.values().any(runs_limited_call),
        serving: serving.map(|assigned| (*assigned.revision).clone()),
        germlines: reports,
        ..Report::default()
    }
}

pub fn publish(node: &NodeState, server: &ServerId, report: Report) {
    let ready = ready_copies(&report);
    let previous = node.reports.get(server).unwrap_or_default();
    if ready_copies(&previous).keys().any(|pool| !ready.contains_key(pool)) {
        METRICS.pool_ready.forget(server);
    }
    ready.iter().for_each(|(pool, count)| METRICS.pool_ready.of(server, &[pool]).set(*count));
    node.reports.set(server, Some(report));
}

/// For each pool, the sum over all germlines.
fn ready_copies(report: &Report) -> BTreeMap<&PoolName, i64> {
    let mut ready = BTreeMap::new();
    for (pool, counts) in report.germlines.values().flat_map(|germline| &germline.pools) {
        *ready.entry(pool).or_default() += i64::from(counts.ready);
    }
    ready
}
