//! The pause process: the only process that the kubelet starts in a server's pod. It keeps the pod running, so that the
//! cloner can place copies in it.
//!
//! On SIGTERM it waits until the cloner has no copy in the pod, so that an eviction interrupts no call. The cloner holds
//! a shared lock on the pod's volume until then. A PodDisruptionBudget could do the same, but would block the cluster
//! autoscaler.
//!
//! The binary is delivered in a ConfigMap and must start without a loader or libc, so it is five system calls in
//! assembly. PID 1 never receives a signal that has its default action, so it blocks SIGTERM and then waits for it.
//!
//! The cloner compares each pod's binary with its own, byte for byte. Any change to the program, even to the section's
//! name, makes it refuse the pods of another release.

#![no_main]
#![allow(unsafe_code)]

macro_rules! program {
    ($($line:literal),+ $(,)?) => {
        std::arch::global_asm!(
            ".section .hold, \"ax\"",
            ".globl _start",
            "_start:",
            $($line),+,
            "3: .asciz \"/.germline\"",
            term = const 1 << (libc::SIGTERM - 1),
            block = const libc::SIG_BLOCK,
            mask = const libc::SYS_rt_sigprocmask,
            wait = const libc::SYS_rt_sigtimedwait,
            open = const libc::SYS_openat,
            lock = const libc::SYS_flock,
            exclusive = const libc::LOCK_EX,
            exit = const libc::SYS_exit_group,
        );
    };
}

// rt_sigprocmask(SIG_BLOCK, &set, NULL, 8); while (rt_sigtimedwait(&set, NULL, NULL, 8) < 0);
// flock(openat(0, "/.germline", O_RDONLY), LOCK_EX); exit_group(0);
#[cfg(target_arch = "x86_64")]
program! {
    "push {term}; mov edx, 0; mov r10d, 8",
    "mov edi, {block}; mov rsi, rsp; mov eax, {mask}; syscall",
    "2: mov rdi, rsp; mov esi, 0; mov eax, {wait}; syscall; test eax, eax; js 2b",
    "mov edi, 0; lea rsi, [rip + 3f]; mov eax, {open}; syscall",
    "mov edi, eax; mov esi, {exclusive}; mov eax, {lock}; syscall",
    "mov edi, 0; mov eax, {exit}; syscall",
}

#[cfg(target_arch = "aarch64")]
program! {
    "mov x0, {term}; str x0, [sp, -16]!; mov x2, 0; mov x3, 8",
    "mov x0, {block}; mov x1, sp; mov x8, {mask}; svc 0",
    "2: mov x0, sp; mov x1, 0; mov x8, {wait}; svc 0; tbnz x0, 63, 2b",
    "mov x0, 0; adr x1, 3f; mov x8, {open}; svc 0",
    "mov x1, {exclusive}; mov x8, {lock}; svc 0",
    "mov x0, 0; mov x8, {exit}; svc 0",
}
