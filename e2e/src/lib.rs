//! Helpers for the cluster tests, the demo and the benchmarks. They run under `e2e/cluster exec`.
//!
//! - [`TestNamespace`]: a test's own namespace, and the servers in it.
//! - [`CopyMode`]: the isolation and copy method of those servers.
//! - [`TestClient`]: a client of the gateway that shows the raw messages.
//! - [`MockSink`]: an HTTPS host that records the requests that it gets.
//! - [`Daemon`]: a real backend, such as a database.
//! - [`packages`], [`registry`]: a local package server, and the cluster's image registry with cosign.
//! - [`install`], [`Prometheus`]: changing Germline's Helm values, and scraping its metrics.
//! - [`learn`]: runs `germline learn`.
//! - [`node`]: inspects a pod's processes from the node.
//! - [`evaluation`], [`coverage`]: the attack evaluation, and which tests back each security claim.
//! - [`faults`]: injects faults under load, on two nodes.

mod caller;
pub mod cluster;
pub mod coverage;
mod daemon;
pub mod evaluation;
pub mod faults;
mod http_client;
pub mod install;
pub mod learn;
mod mock_sink;
mod mode;
mod namespace;
pub mod node;
pub mod packages;
mod prometheus;
pub mod registry;
pub mod servers;
mod values;
mod wait;

pub use crate::caller::{Events, TestClient, ToolResult};
pub use crate::daemon::Daemon;
pub use crate::mock_sink::{Certificate, MockSink, Received, Reply};
pub use crate::mode::CopyMode;
pub use crate::namespace::TestNamespace;
pub use crate::prometheus::Prometheus;
pub use crate::values::{assert_has, items, text, unique};
pub use crate::wait::{consistently, eventually};
