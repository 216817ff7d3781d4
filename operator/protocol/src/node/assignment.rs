//! What the controller tells a broker to run for one server.

use std::time::Duration;

use germline_flow::Policy;
use serde::{Deserialize, Serialize};

use super::id::{PoolName, ServerId};
use super::network::NetworkAccess;
use super::process::ProcessSpec;

/// Everything that one node should run for one server. If it lists no germlines, the broker forgets the server.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Assignment {
    pub server: ServerId,
    /// `spec.timeout`.
    pub timeout: Duration,
    /// How many spare copies each pool keeps ready.
    pub warm: u32,
    /// The most copies in a pool. A GermlinePolicy can set this below [`ProcessSpec::max_copies`].
    pub max: u32,
    /// Why no copy pod can be created on this node, if so. Calls are then refused at once.
    #[serde(deserialize_with = "Option::deserialize")]
    pub no_capacity: Option<String>,
    /// The server has one replica, so no rollout waits for it.
    pub is_single_replica: bool,
    /// A revision of it has served, perhaps before this broker started.
    pub has_served: bool,
    /// How long a caller's copy is kept after its last call.
    pub keep: Duration,
    pub network: NetworkAccess,
    /// Only the primary node runs calls to sinks with `maxConcurrent`, so that one broker can count them.
    pub is_primary: bool,
    /// The least time between searches for a witness, if the server wants them.
    #[serde(deserialize_with = "Option::deserialize")]
    pub search_interval: Option<Duration>,
    pub germlines: Vec<GermlineAssignment>,
}

/// How long a node stays primary with no controller connected. After that, the controller may choose another node.
pub const PRIMARY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GermlineAssignment {
    pub pod: PodRef,
    pub revision: String,
    pub desired_state: DesiredState,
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CopyPod {
    pub pod: PodRef,
    pub pool: PoolName,
    /// The [`ReadyGermline::id`] that the pod was made for.
    pub start_id: String,
    /// The pod mounts something that the policy no longer names.
    pub outdated: bool,
}
