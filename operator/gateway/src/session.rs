//! The sessions of the earlier revisions, and the handles of questions. Both say all about themselves, so that any
//! gateway can read them. Neither grants anything: every request has its own token.

use std::collections::BTreeSet;

use germline_flow::Input;
use germline_mcp::SESSION_HEADER;
use http::HeaderMap;
use serde_json::Value;

/// A random number, followed by the questions that the client can answer.
pub fn mint(capabilities: &BTreeSet<Input>) -> String {
    capabilities.iter().fold(format!("{:032x}", rand::random::<u128>()), |id, kind| format!("{id}.{}", kind.name()))
}

pub struct Session<'a> {
    id: &'a str,
    identity: &'a str,
}

impl<'a> Session<'a> {
    pub fn of(headers: &'a HeaderMap, identity: &'a str) -> Option<Self> {
        Some(Self { id: headers.get(SESSION_HEADER)?.to_str().ok()?, identity })
    }

    pub fn capabilities(&self) -> BTreeSet<Input> {
        Input::ALL.into_iter().filter(|kind| self.id.split('.').any(|part| part == kind.name())).collect()
    }

    /// Another caller with the same id has other keys.
    pub fn key(&self) -> String {
        germline_protocol::digest(&(self.identity, self.id))
    }

    pub fn request_key(&self, request: &Value) -> String {
        germline_protocol::digest(&(self.identity, self.id, request))
    }
}

/// A question that waits at a node. It is a `requestState`, or the id of one of the question's requests.
pub struct Ticket<'a> {
    pub handle: &'a str,
    pub index: usize,
    pub node: &'a str,
}

impl<'a> Ticket<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (handle, rest) = text.split_once('.')?;
        let (index, node) = rest.split_once('.')?;
        Some(Self { handle, index: index.parse().ok()?, node })
    }

    pub fn to_value(&self) -> Value {
        format!("{}.{}.{}", self.handle, self.index, self.node).into()
    }
}
