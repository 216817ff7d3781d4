//! Turns a call's updates into the stream of events that the gateway reads, and applies what the caller sends beside the
//! call: answers, cancellations and log levels.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use futures::{Stream, StreamExt};
use germline_protocol::call::{AnswerBody, CallAnswer, CallEvent, CallReply, Control, Outcome, Refusal};
use germline_protocol::evidence::CallStarted;
use germline_protocol::node::ServerId;
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::link::{Answers, CallUpdate};
use super::pending_input::{PendingInput, SuspendedCall};
use crate::grants::AcceptedCall;

/// How many sessions' log levels are remembered.
const MAX_LOG_LEVELS: usize = 4096;

#[derive(Default)]
pub struct CallStreams {
    pending_input: PendingInput,
    /// By `CallerInfo::request`.
    cancellable: Mutex<HashMap<String, CancellationToken>>,
    /// Each session with its level, most recently set first.
    log_levels: Mutex<VecDeque<(String, usize)>>,
}

/// Dropping the stream cancels the call, unless the call has been suspended.
struct OpenStream {
    streams: Arc<CallStreams>,
    /// `None` once the stream has ended.
    updates: Option<mpsc::Receiver<CallUpdate>>,
    /// Kept if the call can be suspended, because the stream that resumes it starts with the same event.
    started: Option<Box<CallStarted>>,
    identity: String,
    server: ServerId,
    /// Set if the caller answers input requests by repeating the call.
    digest: Option<String>,
    cancel_key: Option<String>,
    cancelled: CancellationToken,
    /// The handles of the input requests that end with this stream.
    handles: Vec<String>,
}

impl CallStreams {
    /// Returns the call's events. It passes the call to `submit`, unless the call resumes a suspended one.
    pub fn open(
        self: &Arc<Self>,
        mut call: AcceptedCall,
        submit: impl FnOnce(AcceptedCall) -> mpsc::Receiver<CallUpdate>,
    ) -> impl Stream<Item = CallEvent> + Send + 'static {
        let digest = (call.caller.retries && !call.caller.capabilities.is_empty()).then(|| {
            let mut arguments = Value::from(call.arguments.clone());
            arguments.sort_all_objects();
            germline_protocol::digest(&(&call.server, &call.subject, arguments))
        });
        call.caller.level = self.log_level(call.caller.session.as_ref()).or(call.caller.level);
        let (cancel_key, cancelled) = (call.caller.request.clone(), CancellationToken::new());
        self.cancellable.lock().extend(cancel_key.clone().map(|key| (key, cancelled.clone())));

        let (identity, server) = (call.caller.identity.clone(), call.server.clone());
        let (updates, started) = match call.caller.resume.take() {
            None => (submit(call), None),
            Some(handle) => {
                match digest.as_ref().and_then(|digest| self.pending_input.resume(&handle, digest, call.caller)) {
                    Some(SuspendedCall { updates, started, .. }) => (updates, started),
                    None => {
                        let (sender, updates) = mpsc::channel(1);
                        let _ = sender.try_send(Refusal::UnknownHandle.into());
                        (updates, None)
                    }
                }
            }
        };
        let stream = OpenStream {
            streams: self.clone(),
            updates: Some(updates),
            started: started.clone(),
            identity,
            server,
            digest,
            cancel_key,
            cancelled,
            handles: Vec::new(),
        };
        let rest = futures::stream::unfold(stream, |mut stream| async move { Some((stream.next().await?, stream)) });
        futures::stream::iter(started.map(CallEvent::Started)).chain(rest)
    }

    /// Returns whether the message applied to anything on this node.
    pub fn control(&self, control: Control) -> bool {
        match control {
            Control::Answer { identity, handle, index, response } => {
                self.pending_input.answer(&handle, &identity, index, response)
            }
            Control::Cancel { request } => {
                self.cancellable.lock().get(&request).map(CancellationToken::cancel).is_some()
            }
            Control::Level { session, level } => {
                let mut levels = self.log_levels.lock();
                levels.retain(|(other, _)| *other != session);
                levels.push_front((session, level));
                levels.truncate(MAX_LOG_LEVELS);
                true
            }
        }
    }

    fn log_level(&self, session: Option<&String>) -> Option<usize> {
        let session = session?;
        self.log_levels.lock().iter().find(|(other, _)| other == session).map(|(_, level)| *level)
    }
}

impl OpenStream {
    async fn next(&mut self) -> Option<CallEvent> {
        let update = match self.cancelled.run_until_cancelled(self.updates.as_mut()?.recv()).await {
            Some(update) => update?,
            None => CallUpdate::Reply(CallReply::Finished(CallAnswer::new(
                Outcome::Cancelled,
                AnswerBody::Failure("the call was cancelled".into()),
            ))),
        };
        Some(match update {
            CallUpdate::Event(event) => {
                if let (CallEvent::Started(started), Some(_)) = (&event, &self.digest) {
                    self.started = Some(started.clone());
                }
                event
            }
            CallUpdate::InputRequests { requests, answers } => self.ask(requests, answers),
            CallUpdate::Reply(reply) => {
                self.updates = None;
                CallEvent::Reply(reply)
            }
        })
    }

    /// Registers input requests. For a caller that repeats the call, this suspends the call and ends the stream.
    fn ask(&mut self, requests: Map<String, Value>, reply: oneshot::Sender<Answers>) -> CallEvent {
        let suspended = self.digest.take().and_then(|digest| {
            let (server, started) = (self.server.clone(), self.started.take());
            Some(SuspendedCall { digest, server, started, updates: self.updates.take()? })
        });
        let (stays_open, keys) = (suspended.is_none(), requests.keys().cloned().collect());
        let handle = self.streams.pending_input.add(self.identity.clone(), keys, reply, suspended);
        if stays_open {
            self.handles.push(handle.clone());
        }
        CallEvent::Ask { handle, requests: Value::from(requests).to_string() }
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.handles.iter().for_each(|handle| self.streams.pending_input.remove(handle));
        if let Some(key) = &self.cancel_key {
            self.streams.cancellable.lock().remove(key);
        }
    }
}
