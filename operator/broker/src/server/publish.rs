//! What a server tells the controller and the gateways.

use std::collections::BTreeMap;

use germline_protocol::node::{GermlinePhase, GermlineReport, PoolName, Report};

use super::Server;
use crate::metrics::METRICS;
use crate::pool::revision::Line;

impl Server {
    pub(super) fn publish(&self) {
        let (id, mut ready) = (&self.assignment.server, BTreeMap::<PoolName, i64>::new());
        let germlines: BTreeMap<_, _> = self.lines.iter().map(|(uid, line)| (uid.clone(), line.report())).collect();
        let is_limited = |line: &Line| line.limits().any(|(pool, _)| line.pools.busy(pool) > 0);
        let leads = self.assignment.leads || self.lines.values().any(is_limited);
        let serving = self.lines.values().find(|line| line.serving().is_some()).map(|line| (*line.revision).clone());
        let is_settled = |germline: &GermlineReport| {
            matches!(germline.stage, GermlinePhase::Failed(_))
                || germline.has_pools(|pool| pool.proven || pool.fault.is_some())
        };
        let may_warm = !self.assignment.is_alone && self.assignment.no_room.is_none();
        let mut report = Report {
            is_warming: may_warm && !germlines.values().all(is_settled),
            assignment: self.digest.clone(),
            leads,
            leaving: self.broker.calls.is_closed(),
            germlines,
            broker: self.broker.grants.broker.clone(),
            killed: self.killed,
            serving,
        };
        for (uid, germline) in &mut report.germlines {
            for (pool, counts) in &mut germline.pools {
                counts.queued = self.queue.demand(uid, pool).waiting;
                *ready.entry(pool.clone()).or_default() += i64::from(counts.ready);
            }
        }
        let old = self.broker.reports.get(id).unwrap_or_default();
        if old.germlines.values().flat_map(|germline| germline.pools.keys()).any(|pool| !ready.contains_key(pool)) {
            METRICS.pool_ready.forget(id);
        }
        ready.iter().for_each(|(pool, count)| METRICS.pool_ready.of(id, &[pool]).set(*count));
        self.broker.reports.set(id, Some(report));
    }

    /// What the offer is made from; cheaper to compare than the offer itself.
    pub(super) fn offer_terms(&self) -> Option<(String, germline_flow::Filter)> {
        self.lines.values().find_map(|line| Some((line.serving()?.seed.id.clone(), line.policy.tools.clone())))
    }

    pub(super) fn publish_offer(&self) {
        let offer = self.lines.values().find_map(Line::offer).filter(|_| !self.broker.calls.is_closed());
        self.broker.offers.set(&self.assignment.server, offer);
    }
}
