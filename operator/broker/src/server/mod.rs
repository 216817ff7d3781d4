//! The task that owns one server's germlines and its queue of calls.

pub mod controller_connections;
mod making;
mod publish;
mod witness_search;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

use germline_protocol::call::Call;
use germline_protocol::catalog::Catalog;
use germline_protocol::fault::Fault;
use germline_protocol::node::{Assignment, DesiredState, NetworkAccess};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::Broker;
use crate::call::run::{self as call, Taken, Terms};
use crate::germline::build::Progress;
use crate::metrics::METRICS;
use crate::pool::copy::Copy;
use crate::pool::known_callers::Keepers;
use crate::pool::queue::{Admitted, Queue, Waiter};
use crate::pool::revision::Line;
use crate::pool::shutdown::Ending;
use crate::pool::slots::Made;
use crate::scheduler::Scheduler;
use crate::server::witness_search as search;

/// Also the longest that a taken copy goes unreported. Its replacement is then made after a short call and not during
/// it, when the two would compete for the node.
const TICK: Duration = Duration::from_millis(250);

pub type Handle = mpsc::UnboundedSender<Event>;

/// `germline` is the UID of a germline's pod, and `slot` a key in its pools.
pub enum Event {
    Assign(Box<Assignment>, oneshot::Sender<()>),
    Call(Box<Waiter>),
    Catalog(String, oneshot::Sender<Option<Catalog>>),
    Germline { germline: String, progress: Progress },
    Made { germline: String, slot: String, made: Result<Made, Fault> },
    Lingers { germline: String, slot: String },
    Released { germline: String, slot: String, kept: Option<Box<Copy>>, ending: Ending },
    Diverged { germline: String, call: Box<Call>, terms: Terms, sinks: Vec<String> },
    Witness { germline: String, message: String },
}

pub struct Server {
    broker: Arc<Broker>,
    handle: Handle,
    assignment: Assignment,
    digest: String,
    reach: watch::Sender<NetworkAccess>,
    /// By the UID of the germline's pod.
    lines: BTreeMap<String, Line>,
    queue: Queue,
    turns: Arc<Scheduler>,
    keepers: Keepers,
    /// How many copies have been killed at work after their answer.
    killed: u64,
    /// The latest search for a witness, and when it began.
    search: Option<(AbortOnDropHandle<()>, Instant)>,
}

/// Tells the server, when dropped, that a copy's call is over.
pub struct Release {
    /// A copy that lives on.
    pub kept: Option<Box<Copy>>,
    pub ending: Ending,
    handle: Handle,
    germline: String,
    slot: String,
    _tracked: TaskTrackerToken,
}

impl Release {
    /// Says that the copy has answered, and is in its grace.
    pub fn linger(&self) {
        let _ = self.handle.send(Event::Lingers { germline: self.germline.clone(), slot: self.slot.clone() });
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        let _ = self.handle.send(Event::Released {
            germline: self.germline.clone(),
            slot: self.slot.clone(),
            kept: self.kept.take(),
            ending: self.ending,
        });
    }
}

impl Server {
    pub fn spawn(broker: Arc<Broker>) -> Handle {
        let (handle, events) = mpsc::unbounded_channel();
        let (assignment, digest, reach, lines, queue, turns, keepers, killed, search) = Default::default();
        tokio::spawn(
            Self {
                broker,
                handle: handle.clone(),
                assignment,
                digest,
                reach,
                lines,
                queue,
                turns,
                keepers,
                killed,
                search,
            }
            .run(events),
        );
        handle
    }

    async fn run(mut self, mut events: mpsc::UnboundedReceiver<Event>) {
        let mut ticks = tokio::time::interval_at(Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let event = tokio::select! {
                event = events.recv() => event,
                _ = ticks.tick() => None,
            };
            let is_call = matches!(event, Some(Event::Call(_)));
            let pool = match &event {
                Some(
                    Event::Made { germline, slot, .. }
                    | Event::Lingers { germline, slot }
                    | Event::Released { germline, slot, .. },
                ) => self.lines.get(germline).and_then(|line| line.pools.pool_of(slot)),
                _ => None,
            };
            match event {
                Some(event) => self.handle(event),
                None => {
                    for line in self.lines.values_mut() {
                        if self.broker.calls.is_closed() {
                            line.pools.retire_kept();
                        }
                        self.killed += line.pools.collect_saves();
                        line.pools.tick(self.assignment.warm, self.assignment.keep);
                        line.pools.trim(self.assignment.max.unwrap_or(u32::MAX));
                    }
                }
            }
            self.lines.retain(|_, line| !line.orphaned || !line.pools.is_idle());
            for line in self.lines.values_mut().filter(|line| line.policy.sole.is_some()) {
                line.pools.hold_to(&line.policy);
            }
            // For good: the controller may have given the lead to another node, and will say so if it has not.
            if self.assignment.leads && !self.broker.controller.is_recent() {
                (self.assignment.leads, self.digest) = Default::default();
            }
            for admitted in self.queue.dispatch(&mut self.lines, &self.assignment, &self.broker) {
                self.start(admitted);
            }
            if self.lines.is_empty() && self.leave(&events) {
                return;
            }
            if !is_call || !self.queue.is_empty() {
                self.refill(pool.as_deref());
                // Nobody waits for news of the copies in a site, and there can be hundreds a second. And a copy knows when it
                // was made, so one pool's news must not set the time at which another is refilled.
                let can_wait =
                    |line: &Line| line.per_pod().is_some() || (line.has_several_views() && self.queue.is_empty());
                if !((is_call || pool.is_some()) && self.lines.values().all(can_wait)) {
                    self.publish();
                }
            }
        }
    }

    /// Forgets the server, unless an event is on its way. Others send only while they hold the same lock.
    fn leave(&self, events: &mpsc::UnboundedReceiver<Event>) -> bool {
        let (id, mut servers) = (&self.assignment.server, self.broker.servers.lock());
        if events.is_empty() {
            servers.remove(id);
            self.broker.reports.set(id, None);
            METRICS.forget(id);
        }
        events.is_empty()
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Assign(assignment, done) => {
                self.assign(*assignment);
                let _ = done.send(());
            }
            Event::Call(waiter) => self.queue.push(*waiter),
            Event::Catalog(germline, tell) => _ = tell.send(self.lines.get(&germline).and_then(Line::public_catalog)),
            Event::Germline { germline, progress } => {
                self.lines.entry(germline).and_modify(|line| line.progress(progress));
                self.publish_offer();
            }
            Event::Made { germline, slot, made } => {
                if let Err(Fault { reason, message, .. }) = &made {
                    tracing::warn!(server = %self.assignment.server, %reason, detail = message, "a copy could not be made");
                }
                let Some(line) = self.lines.get_mut(&germline) else { return };
                line.pools.made(&slot, made);
                if line.has_new_catalog() {
                    line.review();
                    self.publish_offer();
                }
            }
            Event::Lingers { germline, slot } => {
                _ = self.lines.entry(germline).and_modify(|line| line.pools.linger(&slot))
            }
            Event::Released { germline, slot, kept, ending } => {
                self.killed += u64::from(ending == Ending::Killed);
                let Some(line) = self.lines.get_mut(&germline) else { return };
                line.pools.release(&slot, kept, line.duty != DesiredState::Retire && !self.assignment.keep.is_zero());
            }
            Event::Diverged { germline, call, terms, sinks } => self.search(germline, *call, terms, sinks),
            Event::Witness { germline, message } => {
                _ = self.lines.entry(germline).and_modify(|line| line.witness = Some(message))
            }
        }
    }

    fn assign(&mut self, mut assignment: Assignment) {
        self.digest = germline_protocol::digest(&assignment);
        let germlines = std::mem::take(&mut assignment.germlines);
        self.keepers.are_incomplete |= !assignment.is_alone || (assignment.has_served && self.lines.is_empty());
        let mut reach = std::mem::take(&mut assignment.reach);
        // The calls of a germline that has gone, as with its server, keep the network that they began with.
        let has_gone = |uid: &String| germlines.iter().all(|germline| germline.pod.uid != *uid);
        if self.lines.iter().any(|(uid, line)| has_gone(uid) && !line.pools.is_idle()) {
            let old = self.reach.borrow().clone();
            let routes = old.routes.clone().into_iter().chain(std::mem::take(&mut reach.routes)).collect();
            reach = NetworkAccess { routes, ..if germlines.is_empty() { old } else { reach } };
        }
        self.reach.send_replace(reach);
        self.assignment = assignment;
        let before = self.offer_terms();
        self.lines.values_mut().for_each(|line| (line.orphaned, line.duty) = (true, DesiredState::Retire));
        for assigned in germlines {
            let uid = assigned.pod.uid.clone();
            let mut line = self.lines.remove(&uid).unwrap_or_else(|| self.raise(&assigned));
            (line.orphaned, line.duty) = (false, assigned.duty);
            line.set_policy(assigned.policy);
            let mut pools = std::mem::take(&mut line.pools);
            pools.assign(&assigned.copies, |pod| self.make(&uid, &line, pod));
            line.pools = pools;
            self.lines.insert(uid, line);
        }
        self.lines.values_mut().filter(|line| line.duty == DesiredState::Retire).for_each(|line| line.pools.retire());
        if self.offer_terms() != before {
            self.publish_offer();
        }
    }

    fn start(&mut self, (waiter, germline, copies): Admitted) {
        let (line, assignment, handle) = (&self.lines[&germline], &self.assignment, self.handle.clone());
        let keeper = line.keeper(&waiter.call).filter(|_| copies.iter().any(|(_, copy)| copy.grace.is_none()));
        METRICS.phase(&assignment.server, "queue", waiter.since);
        let terms = Terms {
            germline: line.germline.clone().expect("it has copies"),
            policy: line.policy.clone(),
            revision: line.revision.clone(),
            timeout: assignment.timeout,
            since: waiter.since,
            note: keeper.and_then(|identity| self.keepers.begin(identity)),
        };
        let take = |(slot, copy)| {
            let (handle, germline) = (handle.clone(), germline.clone());
            Taken {
                copy,
                release: Release {
                    kept: None,
                    ending: Ending::Finished,
                    handle,
                    germline,
                    slot,
                    _tracked: waiter.tracked.clone(),
                },
            }
        };
        let copies = copies.into_iter().map(take).collect();
        tokio::spawn(async move {
            let sinks = call::run(&waiter.call, &terms, copies, waiter.reply).await;
            if !sinks.is_empty() && waiter.call.subject.kind == germline_flow::CatalogKind::Tool {
                let _ = handle.send(Event::Diverged { germline, call: Box::new(waiter.call), terms, sinks });
            }
        });
    }

    /// Starts a search, if the server wants one, has no proof yet, and had none lately.
    fn search(&mut self, germline: String, call: Call, terms: Terms, sinks: Vec<String>) {
        let rested = |interval| {
            self.search.as_ref().is_none_or(|(task, began)| task.is_finished() && began.elapsed() >= interval)
        };
        if self.assignment.search_interval.is_some_and(rested)
            && self.lines.get(&germline).is_some_and(|line| line.witness.is_none())
        {
            let (broker, handle) = (self.broker.clone(), self.handle.clone());
            let task = tokio::spawn(async move {
                if let Some(message) = search::search(broker, call, terms, sinks).await {
                    let _ = handle.send(Event::Witness { germline, message });
                }
            });
            self.search = Some((AbortOnDropHandle::new(task), Instant::now()));
        }
    }
}
