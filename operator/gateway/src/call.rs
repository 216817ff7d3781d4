//! A call: from the request to what a broker is sent, and from the broker's events to the caller.

use germline_flow::CatalogKind;
use germline_mcp::CAPABILITIES_KEY;
use germline_protocol::call::{
    AnswerBody, Call, CallAnswer, CallEvent, CallReply, CallerInfo, Outcome, Refusal, Subject,
};
use germline_protocol::catalog::{Catalog, CatalogList};
use germline_protocol::evidence::CallStarted;
use germline_protocol::replay;
use rmcp::model::ErrorCode;
use serde_json::{Map, Value, json};

use crate::dispatch::{Started, failure, lost};
use crate::mcp::Handler;
use crate::reply::Outlet;
use crate::result;
use crate::rpc::{self, Error, Request};
use crate::scope::{self, Found};
use crate::session::Ticket;
use crate::tally::{self, Tally};

/// The level of a caller of an earlier revision who has set none: `info`.
const DEFAULT_LEVEL: usize = 1;

const MAX_URI: usize = 8192;

/// The kind and the name that a request is about, and whether it completes an argument.
fn named(request: &Request) -> Result<Subject, Error> {
    let reference = &request.params["ref"];
    let (kind, name) = match (&*request.method, reference["type"].as_str()) {
        ("tools/call", _) => (CatalogKind::Tool, Some(request.text("name")?)),
        ("prompts/get", _) => (CatalogKind::Prompt, Some(request.text("name")?)),
        ("resources/read", _) => (CatalogKind::Resource, Some(request.text("uri")?)),
        (_, Some("ref/prompt")) => (CatalogKind::Prompt, reference["name"].as_str()),
        (_, kind) => (CatalogKind::Resource, reference["uri"].as_str().filter(|_| kind == Some("ref/resource"))),
    };
    let name =
        name.ok_or_else(|| Error::params("ref must be a ref/prompt with a name or a ref/resource with a uri"))?;
    if name.len() > MAX_URI {
        return Err(Error::params(format!("a name or a URI may have {MAX_URI} bytes")));
    }
    Ok(Subject { kind, name: name.into(), completes: request.method == "completion/complete" })
}

/// The name of the catalog's entry for what the server calls `name`.
fn entry(found: &Found<'_>, offer: &Catalog, subject: &Subject) -> Option<String> {
    let has = |list| offer.find(list, &found.name).is_some();
    match subject.kind {
        CatalogKind::Tool => {
            (has(CatalogList::Tools) && scope::filter(found.server).allows(&found.name)).then_some(&*found.name)
        }
        CatalogKind::Prompt => has(CatalogList::Prompts).then_some(&*found.name),
        CatalogKind::Resource if has(CatalogList::Resources) || (subject.completes && has(CatalogList::Templates)) => {
            Some(&*found.name)
        }
        CatalogKind::Resource if subject.completes || !offer.has("resources") => None,
        CatalogKind::Resource => Some(offer.template_of(&found.name).unwrap_or_default()),
    }
    .map(Into::into)
}

fn unknown(request: &Request, subject: &Subject) -> Error {
    match subject.kind {
        CatalogKind::Resource if !subject.completes => {
            let code = if request.is_stateless { ErrorCode::INVALID_PARAMS } else { ErrorCode::RESOURCE_NOT_FOUND };
            Error::new(http::StatusCode::OK, code, "Resource not found").with(json!({"uri": subject.name}))
        }
        kind => Error::params(format!("Unknown {}: {}", kind.name(), subject.name)),
    }
}

/// What a call is counted under. Only the spec or a data-free catalog may choose it.
fn label(found: &Found<'_>, offer: &Catalog, subject: &Subject) -> String {
    match subject.kind {
        CatalogKind::Tool
            if !offer.private || found.server.spec.tools.iter().flatten().any(|name| *name == found.name) =>
        {
            found.name.clone()
        }
        _ => subject.method().into(),
    }
}

fn is_wanted(log: &Map<String, Value>, level: Option<usize>) -> bool {
    level.is_some() && log.get("level").and_then(|name| rpc::level(name).ok()) >= level
}

fn object(value: Option<Value>, field: &str) -> Result<Map<String, Value>, Error> {
    match value {
        Some(Value::Object(fields)) => Ok(fields),
        None | Some(Value::Null) => Ok(Map::new()),
        Some(_) => Err(Error::params(format!("{field} must be an object"))),
    }
}

impl Handler {
    pub async fn call(&self, mut request: Request, outlet: &Outlet, tally: &mut Tally) -> Result<Option<Value>, Error> {
        let asked = named(&request)?;
        // So that a refusal before the look-up is counted for the server too.
        if let scope::Scope::Server(server) = &self.scope {
            tally.found(&server.id());
        }
        self.gateway.rate.admit(&self.caller)?;
        let found =
            self.scope.find(&self.gateway, asked.kind, &asked.name).await?.ok_or_else(|| unknown(&request, &asked))?;
        let server = found.server.id();
        tally.found(&server);
        let offer = match &found.offer {
            Ok(offer) => offer,
            Err(why) => {
                let why = format!("{why}{}", self.gateway.private_words(&server));
                return result::respond(failure(Outcome::Refused, why), &asked, &Value::Null, request.is_stateless)
                    .1
                    .map(Some);
            }
        };
        let name = entry(&found, offer, &asked).ok_or_else(|| unknown(&request, &asked))?;
        tally.label(label(&found, offer, &asked));
        if asked.completes && !offer.has("completions") {
            // A route with several servers has the capability if any of them does.
            matches!(self.scope, scope::Scope::Namespace(_)).then_some(()).ok_or_else(|| request.not_found())?;
            tally.outcome = Some(Outcome::Ok);
            return Ok(Some(json!({"completion": {"values": []}})));
        }

        if let Some(tool) = offer.find(CatalogList::Tools, &name).filter(|_| asked.kind == CatalogKind::Tool) {
            request.check_headers(&self.headers, &tool["inputSchema"])?;
        }

        let (mut asker, node) = self.asker(&request, outlet)?;
        let mut take = |field| request.params.as_object_mut().and_then(|params| params.remove(field));
        let arguments = match asked.kind {
            _ if asked.completes => {
                ["argument", "context"].into_iter().filter_map(|field| Some((field.into(), take(field)?))).collect()
            }
            CatalogKind::Resource if offer.find(CatalogList::Resources, &name).is_some() => Map::new(),
            CatalogKind::Resource => Map::from_iter([("uri".into(), asked.name.clone().into())]),
            CatalogKind::Tool | CatalogKind::Prompt => object(take("arguments"), "arguments")?,
        };
        // The protocol has no questions during a completion.
        asker.capabilities.retain(|_| !asked.completes && !found.server.spec.input.is_empty());
        let mut call = Call {
            server,
            subject: Subject { name, ..asked },
            arguments,
            asker,
            replay: None,
            grant: Default::default(),
        };

        call.grant = tally.send(&call);
        let answer = match self.follow(&mut call, node.as_deref(), &request, outlet, |begun| tally.begun(begun)).await {
            Ok(answer) => answer,
            Err(unfinished) => {
                tally.outcome = unfinished.is_err().then_some(Outcome::Refused);
                return unfinished.map(Some);
            }
        };
        if answer.outcome == Outcome::Cancelled {
            return Ok(None);
        }
        tally.answered(&answer);
        let schema =
            offer.find(CatalogList::Tools, &call.subject.name).map_or(&Value::Null, |tool| &tool["outputSchema"]);
        let (outcome, response) = result::respond(answer, &call.subject, schema, request.is_stateless);
        tally.outcome = Some(outcome);
        response.map(Some)
    }

    /// With the node at which the call that it resumes waits.
    fn asker(&self, request: &Request, outlet: &Outlet) -> Result<(CallerInfo, Option<String>), Error> {
        let params = &request.params;
        let asker = CallerInfo {
            identity: self.caller.identity.clone(),
            account: self.caller.account.clone(),
            wants_progress: outlet.is_open() && !params["_meta"]["progressToken"].is_null(),
            ..CallerInfo::default()
        };
        if !request.is_stateless {
            let session = self.session();
            let capabilities =
                session.as_ref().filter(|_| outlet.is_open()).map(|session| session.capabilities()).unwrap_or_default();
            let (session, key) = session.map(|session| (session.key(), session.request_key(&request.id))).unzip();
            return Ok((CallerInfo { capabilities, level: Some(DEFAULT_LEVEL), session, request: key, ..asker }, None));
        }
        let answers = object(params.get("inputResponses").cloned(), "inputResponses")?;
        if !answers.values().all(Value::is_object) {
            return Err(Error::params("each of inputResponses must be an object"));
        }
        let ticket = |state: &'_ Value| {
            state.as_str().and_then(Ticket::parse).map(|ticket| (ticket.handle.to_owned(), ticket.node.to_owned()))
        };
        let state = params.get("requestState").filter(|state| !state.is_null());
        let (resume, node) =
            state.map(|state| ticket(state).ok_or_else(|| Error::params(Refusal::UnknownHandle))).transpose()?.unzip();
        let capabilities = rpc::inputs(&params["_meta"][CAPABILITIES_KEY]);
        Ok((CallerInfo { capabilities, level: request.level()?, retries: true, resume, answers, ..asker }, node))
    }

    /// Passes on a call's events until its answer. The error is the response to a request that does not end the call.
    async fn follow(
        &self,
        call: &mut Call,
        node: Option<&str>,
        request: &Request,
        outlet: &Outlet,
        mut begun: impl FnMut(CallStarted),
    ) -> Result<CallAnswer, Result<Value, Error>> {
        let Started { node, mut event, mut events } = match self.gateway.dispatch(call, node).await {
            Ok(started) => started,
            Err(Err(Refusal::UnknownHandle)) => return Err(Err(Error::params(Refusal::UnknownHandle))),
            Err(unstarted) => return Ok(unstarted.unwrap_or_else(|refusal| failure(Outcome::Refused, refusal))),
        };
        let parse = |json: &str| germline_protocol::json::parse_object(json).unwrap_or_default();
        loop {
            match event {
                CallEvent::Begun(news) => begun(*news),
                CallEvent::Reply(CallReply::Finished(answer)) => return Ok(answer),
                CallEvent::Reply(CallReply::NotStarted(refusal)) => return Ok(failure(Outcome::Refused, refusal)),
                // A request that resumes a call has its own level.
                CallEvent::Log(params) if call.asker.retries && !is_wanted(&parse(&params), call.asker.level) => {}
                CallEvent::Log(params) => {
                    outlet.send(rpc::notification("notifications/message", parse(&params).into())).await
                }
                CallEvent::Progress(params) => {
                    let (mut params, token) = (parse(&params), &request.params["_meta"]["progressToken"]);
                    params.insert("progressToken".into(), token.clone());
                    if !token.is_null() {
                        outlet.send(rpc::notification("notifications/progress", params.into())).await;
                    }
                }
                CallEvent::Ask { handle, requests } if request.is_stateless => {
                    let state = Ticket { handle: &handle, index: 0, node: &node }.to_value();
                    return Err(Ok(
                        json!({"resultType": "input_required", "inputRequests": parse(&requests), "requestState": state}),
                    ));
                }
                CallEvent::Ask { handle, requests } => {
                    for (index, question) in parse(&requests).into_values().enumerate() {
                        let id = Ticket { handle: &handle, index, node: &node }.to_value();
                        let params = question.get("params").cloned().unwrap_or_else(|| json!({}));
                        outlet
                            .send(json!({"jsonrpc": "2.0", "id": id, "method": question["method"], "params": params}))
                            .await;
                    }
                }
            }
            event =
                events.next().await.unwrap_or_else(|error| CallEvent::Reply(CallReply::Finished(lost(&node, &error))));
        }
    }

    pub async fn replay(&self, request: Request) -> Result<Value, Error> {
        let replay::ReplayRequest { name, run } =
            serde_json::from_str(&request.params.to_string()).map_err(Error::params)?;
        self.gateway.rate.admit(&self.caller)?;
        let unknown = || Error::params(format!("Unknown tool: {name}"));
        let found = self.scope.find(&self.gateway, CatalogKind::Tool, &name).await?.ok_or_else(unknown)?;
        let offer = found.offer.as_ref().map_err(Error::internal)?;
        let subject = Subject::tool(&entry(&found, offer, &Subject::tool("")).ok_or_else(unknown)?);

        let server = found.server.id();
        tracing::info!(%server, tool = label(&found, offer, &subject), caller = self.caller.name(), "replay");
        let (asker, replay) =
            (CallerInfo { account: self.caller.account.clone(), ..CallerInfo::default() }, Some(run.staging));
        let mut call = Call { server, subject, arguments: run.arguments, asker, replay, grant: Default::default() };
        // It reaches no sink, so it has no receipt.
        call.grant = tally::grant_for(&call, String::new(), String::new());
        match self.follow(&mut call, None, &request, &Outlet::closed(), drop).await.map(|answer| answer.body) {
            Ok(AnswerBody::Result(json)) => serde_json::from_str(&json).map_err(Error::internal),
            Ok(AnswerBody::Failure(why) | AnswerBody::Error(why)) => Err(Error::internal(why)),
            Err(unfinished) => unfinished,
        }
    }
}
