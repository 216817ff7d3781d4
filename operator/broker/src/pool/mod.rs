//! The pools of copies, and the queue of calls that wait for them.

pub mod copy;
pub mod known_callers;
pub mod queue;
pub mod revision;
pub mod shared_pod;
pub mod shutdown;
pub mod slots;
