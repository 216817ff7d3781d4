//! Which node admits the calls of a server's sinks with `maxConcurrent`. It does no I/O.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use germline_protocol::node::{DesiredState, LEAD_LAPSES, Report};
use germline_rpc::client::KEEP_ALIVE;

use crate::germline::Germline;

type Reports = BTreeMap<String, Arc<Report>>;

/// The nodes that may have the lead, each with when it was first found silent.
#[derive(Default)]
pub struct Lead(Option<BTreeMap<String, Option<Instant>>>);

/// How long a silent node may still run calls of at most `timeout` as the lead.
pub fn lapse(timeout: Duration) -> Duration {
    KEEP_ALIVE * 3 + LEAD_LAPSES + timeout
}

impl Lead {
    /// The lead stays where it is while that node can serve. It moves once that node has given it up, or has been silent
    /// for so long that its lead has lapsed and its last call, of at most `timeout`, has ended.
    pub fn choose<'a>(&mut self, germlines: &[Germline<'a>], reports: &Reports, timeout: Duration) -> Option<&'a str> {
        let stays = |germline: &Germline<'_>| {
            germline.node.and_then(|node| reports.get(node)).is_some_and(|report| !report.leaving)
        };
        let serving = || germlines.iter().filter(|germline| germline.duty == DesiredState::Serve && stays(germline));
        let any_ready = serving().any(Germline::is_ready);
        let able = serving().filter(|germline| germline.is_ready() || !any_ready).filter_map(|germline| germline.node);
        // A new controller does not know what the last one decided.
        self.0.get_or_insert_with(|| {
            germlines.iter().filter_map(|germline| Some((germline.node?.into(), None))).collect()
        });
        self.among(able, reports, lapse(timeout), Instant::now())
    }

    fn among<'a>(
        &mut self,
        mut able: impl Iterator<Item = &'a str>,
        reports: &Reports,
        wait: Duration,
        now: Instant,
    ) -> Option<&'a str> {
        let holders = self.0.get_or_insert_default();
        // A node's report comes a moment after it has been given the lead.
        let last: Vec<_> = holders.keys().cloned().collect();
        holders.retain(|node, silent| !reports.contains_key(node) && now < *silent.get_or_insert(now) + wait);
        let holder = reports.iter().find(|(_, report)| report.leads).map(|(node, _)| node.as_str());
        let chosen = match holder {
            Some(holder) => able.find(|node| *node == holder),
            None => able.min_by_key(|node| !last.iter().any(|other| other == node)).filter(|_| holders.is_empty()),
        };
        holders.extend(holder.into_iter().chain(chosen).map(|node| (node.into(), None)));
        chosen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lead_leaves_a_silent_node_only_after_the_wait_and_one_that_gave_it_up_at_once() {
        let (mut lead, began, wait) = (Lead::default(), Instant::now(), Duration::from_secs(100));
        let mut step = |seconds, nodes: &[(&'static str, bool)], able: &[&'static str]| {
            let report =
                |(node, leads): &(&str, bool)| (node.to_string(), Report { leads: *leads, ..Report::default() }.into());
            lead.among(
                able.iter().copied(),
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
