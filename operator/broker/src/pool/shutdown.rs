//! What a copy may still do after its answer, while the caller goes on: send its last requests, and save to its volume.

use std::time::Duration;

use germline_egress::{CopyStage, ReplayLog, TrafficMonitor};
use germline_protocol::cloner::Activity;
use tokio::time::Instant;

use crate::cloner::PodLease;
use crate::mcp::ServerProcess;
use crate::scheduler::{CopySchedule, PERIOD};

/// How long a copy may make requests after its answer: this long, and then while it is at work, up to the second.
pub const GRACE: Duration = Duration::from_millis(250);
pub const MAX_GRACE: Duration = Duration::from_secs(1);
/// How long a oneWay sink may take to reply to a request that it has all of.
const ONE_WAY_REPLY: Duration = Duration::from_secs(2);
/// How long a server that does not exit by itself has for a late save.
pub const SAVING: Duration = Duration::from_secs(2);
/// How long a trial waits for a server to exit, at each of its two steps.
const TRIAL: Duration = Duration::from_secs(5);
/// How long a copy that has run past its deadline has after SIGTERM.
const LAST_CHANCE: Duration = Duration::from_secs(1);

/// What ends a server, as its trial showed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exits {
    AtEndOfInput,
    AtSigterm,
    /// The first process of a container gets no SIGTERM unless it handles that.
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Finished,
    /// It was still at work, so a request or a write may be lost.
    Killed,
}

/// Lets a copy that has answered make its last requests: for `least`, and for `most` while it is at work. It may be running
/// afterwards.
pub async fn grace(schedule: &CopySchedule, watch: &TrafficMonitor, least: Duration, most: Duration) -> Ending {
    let (mut from, mut limit) = (Instant::now() + least, Instant::now() + most);
    loop {
        match schedule.settle(from, &mut limit).await {
            Activity::Ended => return Ending::Finished,
            Activity::Idle { .. } if watch.is_quiet() || Instant::now() >= limit => return Ending::Finished,
            Activity::Idle { .. } => from = Instant::now() + PERIOD,
            Activity::Busy => return Ending::Killed,
        }
    }
}

/// Lets no new request leave, and waits for the replies to those that have. Other copies may still need them.
pub async fn drain(schedule: &CopySchedule, watch: &TrafficMonitor, ledger: &ReplayLog, deadline: Instant) -> Ending {
    let pool = watch.view().pool();
    watch.seal();
    ledger.advance(pool, CopyStage::Sealed);
    let has_left = async {
        ledger.delivered(pool).await;
        let is_one_way = watch.view().sink().is_some_and(|sink| sink.one_way);
        tokio::time::sleep(if is_one_way { ONE_WAY_REPLY } else { Duration::MAX }).await;
    };
    tokio::select! {
        biased;
        () = ledger.drained(pool) => Ending::Finished,
        () = schedule.during(has_left) => Ending::Finished,
        () = tokio::time::sleep_until(deadline) => Ending::Killed,
    }
}

/// Waits until a oneWay sink has a whole request, and does not reply.
pub async fn is_ignored(ledger: &ReplayLog, pool: &str) {
    ledger.delivered(pool).await;
    ledger.stalled(pool, ONE_WAY_REPLY).await;
    ledger.delivered(pool).await;
}

/// Gives a copy that has run out of time the chance to leave its volume in order.
pub async fn interrupt(schedule: &CopySchedule, lease: &PodLease) {
    let _ = lease.terminate().await;
    wait(schedule, Instant::now() + GRACE, Instant::now() + LAST_CHANCE).await;
}

/// Waits until the copy has ended or, from `idle_from` on, is idle. Gives what it does then, or at the limit.
async fn wait(schedule: &CopySchedule, idle_from: Instant, mut limit: Instant) -> Activity {
    let (began, mut from) = (Instant::now(), Instant::now());
    loop {
        match schedule.settle(from, &mut limit).await {
            Activity::Idle { .. } if Instant::now() < idle_from.min(limit) => {}
            other => return other,
        }
        from = Instant::now() + (began.elapsed() / 8).min(GRACE);
    }
}

/// Closes the stdin of a copy that has a writable volume, and lets it finish.
pub async fn save(
    schedule: &CopySchedule,
    lease: &PodLease,
    process: ServerProcess,
    exits: Exits,
    deadline: Instant,
) -> Ending {
    let (_output, soon) = (process.close_input(), Instant::now() + SAVING);
    let deadline = deadline.max(soon);
    if wait(schedule, if exits == Exits::AtEndOfInput { deadline } else { soon }, deadline).await == Activity::Ended {
        return Ending::Finished;
    }
    let _ = lease.terminate().await;
    let limit = deadline.max(Instant::now() + LAST_CHANCE);
    match wait(schedule, if exits == Exits::Never { Instant::now() } else { limit }, limit).await {
        Activity::Ended => Ending::Finished,
        Activity::Idle { .. } if exits == Exits::Never => Ending::Finished,
        _ => Ending::Killed,
    }
}

/// Finds out what ends a copy that has had no call.
pub async fn trial(schedule: &CopySchedule, lease: &PodLease, process: ServerProcess) -> Exits {
    let _output = process.close_input();
    let ends = async || wait(schedule, Instant::now() + TRIAL, Instant::now() + TRIAL * 2).await == Activity::Ended;
    if ends().await {
        return Exits::AtEndOfInput;
    }
    let _ = lease.terminate().await;
    if ends().await { Exits::AtSigterm } else { Exits::Never }
}
