//! MCP's stdio transport: one JSON message on each line of a process's stdin and stdout.
//!
//! rmcp's stdio transport does not fit. It parses into typed structs, limits only the length of a line, loses a message
//! that follows a stray print, and answers each line of a JSON log with an error.

use std::io;
use std::os::fd::OwnedFd;

use futures::future::OptionFuture;
use germline_mcp::client::{JsonMessage, MessageTransport};
use rustix::event::{PollFd, PollFlags, Timespec};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::framing::MessageFramer;
use super::message::{TransportError, is_request};
use super::stderr::StderrTail;

/// A server that leaves this many messages unread gets no more.
const MAX_UNREAD: usize = 64;

pub struct StdioTransport {
    /// Lines for the writing task. A server may fill stdout before it reads stdin, so reading must not wait for a write.
    outbox: mpsc::Sender<Vec<u8>>,
    writing: AbortOnDropHandle<()>,
    stdout: BufReader<pipe::Receiver>,
    framer: MessageFramer,
}

impl StdioTransport {
    pub fn new(stdin: OwnedFd, stdout: OwnedFd, log: StderrTail) -> io::Result<Self> {
        let mut stdin = pipe::Sender::from_owned_fd(stdin)?;
        let stdout = BufReader::with_capacity(64 << 10, pipe::Receiver::from_owned_fd(stdout)?);
        let (outbox, mut lines) = mpsc::channel::<Vec<u8>>(MAX_UNREAD);
        let writing = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(line) = lines.recv().await
                && stdin.write_all(&line).await.is_ok()
            {}
        }));
        Ok(Self { outbox, writing, stdout, framer: MessageFramer::new(log) })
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
            self.framer.begin_request(message["id"].as_i64().unwrap_or_default());
        }
        let mut line = germline_protocol::json::to_vec(&message);
        line.push(b'\n');
        let _ = self.outbox.try_send(line);
    }

    async fn receive(&mut self) -> Result<JsonMessage, TransportError> {
        loop {
            if let Some(message) = self.framer.take()? {
                return Ok(message);
            }
            let bytes = tokio::select! {
                biased;
                bytes = self.stdout.fill_buf() => bytes.unwrap_or_default(),
                Some(()) = OptionFuture::from(self.framer.deadline().map(tokio::time::sleep_until)) => {
                    self.framer.settle()?;
                    continue;
                }
                () = self.outbox.closed() => &[],
            };
            if bytes.is_empty() {
                return self.framer.finish();
            }
            let length = self.framer.read(bytes)?;
            self.stdout.consume(length);
            tokio::task::consume_budget().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use germline_mcp::HANDSHAKE;
    use germline_mcp::client::{McpClient, RpcResponse, SessionPosition};
    use serde_json::json;

    use super::*;

    /// Makes a request with the id 1 to a server that writes these parts. Also gives what was skipped.
    async fn exchange(parts: Vec<Vec<u8>>, then_closes: bool) -> (Result<RpcResponse, TransportError>, String) {
        let ((stdin, _open), (mut server, stdout)) = (pipe::pipe().unwrap(), pipe::pipe().unwrap());
        let (stdin, stdout) = (stdin.into_nonblocking_fd().unwrap(), stdout.into_nonblocking_fd().unwrap());
        let (position, log) = (SessionPosition { last_id: 0, revision: Some(HANDSHAKE.into()) }, StderrTail::default());
        let mut client = McpClient::new(StdioTransport::new(stdin, stdout, log.clone()).unwrap(), position);
        let _writing = tokio::spawn(async move {
            for part in parts {
                server.write_all(&part).await?;
            }
            io::Result::Ok((!then_closes).then_some(server))
        });
        (client.request("tools/call", json!({})).await, log.suffix())
    }

    async fn request(output: &str) -> Result<String, TransportError> {
        exchange(vec![output.into()], false).await.0.map(|response| response.unwrap().to_string())
    }

    #[tokio::test]
    async fn a_response_arrives_unchanged_after_stray_prints_which_are_noted() {
        let result = r#"{"x-future":[100000000000000000001,0.1234567890123456789012345,-0]}"#;
        let noise = "\u{feff}listening\n[1]\n{'a': 1}\n{\"id\": 1, \"level\": \"info\"}\nloading {50%}... ";
        let output = format!("{noise}{{\"id\":1,\"result\":{result}}}\r\n");
        let (response, skipped) = exchange(vec![output.into()], false).await;
        assert_eq!(response.unwrap().unwrap().to_string(), result);
        assert!(["listening", "{'a': 1}", "level"].iter().all(|part| skipped.contains(part)), "{skipped}");
    }

    #[tokio::test]
    async fn a_response_is_found_however_it_is_laid_out() {
        let (whole, note) = (r#"{"jsonrpc":"2.0","id":1,"result":{"a":[{}]}}"#, r#"{"method":"notifications/x"}"#);
        let indented = format!("{:#}", whole.parse::<Value>().unwrap());
        for output in [
            whole.into(),
            format!("{indented}\n"),
            indented.replace('\n', "\r\n"),
            format!("{}\n", whole.replace(',', ",\n")),
            format!("{note}{whole}\n"),
            format!("[{note}, {whole}]\n"),
            format!("{whole}done\n"),
            format!("Content-Length: {}\r\n\r\n{whole}", whole.len()),
            format!("{{\"unfinished\":\n{whole}\n"),
            format!("{{\"unfinished\": {whole}\n"),
            format!("{{\n  a: 1\n}}\n{indented}\n"),
            format!("sending {{'id': 1, 'result': None}}\n{whole}\n"),
            format!("{}\n", whole.replace(":1,", ":\"1\",")),
            format!("{}\n", whole.replace(":1,", ":1.0,")),
        ] {
            assert_eq!(request(&output).await, Ok(r#"{"a":[{}]}"#.into()), "{output}");
        }
    }

    #[tokio::test]
    async fn a_broken_response_fails_its_request_and_is_quoted() {
        for (output, quoted) in [
            (r#"{"jsonrpc": "2.0", "id": 1, "result": {"mean": NaN}}"#, r#""mean": NaN"#),
            (r#"{"id": 1, "result": {"rows": [{"id": 1, "result": 5}, {"id": 2, "result": 5}, NaN]}}"#, "NaN"),
            (r#"{"result": [-Infinity], "jsonrpc": "2.0", "id": 1}"#, "-Infinity"),
            ("{'jsonrpc': '2.0', 'id': 1, 'result': {}}", "'result'"),
            ("{\"id\": 1, \"result\": \"two\nlines\"}", "two"),
            ("{\n \"id\": 1,\n \"result\": undefined\n}", "undefined"),
            (r#"{"id": 1, "result": {"cut": ["#, "cut"),
            (r#"{"id": 1, "error": {"code": 1,}}"#, "code"),
        ] {
            let error = request(&format!("{output}\n")).await.unwrap_err();
            assert!(matches!(&error, TransportError::Malformed(why) if why.contains(quoted)), "{error}");
        }
    }

    #[tokio::test]
    async fn an_error_with_no_id_fails_the_request_only_if_it_says_that_the_request_could_not_be_parsed() {
        let error = |code: i32| format!("{}\n", json!({"jsonrpc": "2.0", "id": null, "error": {"code": code}}));
        assert_eq!(request(&error(-32700)).await, Err(TransportError::RequestUnparsed));
        for code in [-32700, -32601] {
            assert_eq!(request(&(error(code) + "{\"id\":1,\"result\":7}\n")).await, Ok("7".into()));
        }
    }

    #[tokio::test]
    async fn only_a_response_fails_a_request_by_its_size_or_depth() {
        let (mebibyte, response) = (vec![b'x'; 1 << 20], b"\"}\n{\"id\":1,\"result\":7}\n");
        let large = |start: &str| [vec![start.into()], vec![mebibyte.clone(); 40], vec![response.into()]].concat();
        assert_eq!(exchange(large(r#"{"method":"log","params":""#), false).await.0, Ok(Ok(7.into())));
        assert_eq!(exchange(large(r#"{"id":1,"result":""#), false).await.0, Err(TransportError::TooLarge));
        let deep = format!("{}{}", "[".repeat(200), "]".repeat(200));
        assert_eq!(
            request(&format!("{{\"method\":\"log\",\"params\":{deep}}}\n{{\"id\":1,\"result\":7}}\n")).await,
            Ok("7".into())
        );
        assert_eq!(request(&format!("{{\"id\":1,\"result\":{deep}}}\n")).await, Err(TransportError::TooDeep));
    }

    #[tokio::test]
    async fn a_request_fails_when_stdout_closes_or_floods() {
        let line = [&[b'x'; 1 << 20][..], b"\n"].concat();
        assert_eq!(exchange(vec![line.clone()], true).await.0, Err(TransportError::Closed));
        assert_eq!(exchange(vec![line; 257], true).await.0, Err(TransportError::StdoutFlood));
    }
}
