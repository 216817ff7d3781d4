//! The hooks that Python and Node load, and the cloner's requests to them.
//!
//! A hook keeps a mailbox in its own memory: a fixed text, one byte of state, and room for a reason. The cloner writes
//! a request into that byte, sends a signal, and waits for the hook to replace the request with an answer.

use std::io;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::generators::MAILBOX;
use super::generators::search::ReadMemory;
use super::process::ProcessMemory;
use crate::error::{ClonerResult, StepContext};
use crate::linux::parse;

pub const HOOK_FILES: [(&str, &str); 8] = [
    ("sitecustomize.py", include_str!("../../hooks/sitecustomize.py")),
    ("_germline_draws.py", include_str!("../../hooks/_germline_draws.py")),
    ("_germline_random.py", include_str!("../../hooks/_germline_random.py")),
    ("_germline_libraries.py", include_str!("../../hooks/_germline_libraries.py")),
    ("renew.cjs", include_str!("../../hooks/renew.cjs")),
    ("builtins.cjs", include_str!("../../hooks/builtins.cjs")),
    ("draws.cjs", include_str!("../../hooks/draws.cjs")),
    ("heap.cjs", include_str!("../../hooks/heap.cjs")),
];

/// Linux never sends it, and few programs know it.
const SIGNAL: Signal = Signal::STKFLT;
const HOOK_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REASON_BYTES: usize = 400;

// Requests.
const SURVEY: u8 = b'?';
const RENEW: u8 = b'!';
const WATCH: u8 = b'+';
const COLLECT: u8 = b'<';
/// The hook has taken the request.
const BUSY: u8 = b'.';
/// The hook must run in each copy. After any other answer, copies need no signal.
const HAS_WORK: u8 = b'W';

/// The address of a hook's mailbox.
#[derive(Clone, Copy)]
pub struct HookMailbox(pub u64);

impl HookMailbox {
    fn state(&self) -> u64 {
        self.0 + MAILBOX.len() as u64
    }

    fn read(&self, process: &ProcessMemory) -> Option<u8> {
        let mut state = [0];
        process.read(self.state(), &mut state).then_some(state[0])
    }

    pub fn has_work(&self, process: &ProcessMemory) -> bool {
        self.read(process) == Some(HAS_WORK)
    }

    /// Asks the hook what it must renew. Returns the reason if the process holds something that cannot be renewed.
    pub fn survey(&self, process: &ProcessMemory) -> ClonerResult<Option<String>> {
        if !self.request(process, SURVEY)? {
            return Ok(Some("did not let Germline's hook handle SIGSTKFLT".into()));
        }
        let mut reason = [0; MAX_REASON_BYTES];
        process.read(self.state() + 1, &mut reason);
        // The server can write anything there.
        let printable = reason.into_iter().take_while(|byte| (b' '..=b'~').contains(byte));
        Ok(Some(printable.map(char::from).collect::<String>()).filter(|reason| !reason.is_empty()))
    }

    pub fn renew(&self, process: &ProcessMemory) -> ClonerResult<()> {
        self.demand(process, RENEW, "renew the copy's random numbers")
    }

    pub fn watch(&self, process: &ProcessMemory) -> ClonerResult<()> {
        self.demand(process, WATCH, "watch the copy's random numbers")
    }

    /// A hook that does not answer only makes forks slower.
    pub fn collect_garbage(&self, process: &ProcessMemory) -> ClonerResult<()> {
        self.request(process, COLLECT).map(drop)
    }

    fn demand(&self, process: &ProcessMemory, request: u8, step: &str) -> ClonerResult<()> {
        self.request(process, request)?
            .then_some(())
            .ok_or(io::Error::other("Germline's hook did not answer"))
            .step(step)
    }

    /// Sends a request, and returns whether the hook answered.
    fn request(&self, process: &ProcessMemory, request: u8) -> ClonerResult<bool> {
        let status = std::fs::read(format!("/proc/{}/status", process.pid)).step("read the server's status")?;
        let status = String::from_utf8_lossy(&status);
        let caught = parse::field(&status, "SigCgt:").and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
        // With no handler, the signal would kill it.
        if caught.unwrap_or(0) >> (SIGNAL.as_raw() - 1) & 1 == 0 {
            return Ok(false);
        }
        process.write(self.state(), &[request])?;
        let began = Instant::now();
        while let Some(state) = self.read(process).filter(|_| began.elapsed() < HOOK_TIMEOUT) {
            if state == request {
                // Python misses a signal that comes just before it blocks, and a new copy is always about to block.
                rustix::process::kill_process(process.pid, SIGNAL).step("signal the hook")?;
            } else if state != BUSY {
                return Ok(true);
            }
            std::thread::sleep((began.elapsed() / 4).clamp(Duration::from_micros(200), Duration::from_millis(20)));
        }
        Ok(false)
    }
}
