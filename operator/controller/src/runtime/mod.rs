//! Decides when a reconcile runs: only on the leader, and whenever something that affects a server has changed.

pub mod election;
pub mod index;
pub mod panic;
pub mod queue;

/// The field manager of the controller's writes, and the reporter of its events.
pub const FIELD_MANAGER: &str = "germline-controller";
