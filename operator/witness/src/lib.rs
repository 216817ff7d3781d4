//! Finds and verifies witnesses. A witness proves that a server would leak a withheld source to a sink.
//!
//! It consists of two runs of one call that differ only in that source, and whose requests to the sink differ. Each run
//! is repeated, to rule out chance. This crate chooses the runs and compares them. Its caller supplies a function that
//! makes one run, in a copy whose requests are recorded and not sent.

mod find;
mod format;
mod runs;
#[cfg(test)]
mod tests;
mod variation;
mod verify;

pub use crate::find::{Finding, Search};
pub use crate::format::{VERSION, Witness, WitnessRun};
pub use crate::variation::ProofStandard;
pub use crate::verify::WitnessError;
