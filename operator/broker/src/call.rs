//! Runs one call on its copies, and puts the answer together.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use germline_egress::{Difference, Fingerprint, Ledger, Real, Stage, Watch, World};
use germline_flow::{Plan, Policy, Sink, Source, View};
use germline_wire::call::{Answer, Body, Call, CopyUsed, Outcome, Refusal, Reply};
use germline_wire::node::{Barred, Routes};
use germline_wire::replay::{Staging, Transcript};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::copy::{Copy, Running, Task};
use crate::germline::Germline;
use crate::metrics::METRICS;

/// How long the answer waits for a oneWay sink's copy, which it does not need, to learn whether it diverged.
const ONE_WAY_PATIENCE: Duration = Duration::from_secs(1);

/// A call's germline, and what was in force when it was given its copies.
pub struct Terms {
    pub germline: Arc<Germline>,
    pub policy: Arc<Policy>,
    pub routes: Routes,
    pub barred: Barred,
    pub timeout: Duration,
}

/// A copy that was taken from its pool. `release` is dropped once the copy is dead.
pub struct Taken {
    pub copy: Box<Copy>,
    pub release: Box<dyn Send + Sync>,
}

/// Sends the call's reply, and gives the sinks that diverged. A closed `reply` cancels the call.
///
/// `copies` come from the pools that the policy `needs`, in that order.
pub async fn run(call: &Call, terms: &Terms, copies: Vec<Taken>, mut reply: oneshot::Sender<Reply>) -> Vec<String> {
    let cancelled = CancellationToken::new();
    let outcome = async {
        let plan = terms
            .policy
            .plan(&terms.germline.tools[&call.tool], &call.arguments)
            .map_err(|why| Refusal::Policy(why.to_string()))?;
        let task = Task {
            tool: call.tool.clone(),
            timeout: terms.timeout,
            cancelled: cancelled.clone(),
            ledger: Ledger::new(&plan.views),
        };
        match &call.replay {
            None => real(terms, plan, copies, task).await,
            Some(staging) => staged(terms, plan, staging, copies, task).await,
        }
    };
    let outcome = tokio::select! {
        outcome = outcome => outcome,
        () = reply.closed() => {
            cancelled.cancel();
            return Vec::new();
        }
    };
    let diverged = outcome.as_ref().map(|answer| answer.diverged.clone()).unwrap_or_default();
    let _ = reply.send(outcome.map_or_else(Reply::NotStarted, Reply::Finished));
    diverged
}

/// Each copy lives in a task of its own, which nothing that another copy does can end.
async fn launch(taken: Taken, view: View, world: World, task: Task) -> Running {
    let (running, life) = taken.copy.start(view, world, task).await;
    tokio::spawn(async move {
        life.await;
        drop(taken.release);
    });
    running
}

async fn real(terms: &Terms, plan: Plan, copies: Vec<Taken>, task: Task) -> Result<Answer, Refusal> {
    let (server, method, ledger) = (&terms.germline.server, terms.germline.seed.method, task.ledger.clone());
    // All that can refuse the call comes before any copy has it.
    let mut worlds = Vec::new();
    for (Taken { copy, .. }, view) in copies.iter().zip(&plan.views) {
        let materials = copy.materials(view).await.map_err(|fault| Refusal::Broken(fault.message))?;
        let (routes, barred) = (terms.routes.clone(), terms.barred.clone());
        worlds.push(World::Real(Real { routes, barred, materials, dial: copy.dial(), ledger: ledger.clone() }));
    }
    plan.views.iter().for_each(|view| METRICS.copy(server, view, method, &plan.sources));
    let launches = copies
        .into_iter()
        .zip(plan.views)
        .zip(worlds)
        .map(|((copy, view), world)| launch(copy, view, world, task.clone()));
    let mut running = futures::future::join_all(launches).await;

    let lost = || (Outcome::Failed, Body::Failure("the copy was lost".into()));
    let (outcome, body) = (&mut running[plan.answering].result).await.unwrap_or_else(|_| lost());
    let used = |copy: &Running| CopyUsed {
        sink: copy.watch.view().sink().map(|sink| sink.name.clone()),
        pod: copy.pod.clone(),
        method,
    };
    let (copies, denied, diverged, notes) = (running.iter().map(used).collect(), Vec::new(), Vec::new(), Vec::new());
    let mut answer = Answer { outcome, body, copies, denied, diverged, notes };

    // Every other view lies within the answering one, so the answer may wait for them.
    let answering = &running[plan.answering].watch;
    let others =
        running.iter().filter_map(|copy| copy.watch.view().sink()).filter(|sink| sink.name != answering.view().pool());
    let checks = others.map(async |sink| (sink, diverges(&ledger, answering, sink).await));
    for (sink, _) in futures::future::join_all(checks).await.into_iter().filter(|(_, diverged)| *diverged) {
        METRICS.divergences.of(server, &[&sink.name]).inc();
        answer.diverged.push(sink.name.clone());
        answer.notes.extend(shortfall(sink, answering.view(), &plan.sources));
    }
    settle(&mut answer, &running, &ledger).await;
    Ok(answer)
}

/// Whether the answering copy meant to send the sink something other than the sink's own copy sent.
async fn diverges(ledger: &Ledger, answering: &Watch, sink: &Sink) -> bool {
    let compare = || {
        Fingerprint::compare(
            answering.record().meant.get(&sink.name).map_or(&[], Vec::as_slice),
            &ledger.sent(&sink.name),
        )
    };
    let settled = async {
        ledger.reached(&sink.name, Stage::Answered).await;
        if compare() == Difference::Missing {
            ledger.reached(&sink.name, Stage::Sealed).await;
        }
    };
    let _ = tokio::time::timeout(if sink.one_way { ONE_WAY_PATIENCE } else { Duration::MAX }, settled).await;
    compare() != Difference::None
}

/// The line for a caller whose write was made with less than the server meant to send.
fn shortfall(sink: &Sink, whole: &View, sources: &BTreeSet<Source>) -> Option<String> {
    // The caller may hear of its own arguments, even those that the schema does not name.
    let sources: BTreeSet<_> =
        whole.arguments().keys().cloned().map(Source::Argument).chain(sources.iter().cloned()).collect();
    let withheld: Vec<_> =
        sources.iter().filter(|source| !sink.receives.has(source)).take(32).map(ToString::to_string).collect();
    (sink.can_write() && !withheld.is_empty()).then(|| {
        let (name, withheld) = (&sink.name, withheld.join(", "));
        format!("the sink {name} did not get what the server meant to send it, as it may not receive {withheld}; check what was written there")
    })
}

/// Adds what was refused, and turns an error into `indeterminate` if a sink may have acted all the same.
async fn settle(answer: &mut Answer, running: &[Running], ledger: &Ledger) {
    let no_result = matches!(answer.body, Body::Failure(_));
    let mut unknown = false;
    for Running { watch, .. } in running {
        let matters = watch.view().sink().is_none_or(|sink| !sink.one_way);
        if matters && no_result {
            ledger.reached(watch.view().pool(), Stage::Closed).await;
        }
        let record = watch.record();
        let unanswered = record.lost_a_reply || record.requests > record.replies;
        unknown |= matters && if no_result { record.requests > 0 } else { unanswered && answer.outcome != Outcome::Ok };
        answer.denied.extend(record.denied);
    }
    if unknown {
        answer.outcome = Outcome::Indeterminate;
        let warning = "a request was sent to a sink, which may have acted on it: check before you retry";
        match &mut answer.body {
            Body::Failure(why) => *why = format!("{warning}; {why}"),
            _ => answer.notes.push(warning.into()),
        }
    }
}

/// Runs the view that has everything in one copy, from which nothing leaves.
async fn staged(
    terms: &Terms,
    mut plan: Plan,
    staging: &Staging,
    mut copies: Vec<Taken>,
    task: Task,
) -> Result<Answer, Refusal> {
    let credentials = terms.policy.sinks.iter().flat_map(|sink| &sink.credentials);
    let placeholders = credentials.map(|credential| credential.placeholder.clone()).collect();
    let (world, ledger) = (World::Staged { replies: staging.replies.clone(), placeholders }, task.ledger.clone());
    let running =
        launch(copies.pop().ok_or(Refusal::NotServing)?, plan.views.swap_remove(plan.answering), world, task).await;
    ledger.reached(running.watch.view().pool(), Stage::Closed).await;

    let sent = running
        .watch
        .record()
        .meant
        .into_iter()
        .map(|(sink, requests)| (sink, requests.iter().map(Fingerprint::to_sent).collect()));
    let transcript = Transcript { image: terms.germline.image_id.clone(), sent: sent.collect() };
    Ok(Answer::new(Outcome::Ok, Body::Result(serde_json::to_string(&transcript).expect("a transcript is JSON"))))
}
