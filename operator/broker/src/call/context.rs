//! What a call is given when it leaves the queue.

use std::sync::Arc;
use std::time::Duration;

use germline_flow::Policy;
use germline_protocol::evidence::Revision;
use tokio::time::Instant;

use crate::germline::Germline;
use crate::pool::{ServerCopy, SlotGuard};

/// The germline and settings that were in force when the call got its copies. Later changes do not affect the call.
pub struct RunContext {
    pub germline: Arc<Germline>,
    pub policy: Arc<Policy>,
    pub revision: Arc<Revision>,
    pub timeout: Duration,
    /// When the call reached this node.
    pub arrived: Instant,
    /// Tells a caller that their own copy is a new one (`isolation: Caller`).
    pub new_copy_note: Option<&'static str>,
}

/// A copy that was taken from its pool. The order of the fields matters: the copy dies before its slot is released.
pub struct ClaimedCopy {
    pub copy: Box<ServerCopy>,
    pub guard: SlotGuard,
}
