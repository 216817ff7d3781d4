//! The parts of MCP that the gateway, the broker and the command line share.
//!
//! - [`client`] calls a server. rmcp, the official SDK, runs its session.
//! - [`headers`] gives the HTTP headers that repeat parts of a request's body.
//! - [`messages`] splits the body of an HTTP response into messages.
//!
//! Germline passes catalogs, arguments and results on as their author wrote them, with unknown fields and exact numbers.
//! They are therefore JSON values everywhere, and never rmcp's typed structs. `tests/rmcp_limits.rs` shows what those
//! structs would lose.

mod body;
pub mod client;
mod constants;
mod mirror;

pub use body::messages;
pub use constants::*;
pub use mirror::{agrees, headers, mirrored};
