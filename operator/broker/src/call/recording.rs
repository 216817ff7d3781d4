//! Builds the answer to a recording, from which `germline learn` writes a spec.

use germline_egress::TrafficMonitor;
use germline_protocol::call::{AnswerBody, CallAnswer, Outcome};
use germline_protocol::recording::Recording;

const MAX_RESULT_BYTES: usize = 16 << 10;

/// `result` is the server's own, if its copy gave one.
pub fn answer(traffic: &TrafficMonitor, result: Option<(Outcome, AnswerBody)>) -> CallAnswer {
    let succeeded = result.as_ref().is_some_and(|(outcome, _)| *outcome == Outcome::Ok);
    let mut result = match result {
        Some((_, AnswerBody::Result(text) | AnswerBody::Error(text) | AnswerBody::Failure(text))) => text,
        None => String::new(),
    };
    result.truncate(result.floor_char_boundary(MAX_RESULT_BYTES));
    let recording = Recording { succeeded, result, ..std::mem::take(&mut traffic.record().recording) };
    CallAnswer::new(Outcome::Ok, AnswerBody::Result(serde_json::to_string(&recording).expect("a recording is JSON")))
}
