//! The broker's Prometheus metrics. Label values come from the spec and the public catalog, never from a call or a copy,
//! because they would otherwise be a way to leak data.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use tokio::time::Instant;

use germline_egress::TrafficRecord;
use germline_flow::{Source, View};
use germline_metrics::{Counters, Gauges, Histograms, SECONDS, counters, gauges, histograms};
use germline_protocol::copying::CopyMethod;
use germline_protocol::node::ServerId;

const SIZES: [f64; 6] = [1e3, 1e4, 1e5, 1e6, 1e7, 1e8];

/// A source's name for metrics and receipts. In a private catalog, a copy that had data chose the arguments' names, so
/// they are left out.
pub fn source_label(source: &Source, is_private: bool) -> String {
    let name =
        if is_private && matches!(source, Source::Argument(_)) { "arguments".into() } else { source.to_string() };
    name[..name.floor_char_boundary(128)].into()
}

pub static METRICS: LazyLock<BrokerMetrics> = LazyLock::new(|| BrokerMetrics {
    phases: histograms("germline_phase_duration_seconds", "Time spent in each phase.", &["phase"], SECONDS),
    copies: counters("germline_copies_total", "Copies that were given a call.", &["sink", "method"]),
    disclosures: counters(
        "germline_disclosures_total",
        "Calls in which a sink's copy had a source.",
        &["sink", "source"],
    ),
    withheld: counters(
        "germline_withheld_total",
        "Calls in which a source was kept from a sink's copy.",
        &["sink", "source"],
    ),
    divergences: counters(
        "germline_divergences_total",
        "Calls in which a sink did not get what the server meant.",
        &["sink"],
    ),
    witnesses: counters("germline_witnesses_total", "Leaks that a search has proved.", &["sink"]),
    pool_ready: gauges("germline_pool_ready", "Copies that wait for a call.", &["sink"]),
    injections: counters("germline_credential_injections_total", "Placeholders swapped for secrets.", &["sink"]),
    sizes: histograms("germline_egress_size_bytes", "What a call sent to a sink, rounded up.", &["sink"], &SIZES),
    denied: counters("germline_egress_denied_total", "Calls in which a request was refused.", &["sink", "reason"]),
});

pub struct BrokerMetrics {
    phases: Histograms,
    copies: Counters,
    disclosures: Counters,
    withheld: Counters,
    pub divergences: Counters,
    pub witnesses: Counters,
    pub pool_ready: Gauges,
    injections: Counters,
    sizes: Histograms,
    denied: Counters,
}

impl BrokerMetrics {
    pub fn phase(&self, server: &ServerId, phase: &str, began: Instant) {
        self.phases.of(server, &[phase]).observe(began.elapsed().as_secs_f64());
    }

    /// Counts a copy that got a call, and the sources that it was given or denied.
    pub fn copy(
        &self,
        server: &ServerId,
        view: &View,
        method: CopyMethod,
        sources: &BTreeSet<Source>,
        is_private: bool,
    ) {
        self.copies.of(server, &[view.pool(), method.into()]).inc();
        let Some(sink) = view.sink() else { return };
        for source in sources.iter().filter(|source| **source != sink.source()) {
            let family = if view.has(source) { &self.disclosures } else { &self.withheld };
            family.of(server, &[&sink.name, &source_label(source, is_private)]).inc();
        }
    }

    pub fn egress(&self, server: &ServerId, sink: &str, record: &TrafficRecord) {
        if record.requests > 0 {
            // The histogram's sum would give away an exact size, in which a copy could encode data.
            let size = SIZES.into_iter().find(|size| record.bytes as f64 <= *size).unwrap_or(1e9);
            self.sizes.of(server, &[sink]).observe(size);
            self.injections.of(server, &[sink]).inc_by(record.injections);
        }
        for reason in &record.reasons {
            self.denied.of(server, &[sink, reason.name()]).inc();
        }
    }

    /// Keeps `witnesses`, because a proof removes its server from the node before the next scrape.
    pub fn forget(&self, server: &ServerId) {
        [&self.phases, &self.sizes].iter().for_each(|family| family.forget(server));
        [&self.copies, &self.disclosures, &self.withheld, &self.divergences, &self.injections, &self.denied]
            .iter()
            .for_each(|family| family.forget(server));
        self.pool_ready.forget(server);
    }
}
