//! MCP's stdio transport: one JSON message on each line of a process's stdin and stdout.
//!
//! rmcp's stdio transport does not fit. It parses into typed structs, limits only the length of a line, loses a message
//! that follows a stray print, and answers each line of a JSON log with an error.

use std::io;
use std::os::fd::OwnedFd;

use germline_mcp::client::{JsonMessage, MessageTransport};
use germline_protocol::call::MAX_RESULT_BYTES;
use rustix::event::{PollFd, PollFlags, Timespec};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::message::{MAX_OUTPUT, TransportError, is_request, parse};

/// How many of a line's opening braces are tried as the start of a message.
const MAX_STARTS: usize = 4;
/// A server that leaves this many messages unread gets no more.
const MAX_UNREAD: usize = 64;

pub struct StdioTransport {
    /// Lines for the writing task. A server may fill stdout before it reads stdin, so reading must not wait for a write.
    outbox: mpsc::Sender<Vec<u8>>,
    writing: AbortOnDropHandle<()>,
    stdout: BufReader<pipe::Receiver>,
    partial_line: Vec<u8>,
    bytes_since_request: usize,
}

impl StdioTransport {
    pub fn new(stdin: OwnedFd, stdout: OwnedFd) -> io::Result<Self> {
        let mut stdin = pipe::Sender::from_owned_fd(stdin)?;
        let stdout = BufReader::with_capacity(64 << 10, pipe::Receiver::from_owned_fd(stdout)?);
        let (outbox, mut lines) = mpsc::channel::<Vec<u8>>(MAX_UNREAD);
        let writing = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(line) = lines.recv().await
                && stdin.write_all(&line).await.is_ok()
            {}
        }));
        Ok(Self { outbox, writing, stdout, partial_line: Vec::new(), bytes_since_request: 0 })
    }

    /// Whether the process still has its stdout open.
    pub fn is_alive(&self) -> bool {
        let mut stdout = [PollFd::new(self.stdout.get_ref(), PollFlags::empty())];
        rustix::event::poll(&mut stdout, Some(&Timespec::default())) != Ok(1)
    }

    /// Closes stdin once the queued messages are written, and gives stdout.
    pub fn close_input(self) -> pipe::Receiver {
        self.writing.detach();
        self.stdout.into_inner()
    }
}

impl MessageTransport for StdioTransport {
    type Error = TransportError;

    fn send(&mut self, message: Value, _: Vec<(String, String)>) {
        if is_request(&message) {
            self.bytes_since_request = 0;
        }
        let mut line = germline_protocol::json::to_vec(&message);
        line.push(b'\n');
        let _ = self.outbox.try_send(line);
    }

    /// Skips lines that hold no message. Many servers print to stdout by mistake.
    async fn receive(&mut self) -> Result<JsonMessage, TransportError> {
        loop {
            let mut room = (&mut self.stdout).take((MAX_RESULT_BYTES + 1 - self.partial_line.len()) as u64);
            let read = tokio::select! {
                biased;
                read = room.read_until(b'\n', &mut self.partial_line) => read,
                () = self.outbox.closed() => Ok(0),
            };
            self.bytes_since_request += self.partial_line.len();
            match (read, std::mem::take(&mut self.partial_line)) {
                (_, line) if line.len() > MAX_RESULT_BYTES => return Err(TransportError::TooLarge),
                _ if self.bytes_since_request > MAX_OUTPUT => return Err(TransportError::StdoutFlood),
                (Ok(0) | Err(_), _) => return Err(TransportError::Closed),
                (_, line) => match find_message(&line)? {
                    Some(message) => return Ok(message),
                    None => tokio::task::consume_budget().await,
                },
            }
        }
    }
}

/// The message at the end of a line. It may follow a print that had no newline.
pub fn find_message(line: &[u8]) -> Result<Option<JsonMessage>, TransportError> {
    let starts = memchr::memchr_iter(b'{', line).take(MAX_STARTS);
    starts.map(|start| parse(&line[start..])).find_map(Result::transpose).transpose()
}

#[cfg(test)]
mod tests {
    use germline_mcp::HANDSHAKE;
    use germline_mcp::client::{McpClient, RpcResponse, SessionPosition};
    use serde_json::json;

    use super::*;

    /// Makes a request with the id 1 to a server that writes `output` this many times, and then closes its stdout.
    async fn request(output: &[u8], times: usize) -> Result<RpcResponse, TransportError> {
        let ((stdin, _open), (mut server, stdout)) = (pipe::pipe().unwrap(), pipe::pipe().unwrap());
        let transport =
            StdioTransport::new(stdin.into_nonblocking_fd().unwrap(), stdout.into_nonblocking_fd().unwrap());
        let position = SessionPosition { last_id: 0, revision: Some(HANDSHAKE.into()) };
        let (mut client, output) = (McpClient::new(transport.unwrap(), position), output.to_vec());
        tokio::spawn(async move {
            for _ in 0..times {
                server.write_all(&output).await?;
            }
            io::Result::Ok(())
        });
        client.request("tools/call", json!({})).await
    }

    #[tokio::test]
    async fn a_response_arrives_unchanged_after_stray_prints() {
        let result = r#"{"x-future":[100000000000000000001,0.1234567890123456789012345,-0]}"#;
        let noise = "\u{feff}listening\n[1]\n{'a': 1}\n{\"id\": 1, \"level\": \"info\"}\nloading {50%}... ";
        let response = request(format!("{noise}{{\"id\":1,\"result\":{result}}}\r\n").as_bytes(), 1).await;
        assert_eq!(response.unwrap().unwrap().to_string(), result);
    }

    #[tokio::test]
    async fn a_request_fails_when_stdout_closes_or_exceeds_a_limit() {
        let mut mebibyte = vec![b'x'; 1 << 20];
        assert_eq!(request(&mebibyte, 1).await, Err(TransportError::Closed));
        assert_eq!(request(&mebibyte, 33).await, Err(TransportError::TooLarge));
        mebibyte.push(b'\n');
        assert_eq!(request(&mebibyte, 257).await, Err(TransportError::StdoutFlood));
    }
}
