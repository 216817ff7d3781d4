//! The task that owns one server's germlines and its queue of calls.

mod making;
mod publish;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use germline_wire::call::Call;
use germline_wire::catalog::Offer;
use germline_wire::node::{Assignment, Duty, Fault, Reach};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::call::{self, Taken, Terms};
use crate::copy::Copy;
use crate::germline::Progress;
use crate::line::Line;
use crate::metrics::METRICS;
use crate::pool::Made;
use crate::queue::{Admitted, Queue, Waiter};
use crate::{Broker, search};

/// Also the longest that a taken copy goes unreported. Its replacement is then made after a short call and not during
/// it, when the two would compete for the node.
const TICK: Duration = Duration::from_millis(250);

pub type Handle = mpsc::UnboundedSender<Event>;

/// `germline` is the UID of a germline's pod, and `slot` a key in its pools.
pub enum Event {
    Assign(Box<Assignment>, oneshot::Sender<()>),
    Call(Box<Waiter>),
    Catalog(String, oneshot::Sender<Option<Offer>>),
    Germline { germline: String, progress: Progress },
    Made { germline: String, slot: String, made: Result<Made, Fault> },
    Released { germline: String, slot: String, kept: Option<Box<Copy>> },
    Diverged { germline: String, call: Box<Call>, terms: Terms, sinks: Vec<String> },
    Witness { germline: String, message: String },
}

pub struct Server {
    broker: Arc<Broker>,
    handle: Handle,
    assignment: Assignment,
    digest: String,
    reach: watch::Sender<Reach>,
    /// By the UID of the germline's pod.
    lines: BTreeMap<String, Line>,
    queue: Queue,
    /// The latest search for a witness, and when it began.
    search: Option<(AbortOnDropHandle<()>, Instant)>,
}

/// Tells the server, when dropped, that a copy's call is over.
pub struct Release {
    kept: Option<Box<Copy>>,
    handle: Handle,
    germline: String,
    slot: String,
    _tracked: TaskTrackerToken,
}

impl Release {
    /// Gives back a copy that lives on.
    pub fn keep(&mut self, copy: Option<Box<Copy>>) {
        self.kept = copy;
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        let _ = self.handle.send(Event::Released {
            germline: self.germline.clone(),
            slot: self.slot.clone(),
            kept: self.kept.take(),
        });
    }
}

impl Server {
    pub fn spawn(broker: Arc<Broker>) -> Handle {
        let (handle, events) = mpsc::unbounded_channel();
        let (assignment, digest, reach, lines, queue, search) = Default::default();
        tokio::spawn(
            Self { broker, handle: handle.clone(), assignment, digest, reach, lines, queue, search }.run(events),
        );
        handle
    }

    async fn run(mut self, mut events: mpsc::UnboundedReceiver<Event>) {
        let mut ticks = tokio::time::interval_at((Instant::now() + TICK).into(), TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let event = tokio::select! {
                event = events.recv() => event,
                _ = ticks.tick() => None,
            };
            let is_call = matches!(event, Some(Event::Call(_)));
            // Nobody waits for news of the copies in a site, and there can be hundreds a second.
            let is_routine = matches!(event, Some(Event::Call(_) | Event::Made { .. } | Event::Released { .. }))
                && self.lines.values().all(|line| line.per_pod().is_some());
            match event {
                Some(event) => self.handle(event),
                None => {
                    for line in self.lines.values_mut() {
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
                self.refill();
                if !is_routine {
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
                    tracing::warn!(server = %self.assignment.server, reason, detail = message, "a copy could not be made");
                }
                let Some(line) = self.lines.get_mut(&germline) else { return };
                line.pools.made(&slot, made);
                if line.has_new_catalog() {
                    line.review();
                    self.publish_offer();
                }
            }
            Event::Released { germline, slot, kept } => {
                _ = self.lines.entry(germline).and_modify(|line| {
                    line.pools
                        .release(&slot, kept.filter(|_| line.duty != Duty::Retire && !self.assignment.keep.is_zero()))
                })
            }
            Event::Diverged { germline, call, terms, sinks } => self.search(germline, *call, terms, sinks),
            Event::Witness { germline, message } => {
                _ = self.lines.entry(germline).and_modify(|line| line.witness = Some(message))
            }
        }
    }

    fn assign(&mut self, mut assignment: Assignment) {
        self.digest = germline_wire::digest(&assignment);
        let germlines = std::mem::take(&mut assignment.germlines);
        self.reach.send_replace(std::mem::take(&mut assignment.reach));
        self.assignment = assignment;
        let before = self.offer_terms();
        self.lines.values_mut().for_each(|line| (line.orphaned, line.duty) = (true, Duty::Retire));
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
        self.lines.values_mut().filter(|line| line.duty == Duty::Retire).for_each(|line| line.pools.retire());
        if self.offer_terms() != before {
            self.publish_offer();
        }
    }

    fn start(&self, (waiter, germline, copies): Admitted) {
        let (line, assignment, handle) = (&self.lines[&germline], &self.assignment, self.handle.clone());
        METRICS.phase(&assignment.server, "queue", waiter.since);
        let terms = Terms {
            germline: line.germline.clone().expect("it has copies"),
            policy: line.policy.clone(),
            revision: line.revision.clone(),
            timeout: assignment.timeout,
            since: waiter.since,
        };
        let take = |(slot, copy)| {
            let (handle, germline) = (handle.clone(), germline.clone());
            Taken { copy, release: Release { kept: None, handle, germline, slot, _tracked: waiter.tracked.clone() } }
        };
        let copies = copies.into_iter().map(take).collect();
        tokio::spawn(async move {
            let sinks = call::run(&waiter.call, &terms, copies, waiter.reply).await;
            if !sinks.is_empty() && waiter.call.subject.kind == germline_flow::Kind::Tool {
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
