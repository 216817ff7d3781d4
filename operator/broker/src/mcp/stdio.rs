//! JSON-RPC messages on a process's stdin and stdout.

use std::io;
use std::os::fd::OwnedFd;

use germline_protocol::call::MAX_RESULT_BYTES;
use rustix::event::{PollFd, PollFlags, Timespec};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::mcp::process::{Error, MAX_OUTPUT, Message, parse};

/// At how many places of a line a message is looked for.
const MAX_STARTS: usize = 4;

pub struct Stdio {
    /// A server may fill stdout before it reads, so reading must not wait for a large request to be written.
    outbox: mpsc::Sender<Vec<u8>>,
    writing: AbortOnDropHandle<()>,
    stdout: BufReader<pipe::Receiver>,
    line: Vec<u8>,
    /// The bytes of the lines since the last request.
    pub heard: usize,
}

impl Stdio {
    pub fn new(stdin: OwnedFd, stdout: OwnedFd) -> io::Result<Self> {
        let (mut stdin, (outbox, mut lines)) = (pipe::Sender::from_owned_fd(stdin)?, mpsc::channel::<Vec<u8>>(64));
        let writing = async move {
            while let Some(line) = lines.recv().await
                && stdin.write_all(&line).await.is_ok()
            {}
        };
        let stdout = BufReader::with_capacity(64 << 10, pipe::Receiver::from_owned_fd(stdout)?);
        Ok(Self { outbox, writing: AbortOnDropHandle::new(tokio::spawn(writing)), stdout, line: Vec::new(), heard: 0 })
    }

    pub fn is_alive(&self) -> bool {
        let mut stdout = [PollFd::new(self.stdout.get_ref(), PollFlags::empty())];
        rustix::event::poll(&mut stdout, Some(&Timespec::default())) != Ok(1)
    }

    /// Closes stdin after what has been sent, and gives stdout.
    pub fn close_input(self) -> pipe::Receiver {
        self.writing.detach();
        self.stdout.into_inner()
    }

    /// A server that has left this many messages unread gets no more.
    pub fn send(&self, message: &Value) {
        let mut line = serde_json::to_vec(message).expect("a value is JSON");
        line.push(b'\n');
        let _ = self.outbox.try_send(line);
    }

    /// The next message. Other lines are a server's stray prints. Cancel safe.
    pub async fn receive(&mut self) -> Result<Message, Error> {
        loop {
            let mut room = (&mut self.stdout).take((MAX_RESULT_BYTES + 1 - self.line.len()) as u64);
            let read = tokio::select! {
                biased;
                read = room.read_until(b'\n', &mut self.line) => read,
                () = self.outbox.closed() => Ok(0),
            };
            self.heard += self.line.len();
            match (read, std::mem::take(&mut self.line)) {
                (_, line) if line.len() > MAX_RESULT_BYTES => return Err(Error::TooLarge),
                _ if self.heard > MAX_OUTPUT => return Err(Error::TooMuch("to stdout")),
                (Ok(0) | Err(_), _) => return Err(Error::Closed),
                (_, line) => match find(&line)? {
                    Some(message) => return Ok(message),
                    None => tokio::task::consume_budget().await,
                },
            }
        }
    }
}

/// The message that ends a line. A print with no line end of its own may come before it.
pub fn find(line: &[u8]) -> Result<Option<Message>, Error> {
    let starts = line.iter().enumerate().filter(|(_, byte)| **byte == b'{').take(MAX_STARTS);
    starts.map(|(start, _)| parse(&line[start..])).find_map(Result::transpose).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_found_after_noise_and_with_broken_text() {
        let text = |line: &[u8]| find(line).unwrap().map(|message| message["a"].clone());
        assert_eq!(text(b"\xef\xbb\xbfloading {50%}... {\"a\": \"b\"}\r\n"), Some("b".into()));
        assert_eq!(text(br#"{"a": "\ud83d \ud83d\ude00 \\ud83d"}"#), Some("\u{fffd} \u{1f600} \\ud83d".into()));
        assert_eq!(text(b"{\"a\": \"\xff\"}"), Some("\u{fffd}".into()));
        assert_eq!([text(b"listening\n"), text(b"{'a': 1}\n"), text(b"[1]\n")], [None, None, None]);
    }
}
