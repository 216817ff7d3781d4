//! Session IDs and IDs of pending input requests.
//!
//! Each ID contains everything that a gateway needs to know about it, so gateways keep no state. Pending requests and
//! log levels live in the brokers. An ID authorizes nothing, because every request carries its own token.
//!
//! rmcp's sessions cannot be used: it numbers its requests to the client itself, and only the process that sent a
//! request can receive the response.

use std::collections::BTreeSet;

use germline_flow::Input;
use germline_mcp::SESSION_HEADER;
use http::HeaderMap;
use serde_json::Value;

/// Returns a random number, followed by the kinds of input that the client can provide.
pub fn new_id(capabilities: &BTreeSet<Input>) -> String {
    capabilities.iter().fold(format!("{:032x}", rand::random::<u128>()), |id, kind| format!("{id}.{}", kind.name()))
}

pub struct CallerSession<'a> {
    id: &'a str,
    identity: &'a str,
}

impl<'a> CallerSession<'a> {
    pub fn of(headers: &'a HeaderMap, identity: &'a str) -> Option<Self> {
        Some(Self { id: headers.get(SESSION_HEADER)?.to_str().ok()?, identity })
    }

    pub fn capabilities(&self) -> BTreeSet<Input> {
        Input::ALL.into_iter().filter(|kind| self.id.split('.').any(|part| part == kind.name())).collect()
    }

    /// The key by which brokers know the session. Another caller who sends the same ID gets a different key.
    pub fn key(&self) -> String {
        germline_protocol::digest(&(self.identity, self.id))
    }

    pub fn request_key(&self, request: &Value) -> String {
        germline_protocol::digest(&(self.identity, self.id, request))
    }
}

/// Identifies a server's pending request for input, and the node where the call waits for the answer.
///
/// It is the `requestState` in the stateless revision, and the ID of the server's request in earlier ones.
pub struct PendingInputId<'a> {
    pub handle: &'a str,
    pub index: usize,
    pub node: &'a str,
}

impl<'a> PendingInputId<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (handle, rest) = text.split_once('.')?;
        let (index, node) = rest.split_once('.')?;
        Some(Self { handle, index: index.parse().ok()?, node })
    }

    pub fn to_value(&self) -> Value {
        format!("{}.{}.{}", self.handle, self.index, self.node).into()
    }
}
