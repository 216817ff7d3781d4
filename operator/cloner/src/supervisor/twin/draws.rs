//! A twin's random bytes.
//!
//! Each thread has a stream for each length that it asks for. So neither how threads interleave, nor what another
//! library has drawn, changes an id or a nonce. Streams are numbered in the order of their first draws, because a
//! thread's id depends on how many other threads have happened to start.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};

use libc::pid_t;
use rustix::fs::MemfdFlags;
use rustix::io::Result;
use sha2::{Digest, Sha256};

use crate::supervisor::syscall::{PendingSyscall, SyscallReply, process_of};

/// The most that one `getrandom` returns, and the size of a file that stands in for a device.
const MAX_BYTES: usize = 256 << 10;
/// These count as the cloner's memory. Past them, a twin gets the kernel's random bytes.
const MAX_DEVICES: u32 = 64;
const MAX_STREAMS: usize = 65_536;

/// The id of a thread or process, and a length.
type StreamKey = (pid_t, usize);

pub struct TwinDraws {
    seed: u32,
    /// Each stream's number among those of its length, and how many draws it has had.
    streams: HashMap<StreamKey, [u64; 2]>,
    /// How many streams there are of each length.
    counts: HashMap<usize, u64>,
    /// The processes whose threads all use the same streams.
    sharing: HashSet<pid_t>,
    devices: u32,
}

fn process(call: &PendingSyscall) -> pid_t {
    process_of(call.thread).map_or(call.thread, |process| process.as_raw_pid())
}

impl TwinDraws {
    pub fn new(seed: u32) -> Self {
        Self { seed, streams: HashMap::new(), counts: HashMap::new(), sharing: HashSet::new(), devices: 0 }
    }

    /// For a Go program, where it is chance which thread runs a goroutine.
    pub fn share_between_threads(&mut self, call: &PendingSyscall) {
        self.sharing.extend((self.sharing.len() < MAX_STREAMS).then(|| process(call)));
    }

    fn key(&self, call: &PendingSyscall, length: usize) -> StreamKey {
        (Some(process(call)).filter(|process| self.sharing.contains(process)).unwrap_or(call.thread), length)
    }

    fn position(&self, key: StreamKey) -> [u64; 2] {
        self.streams.get(&key).copied().unwrap_or([self.counts.get(&key.1).copied().unwrap_or_default(), 0])
    }

    fn peek(&self, key @ (_, length): StreamKey) -> Vec<u8> {
        let [stream, draw] = self.position(key);
        let block = |index| [self.seed.into(), length as u64, stream, draw, index].map(u64::to_le_bytes);
        (0..).flat_map(|index| Sha256::digest(block(index).as_flattened())).take(length).collect()
    }

    fn advance(&mut self, key: StreamKey) {
        let [stream, draw] = self.position(key);
        if self.streams.len() < MAX_STREAMS && self.streams.insert(key, [stream, draw + 1]).is_none() {
            self.counts.insert(key.1, stream + 1);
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
