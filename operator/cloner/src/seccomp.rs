//! The system calls that a server may make. All others fail with ENOSYS, which runtimes take as an older kernel.
//!
//! Left out on purpose: tracing, mounts and namespaces, keyrings, BPF, `io_uring` (CRIU cannot checkpoint it),
//! protection keys (CRIU does not restore them, and V8 then aborts at its first WebAssembly, as in Node's `fetch`),
//! `mincore` and `cachestat` (they read the shared page cache), and `clone3` (its flags cannot be filtered).

use std::collections::BTreeMap;

use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use crate::error::{Error, Result};

#[rustfmt::skip]
const ALLOWED: &[c_long] = &[
    // Files.
    SYS_chdir, SYS_close, SYS_close_range, SYS_copy_file_range, SYS_dup, SYS_dup3, SYS_faccessat, SYS_faccessat2,
    SYS_fallocate, SYS_fchdir, SYS_fchmod, SYS_fchmodat, SYS_fchown, SYS_fchownat, SYS_fcntl, SYS_fdatasync,
    SYS_fgetxattr, SYS_flistxattr, SYS_flock, SYS_fremovexattr, SYS_fsetxattr, SYS_fstat, SYS_fstatfs, SYS_fsync,
    SYS_ftruncate, SYS_getcwd, SYS_getdents64, SYS_getxattr, SYS_ioctl, SYS_lgetxattr, SYS_linkat, SYS_listxattr,
    SYS_llistxattr, SYS_lremovexattr, SYS_lseek, SYS_lsetxattr, SYS_memfd_create, SYS_mkdirat, SYS_mknodat,
    SYS_newfstatat, SYS_openat, SYS_openat2, SYS_pipe2, SYS_pread64, SYS_preadv, SYS_preadv2, SYS_pwrite64, SYS_pwritev,
    SYS_pwritev2, SYS_read, SYS_readahead, SYS_readlinkat, SYS_readv, SYS_removexattr, SYS_renameat2, SYS_setxattr,
    SYS_splice, SYS_statfs, SYS_statx, SYS_symlinkat, SYS_tee, SYS_truncate, SYS_umask, SYS_unlinkat, SYS_utimensat,
    SYS_write, SYS_writev,
    // Waiting.
    SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_eventfd2, SYS_futex, SYS_futex_waitv,
    SYS_inotify_add_watch, SYS_inotify_init1, SYS_inotify_rm_watch, SYS_ppoll, SYS_pselect6, SYS_signalfd4,
    SYS_timerfd_create, SYS_timerfd_gettime, SYS_timerfd_settime,
    // Memory.
    SYS_brk, SYS_get_mempolicy, SYS_madvise, SYS_membarrier, SYS_mlock, SYS_mlock2, SYS_mlockall, SYS_mmap,
    SYS_mprotect, SYS_mremap, SYS_msync, SYS_munlock, SYS_munlockall, SYS_munmap,
    // Processes and signals.
    SYS_capget, SYS_capset, SYS_execve, SYS_execveat, SYS_exit, SYS_exit_group, SYS_get_robust_list, SYS_getegid,
    SYS_geteuid, SYS_getgid, SYS_getgroups, SYS_getpgid, SYS_getpid, SYS_getppid, SYS_getpriority, SYS_getresgid,
    SYS_getresuid, SYS_getrusage, SYS_getsid, SYS_gettid, SYS_getuid, SYS_kill, SYS_pidfd_open, SYS_pidfd_send_signal,
    SYS_prctl, SYS_prlimit64, SYS_restart_syscall, SYS_rseq, SYS_rt_sigaction, SYS_rt_sigpending, SYS_rt_sigprocmask,
    SYS_rt_sigqueueinfo, SYS_rt_sigreturn, SYS_rt_sigsuspend, SYS_rt_sigtimedwait, SYS_rt_tgsigqueueinfo, SYS_seccomp,
    SYS_set_robust_list, SYS_set_tid_address, SYS_setfsgid, SYS_setfsuid, SYS_setgid, SYS_setgroups, SYS_setpgid,
    SYS_setpriority, SYS_setregid, SYS_setresgid, SYS_setresuid, SYS_setreuid, SYS_setsid, SYS_setuid, SYS_sigaltstack,
    SYS_tgkill, SYS_tkill, SYS_wait4, SYS_waitid,
    // Scheduling, time and identity.
    SYS_clock_getres, SYS_clock_gettime, SYS_clock_nanosleep, SYS_getcpu, SYS_getitimer, SYS_getrandom,
    SYS_gettimeofday, SYS_nanosleep, SYS_sched_get_priority_max, SYS_sched_get_priority_min, SYS_sched_getaffinity,
    SYS_sched_getattr, SYS_sched_getparam, SYS_sched_getscheduler, SYS_sched_setaffinity, SYS_sched_setparam,
    SYS_sched_setscheduler, SYS_sched_yield, SYS_setitimer, SYS_sysinfo, SYS_timer_create, SYS_timer_delete,
    SYS_timer_getoverrun, SYS_timer_gettime, SYS_timer_settime, SYS_times, SYS_uname,
    // Sockets.
    SYS_accept, SYS_accept4, SYS_bind, SYS_connect, SYS_getpeername, SYS_getsockname, SYS_getsockopt, SYS_listen,
    SYS_recvfrom, SYS_recvmmsg, SYS_recvmsg, SYS_sendmmsg, SYS_sendmsg, SYS_sendto, SYS_setsockopt, SYS_shutdown,
    // System V IPC, which the IPC namespace contains.
    SYS_msgctl, SYS_msgget, SYS_msgrcv, SYS_msgsnd, SYS_semctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_shmat,
    SYS_shmctl, SYS_shmdt, SYS_shmget,
];

#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const ALLOWED_ON_THIS_CPU: &[c_long] = &[
    SYS_access, SYS_alarm, SYS_arch_prctl, SYS_chmod, SYS_chown, SYS_creat, SYS_dup2, SYS_epoll_create, SYS_epoll_wait,
    SYS_eventfd, SYS_fadvise64, SYS_fork, SYS_futimesat, SYS_getdents, SYS_getpgrp, SYS_getrlimit, SYS_inotify_init,
    SYS_lchown, SYS_link, SYS_lstat, SYS_mkdir, SYS_mknod, SYS_open, SYS_pause, SYS_pipe, SYS_poll, SYS_readlink,
    SYS_rename, SYS_renameat, SYS_rmdir, SYS_select, SYS_sendfile, SYS_setrlimit, SYS_signalfd, SYS_stat, SYS_symlink,
    SYS_sync_file_range, SYS_time, SYS_unlink, SYS_utime, SYS_utimes, SYS_vfork,
];

/// `renameat`, `sendfile`, `sync_file_range`, `getrlimit`, `setrlimit` and `fadvise64`, which libc does not name here.
#[cfg(target_arch = "aarch64")]
const ALLOWED_ON_THIS_CPU: &[c_long] = &[38, 71, 84, 163, 164, 223];

const NAMESPACES: c_int =
    CLONE_NEWCGROUP | CLONE_NEWIPC | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWUSER | CLONE_NEWUTS;

/// Filters the calling process and all that it starts.
pub fn apply() -> Result<()> {
    let failed = |error: seccompiler::Error| Error::Start(format!("cannot apply the seccomp filter: {error}"));
    for filter in filters().map_err(|error| failed(error.into()))? {
        seccompiler::apply_filter(&filter).map_err(failed)?;
    }
    Ok(())
}

fn filters() -> std::result::Result<[BpfProgram; 2], seccompiler::BackendError> {
    let masked = |index, mask: c_int, value: c_int| {
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(mask as u32 as u64), value as u64)
    };
    let equal = |index, value| masked(index, !0, value);

    let mut allowed: BTreeMap<_, _> = ALLOWED.iter().chain(ALLOWED_ON_THIS_CPU).map(|call| (*call, vec![])).collect();
    // A sibling of the first process would have a parent that never reaps it.
    allowed.insert(SYS_clone, vec![SeccompRule::new(vec![masked(0, NAMESPACES | CLONE_PARENT, 0)?])?]);
    allowed.insert(SYS_socketpair, vec![SeccompRule::new(vec![equal(0, AF_UNIX)?])?]);
    // Only families that the network namespace contains; AF_VSOCK, for one, reaches the hypervisor.
    let families = vec![
        SeccompRule::new(vec![equal(0, AF_UNIX)?])?,
        SeccompRule::new(vec![equal(0, AF_INET)?])?,
        SeccompRule::new(vec![equal(0, AF_INET6)?])?,
        SeccompRule::new(vec![equal(0, AF_NETLINK)?, equal(2, NETLINK_ROUTE)?])?,
    ];
    allowed.insert(SYS_socket, families);

    // glibc keeps the state of its vDSO `getrandom` in a droppable mapping, which every copy would inherit. Without
    // one, it asks the kernel each time.
    let droppable = [(SYS_mmap, vec![SeccompRule::new(vec![masked(3, MAP_TYPE, MAP_DROPPABLE)?])?])].into();

    let cpu = std::env::consts::ARCH.try_into()?;
    Ok([
        SeccompFilter::new(droppable, SeccompAction::Allow, SeccompAction::Errno(EINVAL as u32), cpu)?.try_into()?,
        SeccompFilter::new(allowed, SeccompAction::Errno(ENOSYS as u32), SeccompAction::Allow, cpu)?.try_into()?,
    ])
}
