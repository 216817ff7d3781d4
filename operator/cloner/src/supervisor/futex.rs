//! Futex waits that are not `FUTEX_PRIVATE`.
//!
//! The kernel queues such a wait by the file behind the page. All copies map the same image, so one could wake another.
//! The wait is therefore kept here, where only the same copy can end it. Spurious wake-ups are allowed, so any wake
//! ends all waits. The kernel's own wakes, such as at a thread's exit, are detected by polling the futex word.
//!
//! A twin's private waits are kept here too if they end at a time on its clocks. Their wakes are detected by polling.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use libc::*;
use rustix::io::{Errno, Result};
use rustix::time::ClockId;

use super::syscall::{PendingSyscall, SyscallReply};
use super::twin::TwinState;
use crate::linux::parse;

/// A word is read again after a quarter of the time that it has been waited for, within these bounds.
const POLL: [Duration; 2] = [Duration::from_micros(100), Duration::from_millis(10)];

/// By thread.
#[derive(Default)]
pub struct FutexWaiters(HashMap<pid_t, FutexWaiter>);

struct FutexWaiter {
    call: PendingSyscall,
    since: Instant,
    deadline: Option<Instant>,
    /// The time limit as the call gave it.
    limit: Vec<u8>,
    /// A signal or a freeze has ended the call. If it is made again, its time limit goes on.
    is_interrupted: bool,
}

fn has_changed(call: &PendingSyscall) -> bool {
    call.read(call.arguments[0], 4) != (call.arguments[2] as u32).to_ne_bytes()
}

impl FutexWaiters {
    pub fn answer(&mut self, call: &PendingSyscall, twin: Option<&TwinState>) -> Result<SyscallReply> {
        let operation = call.arguments[1] as c_int & !(FUTEX_CLOCK_REALTIME | FUTEX_PRIVATE_FLAG);
        if [FUTEX_WAKE, FUTEX_WAKE_BITSET].contains(&operation) {
            let woken: Vec<_> = self.0.drain().map(|(_, waiter)| waiter).filter(|one| !one.is_interrupted).collect();
            woken.iter().for_each(|waiter| _ = waiter.call.answer(Ok(SyscallReply::Value(0))));
            return Ok(SyscallReply::Value(woken.len().min(call.arguments[2] as u32 as usize) as i64));
        }
        let earlier = self.0.remove(&call.thread).filter(|earlier| earlier.call.arguments == call.arguments);
        if has_changed(call) {
            return Err(Errno::AGAIN);
        }
        let limit = if call.arguments[3] == 0 { Vec::new() } else { call.read_exact(call.arguments[3], 16)? };
        // A twin's clocks stand still, so a time on them is in effect a duration.
        let goes_on = |earlier: &FutexWaiter| operation == FUTEX_WAIT || (twin.is_some() && earlier.limit == limit);
        let deadline = match earlier.filter(goes_on) {
            Some(earlier) => earlier.deadline,
            None => deadline(call, operation, &limit, twin),
        };
        self.0.insert(
            call.thread,
            FutexWaiter { call: call.clone(), since: Instant::now(), deadline, limit, is_interrupted: false },
        );
        Ok(SyscallReply::Deferred)
    }

    /// Ends the waits that are over, and returns when to look again.
    pub fn poll(&mut self) -> Option<Duration> {
        let (now, mut pause) = (Instant::now(), None::<Duration>);
        self.0.retain(|_, waiter| {
            let left = waiter.deadline.map_or(Duration::MAX, |deadline| deadline - now);
            waiter.is_interrupted = waiter.is_interrupted || !waiter.call.is_waiting();
            let answer = match () {
                () if waiter.is_interrupted => return waiter.deadline.is_some(),
                () if has_changed(&waiter.call) => Ok(SyscallReply::Value(0)),
                () if left.is_zero() => Err(Errno::TIMEDOUT),
                () => {
                    let next = ((now - waiter.since) / 4).clamp(POLL[0], POLL[1]).min(left);
                    pause = Some(pause.map_or(next, |pause| pause.min(next)));
                    return true;
                }
            };
            waiter.call.answer(answer);
            false
        });
        pause
    }
}

/// `FUTEX_WAIT` takes a duration, and `FUTEX_WAIT_BITSET` a time on one of the copy's clocks.
fn deadline(call: &PendingSyscall, operation: c_int, limit: &[u8], twin: Option<&TwinState>) -> Option<Instant> {
    let [seconds, rest] = limit.as_chunks().0 else { return None };
    let nanoseconds = |seconds: i64, rest: i64| i128::from(seconds) * 1_000_000_000 + i128::from(rest);
    let now = |clock| Some(rustix::time::clock_gettime(clock)).map_or(0, |now| nanoseconds(now.tv_sec, now.tv_nsec));
    let clock = if call.arguments[1] as c_int & FUTEX_CLOCK_REALTIME == 0 { CLOCK_MONOTONIC } else { CLOCK_REALTIME };
    let start = match (operation, twin) {
        (FUTEX_WAIT, _) => 0,
        (_, Some(twin)) => nanoseconds(twin.clock.now(clock), 0),
        _ if clock == CLOCK_REALTIME => now(ClockId::Realtime),
        _ => {
            let offsets = std::fs::read_to_string(format!("/proc/{}/timens_offsets", call.thread)).unwrap_or_default();
            let offset = parse::clock_offsets(&offsets).into_iter().find(|(clock, _)| clock == "monotonic");
            now(ClockId::Monotonic) + offset.map_or(0, |(_, offset)| offset.into())
        }
    };
    let left = nanoseconds(i64::from_ne_bytes(*seconds), i64::from_ne_bytes(*rest)) - start;
    Instant::now().checked_add(Duration::from_nanos(left.clamp(0, u64::MAX.into()) as u64))
}
