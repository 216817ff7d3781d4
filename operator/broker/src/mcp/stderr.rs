//! Keeps the end of a server's stderr, to explain its failures.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::message::MAX_OUTPUT;

const TAIL_BYTES: usize = 4096;

/// The last bytes of a server's stderr. Once a copy has a call they may contain the caller's data, so never log them.
#[derive(Clone, Default)]
pub struct StderrTail {
    tail: Arc<Mutex<VecDeque<u8>>>,
    bytes_since_request: Arc<AtomicUsize>,
}

impl StderrTail {
    /// Reads the pipe until it ends, or until the server has written too much.
    pub(super) async fn drain(self, mut pipe: pipe::Receiver) {
        let mut chunk = [0; TAIL_BYTES];
        while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
            let mut tail = self.tail.lock();
            let excess = (tail.len() + length).saturating_sub(TAIL_BYTES);
            tail.drain(..excess);
            tail.extend(&chunk[..length]);
            if self.bytes_since_request.fetch_add(length, Relaxed) > MAX_OUTPUT {
                *tail = format!("Germline closed it after {} MiB", MAX_OUTPUT >> 20).into_bytes().into();
                return;
            }
        }
    }

    pub(super) fn reset_limit(&self) {
        self.bytes_since_request.store(0, Relaxed);
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.tail.lock().make_contiguous()).trim().into()
    }

    /// The text, ready to append to an error message.
    pub fn suffix(&self) -> String {
        Some(self.text())
            .filter(|text| !text.is_empty())
            .map(|text| format!("; its stderr:\n{text}"))
            .unwrap_or_default()
    }
}
