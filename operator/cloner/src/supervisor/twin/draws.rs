//! A twin's random bytes.
//!
//! Each thread has a stream for each length that it asks for. So neither the order in which threads run, nor what
//! another library has drawn, changes an id or a nonce.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::MemfdFlags;
use rustix::io::Result;
use sha2::{Digest, Sha256};

use crate::linux::parse;
use crate::supervisor::syscall::{PendingSyscall, SyscallReply};

/// The most that one `getrandom` returns, and the size of a file that stands in for a device.
const MAX_BYTES: usize = 256 << 10;
/// These count as the cloner's memory. Past them, a twin gets the kernel's random bytes.
const MAX_DEVICES: u32 = 64;
const MAX_STREAMS: usize = 65_536;

/// The id of a thread or process in the twin's own PID namespace, and a length.
type StreamKey = (u32, usize);

pub struct TwinDraws {
    seed: u32,
    /// How many draws each stream has had.
    streams: HashMap<StreamKey, u64>,
    /// The processes whose threads all use the same streams.
    sharing: HashSet<u32>,
    devices: u32,
}

/// The ids of the calling thread and its process, in the twin's own PID namespace.
fn ids(call: &PendingSyscall) -> [u32; 2] {
    let status = fs::read(format!("/proc/{}/status", call.thread)).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    ["NSpid:", "NStgid:"].map(|field| parse::innermost(&status, field).parse().unwrap_or_default())
}

impl TwinDraws {
    pub fn new(seed: u32) -> Self {
        Self { seed, streams: HashMap::new(), sharing: HashSet::new(), devices: 0 }
    }

    /// For a Go program, where it is chance which thread runs a goroutine.
    pub fn share_between_threads(&mut self, call: &PendingSyscall) {
        self.sharing.extend((self.sharing.len() < MAX_STREAMS).then(|| ids(call)[1]));
    }

    fn key(&self, call: &PendingSyscall, length: usize) -> StreamKey {
        let [thread, process] = ids(call);
        (if self.sharing.contains(&process) { process } else { thread }, length)
    }

    fn peek(&self, key @ (owner, length): StreamKey) -> Vec<u8> {
        let draw = self.streams.get(&key).copied().unwrap_or_default();
        let block = |index| [self.seed.into(), owner.into(), length as u64, draw, index].map(u64::to_le_bytes);
        (0..).flat_map(|index| Sha256::digest(block(index).as_flattened())).take(length).collect()
    }

    fn advance(&mut self, key: StreamKey) {
        if self.streams.len() < MAX_STREAMS {
            *self.streams.entry(key).or_default() += 1;
        }
    }

    pub fn next(&mut self, call: &PendingSyscall, length: usize) -> Vec<u8> {
        let key = self.key(call, length);
        let bytes = self.peek(key);
        self.advance(key);
        bytes
    }

    pub fn getrandom(&mut self, call: &PendingSyscall, address: u64, length: usize) -> Result<SyscallReply> {
        if length == 0 || self.streams.len() >= MAX_STREAMS {
            return Ok(SyscallReply::Continue);
        }
        let key = self.key(call, length.min(MAX_BYTES));
        call.write(address, &self.peek(key)[..])?;
        // A call that a freeze has interrupted is made again, and must get the same bytes.
        if call.answer(Ok(SyscallReply::Value(key.1 as i64))) {
            self.advance(key);
        }
        Ok(SyscallReply::Deferred)
    }

    /// A read-only file to stand in for `/dev/urandom`.
    pub fn device(&mut self, call: &PendingSyscall) -> Option<OwnedFd> {
        self.devices = Some(self.devices + 1).filter(|devices| *devices <= MAX_DEVICES)?;
        let mut file = File::from(rustix::fs::memfd_create("random", MemfdFlags::CLOEXEC).ok()?);
        file.write_all(&self.next(call, MAX_BYTES)).ok()?;
        File::open(format!("/proc/self/fd/{}", file.as_raw_fd())).ok().map(Into::into)
    }
}
