//! JSON-RPC with a confined process, over its stdin and stdout.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use germline_wire::call::{MAX_RESULT_BYTES, MAX_VALUES, count_values};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio_util::task::AbortOnDropHandle;

/// How much of the end of stderr is kept.
const STDERR_BYTES: usize = 4096;

pub struct Process {
    stdin: pipe::Sender,
    stdout: BufReader<pipe::Receiver>,
    stderr: Stderr,
    draining: AbortOnDropHandle<()>,
    /// A copy goes on from its germline's last id.
    pub last_id: u64,
}

/// The end of what a process wrote to stderr. A copy's holds data once it has a call.
#[derive(Clone, Default)]
pub struct Stderr(Arc<Mutex<VecDeque<u8>>>);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("closed its stdin or stdout")]
    Closed,
    #[error("wrote a message of more than {} MiB", MAX_RESULT_BYTES >> 20)]
    TooLarge,
    #[error("wrote a message that is nested more than 128 deep")]
    TooDeep,
    #[error("wrote a message of more than {MAX_VALUES} JSON values")]
    TooMany,
}

/// A JSON-RPC result or error.
pub type Response = Result<Value, Value>;

impl Stderr {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.0.lock().make_contiguous()).trim().into()
    }

    /// The text as the end of a message.
    pub fn suffix(&self) -> String {
        Some(self.text())
            .filter(|text| !text.is_empty())
            .map(|text| format!("; its stderr:\n{text}"))
            .unwrap_or_default()
    }
}

impl Process {
    pub fn new([stdin, stdout, stderr]: [OwnedFd; 3], last_id: u64) -> io::Result<Self> {
        let (mut pipe, tail) = (pipe::Receiver::from_owned_fd(stderr)?, Stderr::default());
        let stderr = tail.clone();
        let draining = tokio::spawn(async move {
            let mut chunk = [0; STDERR_BYTES];
            while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
                let mut tail = tail.0.lock();
                let excess = (tail.len() + length).saturating_sub(STDERR_BYTES);
                tail.drain(..excess);
                tail.extend(&chunk[..length]);
            }
        });
        Ok(Self {
            stdin: pipe::Sender::from_owned_fd(stdin)?,
            stdout: BufReader::with_capacity(64 << 10, pipe::Receiver::from_owned_fd(stdout)?),
            stderr,
            draining: AbortOnDropHandle::new(draining),
            last_id,
        })
    }

    pub fn stderr(&self) -> Stderr {
        self.stderr.clone()
    }

    /// All of stderr's end, once the process has been stopped.
    pub async fn last_words(mut self) -> Stderr {
        let _ = tokio::time::timeout(Duration::from_millis(100), &mut self.draining).await;
        self.stderr
    }

    pub fn is_alive(&self) -> bool {
        let mut stdout = [PollFd::new(self.stdout.get_ref(), PollFlags::empty())];
        rustix::event::poll(&mut stdout, Some(&Timespec::default())) != Ok(1)
    }

    pub async fn notify(&mut self, method: &str) -> Result<(), Error> {
        send(&mut self.stdin, &json!({"jsonrpc": "2.0", "method": method})).await
    }

    /// Not cancel safe: after a dropped request, the process is good only for stopping.
    pub async fn request(&mut self, method: &str, params: Value) -> Result<Response, Error> {
        self.last_id += 1;
        let id = Value::from(self.last_id);
        let request = Value::from_iter([
            ("jsonrpc", "2.0".into()),
            ("id", id.clone()),
            ("method", method.into()),
            ("params", params),
        ]);

        // A server may fill stdout before it reads, so reading must not wait for a large request to be written.
        let (replies, mut to_send) = tokio::sync::mpsc::channel::<Value>(16);
        let writing = async {
            send(&mut self.stdin, &request).await?;
            while let Some(reply) = to_send.recv().await {
                send(&mut self.stdin, &reply).await?;
            }
            Ok(())
        };
        let reading = async {
            loop {
                let mut message = receive(&mut self.stdout).await?;
                match (message.get("method"), message.get("id")) {
                    // The reply repeats the id, and may wait for long.
                    (Some(method), Some(id)) if id.is_number() || id.as_str().is_some_and(|id| id.len() <= 256) => {
                        _ = replies.send(decline(method, id)).await
                    }
                    (None, Some(answered)) if *answered == id => {
                        return Ok(match message.remove("error") {
                            Some(error) if !error.is_null() => Err(error),
                            _ => Ok(message.remove("result").unwrap_or_default()),
                        });
                    }
                    _ => {}
                }
            }
        };
        tokio::select! {
            biased;
            response = reading => response,
            Err(error) = writing => Err(error),
        }
    }
}

/// The reply to a server's own request. The broker offers it no capability.
fn decline(method: &Value, id: &Value) -> Value {
    match method.as_str() {
        Some("ping") => json!({"jsonrpc": "2.0", "id": id, "result": {}}),
        _ => json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "Method not found"}}),
    }
}

async fn send(stdin: &mut pipe::Sender, message: &Value) -> Result<(), Error> {
    let mut line = serde_json::to_vec(message).expect("a value is JSON");
    line.push(b'\n');
    stdin.write_all(&line).await.map_err(|_| Error::Closed)
}

/// The next line that is a JSON object. Other lines are a server's stray prints.
async fn receive(stdout: &mut BufReader<pipe::Receiver>) -> Result<serde_json::Map<String, Value>, Error> {
    loop {
        let mut line = Vec::new();
        match stdout.take(MAX_RESULT_BYTES as u64 + 1).read_until(b'\n', &mut line).await {
            Ok(0) | Err(_) => return Err(Error::Closed),
            Ok(length) if length > MAX_RESULT_BYTES => return Err(Error::TooLarge),
            Ok(_) if count_values(&line) > MAX_VALUES => return Err(Error::TooMany),
            Ok(_) => {}
        }
        match serde_json::from_slice(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line)) {
            Ok(message) => return Ok(message),
            Err(error) if error.to_string().starts_with("recursion limit") => return Err(Error::TooDeep),
            Err(_) => {}
        }
    }
}
