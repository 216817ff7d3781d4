//! What a copy can say to the caller while it runs, and hear back.
//!
//! Only the answering copy reaches the caller. Other copies that receive `input` get its answers, round by round.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use germline_flow::{Input, Policy, Source, View};
use germline_protocol::call::{CallEvent, CallReply, CallerInfo, InputResponse, LEVELS};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::sync::{mpsc, oneshot, watch};

/// How long a copy waits for one round of answers.
pub const INPUT_TIMEOUT: Duration = Duration::from_secs(300);
pub const MAX_ROUNDS: usize = 32;
/// The largest notification that is passed on, and the largest question that may wait.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;

/// By the key of their requests.
pub type Answers = BTreeMap<String, InputResponse>;

/// Why a copy got no answer to its input request.
#[derive(Debug, PartialEq)]
pub enum InputError {
    Unanswered,
    TooManyRounds,
}

/// What a call has for its caller.
pub enum CallUpdate {
    Notice(CallEvent),
    Question { requests: Map<String, Value>, answers: oneshot::Sender<Answers> },
    Reply(CallReply),
}

pub struct CallerLink {
    /// Empty unless the view has `input`.
    capabilities: BTreeSet<Input>,
    allowed: BTreeSet<Input>,
    rounds: AtomicUsize,
    role: Role,
}

enum Role {
    Answers {
        caller: mpsc::Sender<CallUpdate>,
        wants_progress: bool,
        level: Option<usize>,
        /// Answers that came with the call, before their questions.
        early: Mutex<Map<String, Value>>,
        rounds: watch::Sender<Vec<Arc<Answers>>>,
    },
    Follows(watch::Receiver<Vec<Arc<Answers>>>),
}

/// A voice for each view. With no `answering` one, none is heard.
pub fn voices(
    policy: &Policy,
    views: &[View],
    answering: Option<usize>,
    asker: &CallerInfo,
    caller: &mpsc::Sender<CallUpdate>,
) -> Vec<CallerLink> {
    let (rounds, heard) = watch::channel(Vec::new());
    let (wants_progress, level, early) = (asker.wants_progress, asker.level, asker.answers.clone().into());
    let mut first = Some(Role::Answers { caller: caller.clone(), wants_progress, level, early, rounds });
    let voice = |(index, view): (usize, &View)| CallerLink {
        capabilities: if view.has(&Source::Input) { &policy.input & &asker.capabilities } else { BTreeSet::new() },
        allowed: policy.input.clone(),
        rounds: AtomicUsize::new(0),
        role: first.take_if(|_| Some(index) == answering).unwrap_or_else(|| Role::Follows(heard.clone())),
    };
    views.iter().enumerate().map(voice).collect()
}

impl CallerLink {
    pub fn capabilities(&self) -> &BTreeSet<Input> {
        &self.capabilities
    }

    pub fn allowed(&self) -> &BTreeSet<Input> {
        &self.allowed
    }

    pub async fn notify(&self, method: &str, params: Value) {
        let Role::Answers { caller, wants_progress, level, .. } = &self.role else { return };
        let severity = LEVELS.iter().position(|name| params["level"] == *name);
        let event = match method {
            "notifications/progress" if *wants_progress => CallEvent::Progress,
            "notifications/message" if level.is_some() && severity >= *level => CallEvent::Log,
            _ => return,
        };
        if let Some(text) = Some(params.to_string()).filter(|text| text.len() <= MAX_MESSAGE_BYTES) {
            let _ = caller.send(CallUpdate::Notice(event(text))).await;
        }
    }

    /// The JSON-RPC error for the caller, if this may not be asked.
    pub fn refusal(&self, request: &Value) -> Option<Value> {
        let kind = request["method"].as_str().and_then(Input::of_method).filter(|kind| self.allowed.contains(kind));
        // A link would take what the copy knows to a host that is no sink. No server is told that it may offer tools.
        match kind.filter(|_| request["params"]["mode"] != "url" && request["params"]["tools"].is_null()) {
            Some(kind) if self.capabilities.contains(&kind) => None,
            Some(kind) => Some(json!({
                "code": -32021,
                "message": format!("Germline: the server needs {}, which the client did not declare", kind.name()),
                "data": {"requiredCapabilities": {kind.name(): {}}},
            })),
            None => Some(
                json!({"code": -32603, "message": "Germline: the server asked for input that spec.input does not allow"}),
            ),
        }
    }

    /// Asks until there is an answer to this one request.
    pub async fn ask_one(&self, request: Value) -> Result<Answers, InputError> {
        let key = format!("input-{}", self.rounds.load(Ordering::Relaxed) + 1);
        loop {
            let answers = self.ask(Map::from_iter([(key.clone(), request.clone())])).await?;
            if !answers.is_empty() {
                return Ok(answers);
            }
        }
    }

    /// One round. The caller may leave some requests out.
    pub async fn ask(&self, requests: Map<String, Value>) -> Result<Answers, InputError> {
        let round = Some(self.rounds.fetch_add(1, Ordering::Relaxed))
            .filter(|round| *round < MAX_ROUNDS)
            .ok_or(InputError::TooManyRounds)?;
        let answered = async {
            match &self.role {
                Role::Answers { caller, early, rounds, .. } => {
                    let early = std::mem::take(&mut *early.lock());
                    let mut answers: Answers =
                        requests.keys().filter_map(|key| Some((key.clone(), Ok(early.get(key)?.clone())))).collect();
                    if answers.len() < requests.len() {
                        let (sender, receiver) = oneshot::channel();
                        caller.send(CallUpdate::Question { requests, answers: sender }).await.ok()?;
                        answers = receiver.await.ok()?;
                    }
                    // A round that the server withdrew has no answers.
                    rounds.send_modify(|rounds| rounds.resize(round, Arc::default()));
                    rounds.send_modify(|rounds| rounds.push(answers.clone().into()));
                    Some(answers)
                }
                Role::Follows(rounds) => {
                    let mut answers =
                        Answers::clone(&rounds.clone().wait_for(|rounds| rounds.len() > round).await.ok()?[round]);
                    answers.retain(|key, _| requests.contains_key(key));
                    Some(answers)
                }
            }
        };
        tokio::time::timeout(INPUT_TIMEOUT, answered).await.ok().flatten().ok_or(InputError::Unanswered)
    }
}
