//! Speaks MCP to a sandboxed server process, which may be hostile.
//!
//! The session itself is [`germline_mcp::client`], which runs on rmcp. This folder adds what is particular to the broker:
//!
//! - `process`: a server process, with its session and its stderr.
//! - `stdio`, `http_transport`, `message`: the two transports, and the limits on what a server may send.
//! - `catalog`: reads the tools, prompts and resources of a server that has just started.
//! - `exchange`: one call, with its notifications and its questions for the caller.

mod catalog;
mod exchange;
mod http_transport;
mod message;
mod process;
mod stderr;
mod stdio;

pub use catalog::{CatalogError, read_catalog};
pub use exchange::{ExchangeError, run_call};
pub use message::TransportError;
pub use process::{SavedSession, ServerProcess};
#[cfg(feature = "fuzz")]
pub use stdio::find_message;
