//! One call to one process, with its notifications and its rounds of questions, in either era of the protocol.

use std::collections::VecDeque;
use tokio::time::Instant;

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use germline_egress::TrafficMonitor;
use germline_flow::{CatalogKind, View};
use germline_protocol::call::{InputResponse, Subject};
use germline_protocol::catalog::{Catalog, CatalogList};

use serde_json::{Map, Value, json};

use crate::caller::{Answers, CallerLink, INPUT_TIMEOUT, InputError, MAX_ROUNDS};
use crate::mcp::handshake;
use crate::mcp::process::{self, Heard, Process};
use crate::scheduler::CopySchedule;

/// How many questions of a server may wait for their turn.
const MAX_WAITING: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Process(#[from] process::Error),
    #[error("timed out: it did not answer")]
    Timeout,
    #[error("asked the caller a question that was not answered within {} s", INPUT_TIMEOUT.as_secs())]
    Unanswered,
    #[error("asked the caller a question that was refused: {0}")]
    Refused(String),
    #[error("asked for more than {MAX_ROUNDS} rounds of input")]
    Rounds,
    /// With the JSON-RPC error for the caller.
    #[error("asked a question that cannot be put to the caller")]
    Unaskable(Value),
}

impl From<InputError> for Failure {
    fn from(error: InputError) -> Self {
        match error {
            InputError::Unanswered => Self::Unanswered,
            InputError::TooManyRounds => Self::Rounds,
        }
    }
}

/// The copy's clock stands still while it waits for the caller or for a narrower copy, so this moves `deadline`.
pub async fn call(
    process: &mut Process,
    catalog: &Catalog,
    subject: &Subject,
    watch: &TrafficMonitor,
    caller: &CallerLink,
    schedule: &CopySchedule,
    deadline: &mut Instant,
) -> Result<InputResponse, Failure> {
    let view = watch.view();
    match rounds(process, catalog, subject, view, caller, schedule, deadline).await {
        // The SDKs end a session that has been idle, as that of a waiting copy is. The request was not run.
        Err(Failure::Process(process::Error::SessionEnded)) if watch.record().requests == 0 => {
            let greeted = tokio::time::timeout_at(*deadline, handshake::handshake(process, caller.allowed())).await;
            greeted.map_err(|_| Failure::Timeout)??.map_err(|_| process::Error::SessionEnded)?;
            rounds(process, catalog, subject, view, caller, schedule, deadline).await
        }
        ended => ended,
    }
}

async fn rounds(
    process: &mut Process,
    catalog: &Catalog,
    subject: &Subject,
    view: &View,
    caller: &CallerLink,
    schedule: &CopySchedule,
    deadline: &mut Instant,
) -> Result<InputResponse, Failure> {
    let tool = catalog.find(CatalogList::Tools, &subject.name).filter(|_| subject.kind == CatalogKind::Tool);
    let (schema, mut retry) = (tool.map_or(&Value::Null, |tool| &tool["inputSchema"]), Map::new());
    process.listen().await;
    for _ in 0..=MAX_ROUNDS {
        let (meta, token) = (handshake::call_meta(process, caller.capabilities()), process.next_id());
        let params = params(subject, view).into_iter().chain(retry).chain([("_meta".into(), meta.into())]).collect();
        process.begin(subject.method(), Value::Object(params), schema);

        let mut result = match response(process, token, caller, schedule, deadline).await? {
            Ok(Value::Object(result))
                if result.get("resultType").is_some_and(|kind| kind == "input_required") && !subject.completes =>
            {
                result
            }
            other => return Ok(other),
        };
        retry = result.remove_entry("requestState").into_iter().collect();
        if let Some(Value::Object(requests)) = result.remove("inputRequests").filter(|requests| *requests != json!({}))
        {
            if let Some(error) = requests.values().find_map(|request| caller.refusal(request)) {
                return Err(Failure::Unaskable(error));
            }
            let began = Instant::now();
            let answers = caller.ask(requests).await?.into_iter().map(|(key, answer)| match answer {
                Ok(answer) => Ok((key, answer)),
                Err(error) => Err(Failure::Refused(error["message"].as_str().unwrap_or_default().into())),
            });
            retry.insert("inputResponses".into(), answers.collect::<Result<Value, _>>()?);
            *deadline += began.elapsed();
        }
    }
    Err(Failure::Rounds)
}

/// All that comes from the call here comes from the view.
fn params(subject: &Subject, view: &View) -> Map<String, Value> {
    let (name, mut arguments) = (Value::from(&*subject.name), view.arguments().clone());
    match subject.kind {
        CatalogKind::Prompt if subject.completes => {
            arguments.insert("ref".into(), json!({"type": "ref/prompt", "name": name}))
        }
        _ if subject.completes => arguments.insert("ref".into(), json!({"type": "ref/resource", "uri": name})),
        CatalogKind::Resource => return Map::from_iter([("uri".into(), arguments.remove("uri").unwrap_or(name))]),
        CatalogKind::Tool | CatalogKind::Prompt => {
            return Map::from_iter([("name".into(), name), ("arguments".into(), arguments.into())]);
        }
    };
    arguments
}

/// Waits for the response to the latest request. A server with a handshake asks its questions in the meantime.
async fn response(
    process: &mut Process,
    token: u64,
    caller: &CallerLink,
    schedule: &CopySchedule,
    deadline: &mut Instant,
) -> Result<InputResponse, Failure> {
    let mut waiting = VecDeque::<(Value, Value)>::new();
    let (mut asking, mut since) = (None::<BoxFuture<'_, Result<Answers, InputError>>>, Instant::now());
    loop {
        if let (None, Some((_, request))) = (&asking, waiting.front()) {
            (asking, since) = (Some(caller.ask_one(request.clone()).boxed()), Instant::now());
        }
        let limit = if asking.is_some() { since + INPUT_TIMEOUT * 2 } else { *deadline };
        let heard = tokio::select! {
            biased;
            () = tokio::time::sleep_until(limit) => match schedule.take_delay() {
                delay if delay.is_zero() || asking.is_some() => return Err(Failure::Timeout),
                delay => {
                    *deadline += delay;
                    continue;
                }
            },
            Some(answers) = OptionFuture::from(asking.as_mut()) => {
                if let Some(((id, _), (_, answer))) = waiting.pop_front().zip(answers?.pop_first()) {
                    process.respond(id, answer);
                }
                (asking, *deadline) = (None, *deadline + since.elapsed());
                continue;
            }
            heard = process.hear() => heard?,
        };
        match heard {
            Heard::Response(response) => return Ok(response),
            Heard::Request { id, method, params } => {
                let request = json!({"method": method, "params": if params.is_null() { json!({}) } else { params }});
                match caller.refusal(&request) {
                    None if waiting.len() < MAX_WAITING
                        && request.to_string().len() <= crate::caller::MAX_MESSAGE_BYTES =>
                    {
                        waiting.push_back((id, request))
                    }
                    _ => process.decline(id, &method),
                }
            }
            Heard::Notification { method, params } if method == "notifications/cancelled" => {
                if waiting.front().is_some_and(|(id, _)| *id == params["requestId"]) {
                    (asking, *deadline) = (None, *deadline + since.elapsed());
                }
                waiting.retain(|(id, _)| *id != params["requestId"]);
            }
            Heard::Notification { method, params }
                if method == "notifications/progress" && params["progressToken"] != token => {}
            Heard::Notification { method, params } => {
                tokio::time::timeout_at(limit, caller.notify(&method, params)).await.map_err(|_| Failure::Timeout)?;
            }
        }
    }
}
