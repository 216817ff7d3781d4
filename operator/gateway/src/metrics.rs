//! The gateway's metrics. A tool's name is a label only if the catalog has it, since a caller could put data there.

use std::sync::LazyLock;
use std::time::Duration;

use germline_metrics::{Counters, Histograms, SECONDS, counters, histograms};
use germline_protocol::call::Outcome;
use germline_protocol::node::ServerId;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    calls: counters("germline_invocations_total", "Calls, by how they ended.", &["tool", "outcome"]),
    durations: histograms("germline_invocation_duration_seconds", "How long calls took.", &["tool"], SECONDS),
});

pub struct Metrics {
    calls: Counters,
    durations: Histograms,
}

impl Metrics {
    pub fn call(&self, server: &ServerId, tool: &str, outcome: Outcome, took: Duration) {
        self.calls.of(server, &[tool, outcome.name()]).inc();
        self.durations.of(server, &[tool]).observe(took.as_secs_f64());
    }

    pub fn forget(&self, server: &ServerId) {
        self.calls.forget(server);
        self.durations.forget(server);
    }
}
