//! What passes between a running call and its caller: progress and log notifications, input requests (such as
//! elicitation) with their answers, and cancellation.
//!
//! A caller's later requests can arrive at any gateway. Pending input requests, cancellations and log levels are
//! therefore kept here, and gateways keep no state.
//!
//! `link` is the copy's side, `streams` is the gateway's side, and `pending_input` holds the unanswered input requests.

mod link;
mod pending_input;
mod streams;

pub use link::{CallUpdate, CallerLink, INPUT_TIMEOUT, InputError, MAX_MESSAGE_BYTES, MAX_ROUNDS};
pub use streams::CallStreams;
