//! A process's threads, which a fork leaves behind: stopped and saved once, and made again in each copy.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use libc::*;
use rustix::process::Pid;

use super::script::{Call, Script, call};
use super::trace::{self, State, Tracer};
use super::{memory, refuse};
use crate::cgroup::Cgroups;
use crate::error::{Result, Step};

const MAX_THREADS: usize = 256;
pub const SYSCALL: [u8; 2] = [0x0f, 0x05];
/// What the kernel leaves in an interrupted call that it will make again: ERESTARTSYS and its kin.
const RESTARTS: [i64; 4] = [-512, -513, -514, -516];
const RSEQ_UNREGISTER: u64 = 1;
const CAPABILITY_VERSION_3: u64 = 0x2008_0522;

pub struct Thread {
    pub state: State,
    /// In the process's own PID namespace.
    id: u64,
    name: String,
    rseq: ptrace_rseq_configuration,
    robust_list: u64,
    cleared_at_exit: u64,
    signal_stack: [u64; 3],
}

/// Stops the process for good. Gives its threads, the first one first, and the address of a `syscall` instruction.
pub fn freeze(tracer: &mut Tracer, process: Pid, cgroups: &Cgroups) -> Result<(Vec<Thread>, u64)> {
    let ids = stop_all(tracer, process, cgroups)?;
    let states =
        ids.iter().map(|id| State::take(*id)).collect::<io::Result<Vec<_>>>().step("read the server's threads")?;
    let memory = memory::open(process)?;
    let mut waiting =
        states.iter().filter(|state| state.registers.orig_rax as i64 >= 0).map(|state| state.registers.rip - 2);
    let Some(instruction) = waiting.find(|address| read(&memory, *address).is_ok_and(|word: [u8; 2]| word == SYSCALL))
    else {
        return refuse("never waits in a system call");
    };

    let page = tracer.call(process, instruction, memory::map(memory::PAGE, PROT_READ | PROT_WRITE))?;
    let mut ask = |id, call| {
        tracer.call(id, instruction, call)?;
        let bytes: [u8; 32] = read(&memory, page).step("read the server's memory")?;
        Ok(std::array::from_fn::<_, 4, _>(|index| u64::from_ne_bytes(bytes.as_chunks().0[index])))
    };
    let mut threads = Vec::new();
    for (id, mut state) in ids.into_iter().zip(states) {
        let rseq = trace::rseq(id).step("read a thread's rseq area")?;
        if rseq.rseq_abi_pointer != 0 {
            // Through it the kernel would jump to the server's code.
            ask(id, call!(SYS_rseq, rseq.rseq_abi_pointer, rseq.rseq_abi_size, RSEQ_UNREGISTER, rseq.signature))?;
        }
        let [robust_list, ..] = ask(id, call!(SYS_get_robust_list, 0, page, page + 8))?;
        let [cleared_at_exit, ..] = ask(id, call!(SYS_prctl, PR_GET_TID_ADDRESS, page))?;
        let [start, flags, size, _] = ask(id, call!(SYS_sigaltstack, 0, page))?;
        let signal_stack = [start, u64::from(flags as u32 & !(SS_ONSTACK as u32)), size];
        let status = fs::read(format!("/proc/{id}/status")).step("read a thread's status")?;
        let status = String::from_utf8_lossy(&status);
        let field = |name| crate::texts::field(&status, name)?.rsplit('\t').next();
        let Some((name, id)) = field("Name:").zip(field("NSpid:").and_then(|id| id.parse().ok())) else {
            return refuse("has a thread with no name or id");
        };
        rewind(&mut state.registers);
        threads.push(Thread { state, id, name: name.into(), rseq, robust_list, cleared_at_exit, signal_stack });
    }
    let mut has_timer = !fs::read(format!("/proc/{process}/timers")).step("list the server's timers")?.is_empty();
    for timer in [ITIMER_REAL, ITIMER_VIRTUAL, ITIMER_PROF] {
        has_timer |= ask(process, call!(SYS_getitimer, timer, page))? != [0; 4];
    }
    if has_timer { refuse("has a timer that sends a signal") } else { Ok((threads, instruction)) }
}

fn read<const N: usize>(memory: &File, address: u64) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    memory.read_exact_at(&mut bytes, address).map(|()| bytes)
}

fn stop_all(tracer: &mut Tracer, process: Pid, cgroups: &Cgroups) -> Result<Vec<Pid>> {
    let list = || -> Vec<_> {
        let entries = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
        entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)).collect()
    };
    // Work that is under way would be finished by every copy.
    let runs = |id| super::stat(id).is_ok_and(|fields| fields[0] == "R");
    let mut calm = 0;
    for _ in 0..200 {
        calm = if list().into_iter().any(runs) { 0 } else { calm + 1 };
        if calm == 3 {
            break;
        }
        std::thread::sleep(Duration::from_millis(10));
    }

    let mut stopped = Vec::new();
    for _ in 0..50 {
        for id in list() {
            if !stopped.contains(&id) && tracer.stop(id).step("stop the server's threads")? {
                stopped.push(id);
            }
        }
        if stopped.len() > MAX_THREADS {
            return refuse(format!("has more than {MAX_THREADS} threads"));
        } else if stopped.first() != Some(&process) {
            return refuse("has ended its first thread, or cannot be traced");
        } else if cgroups.tasks()? == stopped.len() {
            // A list can miss a process that keeps forking. This count cannot, so nothing of the server runs now.
            return Ok(stopped);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    refuse("has child processes")
}

/// Makes a thread that was stopped in a system call begin it again.
pub fn rewind(registers: &mut user_regs_struct) {
    let (number, result) = (registers.orig_rax as i64, registers.rax as i64);
    let is_epoll = [SYS_epoll_wait, SYS_epoll_pwait, SYS_epoll_pwait2].contains(&number);
    if number >= 0 && (RESTARTS.contains(&result) || (is_epoll && result == -i64::from(EINTR))) {
        (registers.rax, registers.rip) = (registers.orig_rax, registers.rip - 2);
    }
    registers.orig_rax = u64::MAX;
}

impl Thread {
    /// The call with which a copy's first thread makes this one.
    pub fn spawn(&self, script: &mut Script) -> Call {
        let flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM;
        // struct clone_args, up to `set_tid` and its length.
        let arguments = [flags as u64, 0, 0, 0, 0, 0, 0, 0, script.words(&[self.id]), 1];
        call!(SYS_clone3, script.words(&arguments), size_of_val(&arguments))
    }

    /// The last calls of this thread in a copy. They leave it with no capability.
    pub fn finish(&self, script: &mut Script) -> Vec<Call> {
        vec![
            call!(SYS_capset, script.words(&[CAPABILITY_VERSION_3]), script.words(&[0; 3])),
            call!(SYS_set_tid_address, self.cleared_at_exit),
            call!(SYS_set_robust_list, self.robust_list, 3 * 8),
            call!(SYS_sigaltstack, script.words(&self.signal_stack)),
            call!(SYS_prctl, PR_SET_NAME, script.text(&self.name)),
        ]
    }

    /// The call after which the thread could be diverted, so that only [`Tracer::call`] may make it.
    pub fn rseq(&self) -> Option<Call> {
        let area = &self.rseq;
        (area.rseq_abi_pointer != 0)
            .then(|| call!(SYS_rseq, area.rseq_abi_pointer, area.rseq_abi_size, 0, area.signature))
    }
}
