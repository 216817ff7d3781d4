//! Starts a server with no data, reads its catalog, and checkpoints it.

pub mod build;
pub mod catalog;
pub mod checkpoint;
pub mod launch;
pub mod secrets;
pub mod startup;
