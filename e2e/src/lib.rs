//! What the cluster tests, the demo and the benchmarks share. All of it runs under `e2e/cluster exec`.
//!
//! - [`Space`]: a namespace of one's own, and the servers in it.
//! - [`Way`]: how its copies are made.
//! - [`Caller`]: an MCP client of the gateway.
//! - [`StandIn`]: an HTTPS host that records what it receives.
//! - [`Daemon`]: a real server of another kind, such as a database.
//! - [`packages`]: a package server.
//! - [`registry`]: the cluster's image registry, and cosign.
//! - [`evaluation`], [`coverage`]: the attack evaluation, and the manifest of what is claimed.
//! - [`install`], [`Prometheus`]: changing the installation, and scraping it.
//! - [`faults`]: disturbances under load, on two nodes.
//! - [`node`]: a look at a pod's processes from outside.

mod caller;
pub mod cluster;
pub mod coverage;
mod daemon;
pub mod evaluation;
pub mod faults;
pub mod install;
pub mod node;
pub mod packages;
mod prometheus;
pub mod registry;
pub mod servers;
mod space;
mod stand_in;
mod way;

use std::time::{Duration, Instant};

use anyhow::Result;

pub use crate::caller::{Answer, Caller, Events};
pub use crate::daemon::Daemon;
pub use crate::prometheus::Prometheus;
pub use crate::space::Space;
pub use crate::stand_in::{Certificate, Received, Reply, StandIn};
pub use crate::way::Way;

/// How long anything may take to come about. It bounds a failure; no test asserts a speed.
const PATIENCE: Duration = Duration::from_secs(150);

/// Repeats `attempt` until it succeeds, and gives its last error if it never does.
pub async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Err(_) if began.elapsed() < PATIENCE => tokio::time::sleep(Duration::from_millis(200)).await,
            other => return other,
        }
    }
}

/// A condition as a `Result`, for [`eventually`].
#[macro_export]
macro_rules! holds {
    ($condition:expr $(,)?) => {
        $crate::holds!($condition, "this does not hold: {}", stringify!($condition))
    };
    ($condition:expr, $($message:tt)+) => {
        if $condition { anyhow::Ok(()) } else { Err(anyhow::anyhow!($($message)+)) }
    };
}

/// A string that occurs nowhere else.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}{:012x}", rand::random::<u64>() >> 16)
}

/// A JSON value as text: a string as it is, and anything else as JSON.
pub fn text(value: &serde_json::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// The items of a JSON array, or none.
pub fn items(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}
