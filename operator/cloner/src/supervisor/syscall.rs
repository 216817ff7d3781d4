//! A system call of a copy that waits for the supervisor's answer.

use std::mem::zeroed;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use libc::*;
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use crate::linux::parse;

#[derive(Clone)]
pub struct PendingSyscall {
    listener: Arc<OwnedFd>,
    id: u64,
    /// In the worker's PID namespace.
    pub thread: pid_t,
    pub number: c_long,
    pub arguments: [u64; 6],
}

pub enum SyscallReply {
    Value(i64),
    /// The kernel makes the call.
    Continue,
    /// It is answered later.
    Deferred,
}

/// The result of a libc function that sets `errno`.
pub fn checked(result: impl Into<i64>) -> Result<i64> {
    match result.into() {
        -1 => Err(errno(std::io::Error::last_os_error())),
        value => Ok(value),
    }
}

pub fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

/// The id of a thread's process.
pub fn process_of(thread: pid_t) -> Result<Pid> {
    let status = std::fs::read(format!("/proc/{thread}/status")).map_err(errno)?;
    let id = parse::field(&String::from_utf8_lossy(&status), "Tgid:").and_then(|id| id.trim().parse().ok());
    id.and_then(Pid::from_raw).ok_or(Errno::SRCH)
}

/// A duplicate of a descriptor of a thread's process.
pub fn take(thread: pid_t, number: c_int) -> Result<OwnedFd> {
    let process = rustix::process::pidfd_open(process_of(thread)?, PidfdFlags::empty())?;
    rustix::process::pidfd_getfd(process, number, PidfdGetfdFlags::empty())
}

fn control<T>(listener: &OwnedFd, request: Ioctl, argument: &mut T) -> Result<i64> {
    // SAFETY: each request in this module is given the structure that it takes.
    checked(unsafe { ioctl(listener.as_raw_fd(), request, std::ptr::from_mut(argument)) })
}

/// Makes a round trip several times as fast, from Linux 6.6 on.
pub fn wake_on_this_cpu(listener: &OwnedFd) {
    // SAFETY: this request takes a number.
    unsafe { ioctl(listener.as_raw_fd(), SECCOMP_IOCTL_NOTIF_SET_FLAGS, 1_u64) };
}

impl PendingSyscall {
    /// Receives the next call. Returns `None` if a signal has interrupted it.
    pub fn receive(listener: &Arc<OwnedFd>) -> Option<Self> {
        // SAFETY: it is a structure of plain numbers.
        let mut notice: seccomp_notif = unsafe { zeroed() };
        control(listener, SECCOMP_IOCTL_NOTIF_RECV, &mut notice).ok()?;
        let (listener, thread) = (listener.clone(), notice.pid as pid_t);
        Some(Self { listener, id: notice.id, thread, number: notice.data.nr.into(), arguments: notice.data.args })
    }

    /// Answers the call, and returns whether the thread was still waiting. A signal or a freeze makes it abandon the
    /// call, and usually repeat it.
    pub fn answer(&self, answer: Result<SyscallReply>) -> bool {
        let (val, error, flags) = match answer {
            Ok(SyscallReply::Deferred) => return true,
            Ok(SyscallReply::Value(value)) => (value, 0, 0),
            Ok(SyscallReply::Continue) => (0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Err(error) => (0, -error.raw_os_error(), 0),
        };
        let mut response = seccomp_notif_resp { id: self.id, val, error, flags };
        control(&self.listener, SECCOMP_IOCTL_NOTIF_SEND, &mut response).is_ok()
    }

    /// Whether the thread still waits in this call. If so, its id has not been reused.
    pub fn is_waiting(&self) -> bool {
        control(&self.listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { self.id }).is_ok()
    }

    /// Installs a duplicate of a descriptor in the copy, and returns its number there.
    pub fn give(&self, descriptor: BorrowedFd<'_>, flags: c_int) -> Result<c_int> {
        let (srcfd, newfd_flags) = (descriptor.as_raw_fd() as u32, flags as u32);
        let mut request = seccomp_notif_addfd { id: self.id, flags: 0, srcfd, newfd: 0, newfd_flags };
        control(&self.listener, SECCOMP_IOCTL_NOTIF_ADDFD, &mut request).map(|number| number as c_int)
    }

    /// As many of these bytes as the copy can read.
    pub fn read(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0_u8; length];
        let here = iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: length };
        let there = iovec { iov_base: address as *mut c_void, iov_len: length };
        // SAFETY: the only memory of this process that it touches is `bytes`.
        bytes.truncate(unsafe { process_vm_readv(self.thread, &here, 1, &there, 1, 0) }.max(0) as usize);
        bytes
    }

    pub fn read_exact(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        Some(self.read(address, length)).filter(|bytes| bytes.len() == length).ok_or(Errno::FAULT)
    }

    pub fn words(&self, address: u64, count: usize) -> Result<Vec<u64>> {
        Ok(self.read_exact(address, count * 8)?.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect())
    }

    /// A duplicate of one of the calling process's descriptors.
    pub fn descriptor(&self, number: c_int) -> Result<OwnedFd> {
        take(self.thread, number)
    }

    /// Stores the call's result where the copy could have written it itself. `value` must have no uninitialised
    /// padding.
    pub fn write<T: ?Sized>(&self, address: u64, value: &T) -> Result<SyscallReply> {
        let iov_len = size_of_val(value);
        let here = iovec { iov_base: std::ptr::from_ref(value).cast_mut().cast(), iov_len };
        let there = iovec { iov_base: address as *mut c_void, iov_len };
        // SAFETY: the only memory of this process that it touches is `value`, which it reads.
        let is_written =
            self.is_waiting() && unsafe { process_vm_writev(self.thread, &here, 1, &there, 1, 0) } == iov_len as isize;
        is_written.then_some(SyscallReply::Value(0)).ok_or(Errno::FAULT)
    }
}
