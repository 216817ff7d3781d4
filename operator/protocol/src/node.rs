//! What a broker is told about a server, and what it says of it.
//!
//! A broker has no access to the Kubernetes API. It acts only on pods that the controller assigns, and the controller
//! deletes a copy's pod only after the broker has called it spent, so a pod is never taken from under a call.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use crate::cloner::Layout;
use crate::copying::{CopyMethod, Isolation, MethodReason};
use crate::evidence::Revision;
use crate::fault::Fault;
use crate::proxy::Proxy;
use germline_flow::{Policy, address};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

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
    /// How many copies a pool may have now, which a GermlinePolicy can make fewer than its pod has room for.
    #[serde(deserialize_with = "Option::deserialize")]
    pub max: Option<u32>,
    /// Why the pools can have no pod on this node, so that no call should wait for one.
    #[serde(deserialize_with = "Option::deserialize")]
    pub no_room: Option<String>,
    /// The server has one replica, so no rollout waits for it.
    pub is_alone: bool,
    /// A revision of it has served, perhaps before this broker started.
    pub has_served: bool,
    /// How long a caller's copy is kept after its last call.
    pub keep: Duration,
    pub reach: NetworkAccess,
    /// This node alone runs the calls of sinks with `maxConcurrent`.
    pub leads: bool,
    /// The least time between searches for a witness, if the server wants them.
    #[serde(deserialize_with = "Option::deserialize")]
    pub search_interval: Option<Duration>,
    pub germlines: Vec<GermlineAssignment>,
}

/// How long a node keeps [`Assignment::leads`] with no controller connected. The controller can then give it to another.
pub const LEAD_LAPSES: Duration = Duration::from_secs(60);

/// Where a server's pods may connect.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NetworkAccess {
    /// For each origin of the policy, the way that the NetworkPolicy admits, or why there is none.
    pub routes: BTreeMap<String, Result<EgressRoute, String>>,
    /// For hosts that the spec does not name, which the broker resolves itself.
    pub barred: BlockedAddresses,
    /// The administrator's proxy, with its addresses.
    #[serde(deserialize_with = "Option::deserialize")]
    pub proxy: Option<(Proxy, Vec<IpAddr>)>,
    /// How many bytes a copy may send in one call.
    #[serde(deserialize_with = "Option::deserialize")]
    pub max_sent: Option<u64>,
    /// How many it may get from its sink.
    #[serde(deserialize_with = "Option::deserialize")]
    pub max_received: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum EgressRoute {
    Direct(Vec<IpAddr>),
    Proxy,
}

/// The addresses of nodes, the API server and Germline, and the administrator's exceptions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BlockedAddresses {
    pub addresses: BTreeSet<IpAddr>,
    pub except: Vec<IpNet>,
    /// No exception lifts these.
    pub ceiling: Vec<PolicyRanges>,
}

/// The addresses that one GermlinePolicy leaves to its servers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PolicyRanges {
    pub policy: String,
    /// All, if this is not set.
    #[serde(deserialize_with = "Option::deserialize")]
    pub only: Option<Vec<IpNet>>,
    pub except: Vec<IpNet>,
}

impl PolicyRanges {
    pub fn admits(&self, address: IpAddr) -> bool {
        let within = |ranges: &Vec<IpNet>| ranges.iter().any(|range| range.contains(&address.to_canonical()));
        self.only.as_ref().is_none_or(within) && !within(&self.except)
    }
}

impl BlockedAddresses {
    pub fn all() -> Self {
        Self { ceiling: vec![PolicyRanges { only: Some(Vec::new()), ..PolicyRanges::default() }], ..Self::default() }
    }

    /// Whether a host that the spec does not name may have this address.
    pub fn admits(&self, address: IpAddr, cidrs: &[IpNet]) -> bool {
        let address = address.to_canonical();
        let within = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&address));
        let barred = self.addresses.contains(&address) || address::reserved(address).is_some();
        (address::is_public(address) || within(cidrs))
            && (!barred || within(&self.except))
            && self.ceiling.iter().all(|ranges| ranges.admits(address))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GermlineAssignment {
    pub pod: PodRef,
    pub revision: String,
    pub duty: DesiredState,
    pub process: ProcessSpec,
    pub policy: Policy,
    pub copies: Vec<CopyPod>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DesiredState {
    /// Start and fill the pools, but take no call.
    Prepare,
    Serve,
    /// Finish the calls that run, and give up every pod.
    Retire,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PodRef {
    pub name: String,
    pub uid: String,
}

/// How to start the server; what is missing comes from the image.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProcessSpec {
    pub command: Vec<String>,
    pub args: Vec<String>,
    /// In order, with `$(NAME)` not yet expanded. The placeholders come first.
    pub env: Vec<(String, String)>,
    #[serde(deserialize_with = "Option::deserialize")]
    pub working_dir: Option<String>,
    /// The path and the placeholder of each credential that is a file.
    pub files: Vec<(String, String)>,
    pub layout: Layout,
    #[serde(deserialize_with = "Option::deserialize")]
    pub http: Option<HttpListener>,
    /// The method that the spec forces.
    #[serde(deserialize_with = "Option::deserialize")]
    pub method: Option<CopyMethod>,
    pub startup_timeout: Duration,
    /// It cannot start without its one sink.
    pub needs_sink: bool,
    pub isolation: Isolation,
    /// `spec.pool.max`. A shared pod is sized for this many copies.
    pub max_copies: u32,
    pub warm_up: Vec<WarmUpCall>,
    /// The digest of the only catalog with which it may serve.
    #[serde(deserialize_with = "Option::deserialize")]
    pub pin: Option<String>,
}

impl ProcessSpec {
    /// Into how many equal parts the limits of a pod with many copies are divided. One is for the frozen process.
    pub fn shares(&self) -> Option<u32> {
        (self.isolation == Isolation::Process).then_some(self.max_copies + 1)
    }
}

/// A call that is in the spec, and so holds no data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WarmUpCall {
    pub tool: String,
    #[serde(deserialize_with = "crate::json::object")]
    pub arguments: serde_json::Map<String, serde_json::Value>,
}

/// Where a server listens, on its own loopback.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HttpListener {
    pub port: u16,
    pub path: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CopyPod {
    pub pod: PodRef,
    pub pool: PoolName,
    /// The [`ReadyGermline::id`] that the pod was made for.
    pub seed: String,
    /// The pod mounts something that the policy no longer names.
    pub outdated: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The digest of the assignment in force.
    pub assignment: String,
    /// The node leads, or still runs a call from when it did.
    pub leads: bool,
    /// The broker is ending, and takes no new call.
    pub leaving: bool,
    /// The server is replicated, and a germline here has neither made its first copies nor failed.
    pub is_warming: bool,
    /// By pod UID.
    pub germlines: BTreeMap<String, GermlineReport>,
    /// New at every start of the broker, which then knows no grant that was used before.
    pub broker: String,
    /// How many copies have been killed while they were still at work after their answer.
    pub killed: u64,
    /// The revision that takes calls.
    #[serde(deserialize_with = "Option::deserialize")]
    pub serving: Option<Revision>,
}

/// Names a policy in grants, receipts and status.
pub fn policy_digest(policy: &Policy) -> String {
    format!("sha256:{}", crate::digest(policy))
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GermlineReport {
    pub stage: GermlinePhase,
    pub review: PolicyReview,
    /// What a search for a witness has proved, in words that hold no data.
    #[serde(deserialize_with = "Option::deserialize")]
    pub witness: Option<String>,
    pub pools: BTreeMap<PoolName, PoolReport>,
    /// The UIDs of copy pods that are to be deleted.
    pub spent: BTreeSet<String>,
    /// Those of pods that are to be replaced now, and will be spent once their calls have ended.
    pub draining: BTreeSet<String>,
    /// The identities of the callers who have a copy here.
    pub callers: BTreeSet<String>,
    /// The digests of its policy and of those under which its running calls began.
    pub policies: BTreeSet<String>,
    /// It is retired, and no call uses it any more.
    pub drained: bool,
}

impl GermlineReport {
    /// It is up, and `test` holds for each pool that is awake.
    pub fn has_pools(&self, test: impl Fn(&PoolReport) -> bool) -> bool {
        matches!(self.stage, GermlinePhase::Up(_)) && self.pools.values().all(|pool| pool.dormant || test(pool))
    }
}

/// The policy, held against the germline's catalog.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PolicyReview {
    /// How many tools the policy allows.
    pub tools: u32,
    /// Why calls to some of them are refused.
    pub refusals: Vec<String>,
    /// What else is amiss, such as a name in the policy that matches nothing.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum GermlinePhase {
    #[default]
    Starting,
    /// It has been silent for a while; the text says what it last wrote.
    Slow(String),
    Failed(Fault),
    Up(ReadyGermline),
}

/// A germline from which copies can be made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadyGermline {
    /// New at every start. A copy pod names it, so a broker that restarts knows no earlier pod and reuses none.
    pub id: String,
    pub method: CopyMethod,
    pub method_reason: MethodReason,
    #[serde(deserialize_with = "Option::deserialize")]
    pub checkpoint_digest: Option<String>,
    /// Not yet known if only a copy can list the tools.
    #[serde(deserialize_with = "Option::deserialize")]
    pub catalog_digest: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolReport {
    pub ready: u32,
    pub busy: u32,
    pub queued: u32,
    /// A copy has become ready in this pool, so an empty pool is only a busy one.
    pub proven: bool,
    /// Only prompts and resources need it, and none has been asked for, so it keeps no copy ready.
    pub dormant: bool,
    /// Why the latest copy did not become ready.
    #[serde(deserialize_with = "Option::deserialize")]
    pub fault: Option<Fault>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cidrs_admit_private_addresses_but_never_metadata_or_a_node_unless_the_administrator_does() {
        let (address, all) = (|text: &str| text.parse::<IpAddr>().unwrap(), ["0.0.0.0/0".parse().unwrap()]);
        let mut barred = BlockedAddresses { addresses: [address("203.0.113.9")].into(), ..BlockedAddresses::default() };
        assert!(barred.admits(address("203.0.113.1"), &[]) && !barred.admits(address("10.0.0.1"), &[]));
        assert!(barred.admits(address("10.0.0.1"), &all));
        for forbidden in ["203.0.113.9", "::ffff:203.0.113.9", "169.254.169.254", "127.0.0.1", "100.100.100.200"] {
            assert!(!barred.admits(address(forbidden), &all), "{forbidden}");
        }
        barred.except.push("203.0.113.9/32".parse().unwrap());
        assert!(barred.admits(address("203.0.113.9"), &[]));
        barred.ceiling.push(PolicyRanges { except: barred.except.clone(), ..PolicyRanges::default() });
        assert!(!barred.admits(address("::ffff:203.0.113.9"), &all) && barred.admits(address("203.0.113.1"), &[]));
    }
}
