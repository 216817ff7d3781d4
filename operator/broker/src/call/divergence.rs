//! Detects when a sink did not get what the server meant to send it.
//!
//! The answering copy's requests to other sinks are intercepted, and each of those sinks gets the requests of its own
//! copy. If the two differ, the call has *diverged*. Usually the request depended on data that the sink may not receive.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use germline_egress::{CopyStage, ReplayLog, RequestDifference, RequestFingerprint, TrafficMonitor};
use germline_flow::{Sink, Source, View};

use super::running_copy::ONE_WAY_TIMEOUT;

/// How long the answer waits for a oneWay sink to reply, once the sink has everything that it was meant to get.
const ONE_WAY_REPLY: Duration = Duration::from_millis(100);

/// Compares the requests again once the copies have ended, because telemetry is often sent after the result.
pub struct LateComparison {
    pub replay_log: Arc<ReplayLog>,
    pub answering: TrafficMonitor,
    /// The sinks that had not diverged when the caller was answered.
    pub sinks: Vec<String>,
}

impl LateComparison {
    pub async fn diverged(mut self) -> Vec<String> {
        for pool in self.sinks.iter().map(String::as_str).chain([self.answering.view().pool()]) {
            self.replay_log.reached(pool, CopyStage::Closed).await;
        }
        self.sinks.retain(|sink| difference(&self.replay_log, &self.answering, sink) != RequestDifference::None);
        self.sinks
    }
}

fn difference(replay_log: &ReplayLog, answering: &TrafficMonitor, sink: &str) -> RequestDifference {
    let sent = replay_log.sent(sink);
    RequestFingerprint::compare(answering.record().intercepted.get(sink).map_or(&[], Vec::as_slice), &sent)
}

/// Waits until the sink's copy has made its requests, and compares them with the answering copy's.
pub async fn diverges(replay_log: &ReplayLog, answering: &TrafficMonitor, sink: &Sink) -> bool {
    let compare = || difference(replay_log, answering, &sink.name);
    let has_finished = async {
        replay_log.reached(&sink.name, CopyStage::Answered).await;
        if compare() == RequestDifference::Missing {
            replay_log.reached(&sink.name, CopyStage::Sealed).await;
        }
    };
    let only_waits_for_reply = async {
        replay_log.stalled(&sink.name, ONE_WAY_REPLY).await;
        replay_log.delivered(&sink.name).await;
        tokio::time::sleep(if compare() == RequestDifference::None { Duration::ZERO } else { ONE_WAY_TIMEOUT }).await;
    };
    tokio::select! {
        () = has_finished => {}
        _ = tokio::time::timeout(ONE_WAY_TIMEOUT, only_waits_for_reply), if sink.one_way => {}
    }
    compare() != RequestDifference::None
}

/// The note for the caller about a sink that diverged, if the divergence can affect them.
pub fn note(sink: &Sink, answering: &View, sources: &BTreeSet<Source>) -> Option<String> {
    // The note may name the caller's own arguments, even those that are not in the tool's schema.
    let sources: BTreeSet<_> =
        answering.arguments().keys().cloned().map(Source::Argument).chain(sources.iter().cloned()).collect();
    let withheld: Vec<_> =
        sources.iter().filter(|source| !sink.receives.has(source)).take(32).map(ToString::to_string).collect();
    let (name, withheld) = (&sink.name, withheld.join(", "));
    let why = match (withheld.is_empty(), sink.can_write()) {
        (true, false) => return None,
        _ if sink.one_way => return None,
        (true, true) => "since each copy makes its own ids and times; check what was written there".into(),
        (false, true) => format!("as it may not receive {withheld}; check what was written there"),
        (false, false) => format!("perhaps as it may not receive {withheld}, so the result may be wrong"),
    };
    Some(format!("the sink {name} did not get what the server meant to send it, {why}"))
}
