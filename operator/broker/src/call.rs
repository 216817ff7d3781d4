//! Runs one call on its copies, and puts the answer together.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use germline_egress::{Difference, Fingerprint, Ledger, Stage, Watch, World};
use germline_flow::{Plan, Policy, Sink, Source, View};
use germline_wire::call::{Answer, Body, Call, DO_NOT_RETRY, Event, Outcome, Refusal, Reply};
use germline_wire::evidence::Revision;
use germline_wire::grant::Grant;
use germline_wire::node::Fault;
use germline_wire::replay::{Staging, Transcript};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::copy::Copy;
use crate::evidence;
use crate::germline::Germline;
use crate::life::{Running, Task};
use crate::materials::Plain;
use crate::metrics::METRICS;
use crate::server::Release;
use crate::voice::{Said, Voice, voices};

/// How long the answer waits for a oneWay sink's copy, which it does not need, to learn whether it diverged.
const ONE_WAY_PATIENCE: Duration = Duration::from_secs(1);

/// A call's germline, and what was in force when it was given its copies.
pub struct Terms {
    pub germline: Arc<Germline>,
    pub policy: Arc<Policy>,
    pub revision: Arc<Revision>,
    pub timeout: Duration,
    /// When the call came to the node.
    pub since: std::time::Instant,
}

/// A copy that was taken from its pool. `release` is dropped once the copy is dead.
pub struct Taken {
    pub copy: Box<Copy>,
    pub release: Release,
}

/// Sends the call's reply, and gives the sinks that diverged. A closed `reply` cancels the call.
///
/// `copies` come from the pools that the policy `needs`, in that order.
pub async fn run(call: &Call, terms: &Terms, copies: Vec<Taken>, reply: mpsc::Sender<Said>) -> Vec<String> {
    // With its place kept, the reply never waits here for a caller who is away.
    let Ok(place) = reply.reserve().await else { return Vec::new() };
    let cancelled = CancellationToken::new();
    let outcome = async {
        let plan = terms.policy.plan(&terms.germline.catalog().entries[&call.subject], &call.arguments);
        let plan = plan.map_err(|why| Refusal::Policy(why.to_string()))?;
        let (subject, ledger) = (call.subject.clone(), Ledger::new(&plan.views));
        let task = Task { subject, timeout: terms.timeout, cancelled: cancelled.clone(), ledger };
        let voices =
            voices(&terms.policy, &plan.views, call.replay.is_none().then_some(plan.answering), &call.asker, &reply);
        match (&call.replay, &call.grant) {
            (Some(staging), _) => staged(terms, plan, staging, copies, task, voices).await,
            (None, Some(grant)) => real(terms, plan, copies, task, voices, (grant, &reply)).await,
            (None, None) => Err(Refusal::Grant("there is none".into())),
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
    place.send(Said::Reply(outcome.map_or_else(Reply::NotStarted, Reply::Finished)));
    diverged
}

/// Each copy lives in a task of its own, which nothing that another copy does can end.
fn launch(Taken { copy, mut release }: Taken, view: View, world: World, task: Task, voice: Voice) -> Running {
    let (running, life) = copy.start(view, world, task, voice);
    tokio::spawn(async move { release.keep(life.await) });
    running
}

fn broken(fault: Fault) -> Refusal {
    Refusal::Broken(fault.for_caller())
}

async fn real(
    terms: &Terms,
    plan: Plan,
    mut copies: Vec<Taken>,
    task: Task,
    voices: Vec<Voice>,
    (grant, caller): (&Grant, &mpsc::Sender<Said>),
) -> Result<Answer, Refusal> {
    let (server, ledger) = (&terms.germline.server, task.ledger.clone());
    // All that can refuse the call comes before any copy has it.
    let equipped = copies.iter_mut().zip(&plan.views).map(|(taken, view)| taken.copy.equip(view, ledger.clone()));
    let worlds = futures::future::try_join_all(equipped).await.map_err(broken)?;
    let _ = caller.send(Said::Notice(Event::Begun(evidence::begun(grant, terms, &plan, &copies).into()))).await;
    let is_private = terms.germline.catalog().offer.private;
    let mut running = Vec::new();
    for (((taken, view), world), voice) in copies.into_iter().zip(plan.views).zip(worlds).zip(voices) {
        METRICS.copy(server, &view, taken.copy.method(), &plan.sources, is_private);
        running.push(launch(taken, view, World::Real(world), task.clone(), voice));
    }

    let lost = || (Outcome::Failed, Body::Failure("the copy was lost".into()));
    let (outcome, body) = (&mut running[plan.answering].result).await.unwrap_or_else(|_| lost());
    let mut answer =
        Answer { copies: running.iter().map(|copy| copy.used.clone()).collect(), ..Answer::new(outcome, body) };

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
    answer.sent = running.iter().map(|copy| evidence::sent(grant, &copy.watch)).collect();
    Ok(answer)
}

/// Whether the answering copy meant to send the sink something other than the sink's own copy sent.
async fn diverges(ledger: &Ledger, answering: &Watch, sink: &Sink) -> bool {
    let compare = || {
        let sent = ledger.sent(&sink.name);
        Fingerprint::compare(answering.record().meant.get(&sink.name).map_or(&[], Vec::as_slice), &sent)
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
    let no_result = !matches!(answer.outcome, Outcome::Ok | Outcome::ToolError);
    let mut unknown = false;
    for Running { watch, .. } in running {
        let matters = watch.view().sink().is_none_or(|sink| !sink.one_way);
        if matters && no_result {
            ledger.reached(watch.view().pool(), Stage::Closed).await;
        }
        let record = watch.record();
        let unanswered = record.lost_a_reply || record.requests > record.replies;
        let may_have_acted = record.requests > 0 || watch.view().sink().is_some_and(Sink::has_writable_volume);
        unknown |= matters && if no_result { may_have_acted } else { unanswered && answer.outcome != Outcome::Ok };
        answer.denied.extend_from_slice(&record.denied);
    }
    if unknown {
        answer.outcome = Outcome::Indeterminate;
        let warning = format!("the call reached a sink, which may have acted on it: {DO_NOT_RETRY}");
        match &mut answer.body {
            Body::Failure(why) => *why = format!("{warning}; {why}"),
            // Its code would tell a client to repeat the call with another capability.
            Body::Error(_) if no_result => {
                answer.body = Body::Failure(format!(
                    "{warning}; the server then asked a question that cannot be put to this caller"
                ))
            }
            _ => answer.notes.push(warning),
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
    mut voices: Vec<Voice>,
) -> Result<Answer, Refusal> {
    let credentials = terms.policy.sinks.iter().flat_map(|sink| &sink.credentials);
    let placeholders = credentials.map(|credential| credential.placeholder.clone()).collect();
    let (world, ledger) = (World::Staged { replies: staging.replies.clone(), placeholders }, task.ledger.clone());
    let (mut taken, view) = (copies.pop().ok_or(Refusal::NotServing)?, plan.views.swap_remove(plan.answering));
    // The caller sees what the copy would send, so it gets no secret. It gets no volume either.
    taken.copy.ready_with(Plain::default(), &view).await.map_err(broken)?;
    let running = launch(taken, view, world, task, voices.swap_remove(plan.answering));
    ledger.reached(running.watch.view().pool(), Stage::Closed).await;

    let meant = std::mem::take(&mut running.watch.record().meant);
    let sent = meant.into_iter().map(|(sink, requests)| (sink, requests.iter().map(Fingerprint::to_sent).collect()));
    let transcript = Transcript { image: terms.germline.image_id.clone(), sent: sent.collect() };
    Ok(Answer::new(Outcome::Ok, Body::Result(serde_json::to_string(&transcript).expect("a transcript is JSON"))))
}
