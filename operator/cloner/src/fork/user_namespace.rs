//! Creates a zygote's user namespace.
//!
//! The cloner creates it and the zygote only joins it, because AppArmor profiles and many distributions forbid an
//! unprivileged process to create one.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use rustix::process::{DumpableBehavior, Pid, Signal, WaitOptions};
use rustix::thread::{CapabilitySets, UnshareFlags};

use super::process::refuse;
use crate::error::{ClonerResult, StepContext};
use crate::linux::namespaces::unshare;
use crate::sandbox::user::PodUser;

/// The namespace belongs to the pod's user, who therefore gets every capability in it. Only the pod's own ids are
/// mapped, so those capabilities give no access to anyone else's files or processes.
pub fn create(user: &PodUser) -> ClonerResult<File> {
    let (mut ours, mut theirs) = UnixStream::pair().step("make a socket pair")?;
    // SAFETY: until it has a zygote, a worker has no other thread than a supervisor, which holds no lock but the
    // allocator's, and `fork` releases that. The child never returns from this block.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()).step("fork"),
        0 => {
            let _ = write!(theirs, "{}", enter_new(user).err().map(|error| error.to_string()).unwrap_or_default());
            let _ = (theirs.shutdown(std::net::Shutdown::Write), theirs.read(&mut [0]));
            // SAFETY: ends the child without running the parent's destructors.
            unsafe { libc::_exit(0) }
        }
        pid => Pid::from_raw(pid).expect("a child's PID is positive"),
    };
    drop(theirs);
    let namespace =
        match io::read_to_string(&mut ours).step("read the status of the process that creates a user namespace") {
            Ok(failure) if failure.is_empty() => open_mapped(child, user).step("map the zygote's user"),
            Ok(failure) => refuse(format!("may not have a user namespace on this node: {failure}")),
            Err(error) => Err(error),
        };
    let _ = rustix::process::kill_process(child, Signal::KILL);
    rustix::process::waitpid(Some(child), WaitOptions::empty())
        .step("reap the process that creates a user namespace")?;
    namespace
}

fn enter_new(user: &PodUser) -> ClonerResult<()> {
    rustix::thread::set_thread_res_gid(None, user.gid, None).step("take the pod's group")?;
    rustix::thread::set_thread_res_uid(None, user.uid, None).step("take the pod's user")?;
    // This process is still partly root, and the pod's user, who will own its namespace, must not trace it.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("forbid tracing")?;
    let sets = rustix::thread::capabilities(None).step("read the capabilities")?;
    rustix::thread::set_capabilities(None, CapabilitySets { effective: sets.permitted, ..sets })
        .step("regain the capabilities")?;
    unshare(UnshareFlags::NEWUSER)
}

fn open_mapped(process: Pid, user: &PodUser) -> io::Result<File> {
    let line = |id: u32| format!("{id} {id} 1\n");
    let groups: BTreeSet<_> = user.groups.iter().chain([&user.gid]).map(|group| group.as_raw()).collect();
    fs::write(format!("/proc/{process}/setgroups"), "deny")?;
    fs::write(format!("/proc/{process}/uid_map"), line(user.uid.as_raw()))?;
    fs::write(format!("/proc/{process}/gid_map"), groups.into_iter().map(line).collect::<String>())?;
    File::open(format!("/proc/{process}/ns/user"))
}
