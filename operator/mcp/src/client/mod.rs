//! An MCP client that makes one request at a time, and passes the server's JSON on unchanged.
//!
//! ```text
//! McpClient::request ──► rmcp's session task ──► MessageTransport ──► server
//! ```
//!
//! rmcp numbers requests and matches their responses, answers pings, dispatches the server's own requests, and handles
//! cancellation in both directions. The rest is here because rmcp cannot do it, for the reasons given beside each part:
//!
//! - `session.rs` moves messages between the transport and rmcp, and delivers notifications.
//! - `adapter.rs` converts between JSON and rmcp's messages.
//! - `requests.rs` has the handshake and pagination.
//!
//! rmcp logs whole messages through `tracing`. A program that uses this module must keep the `rmcp` target switched off.

mod adapter;
mod requests;
mod session;

pub use adapter::{JsonMessage, RpcResponse, ServerQuestion};
pub use requests::{Greeting, capabilities};
pub use rmcp::model::ClientCapabilities;
pub use session::{McpClient, MessageTransport, ServerEvent, SessionPosition};
