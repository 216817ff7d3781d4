//! Turns a new child of the stem into a copy. None of the server's code runs until the last step.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::process::Pid;

use super::clock::Clocks;
use super::script::Table;
use super::threads::Thread;
use super::trace::{self, Tracer};
use super::{root, take};
use crate::cgroup::Cgroups;
use crate::error::{Result, Step};
use crate::network;
use crate::place::Place;
use crate::pod::within;
use crate::renew::Renewal;
use crate::supervisor::Supervisor;

/// What is the same for all children of a stem, in the order of its use.
pub struct Steps {
    pub instruction: u64,
    /// Cgroups, namespaces and the supervisor's filter.
    pub leave: Table,
    /// The descriptor that `leave` opens for the supervisor.
    pub listener: i32,
    pub clocks: Clocks,
    /// Root, clocks and descriptors.
    pub settle: Table,
    pub renewal: Renewal,
    /// Each with the table with which the first thread makes it, and its own.
    pub threads: Vec<(Thread, Option<Table>, Table)>,
}

pub struct Fork {
    pub pid: Pid,
    /// Its PID as the stem, its parent, knows it.
    pub child: u64,
    pub handle: OwnedFd,
    pub steps: Arc<Steps>,
    pub fault_in: Option<Arc<Table>>,
}

impl Fork {
    /// Leaves the copy frozen, and gives its network namespace. If this fails, the fork is dead.
    pub fn raise(&self, place: &Place, cgroups: &Cgroups) -> Result<(OwnedFd, Supervisor)> {
        self.try_to_raise(place, cgroups).inspect_err(|_| trace::kill(self.pid))
    }

    fn try_to_raise(&self, place: &Place, cgroups: &Cgroups) -> Result<(OwnedFd, Supervisor)> {
        let (pid, steps, mut tracer) = (self.pid, &self.steps, Tracer::default());
        tracer.stop(pid).and_then(|_| trace::master(pid)).step("take over a fork")?;
        tracer.run(pid, &steps.leave)?;
        let listener = take(&self.handle, steps.listener)?;
        root::build(place, pid)?;
        let network = File::open(format!("/proc/{pid}/ns/net")).step("open the fork's network namespace")?.into();
        within("net", &network, network::loopback_up)?;
        steps.clocks.resume(pid).step("set the fork's clocks")?;
        [&steps.settle]
            .into_iter()
            .chain(self.fault_in.as_deref())
            .try_for_each(|table| tracer.run(pid, table).map(drop))?;
        steps.renewal.reseed(pid)?;

        let mut ids = vec![pid];
        for spawn in steps.threads.iter().filter_map(|(_, spawn, _)| spawn.as_ref()) {
            tracer.run(pid, spawn)?;
            ids.push(tracer.new_one()?);
        }
        for (id, (thread, _, finish)) in ids.iter().zip(&steps.threads) {
            tracer.run(*id, finish)?;
            thread.rseq().map(|call| tracer.call(*id, steps.instruction, call)).transpose()?;
            thread.state.give(*id).step("restore a thread")?;
        }
        let supervisor = Supervisor::start(vec![listener], pid)?;
        cgroups.freeze(true)?;
        // The first thread is the last, so that it is still traced if this fails.
        ids.iter()
            .rev()
            .try_for_each(|id| trace::release(*id))
            .step("let go of the fork")
            .map(|()| (network, supervisor))
    }
}
