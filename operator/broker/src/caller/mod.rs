//! What a running call sends to its caller, and gets back.

mod link;
pub mod pending_input;

pub use link::{Answers, CallUpdate, CallerLink, INPUT_TIMEOUT, InputError, MAX_MESSAGE_BYTES, MAX_ROUNDS, voices};
