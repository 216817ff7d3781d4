//! Runs the `criu` program within limits of time and size.

use std::fs;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, PidfdFlags, Signal, WaitOptions};

use crate::error::{ClonerError, ClonerResult, StepContext};
use crate::linux::fd::readable;
use crate::linux::parse;
use crate::sandbox::mounts::ROOT;

const MAX_BYTES: u64 = 4 << 30;
const TIMEOUT: Duration = Duration::from_secs(60);
const LOG: &str = "/tmp/criu.log";

pub fn command(action: &str, checkpoint: &Path) -> Command {
    let mut criu = Command::new("criu");
    criu.arg(action).arg("--images-dir").arg(checkpoint.join("images"));
    criu.args(["--work-dir", "/tmp", "--log-file", LOG, "--root", ROOT, "--no-default-config"]);
    // `--unprivileged` only stops CRIU from demanding every capability. The worker manages cgroups itself, and there is
    // no network to lock.
    criu.args(["--unprivileged", "--manage-cgroups=ignore", "--network-lock=skip"]);
    // Where CRIU caches its probes of the kernel.
    criu.env("XDG_RUNTIME_DIR", "/run/criu");
    criu.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    criu
}

/// Runs `prepare` and then CRIU in a child. CRIU must run inside the process's network namespace, so that it leaves
/// that namespace alone.
pub fn run(
    action: &'static str,
    checkpoint: &Path,
    mut criu: Command,
    prepare: impl Fn() -> io::Result<()>,
) -> ClonerResult<()> {
    let _ = fs::remove_file(LOG);
    // SAFETY: the worker's only other thread is a supervisor, which holds no lock but the allocator's, and `fork`
    // releases that. The child never returns from this block.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()).step("fork"),
        0 => {
            let error = prepare().map_or_else(|error| error, |()| criu.exec());
            let _ = fs::write(LOG, format!("Error: cannot start CRIU: {error}"));
            // SAFETY: ends the child without running the parent's destructors.
            unsafe { libc::_exit(127) }
        }
        pid => Pid::from_raw(pid).expect("a child's PID is positive"),
    };
    let (began, watched) =
        (Instant::now(), rustix::process::pidfd_open(child, PidfdFlags::empty()).step("watch CRIU")?);
    let mut exceeded = false;
    while !readable(&watched, Duration::from_millis(100))? {
        // Pages that processes share are written once for each, so the pod's memory limit does not bound this.
        let files = fs::read_dir(checkpoint.join("images")).into_iter().flatten();
        let bytes: u64 = files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum();
        if bytes > MAX_BYTES || began.elapsed() > TIMEOUT {
            exceeded = rustix::process::kill_process(child, Signal::KILL).is_ok();
        }
    }
    let ended = rustix::process::waitpid(Some(child), WaitOptions::empty()).step("wait for CRIU")?;
    match ended.map(|(_, status)| (status.exit_status(), status.terminating_signal())) {
        _ if exceeded => {
            Err(ClonerError::Criu { action, log: format!("it took more than {} GiB or {TIMEOUT:?}", MAX_BYTES >> 30) })
        }
        Some((Some(0), _)) => Ok(()),
        Some((_, Some(signal))) => {
            Err(ClonerError::Criu { action, log: format!("signal {signal} (is the memory limit too low?)") })
        }
        _ => Err(ClonerError::Criu {
            action,
            log: parse::errors(&String::from_utf8_lossy(&fs::read(LOG).unwrap_or_default())),
        }),
    }
}
