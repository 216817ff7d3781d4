//! The task that owns one server's germlines and its queue of calls.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use germline_wire::call::Call;
use germline_wire::catalog::Offer;
use germline_wire::node::{self, Assignment, Duty, Fault, PoolName, Reach, Report};
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::call::{self, Taken, Terms};
use crate::copy::{Copy, Recipe};
use crate::germline::{self, Progress};
use crate::line::Line;
use crate::metrics::METRICS;
use crate::pool::Made;
use crate::queue::{Admitted, Queue, Waiter};
use crate::site::Site;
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
            for admitted in self.queue.dispatch(&mut self.lines, self.assignment.leads, &self.broker) {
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

    fn raise(&self, assigned: &node::Germline) -> Line {
        let (handle, uid) = (self.handle.clone(), assigned.pod.uid.clone());
        let tell = move |progress| _ = handle.send(Event::Germline { germline: uid.clone(), progress });
        let cloner = self.broker.options.cloner_socket.clone();
        Line::new(
            assigned.revision.clone(),
            AbortOnDropHandle::new(tokio::spawn(germline::raise(
                cloner,
                self.assignment.server.clone(),
                assigned.clone(),
                self.reach.subscribe(),
                tell,
            ))),
        )
    }

    /// Declines a pod that was made for an earlier start of the germline: its history is unknown.
    fn make(&self, germline: &str, line: &Line, pod: &node::CopyPod) -> Option<AbortOnDropHandle<()>> {
        line.germline.as_ref().filter(|germline| germline.seed.id == pod.seed)?;
        Some(self.spawn_making(germline, line, &pod.pod.uid, &pod.pool, pod.pod.clone(), None))
    }

    fn refill(&mut self) {
        let (warm, max) = (self.assignment.warm, self.assignment.max.unwrap_or(u32::MAX));
        let sizes = |(uid, line): (&String, &Line)| Some((uid.clone(), (warm, line.per_pod()?.min(max))));
        for (uid, sizes) in self.lines.iter().filter_map(sizes).collect::<Vec<_>>() {
            let mut pools = std::mem::take(&mut self.lines.get_mut(&uid).expect("it was just listed").pools);
            let make = |slot: &str, pool: &str, site: &Arc<Site>| {
                self.spawn_making(&uid, &self.lines[&uid], slot, pool, site.pod.clone(), Some(site.clone()))
            };
            pools.refill(sizes, |pool| self.queue.demand(&uid, pool), make);
            self.lines.entry(uid).and_modify(|line| line.pools = pools);
        }
    }

    /// Makes what belongs in a slot of a germline that is up: a site, a copy in one, or the only copy of a pod.
    fn spawn_making(
        &self,
        germline: &str,
        line: &Line,
        slot: &str,
        pool: &str,
        pod: node::Pod,
        site: Option<Arc<Site>>,
    ) -> AbortOnDropHandle<()> {
        let (broker, handle, germline, slot) = (self.broker.clone(), self.handle.clone(), germline.into(), slot.into());
        let (up, opens) = (line.germline.clone().expect("it is up"), line.per_pod().is_some() && site.is_none());
        let recipe =
            Recipe { germline: up, policy: line.policy.clone(), pool: pool.into(), reach: self.reach.subscribe() };
        AbortOnDropHandle::new(tokio::spawn(async move {
            let cloner = &broker.options.cloner_socket;
            let made = match opens {
                true => Site::open(cloner, pod, recipe).await.map(|site| Made::Site(site.into())),
                false => Copy::make(cloner, pod, site, recipe).await.map(|copy| Made::Copy(copy.into())),
            };
            let _ = handle.send(Event::Made { germline, slot, made });
        }))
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

    fn publish(&self) {
        let (id, mut ready) = (&self.assignment.server, BTreeMap::<PoolName, i64>::new());
        let germlines = self.lines.iter().map(|(uid, line)| (uid.clone(), line.report())).collect();
        let is_limited = |line: &Line| line.limits().any(|(pool, _)| line.pools.busy(pool) > 0);
        let leads = self.assignment.leads || self.lines.values().any(is_limited);
        let serving = self.lines.values().find(|line| line.serving().is_some()).map(|line| (*line.revision).clone());
        let mut report = Report {
            assignment: self.digest.clone(),
            leads,
            leaving: self.broker.calls.is_closed(),
            germlines,
            broker: self.broker.grants.broker.clone(),
            serving,
        };
        for (uid, germline) in &mut report.germlines {
            for (pool, counts) in &mut germline.pools {
                counts.queued = self.queue.demand(uid, pool);
                *ready.entry(pool.clone()).or_default() += i64::from(counts.ready);
            }
        }
        let old = self.broker.reports.get(id).unwrap_or_default();
        if old.germlines.values().flat_map(|germline| germline.pools.keys()).any(|pool| !ready.contains_key(pool)) {
            METRICS.pool_ready.forget(id);
        }
        ready.iter().for_each(|(pool, count)| METRICS.pool_ready.of(id, &[pool]).set(*count));
        self.broker.reports.set(id, Some(report));
    }

    /// What the offer is made from; cheaper to compare than the offer itself.
    fn offer_terms(&self) -> Option<(String, germline_flow::Filter)> {
        self.lines.values().find_map(|line| Some((line.serving()?.seed.id.clone(), line.policy.tools.clone())))
    }

    fn publish_offer(&self) {
        let offer = self.lines.values().find_map(Line::offer).filter(|_| !self.broker.calls.is_closed());
        self.broker.offers.set(&self.assignment.server, offer);
    }
}
