//! The client for the cloner.

mod lease;

pub use lease::{ClonerConnection, PodLease};
