//! Input requests that wait for the caller's answer, each under a random handle.
//!
//! MCP has two ways to answer. A client with a session keeps the call's stream open and sends each answer separately. A
//! stateless client ends the stream and repeats the call with the answers, so the call is *suspended* here meanwhile.

use std::collections::HashMap;
use std::sync::Arc;

use germline_protocol::call::{CallerInfo, InputResponse};
use germline_protocol::evidence::CallStarted;
use germline_protocol::node::ServerId;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::link::{Answers, CallUpdate, INPUT_TIMEOUT};

/// How many of one server's suspended calls may keep their result after they have ended.
const MAX_ENDED: usize = 8;

#[derive(Clone, Default)]
pub struct PendingInput(Arc<Mutex<HashMap<String, PendingRound>>>);

struct PendingRound {
    /// Only the caller with this identity may answer.
    identity: String,
    keys: Vec<String>,
    answers: Answers,
    reply: oneshot::Sender<Answers>,
    suspended: Option<SuspendedCall>,
    since: Instant,
    _expiry: Option<AbortOnDropHandle<()>>,
}

/// Dropping it cancels the call.
pub struct SuspendedCall {
    /// A digest of the call. The caller must repeat the same call to resume it.
    pub digest: String,
    pub server: ServerId,
    pub started: Option<Box<CallStarted>>,
    pub updates: mpsc::Receiver<CallUpdate>,
}

impl PendingInput {
    /// Adds a round of requests with these keys, and returns its handle.
    pub fn add(
        &self,
        identity: String,
        keys: Vec<String>,
        reply: oneshot::Sender<Answers>,
        suspended: Option<SuspendedCall>,
    ) -> String {
        let handle = format!("{:032x}", rand::random::<u128>());
        let _expiry = suspended.as_ref().map(|call| {
            self.limit_ended_calls(&call.server);
            let (pending, handle) = (self.clone(), handle.clone());
            AbortOnDropHandle::new(tokio::spawn(async move {
                // Longer than the copy waits, so that a late caller still learns how the call ended.
                tokio::time::sleep(INPUT_TIMEOUT * 2).await;
                pending.remove(&handle);
            }))
        });
        let (answers, since) = (Answers::new(), Instant::now());
        self.0
            .lock()
            .insert(handle.clone(), PendingRound { identity, keys, answers, reply, suspended, since, _expiry });
        handle
    }

    pub fn remove(&self, handle: &str) {
        self.0.lock().remove(handle);
    }

    /// Records one answer from a client with a session. Returns whether that request was waiting for it.
    pub fn answer(&self, handle: &str, identity: &str, index: usize, response: InputResponse) -> bool {
        let mut rounds = self.0.lock();
        let round = rounds.get_mut(handle).filter(|round| round.identity == identity && round.suspended.is_none());
        let Some((key, round)) = round.and_then(|round| Some((round.keys.get(index)?.clone(), round))) else {
            return false;
        };
        let is_new = !round.answers.contains_key(&key);
        round.answers.entry(key).or_insert(response);
        if round.answers.len() == round.keys.len()
            && let Some(round) = rounds.remove(handle)
        {
            let _ = round.reply.send(round.answers);
        }
        is_new
    }

    /// Gives a suspended call the caller's answers, and returns it. A wrong caller or digest does not use up the handle.
    pub fn resume(&self, handle: &str, digest: &str, mut caller: CallerInfo) -> Option<SuspendedCall> {
        let mut rounds = self.0.lock();
        let round = rounds.get(handle)?;
        if round.identity != caller.identity || round.suspended.as_ref()?.digest != digest {
            return None;
        }
        let PendingRound { keys, reply, suspended, .. } = rounds.remove(handle)?;
        let answers = keys.into_iter().filter_map(|key| Some((key.clone(), Ok(caller.answers.remove(&key)?))));
        let _ = reply.send(answers.collect());
        suspended
    }

    /// The pool's size limits the suspended calls that still run. This limits those that have ended, oldest first.
    fn limit_ended_calls(&self, server: &ServerId) {
        let mut rounds = self.0.lock();
        let has_ended = |round: &PendingRound| {
            round.suspended.as_ref().is_some_and(|call| call.server == *server && call.updates.is_closed())
        };
        let ended = rounds.iter().filter(|(_, round)| has_ended(round));
        let mut ended: Vec<_> = ended.map(|(handle, round)| (round.since, handle.clone())).collect();
        ended.sort();
        ended.iter().rev().skip(MAX_ENDED).for_each(|(_, handle)| _ = rounds.remove(handle));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Suspends a call, and returns its handle and the running call's end of its updates.
    fn suspend(pending: &PendingInput) -> (String, mpsc::Sender<CallUpdate>) {
        let (running, updates) = mpsc::channel(1);
        let call = SuspendedCall { digest: "call".into(), server: ServerId::default(), started: None, updates };
        (pending.add(String::new(), Vec::new(), oneshot::channel().0, Some(call)), running)
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_whose_caller_never_comes_back_is_cancelled_and_forgotten() {
        let pending = PendingInput::default();
        let (_, running) = suspend(&pending);
        tokio::time::sleep(INPUT_TIMEOUT).await;
        assert!(!running.is_closed());
        running.closed().await;
        assert!(pending.0.lock().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_latest_ended_calls_keep_their_results() {
        let (pending, mut ended) = (PendingInput::default(), Vec::new());
        let (oldest, _running) = suspend(&pending);
        for _ in 0..MAX_ENDED + 2 {
            tokio::time::advance(Duration::from_secs(1)).await;
            ended.push(suspend(&pending).0);
        }
        let resumes = |handle| pending.resume(handle, "call", CallerInfo::default()).is_some();
        assert_eq!([&oldest, &ended[0], &ended[1]].map(|handle| resumes(handle)), [true, false, true]);
    }
}
