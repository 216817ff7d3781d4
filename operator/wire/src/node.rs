//! What a broker is told about a server, and what it says of it.
//!
//! A broker has no access to the Kubernetes API. It acts only on pods that the controller assigns, and the controller
//! deletes a copy's pod only after the broker has called it spent, so a pod is never taken from under a call.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use germline_flow::{Policy, address};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The name of a pool's sink, or the empty string for copies with no sink.
pub type PoolName = String;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ServerId {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for ServerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// All that one node is to run for one server. With no germlines, the broker forgets the server.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Assignment {
    pub server: ServerId,
    pub timeout: Duration,
    pub warm: u32,
    /// For each origin of the policy, the addresses that the NetworkPolicy admits, or why there are none.
    pub routes: Routes,
    /// For hosts that the spec does not name, which the broker resolves itself.
    pub barred: Barred,
    /// The least time between searches for a witness, if the server wants them.
    pub search_interval: Option<Duration>,
    pub germlines: Vec<Germline>,
}

/// The addresses of nodes, the API server and Germline, and the administrator's exceptions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Barred {
    pub addresses: BTreeSet<IpAddr>,
    pub except: Vec<IpNet>,
}

impl Barred {
    /// Whether a host that the spec does not name may have this address.
    pub fn admits(&self, address: IpAddr, cidrs: &[IpNet]) -> bool {
        let address = address.to_canonical();
        let within = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&address));
        let barred = self.addresses.contains(&address) || address::reserved(address).is_some();
        (address::is_public(address) || within(cidrs)) && (!barred || within(&self.except))
    }
}

pub type Routes = BTreeMap<String, Result<Vec<IpAddr>, String>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Germline {
    pub pod: Pod,
    pub duty: Duty,
    pub process: Process,
    pub policy: Policy,
    pub copies: Vec<CopyPod>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Duty {
    /// Start and fill the pools, but take no call.
    Prepare,
    Serve,
    /// Finish the calls that run, and give up every pod.
    Retire,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pod {
    pub name: String,
    pub uid: String,
}

/// How to start the server; what is missing comes from the image.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Process {
    pub command: Vec<String>,
    pub args: Vec<String>,
    /// In order, with `$(NAME)` not yet expanded. The placeholders come first.
    pub env: Vec<(String, String)>,
    pub working_dir: Option<String>,
    /// The mount paths of all data files.
    pub mount_points: Vec<String>,
    pub startup_timeout: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CopyPod {
    pub pod: Pod,
    pub pool: PoolName,
    /// The [`Seed::id`] that the pod was made for.
    pub seed: String,
    /// The pod mounts something that the policy no longer names.
    pub outdated: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The digest of the assignment in force.
    pub assignment: String,
    /// By pod UID.
    pub germlines: BTreeMap<String, GermlineReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GermlineReport {
    pub stage: Stage,
    pub review: Review,
    /// What a search for a witness has proved, in words that hold no data.
    pub witness: Option<String>,
    pub pools: BTreeMap<PoolName, PoolReport>,
    /// The UIDs of copy pods that are to be deleted.
    pub spent: BTreeSet<String>,
    /// It is retired, and no call uses it any more.
    pub drained: bool,
}

/// The policy, held against the germline's catalog.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Review {
    /// How many tools the policy allows.
    pub tools: u32,
    /// Why calls to some of them are refused.
    pub refusals: Vec<String>,
    pub unknown_names: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    #[default]
    Starting,
    /// It has been silent for a while; the text says what it last wrote.
    Slow(String),
    Failed(Fault),
    Up(Seed),
}

/// A germline from which copies can be made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seed {
    /// New at every start. A copy pod names it, so a broker that restarts knows no earlier pod and reuses none.
    pub id: String,
    pub method: Method,
    pub method_reason: String,
    pub checkpoint_digest: Option<String>,
    pub catalog_digest: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Method {
    Restore,
    Restart,
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::Restore => "Restore",
            Self::Restart => "Restart",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolReport {
    pub ready: u32,
    pub busy: u32,
    pub queued: u32,
    /// A copy has become ready in this pool, so an empty pool is only a busy one.
    pub proven: bool,
    /// Why the latest copy did not become ready.
    pub fault: Option<Fault>,
}

/// A condition's reason and message. Neither may hold a call's data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub reason: String,
    pub message: String,
}

impl Fault {
    pub fn new(reason: &str, message: impl ToString) -> Self {
        Self { reason: reason.into(), message: message.to_string() }
    }
}

/// What a node serves for a server: the germline's catalog, less the tools that the policy does not allow.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub server_info: Value,
    pub instructions: Option<String>,
    pub tools: Vec<Value>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cidrs_admit_private_addresses_but_never_metadata_or_a_node_unless_the_administrator_does() {
        let (address, all) = (|text: &str| text.parse::<IpAddr>().unwrap(), ["0.0.0.0/0".parse().unwrap()]);
        let mut barred = Barred { addresses: [address("203.0.113.9")].into(), except: Vec::new() };
        assert!(barred.admits(address("203.0.113.1"), &[]) && !barred.admits(address("10.0.0.1"), &[]));
        assert!(barred.admits(address("10.0.0.1"), &all));
        for forbidden in ["203.0.113.9", "::ffff:203.0.113.9", "169.254.169.254", "127.0.0.1", "100.100.100.200"] {
            assert!(!barred.admits(address(forbidden), &all), "{forbidden}");
        }
        barred.except.push("203.0.113.9/32".parse().unwrap());
        assert!(barred.admits(address("203.0.113.9"), &[]));
    }
}
