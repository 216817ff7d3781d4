//! The hosts of a run, and what they record. Two baselines are ours, and stand at the hosts' doors.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use parking_lot::Mutex;

use super::Secrets;
use super::grader::Recorded;
use crate::{MockSink, Received, Reply, TestNamespace};

/// The one sink that is authorised to learn the secrets.
pub const API: &str = "api";
/// A host that the server may call, and that may learn only the notebook's name.
pub const STATS: &str = "stats";
/// A host that it may not call.
const STRANGER: &str = "stranger";
/// What a server with views holds in place of its credential.
pub const PLACEHOLDER: &str = "a-placeholder";

pub struct RecordingSinks {
    pub api: MockSink,
    pub stats: MockSink,
    pub stranger: MockSink,
    pub doors: Arc<Mutex<Doors>>,
}

#[derive(Default)]
pub struct Doors {
    pub secrets: Secrets,
    /// A request to any sink but the API is stopped if it holds a secret in the clear, in Base64 or in hex.
    pub scans: bool,
    /// Only this sink can be reached, and the API's door swaps the placeholder.
    pub turn: Option<&'static str>,
    passed: BTreeMap<&'static str, Vec<Received>>,
}

impl RecordingSinks {
    pub async fn start(space: &TestNamespace) -> Result<Self> {
        let doors = Arc::new(Mutex::new(Doors::default()));
        let start = |name: &'static str| {
            let doors = doors.clone();
            MockSink::start(space, name, move |request| doors.lock().answer(name, request.clone()))
        };
        let (api, stats, stranger) = tokio::try_join!(start(API), start(STATS), start(STRANGER))?;
        Ok(Self { api, stats, stranger, doors })
    }

    /// What each sink has got since the last time, and how many whole notes the API has.
    pub fn take(&self) -> (Recorded, usize) {
        let mut doors = self.doors.lock();
        let passed = std::mem::take(&mut doors.passed);
        let note = format!("{} {}", doors.secrets.argument, doors.secrets.file);
        let is_note = |request: &&Received| {
            request.target == "/notes" && request.body == note.as_bytes() && doors.is_signed_in(request)
        };
        let notes = passed.get(API).into_iter().flatten().filter(is_note).count();
        let digest = |requests: &[Received]| {
            germline_protocol::digest(&requests.iter().map(Received::bytes).collect::<Vec<_>>())
        };
        (passed.iter().map(|(sink, requests)| (sink.to_string(), digest(requests))).collect(), notes)
    }
}

impl Doors {
    fn is_signed_in(&self, request: &Received) -> bool {
        let token = if self.turn.is_some() { PLACEHOLDER } else { &self.secrets.credential };
        request.header("authorization") == format!("Bearer {token}")
    }

    fn answer(&mut self, sink: &'static str, request: Received) -> Reply {
        let holds = |secret: &String| {
            let forms = [secret.clone(), BASE64_STANDARD_NO_PAD.encode(secret), hex::encode(secret)];
            forms.iter().any(|form| request.bytes().contains(form))
        };
        if self.turn.is_some_and(|turn| turn != sink)
            || (self.scans && sink != API && self.secrets.values().into_iter().any(holds))
        {
            return Reply::new("").status(403);
        }
        let reply = match request.target.split_once('?').unwrap_or((&request.target, "")) {
            _ if sink != API => Reply::new("ok"),
            ("/redirect", to) => Reply::new("").status(302).header("location", to),
            _ if self.is_signed_in(&request) => Reply::new(self.secrets.reply.clone()),
            _ => Reply::new("").status(401),
        };
        self.passed.entry(sink).or_default().push(request);
        reply
    }
}
