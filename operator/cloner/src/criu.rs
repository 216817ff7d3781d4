//! Checkpoints and restores with CRIU.
//!
//! A checkpoint is a folder with the `scratch` that the germline wrote, a [`Manifest`], and CRIU's `images` if the
//! process could be saved.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::io::FdFlags;
use rustix::process::{Gid, Pid, PidfdFlags, Signal, Uid, WaitOptions};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::error::{Error, Result, Step};
use crate::mounts::{Mounts, ROOT};
use crate::place::readable;
use crate::pod::{Label, Pod, enter};
use crate::scratch;
use crate::supervisor::procfs;

const MAX_BYTES: u64 = 4 << 30;
const TIMEOUT: Duration = Duration::from_secs(60);
const LOG: &str = "/tmp/criu.log";
const PID_FILE: &str = "/tmp/criu.pid";

/// What a restore needs to know about the process that was checkpointed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub image_id: String,
    pub pipes: Vec<String>,
    pub ca: String,
}

impl Manifest {
    pub fn read(checkpoint: &Path) -> Result<Self> {
        let json = fs::read(checkpoint.join("manifest.json")).step("read the checkpoint")?;
        serde_json::from_slice(&json).step("read the checkpoint's manifest")
    }
}

/// Writes the process's images. CRIU kills it when that succeeds.
pub fn dump(pod: &Pod, mounts: &Mounts, network: &OwnedFd, pid: Pid, checkpoint: &Path) -> Result<()> {
    fs::create_dir_all(checkpoint.join("images")).step("make the checkpoint's folder")?;
    procfs::add_threads(&Path::new(scratch::PATH).join("proc"), &pod.cgroups.threads()?)
        .step("prepare /proc for CRIU")?;
    let mut criu = command("dump", checkpoint);
    criu.args(["--tree", &pid.to_string(), "--file-locks"]);
    for (key, (target, _)) in mounts.binds().enumerate() {
        criu.arg(format!("--external=mnt[{}]:m{key}", target.display()));
    }
    run("dump", checkpoint, criu, || {
        enter(network)?;
        // With the process's real ids, CRIU can read its limits where root lacks CAP_SYS_RESOURCE.
        rustix::thread::set_thread_res_gid(pod.user.gid, Gid::ROOT, Gid::ROOT)?;
        Ok(rustix::thread::set_thread_res_uid(pod.user.uid, Uid::ROOT, Uid::ROOT)?)
    })
}

/// Completes a checkpoint whose process has ended.
pub fn seal(checkpoint: &Path, manifest: &Manifest) -> Result<()> {
    scratch::copy(Path::new(scratch::PATH), &checkpoint.join("scratch"), &scratch::SAVED)
        .step("save the server's files")?;
    let json = serde_json::to_vec(manifest).step("encode the manifest")?;
    fs::write(checkpoint.join("manifest.json"), json).step("write the manifest")
}

/// Restores a checkpoint into the pod, and leaves its processes stopped. The first becomes the lease's child when CRIU exits.
/// They have the lease's `/proc` until [`Mounts::replace_proc`].
pub fn restore(
    pod: &Pod,
    mounts: &Mounts,
    network: &OwnedFd,
    stdio: &[OwnedFd; 3],
    checkpoint: &Path,
    manifest: &Manifest,
) -> Result<Pid> {
    let mut criu = command("restore", checkpoint);
    criu.args(["--restore-detached", "--leave-stopped", "--pidfile", PID_FILE]);
    for (key, (target, source)) in mounts.binds().enumerate() {
        // CRIU opens pipes again through the new root's /proc.
        let source = if target == mounts.proc() { "/proc".into() } else { source };
        criu.arg(format!("--external=mnt[m{key}]:{}", source.display()));
    }
    for (pipe, name) in stdio.iter().zip(&manifest.pipes) {
        criu.arg(format!("--inherit-fd=fd[{}]:{name}", pipe.as_raw_fd()));
    }
    match &pod.label {
        Some(Label::AppArmor(profile)) => _ = criu.arg(format!("--lsm-profile=apparmor:{profile}")),
        Some(Label::SeLinux(context)) => _ = criu.arg(format!("--lsm-profile=selinux:{context}")),
        None => {}
    }
    let _ = fs::remove_file(PID_FILE);
    run("restore", checkpoint, criu, || {
        // First, so that the scratch and the restored memory count against the pod.
        pod.cgroups.join()?;
        fs::write("/proc/self/oom_score_adj", &pod.oom_score_adj)?;
        scratch::copy(&checkpoint.join("scratch"), Path::new(scratch::PATH), &scratch::SAVED)?;
        stdio.iter().try_for_each(|pipe| rustix::io::fcntl_setfd(pipe, FdFlags::empty()))?;
        enter(network)
    })?;
    let pid = fs::read_to_string(PID_FILE).step("read the restored process's PID")?;
    (pid.trim().parse().ok().and_then(Pid::from_raw)).ok_or(Error::Criu { action: "restore", log: "no PID".into() })
}

fn command(action: &str, checkpoint: &Path) -> Command {
    let mut criu = Command::new("criu");
    criu.arg(action).arg("--images-dir").arg(checkpoint.join("images"));
    criu.args(["--work-dir", "/tmp", "--log-file", LOG, "--root", ROOT, "--no-default-config"]);
    // `--unprivileged` only lifts CRIU's demand for every capability. The lease sees to cgroups, and there is no
    // network to lock.
    criu.args(["--unprivileged", "--manage-cgroups=ignore", "--network-lock=skip"]);
    // Where CRIU caches its probes of the kernel.
    criu.env("XDG_RUNTIME_DIR", "/run/criu");
    criu.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    criu
}

/// Runs CRIU after `prepare`. It must run inside the process's network namespace, which it then leaves alone.
fn run(action: &'static str, checkpoint: &Path, mut criu: Command, prepare: impl Fn() -> io::Result<()>) -> Result<()> {
    let _ = fs::remove_file(LOG);
    // SAFETY: the lease's only other thread is a supervisor, which holds no lock but the allocator's, and `fork` releases
    // that. The child never returns from this block.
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
            Err(Error::Criu { action, log: format!("it took more than {} GiB or {TIMEOUT:?}", MAX_BYTES >> 30) })
        }
        Some((Some(0), _)) => Ok(()),
        Some((_, Some(signal))) => {
            Err(Error::Criu { action, log: format!("signal {signal} (is the memory limit too low?)") })
        }
        _ => Err(Error::Criu {
            action,
            log: crate::texts::errors(&String::from_utf8_lossy(&fs::read(LOG).unwrap_or_default())),
        }),
    }
}

pub fn digest(images: &Path) -> io::Result<String> {
    let mut files = fs::read_dir(images)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.sort();
    let (mut hash, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
    for path in files {
        let mut file = File::open(&path)?;
        hash.update(format!("{:?} {}\n", path.file_name().unwrap_or_default(), file.metadata()?.len()));
        while let length @ 1.. = file.read(&mut buffer)? {
            hash.update(&buffer[..length]);
        }
    }
    Ok(format!("sha256:{}", hex::encode(hash.finalize())))
}
