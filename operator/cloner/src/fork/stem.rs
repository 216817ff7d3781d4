//! Makes a stem from a restored process, writes the tables for its children, and has it fork.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use libc::*;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use rustix::process::Pid;

use super::clock::Clocks;
use super::descriptors::Descriptors;
use super::memory::{self, Mappings, PAGE};
use super::raise::{Fork, Steps};
use super::script::{self, Call, Script, Table, call};
use super::threads::{self, Thread};
use super::trace::{self, Tracer};
use super::{listeners, open, root, take, users};
use crate::error::{Result, Step};
use crate::place::Place;
use crate::pod::clone_mount;
use crate::renew::Renewal;
use crate::scratch;
use crate::stdio::Stdio;

/// A copy is handed its three pipes and at most four cgroups.
const MAX_HANDED: usize = 7;

pub struct Stem {
    pid: Pid,
    memory: File,
    script: Script,
    /// The lease's end of the socket on which a copy is handed descriptors, and the stem's.
    hatch: [OwnedFd; 2],
    /// Its own tables: it takes what a copy is handed and makes a process, the first of a PID namespace, and then closes those.
    clone: Table,
    forget: Table,
    steps: Arc<Steps>,
    fault_in: Option<Arc<Table>>,
}

impl Stem {
    /// `pipes` are the names of the process's stdin, stdout and stderr. The process never runs again.
    pub fn new(place: &Place, process: Pid, pipes: &[String]) -> Result<(Self, Mappings)> {
        let mut tracer = Tracer::default();
        let (threads, instruction) = threads::freeze(&mut tracer, process, &place.pod.cgroups)?;
        let clocks = Clocks::stop(process).step("read the server's clocks")?;
        let (mappings, descriptors) = (Mappings::survey(process)?, Descriptors::survey(process)?);
        let folder = super::path_of(process, "cwd")?;
        root::survey(Path::new(scratch::PATH), 0)?;
        // What the stem spends on its children must not count against one copy's part.
        place.pod.cgroups.lift()?;
        mappings.include().try_for_each(|call| tracer.call(process, instruction, call).map(drop))?;
        tracer.call(process, instruction, call!(SYS_clone, 0))?;
        let pid = tracer.new_one()?;

        let memory = memory::open(pid)?;
        let code = tracer.call(pid, instruction, memory::map(PAGE, PROT_READ | PROT_EXEC))?;
        let room = tracer.call(pid, instruction, memory::map(script::ROOM, PROT_READ | PROT_WRITE))?;
        let mut script = Script::new(&memory, code, room)?;
        let mut make = |call| tracer.call(pid, code, call);
        make(call!(SYS_close_range, 0, u32::MAX))?;
        make(call!(SYS_socketpair, AF_UNIX, SOCK_SEQPACKET, 0, script.words(&[0])))?;
        let handle = open(pid)?;
        let hatch = [take(&handle, 1)?, take(&handle, 0)?];
        make(call!(SYS_close, 1))?;

        let (first_receive, users) = (receive(&mut script), users::namespace(&place.pod.user)?);
        script.store(&memory)?;
        hand(&hatch, &[users.as_fd()]).step("hand the stem its user namespace")?;
        make(first_receive)?;
        make(call!(SYS_setns, 1, CLONE_NEWUSER))?;
        make(call!(SYS_unshare, CLONE_NEWNS))?;
        let renewal = Renewal::of_stem(pid)?;
        // It keeps its capabilities, but no copy can regain one.
        (0..u64::BITS).try_for_each(|capability| {
            make(call!(SYS_prctl, PR_CAPBSET_DROP, capability)).map(drop).or_else(unknown)
        })?;

        // The hatch stands at every number that the server uses, so a copy's new descriptors get none of those.
        make(call!(SYS_close_range, 1, u32::MAX))?;
        let used: BTreeSet<_> = descriptors.numbers().collect();
        used.range(1..).try_for_each(|number| make(call!(SYS_dup2, 0, *number)).map(drop))?;
        let (root, default, old) = (script.text("/"), script.words(&[0; 4]), script.words(&[0; 4]));
        script.store(&memory)?;
        // If the server ignores this signal, an ended copy's PID would be free at once.
        make(call!(SYS_rt_sigaction, SIGCHLD, default, old, 8))?;
        let mut on_child = [0; 32];
        memory.read_exact_at(&mut on_child, old).step("read the stem's memory")?;
        make(call!(SYS_chdir, root))?;
        root::stage(pid)?;
        // A copy finds its time namespace through this, and closes it before it runs.
        hand(&hatch, &[clone_mount("/proc")?.as_fd()]).step("hand the stem a /proc")?;
        let second_receive = receive(&mut script);
        script.store(&memory)?;
        make(second_receive)?;

        let mut free = (1..).filter(|number| !used.contains(number));
        let proc = free.next().expect("numbers do not run out");
        let handed: Vec<_> =
            free.by_ref().take(3 + place.pod.cgroups.doors(place.pod.user.uid.as_raw())?.len()).collect();
        let [listener, first, second] = std::array::from_fn(|_| free.next().expect("numbers do not run out"));
        let (clone, leave) = (clone(&mut script, handed[3]), leave(&mut script, &handed[4..]));
        let close = |number: &c_int| Call { may_fail: true, ..call!(SYS_close, *number) };
        let forget = script.table(&handed.iter().map(close).collect::<Vec<_>>());

        let mut settle = vec![
            call!(SYS_chroot, script.text("/..")),
            // First, so that nothing leads back to the stem's root.
            call!(SYS_chdir, root),
            call!(SYS_chdir, script.text(&folder)),
            call!(SYS_rt_sigaction, SIGCHLD, script.bytes(&on_child), 0, 8),
            call!(SYS_setsid),
            call!(SYS_openat, proc, script.text("self/ns/time_for_children"), O_RDONLY),
            call!(SYS_setns, first, CLONE_NEWTIME),
            call!(SYS_close, first),
        ];
        let stdio: Vec<_> = pipes.iter().zip(handed.iter().copied()).collect();
        settle.extend(descriptors.remake(&mut script, &stdio, [first, second])?);
        let own = handed.iter().copied().chain([proc, listener]).chain((!used.contains(&0)).then_some(0));
        settle.extend(own.map(|number| call!(SYS_close, number)));

        let tables = |(index, thread): (usize, Thread)| {
            let (spawn, finish) = (thread.spawn(&mut script), thread.finish(&mut script));
            (thread, (index > 0).then(|| script.table(&[spawn])), script.table(&finish))
        };
        let threads = threads.into_iter().enumerate().map(tables).collect();

        let settle = script.table(&settle);
        script.store(&memory)?;
        let steps = Arc::new(Steps { instruction: code, leave, listener, clocks, settle, renewal, threads });
        Ok((Self { pid, memory, script, hatch, clone, forget, steps, fault_in: None }, mappings))
    }

    /// Has later copies make these calls too.
    pub fn learn(&mut self, calls: &[Call]) -> Result<()> {
        let table = self.script.table(calls);
        self.script.store(&self.memory).map(|()| self.fault_in = Some(table.into()))
    }

    /// Does only what needs the stem, so that many copies can be raised at once.
    pub fn fork(&mut self, doors: &[File], stdio: &Stdio) -> Result<Fork> {
        let mut tracer = Tracer::default();
        hand(
            &self.hatch,
            &stdio.process.iter().map(AsFd::as_fd).chain(doors.iter().map(AsFd::as_fd)).collect::<Vec<_>>(),
        )
        .step("hand a fork its descriptors")?;
        let (child, forgotten) = (tracer.run(self.pid, &self.clone), tracer.run(self.pid, &self.forget));
        let (child, pid) = (child?, tracer.new_one()?);
        let prepare = || {
            forgotten?;
            let (handle, steps, fault_in) = (open(pid)?, self.steps.clone(), self.fault_in.clone());
            trace::park(pid, steps.instruction).step("let go of a fork")?;
            Ok(Fork { pid, child, handle, steps, fault_in })
        };
        prepare().inspect_err(|_| {
            trace::kill(pid);
            self.reap(child);
        })
    }

    /// Frees the PID of a copy that has ended.
    pub fn reap(&mut self, child: u64) {
        let _ = Tracer::default().call(self.pid, self.script.instruction, call!(SYS_wait4, child, 0, WNOHANG | __WALL));
    }
}

fn hand(hatch: &[OwnedFd; 2], descriptors: &[BorrowedFd<'_>]) -> rustix::io::Result<usize> {
    // A fork that failed may have left its own.
    let _ = rustix::net::recv(&hatch[1], &mut [0], RecvFlags::DONTWAIT);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_HANDED))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    rustix::net::sendmsg(&hatch[0], &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)
}

fn receive(script: &mut Script) -> Call {
    let space = [0; rustix::cmsg_space!(ScmRights(MAX_HANDED))];
    let (byte, control) = (script.bytes(&[0]), script.bytes(&space));
    // struct msghdr: no name, one struct iovec, the room for descriptors, and flags.
    let message = [0, 0, script.words(&[byte, 1]), 1, control, space.len() as u64, 0];
    call!(SYS_recvmsg, 0, script.words(&message), MSG_DONTWAIT)
}

fn clone(script: &mut Script, cgroup: c_int) -> Table {
    const INTO_CGROUP: u64 = 1 << 33;
    // struct clone_args, whose last field is the cgroup.
    let arguments = [CLONE_NEWPID as u64 | INTO_CGROUP, 0, 0, 0, 0, 0, 0, 0, 0, 0, cgroup as u64];
    let calls = [receive(script), call!(SYS_clone3, script.words(&arguments), size_of_val(&arguments))];
    script.table(&calls)
}

/// A copy joins its cgroups, and only then makes what they should pay for.
fn leave(script: &mut Script, doors: &[c_int]) -> Table {
    let mut calls: Vec<_> = doors.iter().map(|door| call!(SYS_write, *door, script.text("0"), 1)).collect();
    let namespaces = CLONE_NEWCGROUP | CLONE_NEWIPC | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWTIME | CLONE_NEWUTS;
    let filter = listeners::filter();
    let program = [filter.len() as u64 / 8, script.bytes(&filter)];
    calls.extend([call!(SYS_unshare, namespaces), listeners::install(script.words(&program))]);
    script.table(&calls)
}

/// Accepts the error for a capability that this kernel does not know.
fn unknown(error: crate::error::Error) -> Result<()> {
    match &error {
        crate::error::Error::System { source, .. } if source.raw_os_error() == Some(EINVAL) => Ok(()),
        _ => Err(error),
    }
}
