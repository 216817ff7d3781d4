//! What a copy did on the network during its call.

use std::collections::{BTreeMap, BTreeSet};

use germline_flow::Sink;
use germline_protocol::call::{DenialReason, Denied};
use sha2::{Digest, Sha256};

use crate::request::{Fingerprint, MAX_REQUESTS};

const MAX_DENIED: usize = 32;
const MAX_TEXT: usize = 256;

#[derive(Default)]
pub struct Record {
    /// For the caller alone: the copy chose these strings.
    pub denied: Vec<Denied>,
    pub reasons: BTreeSet<&'static str>,
    /// How many requests may have reached the sink.
    pub requests: u64,
    /// How many of them have been answered.
    pub replies: u64,
    /// The size of their targets, headers and bodies.
    pub bytes: u64,
    /// The size of the bodies and streams that came back.
    pub(crate) received: u64,
    pub injections: u64,
    /// A request left, and the copy did not get its reply.
    pub lost_a_reply: bool,
    /// The sinks whose copies had not made a request that this copy needed the reply to.
    pub unmatched: BTreeSet<String>,
    /// The first limit that the copy ran into.
    pub passed_limit: Option<String>,
    /// When it last asked for a name, connected, or began a request.
    pub(crate) active: Option<tokio::time::Instant>,
    /// The requests that went nowhere, by the sink that they were for.
    pub meant: BTreeMap<String, Vec<Fingerprint>>,
    /// The first of those that left.
    pub(crate) left: Vec<Fingerprint>,
    /// Of all that left through TCP and WebSockets, in order.
    pub(crate) streamed: Option<Sha256>,
}

impl Record {
    /// What has left, for a receipt's digest: a line for each request, sorted, and then one for the streams.
    pub fn lines(&self) -> String {
        let mut lines: Vec<_> = self.left.iter().map(Fingerprint::line).collect();
        lines.sort();
        lines.extend(self.streamed.clone().map(|hash| format!("stream {}\n", hex::encode(hash.finalize()))));
        lines.concat()
    }

    pub(crate) fn meant(&mut self, sink: &str, request: &Fingerprint) {
        let requests = self.meant.entry(sink.into()).or_default();
        requests.extend((requests.len() < MAX_REQUESTS).then(|| request.clone()));
    }

    pub(crate) fn deny(
        &mut self,
        sink: Option<&Sink>,
        reason: DenialReason,
        host: &str,
        request: Option<(&str, &str)>,
    ) {
        let cut = |text: &str| text.chars().take(MAX_TEXT).collect();
        let denied = Denied {
            sink: sink.map(|sink| sink.name.clone()),
            method: request.map(|(method, _)| cut(method)),
            host: cut(host),
            path: request.map(|(_, path)| cut(path)),
            reason,
        };
        if matches!(reason, DenialReason::Size | DenialReason::Received | DenialReason::Connections) {
            self.passed_limit.get_or_insert(reason.to_string());
        }
        self.reasons.insert(reason.name());
        if self.denied.len() < MAX_DENIED && !self.denied.contains(&denied) {
            self.denied.push(denied);
        }
    }
}
