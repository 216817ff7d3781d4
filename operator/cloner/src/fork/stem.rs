//! Makes a stem from a restored process, and copies from the stem.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use libc::*;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use super::descriptors::Descriptors;
use super::memory::{self, Mappings, PAGE};
use super::program::Program;
use super::script::{self, Call, Script, Table, call};
use super::threads::{self, Thread};
use super::trace::{self, Tracer};
use super::{refuse, root};
use crate::cgroup::Cgroups;
use crate::error::{Result, Step};
use crate::place::Place;
use crate::pod::{User, within};
use crate::stdio::Stdio;
use crate::{mounts, network};

/// A copy is handed its three pipes and at most three cgroups.
const MAX_HANDED: usize = 6;

pub struct Stem<'a> {
    place: &'a Place,
    pid: Pid,
    tracer: Tracer,
    memory: File,
    script: Script,
    /// The lease's end of the socket on which a copy is handed descriptors, and the stem's.
    hatch: [OwnedFd; 2],
    frozen_at: Instant,
    /// The stem's table: a new process, which is the first of its PID namespace.
    clone: Table,
    /// A copy's tables, in order: cgroups and namespaces, then root, clock and descriptors, then pages.
    leave: Table,
    settle: Table,
    fault_in: Option<Table>,
    /// The descriptor of its `/proc` to be, after `leave`.
    proc: c_int,
    /// Each with the table with which the first thread makes it, and its own.
    threads: Vec<(Thread, Option<Table>, Table)>,
}

/// A copy that runs.
pub struct Fork {
    pub pid: Pid,
    /// Its PID as the stem, its parent, knows it.
    pub child: u64,
    pub handle: OwnedFd,
    pub network: OwnedFd,
}

impl<'a> Stem<'a> {
    /// `pipes` are the names of the process's stdin, stdout and stderr. The process never runs again.
    pub fn new(place: &'a Place, process: Pid, pipes: &[String]) -> Result<(Self, Mappings)> {
        let mut tracer = Tracer::default();
        let (threads, instruction) = threads::freeze(&mut tracer, process, &place.pod.cgroups)?;
        let (frozen_at, mappings, descriptors) =
            (Instant::now(), Mappings::survey(process)?, Descriptors::survey(process)?);
        let folder = fs::read_link(format!("/proc/{process}/cwd")).step("find the server's working folder")?;
        // What the stem spends on its children must not count against one copy's part.
        place.pod.cgroups.lift()?;
        mappings.include().try_for_each(|call| tracer.call(process, instruction, call).map(drop))?;
        if let Err(error) = tracer.call(process, instruction, call!(SYS_clone, CLONE_NEWUSER | CLONE_NEWNS)) {
            return refuse(format!("may not make a user namespace on this node: {error}"));
        }
        let pid = tracer.cloned.take().ok_or(io::ErrorKind::NotFound).step("find the stem")?;
        map_ids(pid, &place.pod.user).step("map the stem's user")?;

        let memory = memory::open(pid)?;
        let code = tracer.call(pid, instruction, memory::map(PAGE, PROT_READ | PROT_EXEC))?;
        let room = tracer.call(pid, instruction, memory::map(script::ROOM, PROT_READ | PROT_WRITE))?;
        let mut script = Script::new(&memory, code, room)?;
        let mut make = |call| tracer.call(pid, code, call);
        let program = Program::loosen(pid, &memory, &mappings, &mut script, &mut make)?;
        mappings.expire_generators(pid, &memory)?;
        // It keeps its capabilities, but no copy can regain one.
        (0..u64::BITS).try_for_each(|capability| {
            make(call!(SYS_prctl, PR_CAPBSET_DROP, capability)).map(drop).or_else(unknown)
        })?;

        // The hatch stands at every number that the server uses, so a copy's new descriptors get none of those.
        make(call!(SYS_close_range, 0, u32::MAX))?;
        make(call!(SYS_socketpair, AF_UNIX, SOCK_SEQPACKET, 0, script.words(&[0])))?;
        let handle = open(pid)?;
        let hatch = [take(&handle, 1)?, take(&handle, 0)?];
        make(call!(SYS_close, 1))?;
        let used: BTreeSet<_> = descriptors.numbers().collect();
        used.range(1..).try_for_each(|number| make(call!(SYS_dup2, 0, *number)).map(drop))?;
        let root = script.text("/");
        script.store(&memory)?;
        make(call!(SYS_chdir, root))?;
        root::stage(place, pid)?;

        let mut free = (1..).filter(|number| !used.contains(number));
        let handed: Vec<_> = free.by_ref().take(3 + place.pod.cgroups.doors()?.len()).collect();
        let [proc, first, second] = std::array::from_fn(|_| free.next().expect("numbers do not run out"));
        let leave = leave(&mut script, &handed[3..]);

        let mut settle = vec![
            call!(SYS_chroot, script.text("/..")),
            call!(SYS_chdir, script.text(&folder)),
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
        // With no signal at its end, a child stays until it is reaped, whatever the server did to SIGCHLD.
        let (clone, settle) = (script.table(&[call!(SYS_clone, CLONE_NEWPID)]), script.table(&settle));
        script.store(&memory)?;
        let stem = Self {
            place,
            pid,
            tracer,
            memory,
            script,
            hatch,
            frozen_at,
            clone,
            leave,
            settle,
            fault_in: None,
            proc,
            threads,
        };
        Ok((stem, mappings))
    }

    /// Has later copies make these calls too.
    pub fn learn(&mut self, calls: &[Call]) -> Result<()> {
        let table = self.script.table(calls);
        self.script.store(&self.memory).map(|()| self.fault_in = Some(table))
    }

    pub fn fork(&mut self, cgroups: &Cgroups, stdio: &Stdio) -> Result<Fork> {
        let doors = cgroups.doors()?;
        self.hand(&stdio.process.iter().map(AsFd::as_fd).chain(doors.iter().map(AsFd::as_fd)).collect::<Vec<_>>())
            .step("hand a fork its descriptors")?;
        self.tracer.forget();
        let child = self.tracer.run(self.pid, &self.clone)?;
        let pid = self.tracer.cloned.take().ok_or(io::ErrorKind::NotFound).step("find the fork")?;
        self.raise(pid, child).inspect_err(|_| {
            trace::kill(pid);
            self.reap(child);
        })
    }

    /// Frees the PID of a copy that has ended.
    pub fn reap(&mut self, child: u64) {
        let _ = self.tracer.call(self.pid, self.script.instruction, call!(SYS_wait4, child, 0, WNOHANG | __WALL));
    }

    fn hand(&self, descriptors: &[BorrowedFd<'_>]) -> rustix::io::Result<usize> {
        // A fork that failed may have left its own.
        let _ = rustix::net::recv(&self.hatch[1], &mut [0], RecvFlags::DONTWAIT);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_HANDED))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(descriptors));
        rustix::net::sendmsg(&self.hatch[0], &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)
    }

    /// Turns a new child of the stem into a copy. None of the server's code runs until the last step.
    fn raise(&mut self, pid: Pid, child: u64) -> Result<Fork> {
        let handle = open(pid)?;
        self.tracer.run(pid, &self.leave)?;
        root::build(self.place, pid, &mounts::proc(&take(&handle, self.proc)?)?)?;
        let network = File::open(format!("/proc/{pid}/ns/net")).step("open the fork's network namespace")?.into();
        within("net", &network, network::loopback_up)?;
        // Its clock goes on from the freeze. Otherwise every timer that came due since would fire in every copy.
        let behind = -(self.frozen_at.elapsed().as_nanos() as i64);
        let offset = format!("{} {}", behind.div_euclid(1_000_000_000), behind.rem_euclid(1_000_000_000));
        fs::write(format!("/proc/{pid}/timens_offsets"), format!("monotonic {offset}\nboottime {offset}\n"))
            .step("set the fork's clock")?;
        [&self.settle].into_iter().chain(&self.fault_in).try_for_each(|table| self.tracer.run(pid, table).map(drop))?;

        let mut ids = vec![pid];
        for spawn in self.threads.iter().filter_map(|(_, spawn, _)| spawn.as_ref()) {
            self.tracer.run(pid, spawn)?;
            ids.push(self.tracer.cloned.take().ok_or(io::ErrorKind::NotFound).step("find the fork's thread")?);
        }
        for (id, (thread, _, finish)) in ids.iter().zip(&self.threads) {
            self.tracer.run(*id, finish)?;
            thread.rseq().map(|call| self.tracer.call(*id, self.script.instruction, call)).transpose()?;
            thread.state.give(*id).step("restore a thread")?;
        }
        // The first thread is the last, so that it is still traced if this fails.
        ids.iter().rev().try_for_each(|id| trace::release(*id)).step("let the fork run")?;
        Ok(Fork { pid, child, handle, network })
    }
}

/// A copy's first table. It takes what it is handed, joins its cgroups, and only then makes what they should pay for.
fn leave(script: &mut Script, doors: &[c_int]) -> Table {
    let space = [0; rustix::cmsg_space!(ScmRights(MAX_HANDED))];
    let (byte, control) = (script.bytes(&[0]), script.bytes(&space));
    // struct msghdr: no name, one struct iovec, the room for descriptors, and flags.
    let message = [0, 0, script.words(&[byte, 1]), 1, control, space.len() as u64, 0];
    let mut calls = vec![call!(SYS_recvmsg, 0, script.words(&message), MSG_DONTWAIT)];
    calls.extend(doors.iter().map(|door| call!(SYS_write, *door, script.text("0"), 1)));
    let namespaces = CLONE_NEWCGROUP | CLONE_NEWIPC | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWTIME | CLONE_NEWUTS;
    calls.extend([call!(SYS_unshare, namespaces), call!(SYS_fsopen, script.text("proc"), 0)]);
    script.table(&calls)
}

/// Only the pod's own ids exist in the stem's user namespace, so its capabilities reach nothing of anyone else's.
fn map_ids(stem: Pid, user: &User) -> io::Result<()> {
    let line = |id: u32| format!("{id} {id} 1\n");
    let groups: BTreeSet<_> = user.groups.iter().chain([&user.gid]).map(|group| group.as_raw()).collect();
    fs::write(format!("/proc/{stem}/setgroups"), "deny")?;
    fs::write(format!("/proc/{stem}/uid_map"), line(user.uid.as_raw()))?;
    fs::write(format!("/proc/{stem}/gid_map"), groups.into_iter().map(line).collect::<String>())
}

/// Accepts the error for a capability that this kernel does not know.
fn unknown(error: crate::error::Error) -> Result<()> {
    match &error {
        crate::error::Error::System { source, .. } if source.raw_os_error() == Some(EINVAL) => Ok(()),
        _ => Err(error),
    }
}

fn open(process: Pid) -> Result<OwnedFd> {
    rustix::process::pidfd_open(process, PidfdFlags::empty()).step("open a fork's process")
}

fn take(process: &OwnedFd, number: c_int) -> Result<OwnedFd> {
    rustix::process::pidfd_getfd(process, number, PidfdGetfdFlags::empty()).step("take a fork's descriptor")
}
