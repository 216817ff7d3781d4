//! The gateway's Prometheus metrics.
//!
//! A tool's name becomes a label only if the catalog lists it. Otherwise a caller could put private data in a label.

use std::sync::LazyLock;
use std::time::Duration;

use germline_metrics::{Counters, Histograms, SECONDS, counters, histograms};
use germline_protocol::call::Outcome;
use germline_protocol::node::ServerId;

pub static METRICS: LazyLock<GatewayMetrics> = LazyLock::new(|| GatewayMetrics {
    calls: counters("germline_invocations_total", "Calls, by how they ended.", &["tool", "outcome"]),
    durations: histograms("germline_invocation_duration_seconds", "How long calls took.", &["tool"], SECONDS),
});

pub struct GatewayMetrics {
    calls: Counters,
    durations: Histograms,
}

impl GatewayMetrics {
    pub fn call(&self, server: &ServerId, tool: &str, outcome: Outcome, took: Duration) {
        self.calls.of(server, &[tool, outcome.name()]).inc();
        self.durations.of(server, &[tool]).observe(took.as_secs_f64());
    }

    pub fn forget(&self, server: &ServerId) {
        self.calls.forget(server);
        self.durations.forget(server);
    }
}
