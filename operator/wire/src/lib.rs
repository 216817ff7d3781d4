//! Messages between Germline's components, and the channels that carry them.
//!
//! - [`cloner`]: the broker asks the cloner, over a unix socket, for processes and descriptors.
//! - [`node`]: the controller gives a broker an [`node::Assignment`] for each server; the broker streams back
//!   [`node::Report`]s, and streams [`catalog::Offer`]s to the gateways.
//! - [`call`]: a gateway sends a broker a call, or a [`replay`] of one that reaches no sink, with a [`grant`]. It gets
//!   back the answer, and the [`evidence`] for a receipt.
//! - [`json`]: reads the values of callers and servers, in those messages and elsewhere, without changing them.
//! - [`pod`]: the layout of a server's pod, on which the controller, the broker and the cloner agree.
//!
//! With the `link` feature, `link` and `table` carry the messages of `node` and `call` over HTTP/2 with mutual TLS.
//! `mcp` and `web` are what several components need of MCP's HTTP transport and of an HTTP client.

pub mod call;
pub mod catalog;
pub mod cloner;
pub mod evidence;
pub mod grant;
pub mod json;
pub mod node;
#[cfg(feature = "link")]
pub mod places;
pub mod pod;
pub mod proxy;
pub mod replay;

#[cfg(feature = "link")]
pub mod link;
#[cfg(feature = "link")]
pub mod mcp;
#[cfg(feature = "link")]
pub mod metrics;
#[cfg(feature = "link")]
pub mod table;
#[cfg(feature = "link")]
pub mod tls;
#[cfg(feature = "link")]
pub mod web;

use serde::Serialize;
use sha2::{Digest, Sha256};

/// The SHA-256 of some bytes, in hex.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The SHA-256 of a value's JSON, in hex.
pub fn digest(value: &impl Serialize) -> String {
    sha256(serde_json::to_vec(value).expect("messages have only string keys"))
}

/// An error and all its causes, on one line.
pub fn causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    let mut cause = error.source();
    while let Some(error) = cause {
        let more = error.to_string();
        if !text.contains(&more) {
            text = format!("{text}: {more}");
        }
        cause = error.source();
    }
    text
}
