//! The task that owns one server's germlines and its queue of calls.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use germline_flow::Sink;
use germline_wire::call::{Call, Refusal, Reply};
use germline_wire::node::{self, Assignment, Duty, Fault, GermlineReport, Offer, PoolName, Report, Stage};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::copy::{Copy, Terms};
use crate::germline::{self, Germline, Progress};
use crate::metrics::METRICS;
use crate::pool::Pools;
use crate::{Broker, mcp};

/// Also the longest that a taken copy goes unreported. Its replacement is then made after a short call and not during
/// it, when the two would compete for the node.
const TICK: Duration = Duration::from_millis(250);

pub type Handle = mpsc::UnboundedSender<Event>;

pub enum Event {
    Assign(Box<Assignment>, oneshot::Sender<()>),
    Call(Waiter),
    Germline { germline: String, progress: Progress },
    Made { germline: String, pod: String, copy: Result<Box<Copy>, Fault> },
    Released { germline: String, pod: String },
}

pub struct Waiter {
    pub call: Call,
    pub reply: oneshot::Sender<Reply>,
    pub since: Instant,
    pub tracked: TaskTrackerToken,
}

pub struct Server {
    broker: Arc<Broker>,
    handle: Handle,
    assignment: Assignment,
    digest: String,
    /// By the UID of the germline's pod.
    lines: BTreeMap<String, Line>,
    queue: VecDeque<Waiter>,
}

/// A germline and its copies.
struct Line {
    assigned: node::Germline,
    stage: Stage,
    germline: Option<Arc<Germline>>,
    pools: Pools,
    /// It is no longer assigned, and stays only until its calls have ended.
    orphaned: bool,
    _raising: AbortOnDropHandle<()>,
}

fn pool_name(sink: Option<&Sink>) -> PoolName {
    sink.map(|sink| sink.name.clone()).unwrap_or_default()
}

impl Line {
    /// The pool from which this germline would serve the tool now.
    fn pool_for(&self, tool: &str) -> Option<PoolName> {
        let germline = self.germline.as_ref().filter(|_| self.assigned.duty == Duty::Serve)?;
        let plan = self.assigned.policy.plan(tool).filter(|_| germline.seed.tools.iter().any(|name| name == tool))?;
        Some(pool_name(plan.sink))
    }

    fn sink(&self, pool: &str) -> Option<Sink> {
        self.assigned.policy.sinks.iter().find(|sink| sink.name == pool).cloned()
    }
}

impl Server {
    pub fn spawn(broker: Arc<Broker>) -> Handle {
        let (handle, events) = mpsc::unbounded_channel();
        let (assignment, digest, lines, queue) = Default::default();
        tokio::spawn(Self { broker, handle: handle.clone(), assignment, digest, lines, queue }.run(events));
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
            match event {
                Some(event) => self.handle(event),
                None => self.lines.values_mut().for_each(|line| line.pools.tick(self.assignment.warm)),
            }
            self.lines.retain(|_, line| !line.orphaned || !line.pools.is_idle());
            self.dispatch();
            if self.lines.is_empty() && self.leave(&events) {
                return;
            }
            if !is_call || !self.queue.is_empty() {
                self.publish();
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
            Event::Call(waiter) => self.queue.push_back(waiter),
            Event::Germline { germline, progress } => {
                let Some(line) = self.lines.get_mut(&germline) else { return };
                match progress {
                    Progress::Stage(stage) => line.stage = stage,
                    Progress::Up(up) => (line.stage, line.germline) = (Stage::Up(up.seed.clone()), Some(up)),
                }
                self.publish_offer();
            }
            Event::Made { germline, pod, copy } => {
                if let Err(Fault { reason, message }) = &copy {
                    tracing::warn!(server = %self.assignment.server, reason, detail = message, "a copy could not be made");
                }
                self.lines.entry(germline).and_modify(|line| line.pools.made(&pod, copy));
            }
            Event::Released { germline, pod } => {
                _ = self.lines.entry(germline).and_modify(|line| line.pools.release(&pod))
            }
        }
    }

    fn assign(&mut self, mut assignment: Assignment) {
        self.digest = germline_wire::digest(&assignment);
        let germlines = std::mem::take(&mut assignment.germlines);
        self.assignment = assignment;
        let before = self.offer_terms();
        for (uid, line) in &mut self.lines {
            line.orphaned = !germlines.iter().any(|germline| germline.pod.uid == *uid);
            if line.orphaned {
                line.assigned.duty = Duty::Retire;
                line.pools.retire();
            }
        }
        for assigned in germlines {
            let uid = assigned.pod.uid.clone();
            let mut line = self.lines.remove(&uid).unwrap_or_else(|| self.raise(&assigned));
            line.assigned = assigned;
            let mut pools = std::mem::take(&mut line.pools);
            pools.assign(&line.assigned.copies, |pod| self.make(&line, pod));
            if line.assigned.duty == Duty::Retire {
                pools.retire();
            }
            self.lines.insert(uid, Line { pools, ..line });
        }
        if self.offer_terms() != before {
            self.publish_offer();
        }
    }

    fn raise(&self, assigned: &node::Germline) -> Line {
        let (handle, uid) = (self.handle.clone(), assigned.pod.uid.clone());
        let tell = move |progress| _ = handle.send(Event::Germline { germline: uid.clone(), progress });
        let cloner = self.broker.options.cloner_socket.clone();
        let task = tokio::spawn(germline::raise(cloner, self.assignment.server.clone(), assigned.clone(), tell));
        let _raising = AbortOnDropHandle::new(task);
        Line {
            assigned: assigned.clone(),
            stage: Stage::Starting,
            germline: None,
            pools: Pools::default(),
            orphaned: false,
            _raising,
        }
    }

    /// Declines a pod that was made for an earlier start of the germline: its history is unknown.
    fn make(&self, line: &Line, pod: &node::CopyPod) -> Option<AbortOnDropHandle<()>> {
        let up = line.germline.clone().filter(|germline| germline.seed.id == pod.seed)?;
        let (broker, handle, germline) = (self.broker.clone(), self.handle.clone(), line.assigned.pod.uid.clone());
        let (sink, pod) = (line.sink(&pod.pool), pod.pod.clone());
        Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let copy = Copy::make(&broker.options.cloner_socket, up, pod.clone(), sink).await.map(Box::new);
            let _ = handle.send(Event::Made { germline, pod: pod.uid, copy });
        })))
    }

    /// Gives waiting calls their copies, in order, and refuses those that cannot or may not wait.
    fn dispatch(&mut self) {
        let (length, patience) = (self.broker.options.queue_length, self.broker.options.queue_timeout);
        for waiter in std::mem::take(&mut self.queue).into_iter().filter(|waiter| !waiter.reply.is_closed()) {
            let pools: Vec<_> = self
                .lines
                .iter()
                .filter_map(|(uid, line)| Some((uid.clone(), line.pool_for(&waiter.call.tool)?)))
                .collect();
            let taken =
                pools.iter().find_map(|(uid, pool)| Some((uid, pool, self.lines.get_mut(uid)?.pools.take(pool)?)));
            if let Some((uid, pool, copy)) = taken {
                self.start(waiter, uid.clone(), pool, copy);
                continue;
            }
            let faults: Option<Vec<_>> = pools.iter().map(|(uid, pool)| self.lines[uid].pools.fault(pool)).collect();
            let refusal = match faults.as_deref() {
                Some([]) => Refusal::NotServing,
                Some([fault, ..]) => Refusal::Broken(fault.message.clone()),
                None if self.queue.len() >= length => Refusal::QueueFull(length),
                None if waiter.since.elapsed().as_secs() >= patience => Refusal::QueueTimeout(patience),
                None => {
                    self.queue.push_back(waiter);
                    continue;
                }
            };
            let _ = waiter.reply.send(Reply::NotStarted(refusal));
        }
    }

    fn start(&self, waiter: Waiter, germline: String, pool: &str, copy: Box<Copy>) {
        METRICS.phase(&self.assignment.server, "queue", waiter.since);
        let (routes, timeout) = (self.assignment.routes.clone(), self.assignment.timeout);
        let terms = Terms { sink: self.lines[&germline].sink(pool), routes, timeout };
        let (handle, pod) = (self.handle.clone(), copy.pod.uid.clone());
        tokio::spawn(async move {
            copy.serve(waiter.call, terms, waiter.reply).await;
            let _ = handle.send(Event::Released { germline, pod });
            drop(waiter.tracked);
        });
    }

    fn publish(&self) {
        let mut report = Report { assignment: self.digest.clone(), germlines: BTreeMap::new() };
        let mut ready = BTreeMap::<PoolName, i64>::new();
        for (uid, line) in &self.lines {
            let pools = line.assigned.policy.pools().into_iter().map(pool_name);
            let pools: BTreeMap<_, _> = pools.map(|pool| (pool.clone(), line.pools.report(&pool))).collect();
            for (pool, counts) in &pools {
                *ready.entry(pool.clone()).or_default() += i64::from(counts.ready);
            }
            let drained = line.assigned.duty == Duty::Retire && line.pools.is_idle();
            report.germlines.insert(
                uid.clone(),
                GermlineReport { stage: line.stage.clone(), pools, spent: line.pools.spent(), drained },
            );
        }
        // Each waiting call asks for one more pod, of the germline that has been asked for fewest.
        for waiter in &self.queue {
            let pools = (report.germlines.iter_mut())
                .filter_map(|(uid, line)| line.pools.get_mut(&self.lines[uid].pool_for(&waiter.call.tool)?));
            if let Some(pool) = pools.min_by_key(|pool| pool.queued) {
                pool.queued += 1;
            }
        }
        let id = &self.assignment.server;
        let old_pools = self
            .broker
            .reports
            .get(id)
            .map(|old| old.germlines.values().flat_map(|line| line.pools.keys().cloned()).collect::<Vec<_>>());
        if old_pools.is_some_and(|pools| pools.iter().any(|pool| !ready.contains_key(pool))) {
            METRICS.pool_ready.forget(id);
        }
        ready.iter().for_each(|(pool, count)| METRICS.pool_ready.of(id, &[pool]).set(*count));
        self.broker.reports.set(id, Some(report));
    }

    fn serving(&self) -> Option<(&Arc<Germline>, &germline_flow::Filter)> {
        let serving = self.lines.values().filter(|line| line.assigned.duty == Duty::Serve);
        serving.into_iter().find_map(|line| Some((line.germline.as_ref()?, &line.assigned.policy.tools)))
    }

    /// What the offer is made from; cheaper to compare than the offer itself.
    fn offer_terms(&self) -> Option<(String, germline_flow::Filter)> {
        self.serving().map(|(germline, filter)| (germline.seed.id.clone(), filter.clone()))
    }

    fn publish_offer(&self) {
        let offer = self.serving().map(|(germline, filter)| {
            let mut offer: Offer = germline.catalog.clone();
            offer.tools.retain(|tool| filter.allows(mcp::tool_name(tool)));
            offer
        });
        self.broker.offers.set(&self.assignment.server, offer);
    }
}
