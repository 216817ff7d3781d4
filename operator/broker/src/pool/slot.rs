//! A slot tracks one copy or one shared pod.
//!
//! ```text
//! Creating → Ready → Busy → Spent           the usual case
//! Creating → Ready → Busy ⇄ Kept → Spent    `isolation: Caller`, always for the same caller
//! Creating → SharedPod → Spent              `isolation: Process`
//! Creating → Failed → Spent
//! ```
//!
//! A slot never returns to `Creating` or `Ready`, so a pod that is not shared holds at most one copy in its life. Each
//! copy in a shared pod has a slot of its own, which is removed once it is spent.

use std::sync::Arc;
use std::time::Duration;

use germline_protocol::node::PoolName;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::copy::ServerCopy;
use super::shared_pod::SharedPod;
use super::shutdown::ShutdownKind;

pub struct PoolSlot {
    pub pool: PoolName,
    pub state: SlotState,
    /// When the state last changed, or when the controller stopped assigning the pod.
    pub since: Instant,
    /// Whether the pod is in the controller's latest assignment.
    pub is_assigned: bool,
    /// For a copy in a shared pod, that pod's UID.
    pub shared_pod: Option<String>,
    /// With `isolation: Caller`, the identity of the caller that the copy belongs to.
    pub owner: Option<String>,
    /// The current or last call.
    pub call: Option<SlotCall>,
    /// Its copy is, or will be, warmed up.
    pub is_warmed_up: bool,
    /// The copy is `Busy`, but only with its grace period.
    pub in_grace: bool,
    /// Set while a kept copy finishes writing to its volume. The slot is `Busy` meanwhile.
    pub shutdown: Option<JoinHandle<ShutdownKind>>,
}

pub enum SlotState {
    Creating {
        _task: AbortOnDropHandle<()>,
    },
    Ready(Box<ServerCopy>),
    SharedPod(Arc<SharedPod>),
    Busy,
    Kept(Box<ServerCopy>),
    /// The slot stays failed for this long, so that the controller does not replace failing pods in a tight loop.
    Failed(Duration),
    /// The controller may delete the pod.
    Spent,
}

/// What a slot's `Creating` task produces.
pub enum SlotContent {
    Copy(Box<ServerCopy>),
    SharedPod(Arc<SharedPod>),
}

/// What a slot remembers about the call that took its copy.
#[derive(Clone)]
pub struct SlotCall {
    pub account: String,
    /// The digest of the policy under which the call began.
    pub policy: String,
    pub timeout: Duration,
}

impl PoolSlot {
    pub fn new(pool: &str, shared_pod: Option<String>, state: SlotState) -> Self {
        Self {
            pool: pool.into(),
            state,
            since: Instant::now(),
            is_assigned: true,
            shared_pod,
            owner: None,
            call: None,
            is_warmed_up: false,
            in_grace: false,
            shutdown: None,
        }
    }

    /// Returns the previous state.
    pub fn set(&mut self, state: SlotState) -> SlotState {
        self.since = Instant::now();
        std::mem::replace(&mut self.state, state)
    }

    pub fn is_busy(&self) -> bool {
        matches!(self.state, SlotState::Busy)
    }

    pub fn is_busy_or_kept(&self) -> bool {
        matches!(self.state, SlotState::Busy | SlotState::Kept(_))
    }

    /// In a shared pod, a copy in its grace period makes room for another. A copy with its own pod does not.
    pub fn counts_toward_max(&self) -> bool {
        !(self.in_grace && self.shared_pod.is_some())
    }

    /// Kills the copy and marks the slot spent. A running call is left to finish, and a kept copy with a writable volume
    /// first gets time to finish writing.
    pub fn discard(&mut self) {
        if !matches!(self.state, SlotState::Busy | SlotState::Spent)
            && let (SlotState::Kept(copy), Some(call)) = (self.set(SlotState::Spent), &self.call)
            && copy.template.has_writable_volume()
        {
            self.state = SlotState::Busy;
            self.shutdown = Some(tokio::spawn(copy.retire(call.timeout)));
        }
    }
}
