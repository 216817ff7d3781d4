//! Creates and enters Linux namespaces.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use rustix::thread::UnshareFlags;

use crate::error::{ClonerResult, StepContext};

pub fn unshare(namespaces: UnshareFlags) -> ClonerResult<()> {
    assert!(!namespaces.contains(UnshareFlags::FILES));
    // SAFETY: only unsharing the descriptor table is unsound.
    unsafe { rustix::thread::unshare_unsafe(namespaces) }.step("make namespaces")
}

/// Runs `work` in another namespace of this kind, and then returns to the current one.
pub fn within<T>(kind: &str, namespace: &impl AsFd, work: impl FnOnce() -> ClonerResult<T>) -> ClonerResult<T> {
    let here = File::open(format!("/proc/thread-self/ns/{kind}")).step("open the worker's namespace")?;
    if kind == "mnt" {
        // A thread cannot change its mount namespace while it shares its root with other threads.
        unshare(UnshareFlags::FS)?;
    }
    enter(namespace).step(format_args!("enter a {kind} namespace"))?;
    let result = work();
    enter(&here).expect("a worker must not go on in a tenant's namespace");
    result
}

pub fn enter(namespace: &impl AsFd) -> io::Result<()> {
    Ok(rustix::thread::move_into_link_name_space(namespace.as_fd(), None)?)
}
