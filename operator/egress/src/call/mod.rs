//! The configuration, state and record of one call.

pub mod config;
pub mod monitor;
pub mod record;
pub mod state;
