//! Decides when each copy of a server runs on this node. A copy that is not running is frozen.
//!
//! Two processes that run at the same time can signal to each other through the CPU and its caches. So copies with
//! different views never run at once. A view is *narrower* than another if it has less of the call's data, and a copy is
//! *narrow* if some other copy may know more than it does.
//!
//! The narrower copy always has priority. It waits for a wider copy only until that copy is frozen, so the times at which
//! it runs tell it nothing about the wider copy's data.
//!
//! A narrow copy that is idle, for example while it waits for its sink, must not block the others. It is frozen, and is
//! thawed at fixed times to check for work, whether or not another copy wants to run.
//!
//! `priority` decides which copies may run now, and `schedule` decides when each copy asks to run.

mod priority;
mod schedule;
#[cfg(test)]
mod tests;

pub use priority::Scheduler;
pub use schedule::{CopySchedule, PERIOD};
