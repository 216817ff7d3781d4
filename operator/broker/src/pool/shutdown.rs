//! What a copy may still do after it has returned its result: send remaining requests, such as telemetry, and finish
//! writing to its volume.

use std::time::Duration;

use germline_egress::{CopyStage, ReplayLog, TrafficMonitor};
use germline_protocol::cloner::Activity;
use tokio::time::Instant;

use crate::cloner::PodLease;
use crate::germline::ExitTrigger;
use crate::mcp::ServerProcess;
use crate::scheduler::{CopySchedule, PERIOD};

/// After its result, a copy has this long to send remaining requests.
pub const GRACE: Duration = Duration::from_millis(250);
/// The grace period is extended up to this while the copy is still busy.
pub const MAX_GRACE: Duration = Duration::from_secs(1);
/// How long a oneWay sink may take to reply once it has the whole request.
const ONE_WAY_REPLY: Duration = Duration::from_secs(2);
/// How long a server that does not exit when its stdin closes gets to start a delayed write.
pub const WRITE_GRACE: Duration = Duration::from_secs(2);
/// How long a trial waits for a server to exit after each trigger.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a copy that is past its deadline has after SIGTERM.
const SIGTERM_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ShutdownKind {
    Clean,
    /// The copy was still busy, so a request or a write may have been lost.
    Killed,
}

/// Lets a copy run for at least `least`, and for up to `most` while it is busy. It may still be running afterwards.
pub async fn grace_period(
    schedule: &CopySchedule,
    traffic: &TrafficMonitor,
    least: Duration,
    most: Duration,
) -> ShutdownKind {
    let (mut from, mut limit) = (Instant::now() + least, Instant::now() + most);
    loop {
        match schedule.run_until_idle(from, &mut limit).await {
            Activity::Ended => return ShutdownKind::Clean,
            Activity::Idle { .. } if traffic.is_quiet() || Instant::now() >= limit => return ShutdownKind::Clean,
            Activity::Idle { .. } => from = Instant::now() + PERIOD,
            Activity::Busy => return ShutdownKind::Killed,
        }
    }
}

/// Blocks new requests, and waits for the replies to those already sent. The call's other copies may still need them.
pub async fn drain_requests(
    schedule: &CopySchedule,
    traffic: &TrafficMonitor,
    replay_log: &ReplayLog,
    deadline: Instant,
) -> ShutdownKind {
    let pool = traffic.view().pool();
    traffic.seal();
    replay_log.advance(pool, CopyStage::Sealed);
    let one_way_timeout = async {
        replay_log.delivered(pool).await;
        let is_one_way = traffic.view().sink().is_some_and(|sink| sink.one_way);
        tokio::time::sleep(if is_one_way { ONE_WAY_REPLY } else { Duration::MAX }).await;
    };
    tokio::select! {
        biased;
        () = replay_log.drained(pool) => ShutdownKind::Clean,
        () = schedule.run_during(one_way_timeout) => ShutdownKind::Clean,
        () = tokio::time::sleep_until(deadline) => ShutdownKind::Killed,
    }
}

/// Completes when a oneWay sink has received a whole request and has not replied in time.
pub async fn one_way_reply_timeout(replay_log: &ReplayLog, pool: &str) {
    replay_log.delivered(pool).await;
    replay_log.stalled(pool, ONE_WAY_REPLY).await;
    replay_log.delivered(pool).await;
}

/// Sends SIGTERM to a copy that has timed out, so that it can leave its volume consistent.
pub async fn interrupt(schedule: &CopySchedule, lease: &PodLease) {
    let _ = lease.terminate().await;
    wait_for_exit(schedule, Instant::now() + GRACE, Instant::now() + SIGTERM_GRACE).await;
}

/// Closes the stdin of a copy that has a writable volume, sends SIGTERM if necessary, and waits for it to finish.
pub async fn finish_writing(
    schedule: &CopySchedule,
    lease: &PodLease,
    process: ServerProcess,
    trigger: ExitTrigger,
    deadline: Instant,
) -> ShutdownKind {
    let (_output, grace_end) = (process.close_input(), Instant::now() + WRITE_GRACE);
    let deadline = deadline.max(grace_end);
    let idle_from = if trigger == ExitTrigger::StdinClosed { deadline } else { grace_end };
    if wait_for_exit(schedule, idle_from, deadline).await == Activity::Ended {
        return ShutdownKind::Clean;
    }
    let _ = lease.terminate().await;
    let limit = deadline.max(Instant::now() + SIGTERM_GRACE);
    let idle_from = if trigger == ExitTrigger::Nothing { Instant::now() } else { limit };
    match wait_for_exit(schedule, idle_from, limit).await {
        Activity::Ended => ShutdownKind::Clean,
        Activity::Idle { .. } if trigger == ExitTrigger::Nothing => ShutdownKind::Clean,
        _ => ShutdownKind::Killed,
    }
}

/// Finds out what makes the server exit, using a copy that has had no call.
pub async fn find_exit_trigger(schedule: &CopySchedule, lease: &PodLease, process: ServerProcess) -> ExitTrigger {
    let _output = process.close_input();
    let exits = async || {
        let now = Instant::now();
        wait_for_exit(schedule, now + TRIAL_TIMEOUT, now + TRIAL_TIMEOUT * 2).await == Activity::Ended
    };
    if exits().await {
        return ExitTrigger::StdinClosed;
    }
    let _ = lease.terminate().await;
    if exits().await { ExitTrigger::Sigterm } else { ExitTrigger::Nothing }
}

/// Waits until the copy exits, is idle at or after `idle_from`, or reaches `limit`. Returns its activity at that time.
async fn wait_for_exit(schedule: &CopySchedule, idle_from: Instant, mut limit: Instant) -> Activity {
    let (began, mut from) = (Instant::now(), Instant::now());
    loop {
        match schedule.run_until_idle(from, &mut limit).await {
            Activity::Idle { .. } if Instant::now() < idle_from.min(limit) => {}
            other => return other,
        }
        from = Instant::now() + (began.elapsed() / 8).min(GRACE);
    }
}
