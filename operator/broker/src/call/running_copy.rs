//! A copy's life from its call to its end.

use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

use germline_egress::{CopyStage, EgressConfig, EgressMode, ReplayLog, TrafficMonitor};
use germline_flow::{Rank, View};
use germline_protocol::call::{AnswerBody, CopyUsed, InputResponse, Outcome, Subject};
use germline_protocol::cloner::Exit;
use germline_protocol::copying::Isolation;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::caller::CallerLink;
use crate::germline::startup::EXIT_GRACE;
use crate::mcp::{ExchangeError, ServerProcess, TransportError, run_call};
use crate::metrics::METRICS;
use crate::pool::copy::{Copy, Live};
use crate::pool::shutdown::{self as ending, Ending, GRACE, MAX_GRACE, SAVING};
use crate::scheduler::PERIOD;
use crate::server::Release;

/// How long a call waits for a oneWay sink's copy, whose result it does not need.
pub const ONE_WAY_PATIENCE: Duration = Duration::from_secs(1);
/// How long it waits for such a copy while that only waits for its sink.
const ONE_WAY_STALL: Duration = Duration::from_millis(10);
/// Tearing down an address space, or making the next, takes longer than the answer takes to leave.
const ANSWER_LEAVES: Duration = Duration::from_millis(2);

/// What all copies of a call have in common, and all that ends one apart from its own result and limits.
#[derive(Clone)]
pub struct Task {
    pub subject: Subject,
    pub timeout: Duration,
    pub cancelled: CancellationToken,
    pub ledger: Arc<ReplayLog>,
}

/// One copy's part in a call.
pub struct Part {
    pub view: View,
    pub world: EgressMode,
    pub voice: CallerLink,
    pub rank: Rank,
    /// The pools of the call's narrower copies, each with whether its sink is oneWay.
    pub after: Vec<(String, bool)>,
    /// Whether its result goes to the caller.
    pub answers: bool,
}

/// A copy that has its call.
pub struct Running {
    pub used: CopyUsed,
    pub watch: TrafficMonitor,
    pub result: oneshot::Receiver<(Outcome, AnswerBody)>,
}

struct Life {
    copy: Box<Copy>,
    release: Release,
    watch: TrafficMonitor,
    task: Task,
    is_real: bool,
    is_narrow: bool,
    /// Nobody needs its result, or its sink's replies.
    is_aside: bool,
}

impl Copy {
    /// Gives the call to a copy that is ready for it. The copy lives in a task of its own, which nothing that another copy
    /// does can end. `release` is dropped once the copy is dead, or is to be kept for its caller.
    pub fn start(mut self: Box<Self>, release: Release, part: Part, task: Task) -> Running {
        let (Part { view, world, voice, rank, after, answers }, live) =
            (part, self.live.take().expect("the copy was made ready"));
        let (is_real, is_narrow) = (matches!(world, EgressMode::Live(_)), rank.is_narrow());
        self.grace = None;
        self.schedule.set_rank(rank);
        let is_aside = !answers && view.sink().is_some_and(|sink| sink.one_way);
        let sink = view.sink().map(|sink| sink.name.clone());
        let used = CopyUsed { sink, pod: self.pod.name.clone(), method: self.method() };
        let (watch, (tell, result)) = (live.egress.begin(EgressConfig { view, mode: world }), oneshot::channel());
        let life = Life { copy: self, release, watch: watch.clone(), task, is_real, is_narrow, is_aside };
        tokio::spawn(life.run(live, voice, after, tell));
        Running { used, watch, result }
    }

    /// Ends a copy that was kept for its caller, and that has a writable volume.
    pub async fn retire(mut self: Box<Self>, timeout: Duration) -> Ending {
        self.grace = None;
        let Some(Live { process, .. }) = self.live.take() else { return Ending::Finished };
        self.save(process, Instant::now() + timeout).await
    }

    async fn save(&self, process: ServerProcess, deadline: Instant) -> Ending {
        let exits = *self.recipe.germline.exits.get().expect("a trial came before the first copy with a volume");
        ending::save(&self.schedule, &self.lease, process, exits, deadline).await
    }

    async fn kill(&self) {
        self.schedule.pause();
        let _ = self.lease.stop(Duration::ZERO).await;
    }
}

impl Life {
    async fn run(
        mut self,
        mut live: Live,
        voice: CallerLink,
        after: Vec<(String, bool)>,
        tell: oneshot::Sender<(Outcome, AnswerBody)>,
    ) {
        let (germline, schedule, task) =
            (self.copy.recipe.germline.clone(), self.copy.schedule.clone(), self.task.clone());
        let (pool, mut deadline) = (self.watch.view().pool().to_owned(), Instant::now());
        let oom_kills = schedule.oom_kills();
        let call = async {
            futures::future::join_all(after.iter().map(|(pool, is_one_way)| has_run(&task.ledger, pool, *is_one_way)))
                .await;
            let began = Instant::now();
            deadline = began + task.timeout;
            let call = run_call(
                &mut live.process,
                &germline.catalog().offer,
                &task.subject,
                &self.watch,
                &voice,
                &schedule,
                &mut deadline,
            );
            (schedule.during(call).await, METRICS.phase(&germline.server, "run", began)).0
        };
        // A oneWay sink that stalls must not use up a pool that the server's other sinks depend on.
        let is_stalled = async {
            task.ledger.stalled(&pool, ONE_WAY_STALL).await;
            self.release.linger();
            ending::is_ignored(&task.ledger, &pool).await;
        };
        let ended = tokio::select! {
            biased;
            ended = task.cancelled.run_until_cancelled(call) => ended,
            () = is_stalled, if self.is_aside => None,
        };
        if self.is_narrow {
            schedule.pause();
        }
        drop(voice);
        deadline += schedule.take_delay();

        let (saves, is_cancelled) = (self.is_real && self.copy.recipe.saves(), ended.is_none());
        let answer = match ended {
            Some(Ok(response)) => Some(answer(response)),
            Some(Err(ExchangeError::Unaskable(error))) => Some((Outcome::Failed, AnswerBody::Error(error.to_string()))),
            Some(Err(failure)) => {
                let Live { process, egress, .. } = live;
                drop(egress);
                self.close();
                if saves && matches!(failure, ExchangeError::Timeout) {
                    ending::interrupt(&schedule, &self.copy.lease).await;
                }
                let _ = tell.send(explain(&self.copy, process, failure, task.timeout).await);
                return;
            }
            None => (live.process.cancel().await, None).1,
        };
        let has_result = answer.as_ref().is_some_and(|(outcome, _)| *outcome != Outcome::Failed);
        if let Some(answer) = answer {
            // The kernel may have killed only a child, whose output the server then took for all.
            if schedule.oom_kills() > oom_kills {
                self.watch
                    .record()
                    .exceeded_limit
                    .get_or_insert(format!("a process of the server {}", Exit::OutOfMemory));
            }
            task.ledger.advance(&pool, CopyStage::Answered);
            let _ = tell.send(answer);
        }
        // One that was cancelled could go on writing beside the next call.
        if germline.spec.isolation == Isolation::Caller && !(saves && is_cancelled) {
            return self.keep(live, saves, deadline).await;
        }

        let (Live { mut process, egress, .. }, mut ending) = (live, Ending::Finished);
        let lingers = has_result && (self.watch.view().lingers() || !self.is_real);
        let egress = lingers.then_some(egress);
        // The next copy of a narrow pool is made at a time that owes nothing to the wider copies that run now.
        schedule.wait(Instant::now() + if self.is_narrow { PERIOD } else { ANSWER_LEAVES }).await;
        if lingers {
            self.release.linger();
            ending = tokio::select! {
                ending = self.last_requests(saves, deadline) => ending,
                () = task.cancelled.cancelled() => Ending::Finished,
                never = process.discard_output() => match never {},
            };
        } else {
            self.close();
        }
        let closing = Instant::now();
        if saves {
            ending = self.copy.save(process, deadline).await;
        }
        if let Some(egress) = egress {
            drop(egress);
            self.close();
        }
        self.copy.kill().await;
        self.release.ending = if self.is_real { ending } else { Ending::Finished };
        METRICS.phase(&germline.server, "teardown", closing);
    }

    /// A copy that `saves` keeps its network until it exits.
    async fn last_requests(&self, saves: bool, deadline: Instant) -> Ending {
        let (schedule, answered) = (&self.copy.schedule, Instant::now());
        if saves && !self.watch.view().sink().is_some_and(germline_flow::Sink::takes_writes) {
            return Ending::Finished;
        } else if self.is_narrow {
            // What it has begun should not wait for the end of the grace.
            schedule.settle(answered + PERIOD / 4, &mut { answered }).await;
        }
        let ending = ending::grace(schedule, &self.watch, GRACE.saturating_sub(answered.elapsed()), MAX_GRACE).await;
        if saves {
            return ending;
        }
        // A narrow copy does not know what the server meant to do, so its work is no loss.
        let drained = ending::drain(schedule, &self.watch, &self.task.ledger, deadline).await;
        if self.is_narrow || ending == Ending::Finished { drained } else { ending }
    }

    /// Gives the copy back for its caller's next call. It is frozen after its grace, unless that call comes first. One that
    /// `saves` keeps its turn at the volume until it is idle, and is not frozen while it writes.
    async fn keep(mut self, live: Live, saves: bool, deadline: Instant) {
        self.close();
        let (schedule, watch) = (self.copy.schedule.clone(), self.watch);
        if saves {
            schedule.settle(Instant::now(), &mut { deadline }).await;
        }
        let (least, most) = if saves { (SAVING, SAVING + self.task.timeout) } else { (GRACE, MAX_GRACE) };
        let freeze = async move { _ = (ending::grace(&schedule, &watch, least, most).await, schedule.pause()) };
        (self.copy.live, self.copy.grace) = (Some(live), Some(AbortOnDropHandle::new(tokio::spawn(freeze))));
        self.release.kept = Some(self.copy);
    }

    fn close(&self) {
        let pool = self.watch.view().pool();
        self.task.ledger.advance(pool, CopyStage::Closed);
        self.is_real.then(|| METRICS.egress(&self.copy.recipe.germline.server, pool, &self.watch.record()));
    }
}

/// Waits until a narrower copy of the call has had its turn.
async fn has_run(ledger: &ReplayLog, pool: &str, is_one_way: bool) {
    tokio::select! {
        () = ledger.reached(pool, CopyStage::Answered) => {}
        () = ledger.stalled(pool, ONE_WAY_STALL), if is_one_way => {}
        () = tokio::time::sleep(ONE_WAY_PATIENCE), if is_one_way => {}
    }
}

fn answer(response: InputResponse) -> (Outcome, AnswerBody) {
    match response {
        Ok(result) if result["isError"] == true => (Outcome::ToolError, AnswerBody::Result(result.to_string())),
        Ok(result) => (Outcome::Ok, AnswerBody::Result(result.to_string())),
        Err(error) => (Outcome::ToolError, AnswerBody::Error(error.to_string())),
    }
}

/// Stops a copy that gave no answer, and says why it gave none.
async fn explain(
    copy: &Copy,
    process: ServerProcess,
    failure: ExchangeError,
    timeout: Duration,
) -> (Outcome, AnswerBody) {
    let closed = matches!(failure, ExchangeError::Transport(TransportError::Closed));
    let exit = copy.schedule.during(copy.lease.stop(if closed { EXIT_GRACE } else { Duration::ZERO })).await;
    copy.schedule.pause();
    let (outcome, what) = match (failure, exit) {
        (_, Ok(exit)) if closed => (Outcome::Failed, format!("{exit} before it answered")),
        (late @ ExchangeError::Timeout, _) => (Outcome::Timeout, format!("{late} within {timeout:?} (spec.timeout)")),
        (late @ ExchangeError::Unanswered, _) => (Outcome::Timeout, late.to_string()),
        (other, _) => (Outcome::Failed, other.to_string()),
    };
    (outcome, AnswerBody::Failure(format!("the server {what}{}", process.final_stderr().await.suffix())))
}
