//! Decides what runs on each node, and tells the brokers. Only `brokers`, `capacity` and `readiness` do I/O.

pub mod architecture;
pub mod brokers;
pub mod budget;
pub mod capacity;
pub mod observed;
pub mod plan;
pub mod primary;
pub mod readiness;
pub mod refill;
pub mod scheduling;
pub mod spread;
pub mod unreachable;
