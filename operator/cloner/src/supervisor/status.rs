//! Answers `fstat`, `statx`, `statfs` and `sysinfo` without the node-wide counters that they would reveal.

use std::ffi::CString;
use std::hash::{BuildHasher, RandomState};
use std::mem::zeroed;
use std::sync::LazyLock;

use libc::*;
use rustix::io::{Errno, Result};

use super::syscall::{PendingSyscall, SyscallReply, checked};

/// The size and the free space of every filesystem, in blocks of 4 KiB: 1 TiB.
const BLOCKS: u64 = 1 << 28;

/// A path to one of the copy's descriptors. The C libraries pass no other `path` than the empty one with
/// `AT_EMPTY_PATH`.
fn path_of(call: &PendingSyscall, descriptor: u64, path: u64) -> Result<CString> {
    if path != 0 && call.read(path, 1) != [0] {
        return Err(Errno::INVAL);
    }
    let name = if descriptor as c_int == AT_FDCWD { "cwd".into() } else { format!("fd/{}", descriptor as c_int) };
    Ok(CString::new(format!("/proc/{}/{name}", call.thread)).expect("it has no NUL"))
}

fn not_open(error: Errno) -> Errno {
    if error == Errno::NOENT { Errno::BADF } else { error }
}

/// Scrambles the inode numbers of pipes, sockets, memfds and `/proc`, which come from node-wide counters. Equal numbers
/// stay equal.
fn inode(key: &RandomState, number: u64, mode: mode_t, links: u64, device: u64) -> u64 {
    static PROC: LazyLock<Option<u64>> = LazyLock::new(|| Some(rustix::fs::stat("/proc").ok()?.st_dev));
    let is_counted = links == 0 || [S_IFIFO, S_IFSOCK].contains(&(mode & S_IFMT)) || Some(device) == *PROC;
    if is_counted { key.hash_one(number) >> 33 } else { number }
}

pub fn stat(
    call: &PendingSyscall,
    key: &RandomState,
    descriptor: u64,
    path: u64,
    address: u64,
) -> Result<SyscallReply> {
    let path = path_of(call, descriptor, path)?;
    // SAFETY: it is a structure of plain numbers.
    let mut status: libc::stat = unsafe { zeroed() };
    // SAFETY: both pointers are to live values.
    checked(unsafe { libc::stat(path.as_ptr(), &mut status) }).map_err(not_open)?;
    status.st_ino = inode(key, status.st_ino, status.st_mode, status.st_nlink as _, status.st_dev);
    call.write(address, &status)
}

pub fn statx(
    call: &PendingSyscall,
    key: &RandomState,
    descriptor: u64,
    path: u64,
    mask: u64,
    address: u64,
) -> Result<SyscallReply> {
    let (path, mask) = (path_of(call, descriptor, path)?, mask as c_uint | STATX_BASIC_STATS);
    // SAFETY: it is a structure of plain numbers.
    let mut status: libc::statx = unsafe { zeroed() };
    // SAFETY: both pointers are to live values.
    checked(unsafe { libc::statx(AT_FDCWD, path.as_ptr(), 0, mask, &mut status) }).map_err(not_open)?;
    let device = makedev(status.stx_dev_major, status.stx_dev_minor);
    status.stx_ino = inode(key, status.stx_ino, status.stx_mode.into(), status.stx_nlink.into(), device);
    call.write(address, &status)
}

pub fn statfs(call: &PendingSyscall, address: u64) -> Result<SyscallReply> {
    const FLAGS_ARE_VALID: u64 = 0x20;
    // struct statfs: type, block size, three counts of blocks, two of files, id, longest name, fragment size, flags,
    // spare.
    let [kind, count] = [TMPFS_MAGIC as u64, BLOCKS];
    call.write(address, &[kind, 4096, count, count, count, count, count, 0, 255, 4096, FLAGS_ARE_VALID, 0, 0, 0, 0])
}

/// An idle machine with the node's memory.
pub fn sysinfo(call: &PendingSyscall, address: u64) -> Result<SyscallReply> {
    let node = rustix::system::sysinfo();
    let (memory, unit) = (node.totalram, node.mem_unit.into());
    // struct sysinfo: uptime, three loads, total, free, shared and buffers, two of swap, tasks, two of high memory,
    // unit.
    call.write::<[u64; 14]>(address, &[1, 0, 0, 0, memory, memory, 0, 0, 0, 0, 1, 0, 0, unit])
}
