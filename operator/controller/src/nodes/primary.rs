//! Chooses a server's primary node: the one node that admits calls to sinks with `maxConcurrent`.
//!
//! With only one such node, its broker can enforce the limit alone. This has nothing to do with the election among
//! controllers.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use germline_protocol::node::{DesiredState, PRIMARY_TIMEOUT};
use germline_rpc::client::KEEP_ALIVE;

use crate::nodes::observed::{NodeReports, ObservedGermline};

/// The nodes that may believe they are the primary, each with the time since which it has been unreachable.
#[derive(Default)]
pub struct PrimaryNode(Option<BTreeMap<String, Option<Instant>>>);

/// How long an unreachable primary may still run calls, if a call takes at most `timeout`.
pub fn failover_time(timeout: Duration) -> Duration {
    KEEP_ALIVE * 3 + PRIMARY_TIMEOUT + timeout
}

impl PrimaryNode {
    /// The primary stays the same while it can serve. Another is chosen once it has stepped down, or has been
    /// unreachable for the [`failover_time`].
    pub fn choose<'a>(
        &mut self,
        germlines: &[ObservedGermline<'a>],
        reports: &NodeReports,
        timeout: Duration,
    ) -> Option<&'a str> {
        let stays = |germline: &ObservedGermline<'_>| {
            germline.node.and_then(|node| reports.get(node)).is_some_and(|report| !report.leaving)
        };
        let serving =
            || germlines.iter().filter(|germline| germline.desired_state == DesiredState::Serve && stays(germline));
        let any_ready = serving().any(ObservedGermline::is_ready);
        let candidates =
            serving().filter(|germline| germline.is_ready() || !any_ready).filter_map(|germline| germline.node);
        // A new controller does not know what the last one decided.
        self.0.get_or_insert_with(|| {
            germlines.iter().filter_map(|germline| Some((germline.node?.into(), None))).collect()
        });
        self.choose_among(candidates, reports, failover_time(timeout), Instant::now())
    }

    fn choose_among<'a>(
        &mut self,
        mut candidates: impl Iterator<Item = &'a str>,
        reports: &NodeReports,
        wait: Duration,
        now: Instant,
    ) -> Option<&'a str> {
        let possible_primaries = self.0.get_or_insert_default();
        // A node that has just been chosen does not report that yet.
        let last: Vec<_> = possible_primaries.keys().cloned().collect();
        possible_primaries.retain(|node, unreachable_since| {
            !reports.contains_key(node) && now < *unreachable_since.get_or_insert(now) + wait
        });
        let holder = reports.iter().find(|(_, report)| report.is_primary).map(|(node, _)| node.as_str());
        let chosen = match holder {
            Some(holder) => candidates.find(|node| *node == holder),
            None => candidates
                .min_by_key(|node| !last.iter().any(|other| other == node))
                .filter(|_| possible_primaries.is_empty()),
        };
        possible_primaries.extend(holder.into_iter().chain(chosen).map(|node| (node.into(), None)));
        chosen
    }
}

#[cfg(test)]
mod tests {
    use germline_protocol::node::Report;

    use super::*;

    #[test]
    fn an_unreachable_primary_is_replaced_after_the_wait_and_one_that_stepped_down_at_once() {
        let (mut primary, began, wait) = (PrimaryNode::default(), Instant::now(), Duration::from_secs(100));
        let mut step = |seconds, nodes: &[(&'static str, bool)], candidates: &[&'static str]| {
            let report = |(node, is_primary): &(&str, bool)| {
                (node.to_string(), Report { is_primary: *is_primary, ..Report::default() }.into())
            };
            primary.choose_among(
                candidates.iter().copied(),
                &nodes.iter().map(report).collect(),
                wait,
                began + Duration::from_secs(seconds),
            )
        };
        assert_eq!(step(0, &[("a", false), ("b", false)], &["a", "b"]), Some("a"));
        assert_eq!(step(10, &[("b", false)], &["b"]), None);
        assert_eq!(step(109, &[("b", false)], &["b"]), None);
        assert_eq!(step(110, &[("b", false)], &["b"]), Some("b"));
        assert_eq!(step(111, &[("a", false), ("b", true)], &["a", "b"]), Some("b"));
        assert_eq!(step(112, &[("a", false), ("b", true)], &["a"]), None);
        assert_eq!(step(113, &[("a", false), ("b", false)], &["a"]), Some("a"));
    }
}
