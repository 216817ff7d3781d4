//! A gateway with fake brokers, and an HTTP client that reaches it through memory.

mod client;
mod fakes;
mod gateway;

pub use self::client::{HttpReply, request};
pub use self::fakes::{FakeBroker, catalog, finished, refusal};
pub use self::gateway::{CALLS_PER_SECOND, TestGateway};
