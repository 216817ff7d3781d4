//! Decides what runs on each node, and tells the brokers. Only `brokers` and `readiness` do I/O.

pub mod brokers;
pub mod budget;
pub mod leader;
pub mod observed;
pub mod plan;
pub mod readiness;
pub mod refill;
pub mod unreachable;
