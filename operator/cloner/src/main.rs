//! The cloner: Germline's only privileged code.
//!
//! The first process accepts connections from the broker and gives each to a *lease*: a new process that is the first
//! of its own PID namespace. A lease serves one pod, with one thread for itself and up to two for each copy. The kernel
//! kills its descendants and drops its mounts when it exits. The same holds one level up: when the cloner's container
//! ends, so does every copy on the node.
//!
//! | Module | Job |
//! |---|---|
//! | `lease`, `place` | answer the broker's requests |
//! | `runtime_socket`, `cri`, `pod`, `cgroup` | find a pod and borrow its root filesystem, user, network and cgroups |
//! | `image`, `mounts`, `scratch`, `files`, `network` | what a process can see |
//! | `start`, `seccomp`, `supervisor`, `bpf` | start a confined process, and hide from it what other copies do |
//! | `criu` | checkpoint and restore one |
//! | `fork` | freeze a restored one, and make copy-on-write copies of it |
//! | `renew`, `generators`, `pages` | keep copies from repeating their germline's random numbers |

#![allow(unsafe_code)]

mod bpf;
mod cgroup;
mod cri;
mod criu;
mod error;
mod files;
#[cfg_attr(not(target_arch = "x86_64"), path = "no_fork.rs")]
mod fork;
mod generators;
mod image;
mod lease;
mod mounts;
mod network;
mod pages;
mod place;
mod pod;
mod renew;
mod runtime_socket;
mod scratch;
mod seccomp;
mod start;
mod stdio;
mod supervisor;
mod texts;

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use clap::Parser;
use rustix::thread::UnshareFlags;

use crate::error::{Error, Result, Step};

/// A lease exits with this when the runtime's socket is dead and is a bind mount, since only a new container can
/// reach its successor.
const RUNTIME_GONE: u8 = 3;

static LEASES: AtomicUsize = AtomicUsize::new(0);
static ENDING: AtomicBool = AtomicBool::new(false);

#[derive(Parser)]
#[command(version, about)]
struct Options {
    /// The unix socket on which the broker connects.
    #[arg(long, default_value = "/run/germline/cloner.sock")]
    socket: PathBuf,
    /// The container runtime's CRI socket.
    #[arg(long, default_value = "/host/cri.sock")]
    cri_socket: PathBuf,
    /// Looks for that socket on the node instead, which also finds it again after the runtime has restarted.
    #[arg(long)]
    find_cri_socket: bool,
    /// The node's /proc.
    #[arg(long, default_value = "/host/proc")]
    node_proc: PathBuf,
    /// The node's /sys/fs/cgroup.
    #[arg(long, default_value = "/host/cgroup")]
    node_cgroups: PathBuf,
    /// The folder for checkpoints. It is emptied at start.
    #[arg(long, default_value = "/var/lib/germline")]
    checkpoints: PathBuf,
    /// The placeholder that pods must run.
    #[arg(long, default_value = "/usr/local/bin/germline-pause")]
    hold: PathBuf,
    /// Checks that a cloner accepts connections on the socket, and exits.
    #[arg(long)]
    probe: bool,
    /// Serves the connection on stdin as this lease.
    #[arg(long, hide = true)]
    lease: Option<u64>,
}

impl Options {
    fn images(&self) -> image::Store {
        image::Store(self.checkpoints.join("images"))
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    tracing_subscriber::fmt().json().flatten_event(true).with_max_level(tracing::Level::INFO).init();
    let result = match options.lease {
        Some(id) => lease::serve(&options, id),
        None if options.probe => UnixStream::connect(&options.socket).map(drop).step("connect to the cloner"),
        None => listen(&options),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    tracing::error!(lease = options.lease, %error, "stopping");
    if matches!(error, Error::RuntimeGone(_)) && !options.find_cri_socket {
        RUNTIME_GONE.into()
    } else {
        ExitCode::FAILURE
    }
}

fn listen(options: &Options) -> Result<()> {
    exit_on_sigterm();
    for entry in fs::read_dir(&options.checkpoints).step("list old checkpoints")? {
        fs::remove_dir_all(entry.step("list old checkpoints")?.path()).step("remove an old checkpoint")?;
    }
    let images = options.images();
    images.mount()?;
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(Duration::from_secs(10));
            images.sweep();
        }
    });
    std::thread::spawn(|| match seccomp::lock_anonymous_inode() {
        Ok(lock) => std::mem::forget(lock),
        Err(error) => tracing::error!(%error, "copies can signal each other through locks"),
    });
    let _ = fs::remove_file(&options.socket);
    let listener = UnixListener::bind(&options.socket).step("listen for the broker")?;
    // Only the broker shares the folder.
    fs::set_permissions(&options.socket, fs::Permissions::from_mode(0o666)).step("open the socket to the broker")?;

    for (id, connection) in (1_u64..).zip(listener.incoming()) {
        let connection = connection.step("accept a connection")?;
        let checkpoint = options.checkpoints.join(id.to_string());
        LEASES.fetch_add(1, SeqCst);
        std::thread::spawn(move || {
            if let Err(error) = run_lease(id, connection) {
                tracing::error!(lease = id, %error, "the lease did not start");
            }
            let _ = fs::remove_dir_all(checkpoint);
            LEASES.fetch_sub(1, SeqCst);
            exit_if_done();
        });
    }
    Ok(())
}

fn run_lease(id: u64, connection: UnixStream) -> Result<()> {
    // SAFETY: this changes only where the calling thread's children go, and leaves the descriptor table shared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWPID) }.step("make a PID namespace")?;
    let mut lease = Command::new("/proc/self/exe")
        .arg0("germline-cloner")
        .args(std::env::args_os().skip(1))
        .arg(format!("--lease={id}"))
        .stdin(OwnedFd::from(connection))
        .spawn()
        .step("start a lease")?;
    if lease.wait().step("wait for a lease")?.code() == Some(RUNTIME_GONE.into()) {
        std::process::exit(RUNTIME_GONE.into());
    }
    Ok(())
}

/// SIGTERM ends the cloner once the broker has gone, so that the broker can first finish its calls.
fn exit_on_sigterm() {
    extern "C" fn handler(_: libc::c_int) {
        ENDING.store(true, SeqCst);
        exit_if_done();
    }
    // SAFETY: the handler has the right signature, and uses only atomics and `_exit`.
    unsafe { libc::signal(libc::SIGTERM, handler as *const () as libc::sighandler_t) };
}

fn exit_if_done() {
    if ENDING.load(SeqCst) && LEASES.load(SeqCst) == 0 {
        // SAFETY: `_exit` is async-signal-safe.
        unsafe { libc::_exit(0) }
    }
}
