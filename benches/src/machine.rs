//! The machine as a whole, and Germline's processes on it.

use std::time::Duration;

use anyhow::Result;
use germline_e2e::node::{self, HostProcess};
use germline_e2e::{TestNamespace, cluster, eventually, holds};

/// The kernel reports times in hundredths of a second.
const MILLISECONDS_PER_TICK: f64 = 10.0;

/// The milliseconds that all processors have spent at work, and in all.
pub fn times() -> Result<[f64; 2]> {
    let stat = std::fs::read_to_string("/proc/stat")?;
    let ticks: Vec<f64> = stat.split_whitespace().skip(1).take(7).map(str::parse).collect::<Result<_, _>>()?;
    let all: f64 = ticks.iter().sum();
    Ok([all - ticks[3] - ticks[4], all].map(|ticks| ticks * MILLISECONDS_PER_TICK))
}

/// The milliseconds that these processes have run.
pub fn work(processes: &[HostProcess]) -> f64 {
    let ticks = |process: &HostProcess| {
        let stat = process.read("stat");
        Some(stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2).flat_map(str::parse::<f64>).sum::<f64>())
    };
    processes.iter().filter_map(ticks).sum::<f64>() * MILLISECONDS_PER_TICK
}

/// The proportional set size of these processes, in MB.
pub fn megabytes(processes: &[HostProcess]) -> f64 {
    processes.iter().map(|process| process.number("smaps_rollup", "Pss")).sum::<f64>() * 1024.0 / 1e6
}

/// The processes of the `controller`, the `gateway`, the `broker` or the `cloner`.
pub async fn component(name: &str) -> Result<Vec<HostProcess>> {
    let pods = cluster::component(if matches!(name, "broker" | "cloner") { "node" } else { name }).await?;
    let is_it = |process: &HostProcess| process.command().replace('-', " ").contains(&format!("germline {name}"));
    Ok(pods.iter().flat_map(node::processes).filter(is_it).collect())
}

/// Waits until what earlier work left to do is done.
pub async fn calm() -> Result<()> {
    eventually(async || {
        let before = times()?;
        tokio::time::sleep(Duration::from_millis(1500)).await;
        let after = times()?;
        holds!((after[0] - before[0]) / (after[1] - before[1]) < 0.2, "the machine is busy with something else")
    })
    .await
}

/// Removes all servers and pods of a namespace.
pub async fn clear(space: &TestNamespace) -> Result<()> {
    space.kubectl("delete germlinetools,pods --all --force").await?;
    eventually(async || holds!(cluster::pods(&space.name, "").await?.is_empty())).await?;
    calm().await
}
