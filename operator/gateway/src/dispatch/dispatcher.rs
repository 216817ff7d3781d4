//! Sends a call to a node. A call runs at most once: another node is tried only if the last one certainly did not
//! start it.

use std::cmp::Reverse;
use std::sync::Arc;

use futures::StreamExt;
use germline_protocol::call::{AnswerBody, Call, CallAnswer, CallEvent, CallReply, DO_NOT_RETRY, Outcome, Refusal};
use germline_protocol::grant;
use germline_protocol::node::PoolReport;
use germline_rpc::client::RpcError;
use rand::seq::SliceRandom;
use tokio::time::Instant;

use super::brokers::{BrokerLink, CallEventStream};
use super::directory::{REPORT_WAIT, STARTUP_WAIT, ServerDirectory, back_off};

/// A call that a node has accepted. Dropping it cancels the call.
pub struct DispatchedCall {
    pub node: String,
    first: Option<CallEvent>,
    rest: CallEventStream,
}

impl DispatchedCall {
    /// If the connection to the node breaks, this returns a final answer whose outcome is indeterminate.
    pub async fn next_event(&mut self) -> CallEvent {
        let event = match self.first.take() {
            Some(first) => Ok(first),
            None => next(&mut self.rest).await,
        };
        event.unwrap_or_else(|error| CallEvent::Reply(CallReply::Finished(*lost(&self.node, &error))))
    }
}

pub enum DispatchError {
    /// No copy saw the call.
    Refused(Refusal),
    /// The call may have run. This is the answer for the caller.
    Lost(Box<CallAnswer>),
}

/// Sends the call to a node that serves its server. A call that resumes after an input request goes to `resume_at`.
pub async fn dispatch(
    directory: &ServerDirectory,
    call: &mut Call,
    resume_at: Option<&str>,
) -> Result<DispatchedCall, DispatchError> {
    // The wait starts when no node serves the call, because it may first have queued at a node that then stopped.
    let (mut unserved_since, mut slot) = (None, None);
    loop {
        let (mut refusal, brokers) = match resume_at {
            Some(node) => (Refusal::UnknownHandle, directory.broker(node).into_iter().collect()),
            None => (Refusal::NotServing, candidates(directory, call)),
        };
        for broker in brokers {
            renew_grant(call, &*broker);
            let sent = async {
                let mut events = broker.call(call).await?;
                Ok((next(&mut events).await?, events))
            };
            let reason = match sent.await {
                Ok((CallEvent::Reply(CallReply::NotStarted(reason)), _)) => reason,
                Ok((first, rest)) => {
                    return Ok(DispatchedCall { node: broker.node().into(), first: Some(first), rest });
                }
                Err(RpcError::NotSent) => continue,
                Err(error) => return Err(DispatchError::Lost(lost(broker.node(), &error))),
            };
            match reason {
                Refusal::NotServing => {}
                Refusal::GrantUsed => return Err(DispatchError::Lost(lost(broker.node(), &reason))),
                // Queueing again at another node would exceed the limit on how long a call waits.
                Refusal::QueueTimeout(_) => return Err(DispatchError::Refused(reason)),
                // Every gateway skips a node that cannot make copies, so a new caller still gets only one copy.
                Refusal::Broken(_) if !has_callers_copy(&*broker, call) => refusal = reason,
                // Another node would give the caller a second copy, without their state.
                _ if keeps_copies(directory, call) => return Err(DispatchError::Refused(reason)),
                _ => refusal = reason,
            }
        }
        if !matches!(refusal, Refusal::NotServing) {
            return Err(DispatchError::Refused(refusal));
        }
        let since = *unserved_since.get_or_insert_with(Instant::now);
        let timeout = if directory.may_wait(&call.server, &mut slot) { STARTUP_WAIT } else { REPORT_WAIT };
        if since.elapsed() > timeout {
            return Err(DispatchError::Refused(refusal));
        }
        back_off(since).await;
    }
}

async fn next(events: &mut CallEventStream) -> Result<CallEvent, RpcError> {
    events.next().await.unwrap_or_else(|| Err(RpcError::Lost("the reply is cut off".into())))
}

/// The brokers that serve the call's server, best first.
///
/// Normally the best has the most spare copies. If each caller keeps a copy between calls, the node with the caller's
/// copy comes first, and all gateways put the rest in the same order.
fn candidates(directory: &ServerDirectory, call: &Call) -> Vec<Arc<dyn BrokerLink>> {
    let mut brokers = directory.brokers.connected();
    brokers.retain(|broker| broker.catalog(&call.server).is_some());
    if keeps_copies(directory, call) {
        brokers.sort_by_cached_key(|broker| {
            (
                !has_callers_copy(&**broker, call),
                germline_protocol::digest(&(&call.caller_info.identity, broker.node())),
            )
        });
        return brokers;
    }
    let is_kept_warm = directory.server(&call.server).is_some_and(|server| server.spec.pool.warm > 0);
    brokers.shuffle(&mut rand::rng());
    brokers.sort_by_cached_key(|broker| {
        let report = broker.report(&call.server).unwrap_or_default();
        let pools = report.germlines.values().flat_map(|germline| germline.pools.values());
        let has = |test: fn(&PoolReport) -> bool| report.germlines.values().any(|one| one.has_pools(test));
        let spare = pools.map(|pool| i64::from(pool.ready) - i64::from(pool.queued)).sum::<i64>();
        // A node that cannot make copies has an empty queue, so `spare` alone would rank it above a busy node.
        Reverse((has(|pool| pool.proven), is_kept_warm && has(|pool| pool.ready + pool.busy > 0), spare))
    });
    brokers
}

/// Whether each caller of this server keeps a copy between calls.
fn keeps_copies(directory: &ServerDirectory, call: &Call) -> bool {
    directory.server(&call.server).is_some_and(|server| server.spec.keep().is_some())
}

fn has_callers_copy(broker: &dyn BrokerLink, call: &Call) -> bool {
    let report = broker.report(&call.server).unwrap_or_default();
    report.germlines.values().any(|germline| germline.callers.contains(&call.caller_info.identity))
}

/// Gives the call a new single-use grant, valid only at this broker and for the revision that it serves.
fn renew_grant(call: &mut Call, broker: &dyn BrokerLink) {
    let report = broker.report(&call.server).unwrap_or_default();
    let serving = report.serving.clone().unwrap_or_default();
    let grant = &mut call.grant;
    grant.id = rand::random();
    grant.expires = grant::now() + grant::LIFE.as_secs();
    grant.broker = report.broker.clone();
    (grant.revision, grant.policy) = (serving.name, serving.policy);
}

fn lost(node: &str, error: &impl std::fmt::Display) -> Box<CallAnswer> {
    tracing::warn!(node, %error, "lost a call");
    let why = format!("the connection to the call's node was lost, and the call may have taken effect: {DO_NOT_RETRY}");
    failure(Outcome::Indeterminate, why).into()
}

/// An answer that comes from Germline and not from the server.
pub fn failure(outcome: Outcome, why: impl ToString) -> CallAnswer {
    CallAnswer::new(outcome, AnswerBody::Failure(why.to_string()))
}
