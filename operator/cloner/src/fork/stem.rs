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
use super::program::Program;
use super::raise::{Fork, Steps};
use super::script::{self, Call, Script, Table, call};
use super::threads::{self, Thread};
use super::trace::{self, Tracer};
use super::{open, root, take, users};
use crate::cgroup::Cgroups;
use crate::error::{Result, Step};
use crate::place::Place;
use crate::renew::Renewal;
use crate::scratch;
use crate::stdio::Stdio;

/// A copy is handed its three pipes and at most three cgroups.
const MAX_HANDED: usize = 6;

pub struct Stem {
    pid: Pid,
    memory: File,
    script: Script,
    /// The lease's end of the socket on which a copy is handed descriptors, and the stem's.
    hatch: [OwnedFd; 2],
    /// Its own table: a new process, which is the first of its PID namespace.
    clone: Table,
    /// A copy's first table: what it is handed.
    receive: Table,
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
        let program = Program::loosen(pid, &memory, &mappings, &mut script, &mut make)?;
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
        root::stage(place, pid)?;

        let mut free = (1..).filter(|number| !used.contains(number));
        let handed: Vec<_> = free.by_ref().take(3 + place.pod.cgroups.doors()?.len()).collect();
        let [proc, first, second] = std::array::from_fn(|_| free.next().expect("numbers do not run out"));
        let receive = receive(&mut script);
        let (receive, leave) = (script.table(&[receive]), leave(&mut script, &handed[3..]));

        let mut settle = vec![
            call!(SYS_chroot, script.text("/..")),
            // First, so that nothing leads back to the stem's root.
            call!(SYS_chdir, root),
            call!(SYS_chdir, script.text(&folder)),
            call!(SYS_rt_sigaction, SIGCHLD, script.bytes(&on_child), 0, 8),
            call!(SYS_setsid),
            call!(SYS_open, script.text("/proc/self/ns/time_for_children"), O_RDONLY),
            call!(SYS_setns, first, CLONE_NEWTIME),
            call!(SYS_close, first),
        ];
        settle.extend(program.replace(&mut script, first));
        let stdio: Vec<_> = pipes.iter().zip(handed.iter().copied()).collect();
        settle.extend(descriptors.remake(&mut script, &stdio, [first, second])?);
        let own = handed.iter().copied().chain([proc]).chain((!used.contains(&0)).then_some(0));
        settle.extend(own.map(|number| call!(SYS_close, number)));

        let tables = |(index, thread): (usize, Thread)| {
            let (spawn, finish) = (thread.spawn(&mut script), thread.finish(&mut script));
            (thread, (index > 0).then(|| script.table(&[spawn])), script.table(&finish))
        };
        let threads = threads.into_iter().enumerate().map(tables).collect();

        let (clone, settle) = (script.table(&[call!(SYS_clone, CLONE_NEWPID)]), script.table(&settle));
        script.store(&memory)?;
        let steps = Arc::new(Steps { instruction: code, leave, proc, clocks, settle, renewal, threads });
        Ok((Self { pid, memory, script, hatch, clone, receive, steps, fault_in: None }, mappings))
    }

    /// Has later copies make these calls too.
    pub fn learn(&mut self, calls: &[Call]) -> Result<()> {
        let table = self.script.table(calls);
        self.script.store(&self.memory).map(|()| self.fault_in = Some(table.into()))
    }

    /// Does only what needs the stem, so that many copies can be raised at once.
    pub fn fork(&mut self, cgroups: &Cgroups, stdio: &Stdio) -> Result<Fork> {
        let (doors, mut tracer) = (cgroups.doors()?, Tracer::default());
        hand(
            &self.hatch,
            &stdio.process.iter().map(AsFd::as_fd).chain(doors.iter().map(AsFd::as_fd)).collect::<Vec<_>>(),
        )
        .step("hand a fork its descriptors")?;
        let child = tracer.run(self.pid, &self.clone)?;
        let pid = tracer.new_one()?;
        let mut prepare = || {
            tracer.run(pid, &self.receive)?;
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

/// A copy joins its cgroups, and only then makes what they should pay for.
fn leave(script: &mut Script, doors: &[c_int]) -> Table {
    let mut calls: Vec<_> = doors.iter().map(|door| call!(SYS_write, *door, script.text("0"), 1)).collect();
    let namespaces = CLONE_NEWCGROUP | CLONE_NEWIPC | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWTIME | CLONE_NEWUTS;
    calls.extend([call!(SYS_unshare, namespaces), call!(SYS_fsopen, script.text("proc"), 0)]);
    script.table(&calls)
}

/// Accepts the error for a capability that this kernel does not know.
fn unknown(error: crate::error::Error) -> Result<()> {
    match &error {
        crate::error::Error::System { source, .. } if source.raw_os_error() == Some(EINVAL) => Ok(()),
        _ => Err(error),
    }
}
