//! The MCP client, over stdio or Streamable HTTP.

pub mod catalog;
pub mod exchange;
pub mod handshake;
pub mod http_transport;
pub mod process;
pub mod stdio;
