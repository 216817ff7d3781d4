//! Opens files and mounts without following a path out of its root, and waits on descriptors.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::OpenTreeFlags;

use crate::error::{ClonerResult, StepContext};

pub fn clone_mount(path: &str) -> ClonerResult<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    rustix::mount::open_tree(CWD, path, flags).step(format_args!("clone the mount {path}"))
}

/// Opens a file for reading without leaving `folder` or its mount.
pub fn beneath(folder: &OwnedFd, path: &str) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    open_under(folder, path, flags, ResolveFlags::BENEATH | ResolveFlags::NO_XDEV)
}

/// `openat2` with retries. It fails with EAGAIN when any mount or rename on the node races with a `..`.
pub fn open_under(folder: &OwnedFd, path: &str, flags: OFlags, rules: ResolveFlags) -> rustix::io::Result<OwnedFd> {
    let attempt = || rustix::fs::openat2(folder, path, flags, Mode::empty(), rules | ResolveFlags::NO_MAGICLINKS);
    (0..64).map(|_| attempt()).find(|result| !matches!(result, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
}

/// Waits up to `timeout` for the descriptor to become readable, and returns whether it did.
pub fn readable(descriptor: &impl AsFd, timeout: Duration) -> ClonerResult<bool> {
    let timeout = timeout.try_into().expect("timeouts are short");
    let mut watched = [PollFd::new(descriptor, PollFlags::IN)];
    Ok(rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, Some(&timeout))).step("wait")? > 0)
}

pub fn open_at(folder: &OwnedFd, name: &str) -> io::Result<File> {
    Ok(rustix::fs::openat(folder, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?.into())
}
