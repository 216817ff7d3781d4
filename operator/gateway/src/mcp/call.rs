//! Runs a call: builds the broker's [`Call`] from the request, and relays the broker's events to the caller.
//!
//! "Call" covers every method that runs in a copy: `tools/call`, `prompts/get`, `resources/read` and
//! `completion/complete`.

use std::time::Duration;

use germline_flow::CatalogKind;
use germline_mcp::{CAPABILITIES_KEY, TOOLS_CHANGED};
use germline_protocol::call::{
    AnswerBody, CONSENT_KEY, Call, CallAnswer, CallEvent, CallReply, CallerInfo, Outcome, Refusal, Subject,
};
use germline_protocol::catalog::{Catalog, CatalogList};
use germline_protocol::evidence::CallStarted;
use germline_protocol::node::ServerId;
use germline_protocol::replay::ReplayRequest;
use rmcp::model::ErrorCode;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::catalog::{CallTarget, RouteServers, tool_filter};
use super::context::McpContext;
use super::error::McpError;
use super::message::{self, CallerRequest};
use super::reply::ReplyStream;
use super::result;
use super::session::PendingInputId;
use crate::audit::{self, CallRecord};
use crate::credentials::CredentialRefusal;
use crate::dispatch::{DispatchError, dispatch, failure};

/// The log level of a session that has not set one: `info`.
const DEFAULT_LEVEL: usize = 1;
const MAX_NAME_BYTES: usize = 8192;
const TOOLS_WAIT: Duration = Duration::from_millis(500);

/// How a request's part of a call ended.
enum CallEnd {
    Answered(Box<CallAnswer>),
    /// The call waits for input. The caller gets this result, and resumes the call in another request.
    InputRequired(Value),
}

/// Returns `None` if the call was cancelled, because MCP sends no response then.
pub async fn call(
    context: &McpContext,
    mut request: CallerRequest,
    stream: &ReplyStream,
    record: &mut CallRecord,
) -> Result<Option<Value>, McpError> {
    let (directory, requested) = (context.directory(), requested_subject(&request)?);
    // Set early, so that the metrics count a rate-limited call under its server too.
    if let RouteServers::Server(server) = &context.servers {
        record.set_server(&server.id());
    }
    context.services.rate_limit.admit(&context.caller)?;
    let target = context.servers.find(directory, requested.kind, &requested.name).await?;
    let mut target = target.ok_or_else(|| unknown(&request, &requested))?;
    let shared_catalog = target.catalog.clone().unwrap_or_default();
    target.catalog =
        target.catalog.map(|catalog| directory.with_added_tools(target.server, &context.caller.identity, catalog));
    if requested.kind == CatalogKind::Tool {
        context.servers.expand_tool_name(&mut target);
    }
    let server = target.server.id();
    record.set_server(&server);
    let catalog = match &target.catalog {
        Ok(catalog) => catalog,
        Err(why) => {
            let answer = failure(Outcome::Refused, format!("{why}{}", directory.private_failure_output(&server)));
            return result::from_answer(answer, &requested, &Value::Null, request.is_stateless).1.map(Some);
        }
    };
    let name = catalog_key(&target, catalog, &requested).ok_or_else(|| unknown(&request, &requested))?;
    if !context.may_use(&server, requested.kind, &name).await? {
        return Err(unknown(&request, &requested));
    }
    record.set_tool(audit_label(&target, &shared_catalog, &requested));
    if requested.completes && !catalog.has("completions") {
        // A namespace's route advertises completions if any of its servers has them, so it must answer for all.
        matches!(context.servers, RouteServers::Namespace(_)).then_some(()).ok_or_else(|| request.not_found())?;
        record.outcome = Some(Outcome::Ok);
        return Ok(Some(json!({"completion": {"values": []}})));
    }
    let tool = catalog.find(CatalogList::Tools, &name).filter(|_| requested.kind == CatalogKind::Tool);
    if let Some(tool) = tool {
        request.check_argument_headers(&context.headers, &tool["inputSchema"])?;
    }

    let (mut caller_info, resume_at) = caller_info(context, &request, stream)?;
    // MCP has no input requests during a completion.
    caller_info.capabilities.retain(|_| !requested.completes && !target.server.spec.input.is_empty());
    let is_listed = || catalog.find(CatalogList::Resources, &name).is_some();
    let mut take = |field| request.params.as_object_mut().and_then(|params| params.remove(field));
    let arguments = match requested.kind {
        _ if requested.completes => {
            ["argument", "context"].into_iter().filter_map(|field| Some((field.into(), take(field)?))).collect()
        }
        CatalogKind::Resource if is_listed() => Map::new(),
        // A URI that only matches a template is the caller's data, so it is treated as an argument.
        CatalogKind::Resource => Map::from_iter([("uri".into(), requested.name.clone().into())]),
        CatalogKind::Tool | CatalogKind::Prompt => object(take("arguments"), "arguments")?,
    };
    let (credentials, caller, headers) = (&context.services.credentials, &context.caller, &context.headers);
    let sources = target.server.spec.caller_sources(Some((requested.kind, &name)));
    // A call that is resumed has its credentials already.
    let sources = if resume_at.is_some() { Default::default() } else { sources };
    caller_info.secrets = match credentials.for_call(caller, headers, &server, sources).await {
        Ok(secrets) => secrets,
        Err(CredentialRefusal { message, link }) => {
            let answer = failure(Outcome::Refused, message);
            let response = result::from_answer(answer, &requested, &Value::Null, request.is_stateless).1;
            return with_link(response, &server, link).map(Some);
        }
    };
    let mut call = Call {
        server,
        subject: Subject { name, ..requested },
        arguments,
        caller_info,
        replay: None,
        grant: Default::default(),
    };

    call.grant = record.sending(&call);
    let end =
        relay(context, &mut call, resume_at.as_deref(), &request, stream, |started| record.started(started)).await;
    match end.inspect_err(|_| record.outcome = Some(Outcome::Refused))? {
        CallEnd::InputRequired(result) => {
            record.outcome = None;
            Ok(Some(result))
        }
        CallEnd::Answered(answer) if answer.outcome == Outcome::Cancelled => Ok(None),
        CallEnd::Answered(mut answer) => {
            record.answered(&answer);
            let mut link = None;
            for secret in call.caller_info.secrets.iter().filter(|secret| answer.rejected.contains(&secret.source)) {
                if let Some(advice) = credentials.replace(caller, headers, &call.server, secret).await {
                    answer.notes.push(advice.message);
                    link = link.or(advice.link);
                }
            }
            let schema = tool.map_or(&Value::Null, |tool| &tool["outputSchema"]);
            let (outcome, response) = result::from_answer(*answer, &call.subject, schema, request.is_stateless);
            record.outcome = Some(outcome);
            with_link(response, &call.server, link).map(Some)
        }
    }
}

/// Adds the link for a consent to Germline's keys, so that a client need not find it in the text.
fn with_link(
    mut response: Result<Value, McpError>,
    server: &ServerId,
    link: Option<String>,
) -> Result<Value, McpError> {
    if let Some(url) = link {
        let keys = response.as_mut().map_or_else(|error| &mut error.error["data"], |result| &mut result["_meta"]);
        keys[CONSENT_KEY] = json!({"server": server.name, "url": url});
    }
    response
}

/// Serves `germline.dev/replay`: runs a tool against mock sinks, and returns what it would have sent them.
pub async fn replay(context: &McpContext, request: CallerRequest) -> Result<Value, McpError> {
    // Through text, because `serde_json::from_value` would change some numbers.
    let ReplayRequest { name, run } =
        serde_json::from_str(&request.params.to_string()).map_err(McpError::invalid_params)?;
    context.services.rate_limit.admit(&context.caller)?;
    let unknown = || McpError::invalid_params(format!("Unknown tool: {name}"));
    let mut target = context.servers.find(context.directory(), CatalogKind::Tool, &name).await?.ok_or_else(unknown)?;
    context.servers.expand_tool_name(&mut target);
    let catalog = target.catalog.as_ref().map_err(McpError::internal)?;
    let subject = Subject::tool(&catalog_key(&target, catalog, &Subject::tool("")).ok_or_else(unknown)?);

    let server = target.server.id();
    context.may_use(&server, CatalogKind::Tool, &subject.name).await?.then_some(()).ok_or_else(unknown)?;
    tracing::info!(%server, tool = audit_label(&target, catalog, &subject), caller = context.caller.name(), "replay");
    let caller_info = CallerInfo { account: context.caller.account.clone(), ..CallerInfo::default() };
    let mut call = Call {
        server,
        subject,
        arguments: run.arguments,
        caller_info,
        replay: Some(run.staging),
        grant: Default::default(),
    };
    // A replay reaches no sink, so it has no receipt.
    call.grant = audit::grant_for(&call, String::new(), String::new());
    match relay(context, &mut call, None, &request, &ReplyStream::closed(), drop).await? {
        CallEnd::InputRequired(result) => Ok(result),
        CallEnd::Answered(answer) => match answer.body {
            AnswerBody::Result(json) => serde_json::from_str(&json).map_err(McpError::internal),
            AnswerBody::Failure(why) | AnswerBody::Error(why) => Err(McpError::internal(why)),
        },
    }
}

/// Dispatches the call, and passes its events on to the caller until it ends or needs input.
async fn relay(
    context: &McpContext,
    call: &mut Call,
    resume_at: Option<&str>,
    request: &CallerRequest,
    stream: &ReplyStream,
    mut on_start: impl FnMut(CallStarted),
) -> Result<CallEnd, McpError> {
    let refused = |refusal| Ok(CallEnd::Answered(failure(Outcome::Refused, refusal).into()));
    let mut running = match dispatch(context.directory(), call, resume_at).await {
        Ok(running) => running,
        Err(DispatchError::Refused(unknown @ Refusal::UnknownHandle)) => return Err(McpError::invalid_params(unknown)),
        Err(DispatchError::Refused(refusal)) => return refused(refusal),
        Err(DispatchError::Lost(answer)) => return Ok(CallEnd::Answered(answer)),
    };
    let parse = |json: &str| germline_protocol::json::parse_object(json).unwrap_or_default();
    let added_tools = || context.directory().added_tools(&call.server, &call.caller_info.identity);
    let mut tools_before = None;
    loop {
        match running.next_event().await {
            CallEvent::ToolsChanged => tools_before = Some(added_tools()),
            CallEvent::Started(started) => on_start(*started),
            CallEvent::Reply(CallReply::Finished(answer)) => {
                if let Some(before) = tools_before {
                    // The new list comes separately, and the client will ask for it at once.
                    let began = Instant::now();
                    while added_tools() == before && began.elapsed() < TOOLS_WAIT {
                        tokio::time::sleep(TOOLS_WAIT / 100).await;
                    }
                    stream.send(message::notification(TOOLS_CHANGED, json!({}))).await;
                }
                return Ok(CallEnd::Answered(answer.into()));
            }
            CallEvent::Reply(CallReply::NotStarted(refusal)) => return refused(refusal),
            // The broker filters by the first request's level, but a request that resumes a call has its own.
            CallEvent::Log(params)
                if call.caller_info.retries && !is_wanted(&parse(&params), call.caller_info.level) => {}
            CallEvent::Log(params) => {
                stream.send(message::notification("notifications/message", parse(&params).into())).await
            }
            CallEvent::Progress(params) => {
                let (mut params, token) = (parse(&params), &request.params["_meta"]["progressToken"]);
                params.insert("progressToken".into(), token.clone());
                if !token.is_null() {
                    stream.send(message::notification("notifications/progress", params.into())).await;
                }
            }
            CallEvent::Ask { handle, requests } if request.is_stateless => {
                let state = PendingInputId { handle: &handle, index: 0, node: &running.node }.to_value();
                return Ok(CallEnd::InputRequired(
                    json!({"resultType": "input_required", "inputRequests": parse(&requests), "requestState": state}),
                ));
            }
            CallEvent::Ask { handle, requests } => {
                for (index, asked) in parse(&requests).into_values().enumerate() {
                    let id = PendingInputId { handle: &handle, index, node: &running.node }.to_value();
                    let params = asked.get("params").cloned().unwrap_or_else(|| json!({}));
                    stream.send(json!({"jsonrpc": "2.0", "id": id, "method": asked["method"], "params": params})).await;
                }
            }
        }
    }
}

/// The tool, prompt or resource that a request names.
fn requested_subject(request: &CallerRequest) -> Result<Subject, McpError> {
    let reference = &request.params["ref"];
    let (kind, name) = match (&*request.method, reference["type"].as_str()) {
        ("tools/call", _) => (CatalogKind::Tool, Some(request.text("name")?)),
        ("prompts/get", _) => (CatalogKind::Prompt, Some(request.text("name")?)),
        ("resources/read", _) => (CatalogKind::Resource, Some(request.text("uri")?)),
        (_, Some("ref/prompt")) => (CatalogKind::Prompt, reference["name"].as_str()),
        (_, kind) => (CatalogKind::Resource, reference["uri"].as_str().filter(|_| kind == Some("ref/resource"))),
    };
    let name = name
        .ok_or_else(|| McpError::invalid_params("ref must be a ref/prompt with a name or a ref/resource with a uri"))?;
    if name.len() > MAX_NAME_BYTES {
        return Err(McpError::invalid_params(format!("a name or a URI may have at most {MAX_NAME_BYTES} bytes")));
    }
    Ok(Subject { kind, name: name.into(), completes: request.method == "completion/complete" })
}

/// The key of the catalog entry that serves the request: the name itself, or the template that a URI matches.
fn catalog_key(target: &CallTarget<'_>, catalog: &Catalog, subject: &Subject) -> Option<String> {
    let (name, has) = (&*target.name, |list| catalog.find(list, &target.name).is_some());
    match subject.kind {
        CatalogKind::Tool => (has(CatalogList::Tools) && tool_filter(target.server).allows(name)).then_some(name),
        CatalogKind::Prompt => has(CatalogList::Prompts).then_some(name),
        CatalogKind::Resource if has(CatalogList::Resources) || (subject.completes && has(CatalogList::Templates)) => {
            Some(name)
        }
        CatalogKind::Resource if subject.completes || !catalog.has("resources") => None,
        CatalogKind::Resource => Some(catalog.template_of(name).unwrap_or_default()),
    }
    .map(Into::into)
}

fn unknown(request: &CallerRequest, subject: &Subject) -> McpError {
    match subject.kind {
        CatalogKind::Resource if !subject.completes => {
            let code = if request.is_stateless { ErrorCode::INVALID_PARAMS } else { ErrorCode::RESOURCE_NOT_FOUND };
            McpError::new(http::StatusCode::OK, code, "Resource not found").with_data(json!({"uri": subject.name}))
        }
        kind => McpError::invalid_params(format!("Unknown {}: {}", kind.name(), subject.name)),
    }
}

/// The name under which a call appears in metrics and logs. The names in a private catalog may contain data, and so may
/// those that a kept copy adds to `catalog`. For those it is the method, unless the spec lists the tool.
fn audit_label(target: &CallTarget<'_>, catalog: &Catalog, subject: &Subject) -> String {
    let is_in_spec = || target.server.spec.tools.iter().flatten().any(|name| *name == target.name);
    let is_public = || !catalog.private && catalog.find(CatalogList::Tools, &target.name).is_some();
    match subject.kind {
        CatalogKind::Tool if is_public() || is_in_spec() => target.name.clone(),
        _ => subject.method().into(),
    }
}

/// What the broker needs to know about the caller. If the request resumes a call, this also returns that call's node.
fn caller_info(
    context: &McpContext,
    request: &CallerRequest,
    stream: &ReplyStream,
) -> Result<(CallerInfo, Option<String>), McpError> {
    let params = &request.params;
    let info = CallerInfo {
        identity: context.caller.identity.clone(),
        account: context.caller.account.clone(),
        wants_progress: stream.is_open() && !params["_meta"]["progressToken"].is_null(),
        ..CallerInfo::default()
    };
    if !request.is_stateless {
        let session = context.session();
        let capabilities =
            session.as_ref().filter(|_| stream.is_open()).map(|session| session.capabilities()).unwrap_or_default();
        let (session, key) = session.map(|session| (session.key(), session.request_key(&request.id))).unzip();
        return Ok((CallerInfo { capabilities, level: Some(DEFAULT_LEVEL), session, request: key, ..info }, None));
    }
    let answers = object(params.get("inputResponses").cloned(), "inputResponses")?;
    if !answers.values().all(Value::is_object) {
        return Err(McpError::invalid_params("each of inputResponses must be an object"));
    }
    let parse_state = |state: &Value| match state.as_str().and_then(PendingInputId::parse) {
        Some(pending) => Ok((pending.handle.to_owned(), pending.node.to_owned())),
        None => Err(McpError::invalid_params(Refusal::UnknownHandle)),
    };
    let state = params.get("requestState").filter(|state| !state.is_null());
    let (resume, node) = state.map(parse_state).transpose()?.unzip();
    let capabilities = message::supported_inputs(&params["_meta"][CAPABILITIES_KEY]);
    Ok((CallerInfo { capabilities, level: request.level()?, retries: true, resume, answers, ..info }, node))
}

fn is_wanted(log: &Map<String, Value>, level: Option<usize>) -> bool {
    level.is_some() && log.get("level").and_then(|name| message::level(name).ok()) >= level
}

fn object(value: Option<Value>, field: &str) -> Result<Map<String, Value>, McpError> {
    match value {
        Some(Value::Object(fields)) => Ok(fields),
        None | Some(Value::Null) => Ok(Map::new()),
        Some(_) => Err(McpError::invalid_params(format!("{field} must be an object"))),
    }
}
