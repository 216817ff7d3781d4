//! The times of many calls.

use std::time::Duration;

/// Sorted.
#[derive(Default)]
pub struct Samples(Vec<Duration>);

impl Samples {
    pub fn push(&mut self, sample: Duration) {
        self.0.insert(self.0.partition_point(|other| *other < sample), sample);
    }

    /// By nearest rank, in milliseconds.
    pub fn quantile(&self, quantile: f64) -> f64 {
        self.0[(quantile * self.0.len() as f64).ceil() as usize - 1].as_secs_f64() * 1e3
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub fn mean(&self) -> f64 {
        self.0.iter().sum::<Duration>().as_secs_f64() * 1e3 / self.0.len() as f64
    }
}
