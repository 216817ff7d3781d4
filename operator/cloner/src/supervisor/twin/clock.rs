//! A twin's clocks. They stand still while it works, so no reading depends on the speed of the node.
//!
//! When the broker has seen the twin idle, it allows one step of a second, and the next reading takes it. However long
//! a wait lasts, it is one step, unless the twin reads a clock in between. Waits themselves take real time.

use std::collections::HashMap;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use libc::*;
use rustix::io::{Errno, Result};
use rustix::time::{Itimerspec, TimerfdTimerFlags, Timespec};

use crate::linux::parse;
use crate::supervisor::syscall::{PendingSyscall, SyscallReply, errno};

/// Where the monotonic clocks start, in seconds.
const UPTIME: i64 = 1000;
/// A thread that has read the same time this often is spinning until it changes, and would never be idle.
const MAX_READINGS: u32 = 50_000;
/// More threads than a copy can have at once.
const MAX_THREADS: usize = 8192;

pub struct TwinClock {
    start: i64,
    steps: i64,
    may_step: Arc<AtomicBool>,
    /// By thread, since the last step.
    readings: HashMap<pid_t, u32>,
    /// By thread, with the time that it asked for and the real end of its sleep.
    sleepers: HashMap<pid_t, (PendingSyscall, Duration, Instant)>,
}

impl TwinClock {
    pub fn new(start: u32, may_step: Arc<AtomicBool>) -> Self {
        Self { start: start.into(), steps: 0, may_step, readings: HashMap::new(), sleepers: HashMap::new() }
    }

    /// In whole seconds.
    pub fn now(&self, clock: clockid_t) -> i64 {
        self.steps
            + match clock {
                CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_REALTIME_ALARM | CLOCK_TAI => self.start,
                CLOCK_MONOTONIC | CLOCK_MONOTONIC_COARSE | CLOCK_MONOTONIC_RAW => UPTIME,
                CLOCK_BOOTTIME | CLOCK_BOOTTIME_ALARM => UPTIME,
                // The rest count processor time.
                _ => 1,
            }
    }

    pub fn read(&mut self, call: &PendingSyscall, clock: clockid_t) -> i64 {
        let readings = self.readings.entry(call.thread).or_default();
        *readings += 1;
        let is_spinning = *readings > MAX_READINGS || self.readings.len() > MAX_THREADS;
        if self.may_step.swap(false, Ordering::SeqCst) || is_spinning {
            self.steps += 1;
            self.readings.clear();
        }
        self.now(clock)
    }

    fn until(&self, clock: clockid_t, time: Duration) -> Duration {
        time.saturating_sub(Duration::from_secs(self.now(clock) as u64))
    }

    /// `clock_nanosleep` with `TIMER_ABSTIME`. The kernel would compare the time with its own clock.
    pub fn sleep(&mut self, call: &PendingSyscall) -> Result<SyscallReply> {
        let time = time_at(call, call.arguments[2])?;
        let end = match self.sleepers.get(&call.thread) {
            // A signal or a freeze interrupted this sleep.
            Some((_, earlier, end)) if *earlier == time => *end,
            _ => Instant::now() + self.until(call.arguments[0] as clockid_t, time).min(Duration::from_secs(1 << 30)),
        };
        if self.sleepers.len() > MAX_THREADS {
            self.sleepers.retain(|_, (call, ..)| call.is_waiting());
        }
        self.sleepers.insert(call.thread, (call.clone(), time, end));
        Ok(SyscallReply::Deferred)
    }

    /// Ends the sleeps that are over, and returns when the next one is. One that ends during a freeze starts again.
    pub fn wake_sleepers(&mut self) -> Option<Duration> {
        let now = Instant::now();
        for (_, (call, ..)) in self.sleepers.extract_if(|_, (.., end)| *end <= now) {
            call.answer(Ok(SyscallReply::Value(0)));
        }
        self.sleepers.values().map(|(.., end)| *end - now).min()
    }

    /// `timerfd_settime` with `TFD_TIMER_ABSTIME`. The timer is set to the same distance from the real time.
    pub fn set_timer(&self, call: &PendingSyscall) -> Result<SyscallReply> {
        let [timer, _, new, old, ..] = call.arguments;
        let timer = call.descriptor(timer as c_int)?;
        let about = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", timer.as_raw_fd())).map_err(errno)?;
        let clock = parse::field(&about, "clockid:").and_then(|id| id.trim().parse().ok()).ok_or(Errno::INVAL)?;
        let (interval, time) = (time_at(call, new)?, time_at(call, new.wrapping_add(16))?);
        // Zero stops a timer.
        let left = if time.is_zero() { time } else { self.until(clock, time).max(Duration::from_nanos(1)) };
        let spec = |time: Duration| Timespec::try_from(time).map_err(|_| Errno::INVAL);
        let setting = Itimerspec { it_interval: spec(interval)?, it_value: spec(left)? };
        let before = rustix::time::timerfd_settime(&timer, TimerfdTimerFlags::empty(), &setting)?;
        let before = [before.it_interval, before.it_value].map(|time| [time.tv_sec, time.tv_nsec]);
        if old == 0 { Ok(SyscallReply::Value(0)) } else { call.write(old, &before) }
    }
}

fn time_at(call: &PendingSyscall, address: u64) -> Result<Duration> {
    match call.words(address, 2)?[..] {
        [seconds @ ..0x8000_0000_0000_0000, rest @ ..1_000_000_000] => Ok(Duration::new(seconds, rest as u32)),
        _ => Err(Errno::INVAL),
    }
}
