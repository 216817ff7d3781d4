//! Runs one call on its copies, and puts the answer together.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use germline_egress::{CopyStage, EgressMode, ReplayLog, RequestDifference, RequestFingerprint, TrafficMonitor};
use germline_flow::{Plan, Policy, Rank, Sink, Source, View};
use germline_protocol::call::{AnswerBody, Call, CallAnswer, CallEvent, CallReply, Outcome, Refusal};
use germline_protocol::evidence::Revision;
use germline_protocol::fault::Fault;
use germline_protocol::grant::Grant;
use germline_protocol::replay::{Staging, Transcript};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::call::evidence;
use crate::call::outcome;
use crate::call::running_copy::{ONE_WAY_PATIENCE, Part, Task};
use crate::caller::{CallUpdate, CallerLink, voices};
use crate::germline::build::Germline;
use crate::germline::secrets::Plain;
use crate::metrics::METRICS;
use crate::pool::copy::Copy;
use crate::server::Release;

/// How long the answer waits for the reply of a oneWay sink that has all that the server meant to send it.
const ONE_WAY_REPLY: Duration = Duration::from_millis(100);

/// A call's germline, and what was in force when it was given its copies.
pub struct Terms {
    pub germline: Arc<Germline>,
    pub policy: Arc<Policy>,
    pub revision: Arc<Revision>,
    pub timeout: Duration,
    /// When the call came to the node.
    pub since: tokio::time::Instant,
    /// For a caller whose own copy is new.
    pub note: Option<&'static str>,
}

/// A copy that was taken from its pool. `release` is dropped once the copy is dead.
pub struct Taken {
    pub copy: Box<Copy>,
    pub release: Release,
}

/// Sends the call's reply, and gives the sinks that diverged. A closed `reply` cancels the call.
///
/// `copies` come from the pools that the policy `needs`, in that order.
pub async fn run(call: &Call, terms: &Terms, copies: Vec<Taken>, reply: mpsc::Sender<CallUpdate>) -> Vec<String> {
    // With its place kept, the reply never waits here for a caller who is away.
    let Ok(place) = reply.reserve().await else { return Vec::new() };
    let cancelled = CancellationToken::new();
    let outcome = async {
        let plan = terms.policy.plan(&terms.germline.catalog().entries[&call.subject], &call.arguments);
        let plan = plan.map_err(|why| Refusal::Policy(why.to_string()))?;
        let (subject, ledger) = (call.subject.clone(), ReplayLog::new(&plan.views));
        let task = Task { subject, timeout: terms.timeout, cancelled: cancelled.clone(), ledger };
        let voices =
            voices(&terms.policy, &plan.views, call.replay.is_none().then_some(plan.answering), &call.asker, &reply);
        match &call.replay {
            Some(staging) => staged(terms, plan, staging, copies, task, voices).await,
            None => real(terms, plan, copies, task, voices, (&call.grant, &reply)).await,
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
    place.send(CallUpdate::Reply(outcome.map_or_else(CallReply::NotStarted, CallReply::Finished)));
    diverged
}

/// The pools of the views that run before this one.
fn narrower(views: &[View], ranks: &[Rank], own: &Rank, has_input: bool) -> Vec<(String, bool)> {
    // One that gets the caller's answers must wait for the answering copy to ask.
    let goes_first =
        |(view, rank): &(&View, &Rank)| rank.is_narrower_than(own) && !(has_input && view.has(&Source::Input));
    views.iter().zip(ranks).filter(goes_first).map(|(view, _)| (view.pool().into(), is_one_way(view))).collect()
}

fn is_one_way(view: &View) -> bool {
    view.sink().is_some_and(|sink| sink.one_way)
}

fn broken(fault: Fault) -> Refusal {
    Refusal::Broken(fault.for_caller())
}

async fn real(
    terms: &Terms,
    plan: Plan,
    mut copies: Vec<Taken>,
    task: Task,
    voices: Vec<CallerLink>,
    (grant, caller): (&Grant, &mpsc::Sender<CallUpdate>),
) -> Result<CallAnswer, Refusal> {
    let (server, ledger) = (&terms.germline.server, task.ledger.clone());
    // All that can refuse the call comes before any copy has it.
    let equipped = copies.iter_mut().zip(&plan.views).map(|(taken, view)| taken.copy.equip(view, ledger.clone()));
    let worlds = futures::future::try_join_all(equipped).await.map_err(broken)?;
    let _ =
        caller.send(CallUpdate::Notice(CallEvent::Begun(evidence::begun(grant, terms, &plan, &copies).into()))).await;
    let is_private = terms.germline.catalog().offer.private;
    let ranks: Vec<_> = plan.views.iter().map(|view| terms.policy.rank(view.pool())).collect();
    let has_input = !terms.policy.input.is_empty();
    let order: Vec<_> =
        ranks.iter().map(|rank| (rank.clone(), narrower(&plan.views, &ranks, rank, has_input))).collect();
    let mut running = Vec::new();
    let parts = plan.views.into_iter().zip(worlds).zip(voices).zip(order);
    for (Taken { copy, release }, (((view, world), voice), (rank, after))) in copies.into_iter().zip(parts) {
        METRICS.copy(server, &view, copy.method(), &plan.sources, is_private);
        let part =
            Part { view, world: EgressMode::Live(world), voice, rank, after, answers: running.len() == plan.answering };
        running.push(copy.start(release, part, task.clone()));
    }

    let lost = || (Outcome::Failed, AnswerBody::Failure("the copy was lost".into()));
    let (outcome, body) = (&mut running[plan.answering].result).await.unwrap_or_else(|_| lost());
    let mut answer =
        CallAnswer { copies: running.iter().map(|copy| copy.used.clone()).collect(), ..CallAnswer::new(outcome, body) };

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
    answer.notes.extend(terms.note.map(Into::into));
    outcome::settle(&mut answer, &running, plan.answering, &ledger).await;
    answer.sent = running.iter().map(|copy| evidence::sent(grant, &copy.watch)).collect();
    Ok(answer)
}

/// Whether the answering copy meant to send the sink something other than the sink's own copy sent.
async fn diverges(ledger: &ReplayLog, answering: &TrafficMonitor, sink: &Sink) -> bool {
    let compare = || {
        let sent = ledger.sent(&sink.name);
        RequestFingerprint::compare(answering.record().intercepted.get(&sink.name).map_or(&[], Vec::as_slice), &sent)
    };
    let settled = async {
        ledger.reached(&sink.name, CopyStage::Answered).await;
        if compare() == RequestDifference::Missing {
            ledger.reached(&sink.name, CopyStage::Sealed).await;
        }
    };
    let only_waits = async {
        ledger.stalled(&sink.name, ONE_WAY_REPLY).await;
        ledger.delivered(&sink.name).await;
        tokio::time::sleep(if compare() == RequestDifference::None { Duration::ZERO } else { ONE_WAY_PATIENCE }).await;
    };
    tokio::select! {
        () = settled => {}
        _ = tokio::time::timeout(ONE_WAY_PATIENCE, only_waits), if sink.one_way => {}
    }
    compare() != RequestDifference::None
}

/// The line for a caller whose result rests on other requests than the sink got.
fn shortfall(sink: &Sink, whole: &View, sources: &BTreeSet<Source>) -> Option<String> {
    // The caller may hear of its own arguments, even those that the schema does not name.
    let sources: BTreeSet<_> =
        whole.arguments().keys().cloned().map(Source::Argument).chain(sources.iter().cloned()).collect();
    let withheld: Vec<_> =
        sources.iter().filter(|source| !sink.receives.has(source)).take(32).map(ToString::to_string).collect();
    let (name, withheld) = (&sink.name, withheld.join(", "));
    let why = match (withheld.is_empty(), sink.can_write()) {
        (true, false) => return None,
        (true, _) | (_, false) if sink.one_way => return None,
        (true, true) => "since each copy makes its own ids and times; check what was written there".into(),
        (false, true) => format!("as it may not receive {withheld}; check what was written there"),
        (false, false) => format!("perhaps as it may not receive {withheld}, so the result may be wrong"),
    };
    Some(format!("the sink {name} did not get what the server meant to send it, {why}"))
}

/// Runs the view that has everything in one copy, from which nothing leaves.
async fn staged(
    terms: &Terms,
    mut plan: Plan,
    staging: &Staging,
    mut copies: Vec<Taken>,
    task: Task,
    mut voices: Vec<CallerLink>,
) -> Result<CallAnswer, Refusal> {
    let credentials = terms.policy.sinks.iter().flat_map(|sink| &sink.credentials);
    let placeholders = credentials.map(|credential| credential.placeholder.clone()).collect();
    let (world, ledger) = (EgressMode::Mock { replies: staging.replies.clone(), placeholders }, task.ledger.clone());
    let (mut taken, view) = (copies.pop().ok_or(Refusal::NotServing)?, plan.views.swap_remove(plan.answering));
    // The caller sees what the copy would send, so it gets no secret. It gets no volume either.
    taken.copy.ready_with(Plain::default(), &view).await.map_err(broken)?;
    // Whichever pool the copy is from, it now has every argument.
    let part = Part {
        view,
        world,
        voice: voices.swap_remove(plan.answering),
        rank: Rank::default(),
        after: Vec::new(),
        answers: true,
    };
    let running = taken.copy.start(taken.release, part, task);
    ledger.reached(running.watch.view().pool(), CopyStage::Closed).await;

    let meant = std::mem::take(&mut running.watch.record().intercepted);
    let sent =
        meant.into_iter().map(|(sink, requests)| (sink, requests.iter().map(RequestFingerprint::to_sent).collect()));
    let transcript = Transcript { image: terms.germline.image_id.clone(), sent: sent.collect() };
    Ok(CallAnswer::new(
        Outcome::Ok,
        AnswerBody::Result(serde_json::to_string(&transcript).expect("a transcript is JSON")),
    ))
}
