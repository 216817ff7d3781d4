//! Measurements of Germline.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use germline_e2e::{Caller, Space, cluster, node, servers};
use serde_json::json;

use crate::Subject;

/// The pause between calls, in which the pool refills.
pub const PACE: Duration = Duration::from_millis(1500);
const CLIENTS: usize = 8;
/// Calls in this first part of a sustained run empty the pool, and are not counted.
const RAMP: Duration = Duration::from_secs(5);
const WINDOW: Duration = Duration::from_secs(30);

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
}

pub async fn call(caller: &mut Caller, subject: &Subject) -> Result<Duration> {
    let began = Instant::now();
    let answer = caller.call(subject.tool, subject.arguments.clone()).await?;
    let took = began.elapsed();
    ensure!(answer.outcome() == "ok" && answer.text().contains(subject.expected), "a wrong answer: {answer:?}");
    Ok(took)
}

/// Calls a second, from clients that never pause.
pub async fn sustained(space: &Space, subject: &Subject) -> Result<f64> {
    let began = Instant::now();
    let client = async |_| {
        let (mut caller, mut counted) = (space.caller(subject.name)?, 0);
        while began.elapsed() < RAMP + WINDOW {
            call(&mut caller, subject).await?;
            counted += u32::from((RAMP..RAMP + WINDOW).contains(&began.elapsed()));
        }
        anyhow::Ok(counted)
    };
    let counts = futures::future::try_join_all((0..CLIENTS).map(client)).await?;
    Ok(f64::from(counts.iter().sum::<u32>()) / WINDOW.as_secs_f64())
}

/// The medians of calls to a server with one sink and to one with two, in turn. Both sinks receive everything, so both
/// copies do all the work, and the answer waits for both.
pub async fn one_copy_and_two(space: &Space, subject: &Subject, calls: usize) -> Result<[f64; 2]> {
    let sink =
        |name| json!({"name": name, "receives": ["all"], "endpoints": [{"url": format!("https://*.{name}.example")}]});
    let mut sides = Vec::new();
    for (name, sinks) in [("one", json!([sink("a")])), ("two", json!([sink("a"), sink("b")]))] {
        let spec = json!({"image": servers::IMAGE, "command": subject.command, "sinks": sinks});
        sides.push((space.serve(&format!("{}-{name}", subject.name), spec).await?, Samples::default()));
    }
    for _ in 0..calls {
        for (caller, samples) in &mut sides {
            // Twice the pods take longer to replace.
            tokio::time::sleep(PACE * 4 / 3).await;
            samples.push(call(caller, subject).await?);
        }
    }
    Ok([0, 1].map(|side| sides[side].1.quantile(0.5)))
}

/// Each component's proportional set size in megabytes, and that of one ready copy of each server.
pub async fn memory(space: &Space, subjects: &[Subject]) -> Result<Vec<(String, f64)>> {
    let size = |pod: &serde_json::Value, part: &str| {
        let processes = node::processes(pod).into_iter().filter(|process| process.command().contains(part));
        let kilobytes = processes
            .filter_map(|process| process.field("smaps_rollup", "Pss").strip_suffix(" kB")?.parse::<f64>().ok());
        kilobytes.sum::<f64>() * 1024.0 / 1e6
    };
    let mut sizes = Vec::new();
    for (name, pod, command) in [
        ("controller", "controller", "germline controller"),
        ("gateway", "gateway", "germline gateway"),
        ("broker", "node", "germline broker"),
        ("cloner", "node", "germline-cloner"),
    ] {
        let pod = &cluster::component(pod).await?[0];
        sizes.push((name.into(), size(pod, command)));
    }
    for subject in subjects {
        sizes
            .push((format!("a ready copy of {}", subject.name), size(&space.pods(subject.name, "copy").await?[0], "")));
    }
    Ok(sizes)
}
