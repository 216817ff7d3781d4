//! Gives a twin the clocks and random numbers that follow from its seed, so that two runs of a call can be compared.
//!
//! Only a twin's seccomp filter sends these calls here. A twin has no secret and reaches no sink.
//!
//! | Module | Job |
//! |---|---|
//! | `clock` | The time, and deadlines that are given as a time |
//! | `draws` | Random bytes |
//! | `program` | Makes a new program ask the supervisor for both |

mod clock;
mod draws;
mod program;

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use germline_protocol::replay::TwinSeed;
use libc::*;
use rustix::io::{Errno, Result};

use self::clock::TwinClock;
use self::draws::TwinDraws;
use super::procfs::path_at;
use super::syscall::{PendingSyscall, SyscallReply};

/// The size of the CPU set that Go's runtime asks for when it starts. C libraries ask for 128 bytes.
const GO_CPU_SET: u64 = 8192;

pub struct TwinState {
    pub clock: TwinClock,
    draws: TwinDraws,
}

impl TwinState {
    /// While `may_step` is set, the next reading of a clock takes a step and clears it.
    pub fn new(seed: TwinSeed, may_step: Arc<AtomicBool>) -> Self {
        Self { clock: TwinClock::new(seed.time, may_step), draws: TwinDraws::new(seed.seed) }
    }

    #[allow(non_upper_case_globals)]
    pub fn answer(&mut self, call: &PendingSyscall) -> Result<SyscallReply> {
        let [first, second, third, ..] = call.arguments;
        match call.number {
            SYS_clock_gettime => call.write(second, &[self.clock.read(call, first as clockid_t), 0]),
            SYS_gettimeofday => {
                let now = self.clock.read(call, CLOCK_REALTIME);
                write_if_wanted(call, second, &0_u64)?;
                write_if_wanted(call, first, &[now, 0])
            }
            #[cfg(target_arch = "x86_64")]
            SYS_time => {
                let now = self.clock.read(call, CLOCK_REALTIME);
                write_if_wanted(call, first, &now).map(|_| SyscallReply::Value(now))
            }
            SYS_clock_nanosleep => self.clock.sleep(call),
            SYS_timerfd_settime => self.clock.set_timer(call),
            SYS_getrandom => self.draws.getrandom(call, first, second as usize),
            // Every program makes one of these before it reads a clock: C libraries the first, and Go the second.
            SYS_set_tid_address | SYS_sched_getaffinity => {
                if call.number == SYS_sched_getaffinity && second == GO_CPU_SET {
                    self.draws.share_between_threads(call);
                }
                // If this fails, the twins differ, and the search says so.
                let _ = program::prepare(call.thread, || self.draws.next(call, 16));
                match call.number {
                    SYS_set_tid_address => Ok(SyscallReply::Continue),
                    _ if second < 8 => Err(Errno::INVAL),
                    // One processor, so that runtimes start few threads, and the same number on every node.
                    _ => call.write(third, &1_u64).map(|_| SyscallReply::Value(8)),
                }
            }
            _ => Err(Errno::NOSYS),
        }
    }

    /// Returns `None` unless this opens a random device for reading.
    pub fn open(&mut self, call: &PendingSyscall, path: u64, flags: c_int) -> Option<OwnedFd> {
        let is_device = matches!(path_at(call, path).as_deref(), Some("/dev/random" | "/dev/urandom"));
        (is_device && flags & O_ACCMODE == O_RDONLY).then(|| self.draws.device(call))?
    }
}

fn write_if_wanted<T>(call: &PendingSyscall, address: u64, value: &T) -> Result<SyscallReply> {
    if address == 0 { Ok(SyscallReply::Value(0)) } else { call.write(address, value) }
}
