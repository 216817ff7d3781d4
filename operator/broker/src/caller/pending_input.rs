//! Keeps what a caller's later requests refer to, since any gateway may get them: calls that wait for an answer, calls
//! that can be cancelled, and log levels.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use tokio::time::Instant;

use futures::{Stream, StreamExt};
use germline_protocol::call::{AnswerBody, Call, CallAnswer, CallEvent, CallReply, Control, Outcome, Refusal};
use germline_protocol::evidence::CallStarted;
use germline_protocol::node::ServerId;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::caller::{Answers, CallUpdate, INPUT_TIMEOUT};

/// How many sessions' log levels are remembered.
const MAX_LEVELS: usize = 4096;
/// How many calls of one server may keep their result for a caller who has not come back.
const MAX_ENDED: usize = 8;

#[derive(Default)]
pub struct Desk {
    /// By handle.
    questions: Mutex<HashMap<String, Question>>,
    cancellable: Mutex<HashMap<String, CancellationToken>>,
    levels: Mutex<VecDeque<(String, usize)>>,
}

struct Question {
    identity: String,
    keys: Vec<String>,
    answers: Answers,
    reply: oneshot::Sender<Answers>,
    parked: Option<Parked>,
}

/// The rest of a call whose caller will come back with the answers.
struct Parked {
    /// A digest of the call, which the caller must repeat.
    call: String,
    server: ServerId,
    since: Instant,
    begun: Option<Box<CallStarted>>,
    said: mpsc::Receiver<CallUpdate>,
    _expiry: AbortOnDropHandle<()>,
}

/// One stream of a call. Dropping it cancels the call, unless that has been parked.
struct Conversation {
    desk: Arc<Desk>,
    said: Option<mpsc::Receiver<CallUpdate>>,
    /// Kept if the call can be parked, since each of its streams starts with this.
    begun: Option<Box<CallStarted>>,
    identity: String,
    server: ServerId,
    /// The call's digest, if the caller retries.
    call: Option<String>,
    request: Option<String>,
    cancelled: CancellationToken,
    /// The handles of its questions, if the caller does not retry.
    asked: Vec<String>,
}

impl Desk {
    /// The events of a call. `start` queues it, unless it resumes one.
    pub fn converse(
        self: &Arc<Self>,
        mut call: Call,
        start: impl FnOnce(Call) -> mpsc::Receiver<CallUpdate>,
    ) -> impl Stream<Item = CallEvent> + Send + 'static {
        let (identity, request, cancelled) =
            (call.asker.identity.clone(), call.asker.request.clone(), CancellationToken::new());
        let digest = (call.asker.retries && !call.asker.capabilities.is_empty()).then(|| {
            let mut arguments = Value::from(call.arguments.clone());
            arguments.sort_all_objects();
            germline_protocol::digest(&(&call.server, &call.subject, arguments))
        });
        let level = self
            .levels
            .lock()
            .iter()
            .find(|(session, _)| Some(session) == call.asker.session.as_ref())
            .map(|(_, level)| *level);
        call.asker.level = level.or(call.asker.level);
        self.cancellable.lock().extend(request.clone().map(|request| (request, cancelled.clone())));
        let server = call.server.clone();
        let (said, begun) = match call.asker.resume.take() {
            Some(handle) => self.resume(&handle, digest.as_deref(), call),
            None => (start(call), None),
        };
        let conversation = Conversation {
            desk: self.clone(),
            said: Some(said),
            begun: begun.clone(),
            identity,
            server,
            call: digest,
            request,
            cancelled,
            asked: Vec::new(),
        };
        let rest = futures::stream::unfold(conversation, |mut conversation| async move {
            Some((conversation.next().await?, conversation))
        });
        futures::stream::iter(begun.map(CallEvent::Begun)).chain(rest)
    }

    /// A wrong caller or request does not use the handle up.
    fn resume(
        &self,
        handle: &str,
        digest: Option<&str>,
        mut call: Call,
    ) -> (mpsc::Receiver<CallUpdate>, Option<Box<CallStarted>>) {
        let mut questions = self.questions.lock();
        let is_theirs = |question: &Question| {
            question.identity == call.asker.identity
                && question.parked.as_ref().is_some_and(|parked| Some(&*parked.call) == digest)
        };
        match questions.get(handle).is_some_and(is_theirs).then(|| questions.remove(handle)).flatten() {
            Some(Question { keys, reply, parked: Some(parked), .. }) => {
                let answers =
                    keys.into_iter().filter_map(|key| Some((key.clone(), Ok(call.asker.answers.remove(&key)?))));
                let _ = reply.send(answers.collect());
                (parked.said, parked.begun)
            }
            _ => {
                let (refuse, said) = mpsc::channel(1);
                let _ = refuse.try_send(CallUpdate::Reply(CallReply::NotStarted(Refusal::UnknownHandle)));
                (said, None)
            }
        }
    }

    /// The pool bounds the parked calls that still run, and this bounds the others.
    fn forget_ended(&self, server: &ServerId) {
        let mut questions = self.questions.lock();
        let ended = |(handle, question): (&String, &Question)| {
            let parked =
                question.parked.as_ref().filter(|parked| parked.server == *server && parked.said.is_closed())?;
            Some((parked.since, handle.clone()))
        };
        let mut ended: Vec<_> = questions.iter().filter_map(ended).collect();
        ended.sort();
        ended.iter().rev().skip(MAX_ENDED).for_each(|(_, handle)| _ = questions.remove(handle));
    }

    /// Says whether it found what the message is about.
    pub fn control(&self, control: Control) -> bool {
        match control {
            Control::Answer { identity, handle, index, response } => {
                let mut questions = self.questions.lock();
                let question =
                    questions.get_mut(&handle).filter(|one| one.identity == identity && one.parked.is_none());
                let Some((key, question)) = question.and_then(|one| Some((one.keys.get(index)?.clone(), one))) else {
                    return false;
                };
                let is_new = !question.answers.contains_key(&key);
                question.answers.entry(key).or_insert(response);
                if question.answers.len() == question.keys.len()
                    && let Some(question) = questions.remove(&handle)
                {
                    let _ = question.reply.send(question.answers);
                }
                is_new
            }
            Control::Cancel { request } => {
                self.cancellable.lock().get(&request).map(CancellationToken::cancel).is_some()
            }
            Control::Level { session, level } => {
                let mut levels = self.levels.lock();
                levels.retain(|(other, _)| *other != session);
                levels.push_front((session, level));
                levels.truncate(MAX_LEVELS);
                true
            }
        }
    }
}

impl Conversation {
    async fn next(&mut self) -> Option<CallEvent> {
        let cancelled = || {
            CallUpdate::Reply(CallReply::Finished(CallAnswer::new(
                Outcome::Cancelled,
                AnswerBody::Failure("the call was cancelled".into()),
            )))
        };
        let (requests, reply) = match self
            .cancelled
            .run_until_cancelled(self.said.as_mut()?.recv())
            .await
            .unwrap_or_else(|| Some(cancelled()))?
        {
            CallUpdate::Notice(event) => {
                if let (CallEvent::Begun(begun), Some(_)) = (&event, &self.call) {
                    self.begun = Some(begun.clone());
                }
                return Some(event);
            }
            CallUpdate::Reply(reply) => {
                self.said = None;
                return Some(CallEvent::Reply(reply));
            }
            CallUpdate::Question { requests, answers } => (requests, answers),
        };
        let handle = format!("{:032x}", rand::random::<u128>());
        let parked = self.call.take().and_then(|call| {
            // Longer than the copy waits, so that a caller who is late hears how the call ended.
            let (desk, handle) = (self.desk.clone(), handle.clone());
            let expiry = tokio::spawn(async move {
                tokio::time::sleep(INPUT_TIMEOUT * 2).await;
                desk.questions.lock().remove(&handle);
            });
            self.desk.forget_ended(&self.server);
            Some(Parked {
                call,
                server: self.server.clone(),
                since: Instant::now(),
                begun: self.begun.take(),
                said: self.said.take()?,
                _expiry: AbortOnDropHandle::new(expiry),
            })
        });
        self.asked.extend(parked.is_none().then(|| handle.clone()));
        let (identity, keys) = (self.identity.clone(), requests.keys().cloned().collect());
        self.desk
            .questions
            .lock()
            .insert(handle.clone(), Question { identity, keys, answers: BTreeMap::new(), reply, parked });
        Some(CallEvent::Ask { handle, requests: Value::from(requests).to_string() })
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        self.asked.iter().for_each(|handle| _ = self.desk.questions.lock().remove(handle));
        self.request.iter().for_each(|request| _ = self.desk.cancellable.lock().remove(request));
    }
}

#[cfg(test)]
mod tests {
    use germline_protocol::call::{CallerInfo, Subject};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_call_whose_caller_never_comes_back_is_cancelled_and_forgotten() {
        let (desk, (caller, said)) = (Arc::new(Desk::default()), mpsc::channel(1));
        let (subject, asker) = (
            Subject::tool("t"),
            CallerInfo { retries: true, capabilities: germline_flow::Input::ALL.into(), ..CallerInfo::default() },
        );
        let call = Call {
            server: Default::default(),
            subject,
            arguments: Default::default(),
            asker,
            replay: None,
            grant: Default::default(),
        };
        assert!(
            caller
                .try_send(CallUpdate::Question { requests: Default::default(), answers: oneshot::channel().0 })
                .is_ok()
        );
        assert_eq!(desk.converse(call, |_| said).count().await, 1);
        tokio::time::sleep(INPUT_TIMEOUT).await;
        assert!(!caller.is_closed());
        caller.closed().await;
        assert!(desk.questions.lock().is_empty());
    }
}
