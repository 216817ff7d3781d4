//! The broker's metrics. Their labels come from the spec, never from a call or a copy.

use std::sync::LazyLock;
use std::time::Instant;

use germline_egress::Record;
use germline_wire::metrics::{Counters, Gauges, Histograms, SECONDS, counters, gauges, histograms};
use germline_wire::node::ServerId;

const SIZES: [f64; 6] = [1e3, 1e4, 1e5, 1e6, 1e7, 1e8];

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    phases: histograms("germline_phase_duration_seconds", "Time spent in each phase.", &["phase"], SECONDS),
    copies: counters("germline_copies_total", "Copies that were given a call.", &["sink", "method"]),
    pool_ready: gauges("germline_pool_ready", "Copies that wait for a call.", &["sink"]),
    injections: counters("germline_credential_injections_total", "Placeholders swapped for secrets.", &["sink"]),
    sizes: histograms("germline_egress_size_bytes", "What a call sent to a sink, rounded up.", &["sink"], &SIZES),
    denied: counters("germline_egress_denied_total", "Calls in which a request was refused.", &["sink", "reason"]),
});

pub struct Metrics {
    phases: Histograms,
    pub copies: Counters,
    pub pool_ready: Gauges,
    injections: Counters,
    sizes: Histograms,
    denied: Counters,
}

impl Metrics {
    pub fn phase(&self, server: &ServerId, phase: &str, began: Instant) {
        self.phases.of(server, &[phase]).observe(began.elapsed().as_secs_f64());
    }

    pub fn egress(&self, server: &ServerId, sink: &str, record: &Record) {
        if record.requests > 0 {
            // The histogram's sum would give away an exact size, which the copy chose.
            let size = SIZES.into_iter().find(|size| record.bytes as f64 <= *size).unwrap_or(1e9);
            self.sizes.of(server, &[sink]).observe(size);
            self.injections.of(server, &[sink]).inc_by(record.injections);
        }
        for reason in &record.reasons {
            self.denied.of(server, &[sink, reason]).inc();
        }
    }

    pub fn forget(&self, server: &ServerId) {
        [&self.phases, &self.sizes].iter().for_each(|family| family.forget(server));
        [&self.copies, &self.injections, &self.denied].iter().for_each(|family| family.forget(server));
        self.pool_ready.forget(server);
    }
}
