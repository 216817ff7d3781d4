//! Keeps copies ready, and hands them to calls. A germline has one pool for each sink, and one for copies with no sink.
//!
//! - `template` and `copy` make one copy, in its own pod or in a `shared_pod`. `shutdown` ends one.
//! - `twin` has what is different in a copy for a witness.
//! - `slot` is the state of one copy or pod, and `pools` has all the slots of a germline.
//! - `assigned_germline` joins a germline, its policy and its pools.
//! - `queue` has the calls that wait for copies. A call holds each copy through a `guard`.
//! - `known_callers` remembers who has had a copy of their own.
//!
//! The size of a pool is decided in [`germline_protocol::pool_size`], from the bursts that `demand` remembers.

mod assigned_germline;
mod copy;
mod demand;
mod guard;
mod known_callers;
mod pools;
mod queue;
mod shared_pod;
pub mod shutdown;
mod slot;
mod template;
pub mod twin;

pub use assigned_germline::AssignedGermline;
pub use copy::ServerCopy;
pub use guard::{SlotEvent, SlotGuard};
pub use known_callers::KnownCallers;
pub use queue::{AdmittedCall, CallQueue, QueueLimits, QueuedCall};
pub use shared_pod::SharedPod;
pub use slot::SlotContent;
pub use template::{CopyProcess, CopyTemplate};
