//! How a call and its events travel. Arguments and results can be large, so they follow their message as plain JSON, and
//! are not escaped and parsed once more as a part of it.

use super::reply::{AnswerBody, CallAnswer, CallEvent, CallReply};
use super::request::Call;
use crate::json;

/// A line with the call, and then its arguments.
pub fn write_call(call: &Call) -> Vec<u8> {
    let mut bytes = serde_json::to_vec(call).expect("messages have only string keys");
    bytes.push(b'\n');
    json::write_object(&call.arguments, &mut bytes);
    bytes
}

pub fn read_call(bytes: &[u8]) -> Option<Call> {
    let (line, arguments) = bytes.split_at(memchr::memchr(b'\n', bytes)?);
    Some(Call { arguments: json::parse_object(arguments).ok()?, ..serde_json::from_slice(line).ok()? })
}

/// For each event, a line with the event and the length of its [`CallEvent::result`], and then that result.
pub fn write_events(events: impl IntoIterator<Item = CallEvent>) -> Vec<Vec<u8>> {
    let pieces = |mut event: CallEvent| {
        let result = event.result().map(std::mem::take).unwrap_or_default();
        let mut line = serde_json::to_vec(&(event, result.len())).expect("messages have only string keys");
        line.push(b'\n');
        [line, result.into_bytes()]
    };
    events.into_iter().flat_map(pieces).filter(|piece| !piece.is_empty()).collect()
}

impl CallEvent {
    /// The server's result, if the event has it.
    pub fn result(&mut self) -> Option<&mut String> {
        match self {
            Self::Reply(CallReply::Finished(CallAnswer { body: AnswerBody::Result(json), .. })) => Some(json),
            _ => None,
        }
    }
}
