//! The MCP server that a caller sees.

use std::sync::Arc;
use std::time::Instant;

use germline_api::GermlineTool;
use germline_flow::Filter;
use germline_wire::call::{Answer, Body, Call, Outcome};
use germline_wire::node::Offer;
use germline_wire::replay;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, CustomRequest, CustomResult, ErrorCode,
    Implementation, ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Map, Value, json};

use crate::Gateway;
use crate::callers::Caller;
use crate::dispatch::failure;
use crate::metrics::METRICS;

/// Serves one request of a caller who has been checked.
#[derive(Clone)]
pub struct Handler {
    pub gateway: Arc<Gateway>,
    pub caller: Arc<Caller>,
    pub scope: Scope,
}

/// The servers behind the route that the caller may invoke.
#[derive(Clone)]
pub enum Scope {
    Server(Arc<GermlineTool>),
    /// Tools are named `SERVER_TOOL`. A server's name has no underscore, so names cannot collide.
    Namespace(Vec<Arc<GermlineTool>>),
}

impl Scope {
    fn resolve<'a>(&'a self, name: &'a str) -> Option<(&'a GermlineTool, &'a str)> {
        match self {
            Self::Server(server) => Some((server, name)),
            Self::Namespace(servers) => {
                let (prefix, tool) = name.split_once('_')?;
                Some((servers.iter().find(|server| server.metadata.name.as_deref() == Some(prefix))?, tool))
            }
        }
    }
}

/// The tools of an offer that the latest spec allows. The broker checks too, but it hears of an edit only through
/// the controller.
fn allowed<'a>(server: &GermlineTool, offer: &'a Offer) -> impl Iterator<Item = (&'a str, &'a Value)> + use<'a> {
    let filter = Filter::new(server.spec.tools.clone(), server.spec.exclude_tools.clone());
    offer
        .tools
        .iter()
        .filter_map(|tool| Some((tool["name"].as_str()?, tool)))
        .filter(move |(name, _)| filter.allows(name))
}

/// A tool with a malformed optional field stays usable by its name and schema.
fn describe(name: String, tool: &Value) -> Tool {
    let bare = || Tool::new_with_raw("", None, tool["inputSchema"].as_object().cloned().unwrap_or_default());
    let mut tool: Tool = serde_json::from_value(tool.clone()).unwrap_or_else(|_| bare());
    tool.name = name.into();
    tool
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let mut info = ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("germline", env!("CARGO_PKG_VERSION")));
        if let Scope::Server(server) = &self.scope
            && let Some(offer) = self.gateway.offer_now(&server.id())
        {
            info.instructions.clone_from(&offer.instructions);
            info.server_info = serde_json::from_value(offer.server_info.clone()).unwrap_or(info.server_info);
        }
        info
    }

    fn get_tool(&self, name: &str) -> Option<Tool> {
        let (server, wanted) = self.scope.resolve(name)?;
        let offer = self.gateway.offer_now(&server.id())?;
        allowed(server, &offer).find(|(name, _)| *name == wanted).map(|(_, tool)| describe(name.into(), tool))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let mut tools = Vec::new();
        match &self.scope {
            Scope::Server(server) => {
                let offer = self.gateway.offer(server).await.map_err(|why| ErrorData::internal_error(why, None))?;
                tools.extend(allowed(server, &offer).map(|(name, tool)| describe(name.into(), tool)));
            }
            Scope::Namespace(servers) => {
                let offers = futures::future::join_all(servers.iter().map(|server| self.gateway.offer(server))).await;
                // A server that is not ready does not hide the others.
                for (server, offer) in
                    servers.iter().zip(offers).filter_map(|(server, offer)| Some((server, offer.ok()?)))
                {
                    let prefix = server.id().name;
                    tools
                        .extend(allowed(server, &offer).map(|(name, tool)| describe(format!("{prefix}_{name}"), tool)));
                }
            }
        }
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn on_custom_request(
        &self,
        request: CustomRequest,
        context: RequestContext<RoleServer>,
    ) -> Result<CustomResult, ErrorData> {
        if request.method != replay::METHOD {
            return Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, request.method, None));
        }
        let invalid = |why: String| ErrorData::invalid_params(why, None);
        let replay::Request { name, run } =
            serde_json::from_value(request.params.unwrap_or_default()).map_err(|error| invalid(error.to_string()))?;
        let unknown = || invalid(format!("Unknown tool: {name}"));
        let (server, tool) = self.scope.resolve(&name).ok_or_else(unknown)?;
        let offer = self.gateway.offer(server).await.map_err(|why| ErrorData::internal_error(why, None))?;
        allowed(server, &offer).find(|(name, _)| *name == tool).ok_or_else(unknown)?;

        tracing::info!(server = %server.id(), tool, caller = self.caller.name(), "replay");
        let call = Call { server: server.id(), tool: tool.into(), arguments: run.arguments, replay: Some(run.staging) };
        match context.ct.run_until_cancelled(self.gateway.dispatch(&call)).await.map(|answer| answer.body) {
            Some(Body::Result(json)) => Ok(CustomResult(serde_json::from_str(&json).unwrap_or_default())),
            Some(Body::Failure(why)) => Err(ErrorData::internal_error(why, None)),
            _ => Err(ErrorData::internal_error("the replay was cancelled", None)),
        }
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let unknown = || ErrorData::invalid_params(format!("Unknown tool: {}", request.name), None);
        let (server, tool) = self.scope.resolve(&request.name).ok_or_else(unknown)?;
        let (id, began) = (server.id(), Instant::now());
        let (label, answer) = match self.gateway.offer(server).await {
            Err(why) => ("", Some(failure(Outcome::Refused, why))),
            Ok(offer) if !allowed(server, &offer).any(|(name, _)| name == tool) => ("", None),
            Ok(_) => {
                let call = Call {
                    server: id.clone(),
                    tool: tool.into(),
                    arguments: request.arguments.unwrap_or_default(),
                    replay: None,
                };
                let answer = context.ct.run_until_cancelled(self.gateway.dispatch(&call)).await;
                (tool, Some(answer.unwrap_or_else(|| failure(Outcome::Cancelled, "the call was cancelled"))))
            }
        };

        let pods: Vec<_> = answer.iter().flat_map(|answer| &answer.copies).map(|copy| copy.pod.clone()).collect();
        let (outcome, response) = answer.map_or_else(|| (Outcome::Refused, Err(unknown())), respond);
        let took = began.elapsed();
        if self.gateway.server(&id).is_some() {
            METRICS.call(&id, label, outcome, took);
        }
        let (caller, outcome, milliseconds) = (self.caller.name(), outcome.name(), took.as_millis() as u64);
        tracing::info!(server = %id, tool = label, caller, outcome, milliseconds, pods = pods.join(","), "call");
        response.map(Into::into)
    }
}

/// Turns an answer into a result with Germline's `_meta`, or into the server's own error with the same keys in `data`.
fn respond(answer: Answer) -> (Outcome, Result<CallToolResult, ErrorData>) {
    let failed = |why: String| Ok(CallToolResult::error(vec![ContentBlock::text(format!("Germline: {why}"))]));
    let parsed = match answer.body {
        Body::Result(json) => serde_json::from_str(&json).map(Ok),
        Body::Error(json) => serde_json::from_str::<ErrorData>(&json).map(Err),
        Body::Failure(why) => Ok(failed(why)),
    };
    let (outcome, mut response) = match parsed {
        Ok(response) => (answer.outcome, response),
        Err(error) => {
            let outcome = if answer.copies.iter().any(|copy| copy.sink.is_some()) {
                Outcome::Indeterminate
            } else {
                Outcome::Failed
            };
            (outcome, failed(format!("the call ran, but the server's answer is not a tool result: {error}")))
        }
    };

    for note in answer.notes.iter().map(|note| format!("Germline: {note}")) {
        match &mut response {
            Ok(result) => result.content.push(ContentBlock::text(note)),
            Err(error) => error.message = format!("{}\n{note}", error.message).into(),
        }
    }

    let keys = match &mut response {
        Ok(result) => Some(&mut result.meta.get_or_insert_default().0),
        Err(error) => error.data.get_or_insert_with(|| Map::new().into()).as_object_mut(),
    };
    if let Some(keys) = keys {
        // A server must not be able to speak for Germline.
        keys.retain(|key, _| !key.to_ascii_lowercase().starts_with("germline.dev/"));
        keys.insert("germline.dev/outcome".into(), outcome.name().into());
        keys.insert("germline.dev/copies".into(), json!(answer.copies));
        keys.insert("germline.dev/denied".into(), json!(answer.denied));
        keys.insert("germline.dev/diverged".into(), json!(answer.diverged));
    }
    (outcome, response)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(result: Value) -> (Outcome, Value) {
        let answer = Answer { body: Body::Result(result.to_string()), ..failure(Outcome::Ok, "") };
        let (outcome, response) = respond(answer);
        (outcome, json!(response.unwrap()))
    }

    #[test]
    fn a_server_cannot_forge_germlines_keys() {
        let meta = json!({"germline.dev/receipt": "forged", "germline.dev/denied": ["forged"], "mine": 1});
        let expected = json!({"mine": 1, "germline.dev/outcome": "ok", "germline.dev/copies": [], "germline.dev/denied": [], "germline.dev/diverged": []});
        assert_eq!(answer(json!({"content": [], "_meta": meta})).1["_meta"], expected);
    }

    #[test]
    fn a_malformed_result_is_a_failure_that_says_so() {
        let (outcome, result) = answer(json!("text"));
        assert_eq!((outcome, &result["isError"]), (Outcome::Failed, &json!(true)));
    }
}
