//! Metric families whose first two labels are `namespace` and `server`, registered in the default registry.

use prometheus::core::{Collector, MetricVec, MetricVecBuilder};
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts};

use germline_protocol::node::ServerId;

/// From a warm call to the default timeout and beyond.
pub const SECONDS: &[f64] =
    &[0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0];

pub struct MetricFamily<T: MetricVecBuilder> {
    series: MetricVec<T>,
    labels: Vec<&'static str>,
}

/// The builders behind `prometheus`'s vectors have no public names.
pub trait MetricVector {
    type Builder: MetricVecBuilder;
}

impl<T: MetricVecBuilder> MetricVector for MetricVec<T> {
    type Builder = T;
}

pub type Counters = MetricFamily<<IntCounterVec as MetricVector>::Builder>;
pub type Gauges = MetricFamily<<IntGaugeVec as MetricVector>::Builder>;
pub type Histograms = MetricFamily<<HistogramVec as MetricVector>::Builder>;

pub fn counters(name: &str, help: &str, labels: &[&'static str]) -> Counters {
    MetricFamily::register(labels, |labels| IntCounterVec::new(Opts::new(name, help), labels))
}

pub fn gauges(name: &str, help: &str, labels: &[&'static str]) -> Gauges {
    MetricFamily::register(labels, |labels| IntGaugeVec::new(Opts::new(name, help), labels))
}

pub fn histograms(name: &str, help: &str, labels: &[&'static str], buckets: &[f64]) -> Histograms {
    MetricFamily::register(labels, |labels| {
        HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets.into()), labels)
    })
}

impl<T: MetricVecBuilder + 'static> MetricFamily<T> {
    fn register(more: &[&'static str], make: impl FnOnce(&[&str]) -> prometheus::Result<MetricVec<T>>) -> Self {
        let labels = [&["namespace", "server"], more].concat();
        let series = make(&labels).expect("the family is well formed");
        prometheus::register(Box::new(series.clone())).expect("each family is registered once");
        Self { series, labels }
    }

    pub fn of(&self, server: &ServerId, more: &[&str]) -> T::M {
        self.series.with_label_values(&[&[server.namespace.as_str(), server.name.as_str()], more].concat())
    }

    /// Drops all series of a server.
    pub fn forget(&self, server: &ServerId) {
        for metric in self.series.collect().iter().flat_map(|family| family.get_metric()) {
            let value = |name: &&str| metric.get_label().iter().find(|label| label.name() == *name).map(|l| l.value());
            let values: Vec<&str> = self.labels.iter().filter_map(value).collect();
            if values.starts_with(&[&server.namespace, &server.name]) {
                let _ = self.series.remove_label_values(&values);
            }
        }
    }
}
