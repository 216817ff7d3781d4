//! Finds the messages in a server's stdout.
//!
//! MCP wants one message on each line, and nothing else. Real servers also print logs, indent their JSON, leave out the
//! line feed, and write `NaN`. Whatever has one clear meaning is accepted. A broken response fails its call at once.

use std::collections::VecDeque;
use std::time::Duration;

use germline_mcp::client::JsonMessage;
use germline_protocol::call::MAX_RESULT_BYTES;
use germline_protocol::json::describe_mistake;
use serde::de::IgnoredAny;
use tokio::time::Instant;

use super::message::{MAX_OUTPUT, TransportError, answers, is_message, is_parse_error, parse, starts_as_response};
use super::stderr::StderrTail;

/// After this much silence, output that is not yet a message is looked at as it is.
const SILENCE: Duration = Duration::from_millis(20);
/// How long a valid response may follow a broken one, which may only have been a line of a log.
const CORRECTION: Duration = Duration::from_millis(250);
/// How many bytes may be searched between two requests.
const MAX_SEARCHED: usize = 4 * MAX_OUTPUT;
/// The keys that a message can start with, each with its closing quote.
const ENVELOPE: [&[u8]; 6] = [b"jsonrpc\"", b"id\"", b"result\"", b"error\"", b"method\"", b"params\""];

#[derive(Default)]
pub struct MessageFramer {
    /// The line that is being read.
    line: Vec<u8>,
    /// It is too long and is no response, so its rest is dropped.
    is_dropping: bool,
    /// Earlier lines, in which an object has begun.
    begun: Vec<u8>,
    /// Something has come since the last look at `begun` and `line`.
    has_news: bool,
    found: VecDeque<JsonMessage>,
    request: RequestState,
    log: StderrTail,
}

#[derive(Default)]
struct RequestState {
    id: i64,
    received: usize,
    searched: usize,
    /// What is wrong with the response, and when that becomes the request's error.
    mistake: Option<(TransportError, Instant)>,
}

impl MessageFramer {
    /// Skipped output goes to `log`.
    pub fn new(log: StderrTail) -> Self {
        Self { log, ..Self::default() }
    }

    pub fn begin_request(&mut self, id: i64) {
        self.request = RequestState { id, ..RequestState::default() };
    }

    pub fn take(&mut self) -> Result<Option<JsonMessage>, TransportError> {
        if let Some(message) = self.found.pop_front() {
            self.request.mistake.take_if(|_| !message.contains_key("method"));
            return Ok(Some(message));
        }
        let due = self.request.mistake.take_if(|(_, due)| *due <= Instant::now());
        due.map_or(Ok(None), |(mistake, _)| Err(mistake))
    }

    /// When to call [`Self::settle`] if nothing more comes.
    pub fn deadline(&self) -> Option<Instant> {
        self.has_news.then(|| Instant::now() + SILENCE).or(self.request.mistake.as_ref().map(|(_, due)| *due))
    }

    /// Reads up to the end of a line, and returns how much that was.
    pub fn read(&mut self, bytes: &[u8]) -> Result<usize, TransportError> {
        let end = memchr::memchr(b'\n', bytes).map(|at| at + 1);
        let part = &bytes[..end.unwrap_or(bytes.len())];
        self.request.received += part.len();
        if self.request.received > MAX_OUTPUT {
            return Err(TransportError::StdoutFlood);
        } else if !self.is_dropping {
            self.line.extend_from_slice(part);
        }
        if self.begun.len() + self.line.len() > MAX_RESULT_BYTES {
            let first = if self.begun.is_empty() { &self.line } else { &self.begun };
            if starts_as_response(first) != Some(false) {
                return Err(TransportError::TooLarge);
            }
            self.log.note_skipped(format!("(a message of more than {} MiB)\n", MAX_RESULT_BYTES >> 20).as_bytes());
            (self.begun, self.line, self.is_dropping) = (Vec::new(), Vec::new(), true);
        }
        if end.is_some() && !std::mem::take(&mut self.is_dropping) {
            self.end_line()?;
        }
        self.has_news = !(self.begun.is_empty() && self.line.is_empty());
        Ok(part.len())
    }

    fn end_line(&mut self) -> Result<(), TransportError> {
        let line = std::mem::take(&mut self.line);
        let whole = if line.starts_with(b"{") { object_in(&line)?.filter(is_message) } else { None };
        if let Some(message) = whole {
            let begun = std::mem::take(&mut self.begun);
            self.search_or_skip(&begun, true)?;
            self.found.push_back(message);
            return Ok(());
        }
        let may_end = self.begun.is_empty() || line.starts_with(b"}");
        self.begun.extend(line);
        if may_end {
            let mut text = std::mem::take(&mut self.begun);
            self.begun = text.split_off(self.search_or_skip(&text, false)?);
        }
        Ok(())
    }

    /// Looks for messages in what has come, without waiting for the end of its line or its object.
    pub fn settle(&mut self) -> Result<(), TransportError> {
        let is_mid_message = self.begun.is_empty() && !self.line.trim_ascii_end().ends_with(b"}");
        if !std::mem::take(&mut self.has_news) || is_mid_message {
            return Ok(());
        }
        let (before, mistake) = (self.found.len(), self.request.mistake.clone());
        self.search(&[&self.begun[..], &self.line].concat(), true)?;
        if self.found.len() > before {
            (self.begun, self.line) = Default::default();
        } else if !self.line.is_empty() {
            // The server may have been frozen in the middle of a line.
            self.request.mistake = mistake;
        }
        Ok(())
    }

    /// The output has ended. Gives a last message, or why there is none.
    pub fn finish(&mut self) -> Result<JsonMessage, TransportError> {
        let rest = [std::mem::take(&mut self.begun), std::mem::take(&mut self.line)].concat();
        self.search_or_skip(&rest, true)?;
        let mistake = self.request.mistake.take().filter(|_| rest.is_empty() || rest.ends_with(b"\n"));
        self.found.pop_front().ok_or(mistake.map_or(TransportError::Closed, |(mistake, _)| mistake))
    }

    fn note_mistake(&mut self, mistake: TransportError) {
        self.request.mistake.get_or_insert((mistake, Instant::now() + CORRECTION));
    }

    fn search_or_skip(&mut self, text: &[u8], is_all: bool) -> Result<usize, TransportError> {
        let before = self.found.len();
        let end = self.search(text, is_all)?;
        if self.found.len() == before && !text[..end].trim_ascii().is_empty() {
            self.log.note_skipped(&text[..end]);
        }
        Ok(end)
    }

    /// Collects the messages in the text. Unless that `is_all`, it stops at an object that has not ended, and says where.
    fn search(&mut self, text: &[u8], is_all: bool) -> Result<usize, TransportError> {
        let mut next = 0;
        while let Some(start) = memchr::memchr(b'{', &text[next..]).map(|at| next + at) {
            let rest = &text[start..];
            let mut objects = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
            let (length, searched) = match objects.next() {
                Some(Err(error)) if error.is_eof() && !is_all => return Ok(start),
                Some(Err(error)) => {
                    if self.request.mistake.is_none() && answers(rest, self.request.id) {
                        self.note_mistake(TransportError::Malformed(describe_mistake(rest)));
                    }
                    // Objects inside a message are its data, even if they look like messages.
                    let next_line = || memchr::memmem::find(rest, b"\n{").unwrap_or(rest.len());
                    let first_key = rest[..rest.len().min(64)].split(|c| *c == b':').next().unwrap_or_default();
                    let is_envelope =
                        ENVELOPE.iter().any(|key| first_key[1..].trim_ascii().strip_prefix(b"\"") == Some(key));
                    (
                        if is_envelope { next_line() } else { 1 },
                        2048 + if error.line() == 1 { error.column() } else { rest.len() },
                    )
                }
                _ => {
                    match object_in(&rest[..objects.byte_offset()])? {
                        Some(object) if is_parse_error(&object) => self.note_mistake(TransportError::RequestUnparsed),
                        object => self.found.extend(object.filter(is_message)),
                    }
                    (objects.byte_offset(), objects.byte_offset())
                }
            };
            (next, self.request.searched) = (start + length, self.request.searched + searched);
            if self.request.searched > MAX_SEARCHED {
                return Err(TransportError::StdoutFlood);
            }
        }
        Ok(text.len())
    }
}

/// Only a response that passes a limit is an error. Anything else that does is dropped.
fn object_in(text: &[u8]) -> Result<Option<JsonMessage>, TransportError> {
    match parse(text) {
        Err(_) if starts_as_response(text) == Some(false) => Ok(None),
        parsed => parsed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_anywhere_in_a_response_does_not_make_its_data_a_message() {
        let whole = r#"{"jsonrpc":"2.0","id":1,"result":{"rows":[{"id":1,"result":"row"},{"method":"GET"},{"id":7,"error":null}]}}"#;
        let indented = format!("{:#}", whole.parse::<serde_json::Value>().unwrap());
        for (text, at) in [whole, &indented].into_iter().flat_map(|text| (1..text.len()).map(move |at| (text, at))) {
            let mut framer = MessageFramer::default();
            framer.begin_request(1);
            for mut part in [&text.as_bytes()[..at], &text.as_bytes()[at..]] {
                while !part.is_empty() {
                    part = &part[framer.read(part).unwrap()..];
                }
                framer.settle().unwrap();
            }
            assert_eq!(serde_json::to_string(&framer.take().unwrap()).unwrap(), whole, "{at}");
        }
    }
}
