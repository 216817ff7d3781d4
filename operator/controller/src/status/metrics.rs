//! The controller's Prometheus metrics, by server.

use std::sync::LazyLock;

use germline_metrics::{Gauges, Histograms, gauges, histograms};
use germline_protocol::node::ServerId;

pub static METRICS: LazyLock<ControllerMetrics> = LazyLock::new(|| ControllerMetrics {
    ready: gauges("germline_server_ready", "1 if the server is ready or has no replicas, and else 0.", &[]),
    quarantined: gauges(
        "germline_server_quarantined",
        "1 if the server is quarantined or has a fallback, and else 0.",
        &[],
    ),
    reconciles: histograms(
        "germline_reconcile_duration_seconds",
        "How long reconciles took.",
        &[],
        &[0.001, 0.01, 0.1, 1.0],
    ),
});

pub struct ControllerMetrics {
    pub ready: Gauges,
    pub quarantined: Gauges,
    pub reconciles: Histograms,
}

impl ControllerMetrics {
    pub fn forget(&self, server: &ServerId) {
        self.ready.forget(server);
        self.quarantined.forget(server);
        self.reconciles.forget(server);
    }
}
