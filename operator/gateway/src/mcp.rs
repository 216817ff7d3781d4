//! The MCP server that a caller sees.

use std::sync::Arc;

use germline_mcp::{HANDSHAKE, SERVER_INFO_KEY, SESSION_HEADER, STATELESS, VERSION_HEADER};
use germline_protocol::call::{Control, MAX_RESULT_BYTES};
use germline_protocol::catalog::{Catalog, CatalogList};
use germline_protocol::replay;
use http::{HeaderMap, Response, StatusCode};
use rmcp::model::{ErrorCode, Implementation};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Gateway;
use crate::callers::Caller;
use crate::reply::{self, Body, Outlet};
use crate::rpc::{self, Error, Message, Request};
use crate::scope::Scope;
use crate::session::{self, Session, Ticket};
use crate::tally::Tally;

const MAX_BATCH: usize = 32;
/// The methods that run in copies.
const CALLS: [&str; 4] = ["tools/call", "prompts/get", "resources/read", "completion/complete"];

/// Serves one HTTP request of a caller who has been checked.
pub struct Handler {
    pub gateway: Arc<Gateway>,
    pub caller: Arc<Caller>,
    /// `NAMESPACE` or `NAMESPACE/NAME`.
    pub route: String,
    pub scope: Scope,
    pub headers: HeaderMap,
}

impl Handler {
    pub async fn answer(self, body: Value) -> Response<Body> {
        let this = Arc::new(self);
        if let Value::Array(messages) = body {
            return this.batch(messages).await;
        }
        let opens = body["method"] == "initialize" && body.get("id").is_some();
        let session = opens.then(|| session::mint(&rpc::inputs(&body["params"]["capabilities"])));
        let worker = this.clone();
        let mut response = match body.get("method").and(body.get("id")) {
            Some(_) => reply::streamed(&this.headers, async move |outlet| worker.take(body, &outlet).await).await,
            None => match this.take(body, &Outlet::closed()).await {
                Some((status, message)) => reply::json(status, &message),
                None => reply::empty(StatusCode::ACCEPTED),
            },
        };
        if let Some(session) = session.filter(|_| response.status() == StatusCode::OK) {
            response.headers_mut().insert(SESSION_HEADER, session.parse().expect("it is plain text"));
        }
        response
    }

    async fn batch(&self, messages: Vec<Value>) -> Response<Body> {
        if !(1..=MAX_BATCH).contains(&messages.len())
            || self.headers.get(VERSION_HEADER).is_some_and(|stated| stated != rpc::UNSTATED)
        {
            let why = format!("only revision {} has batches, of 1 to {MAX_BATCH} messages", rpc::UNSTATED);
            let Error { status, mut error } = Error::malformed(ErrorCode::INVALID_REQUEST, why);
            Tally::new(&self.gateway, &self.caller, self.route.clone(), None).close(&mut error["data"]);
            return reply::json(status, &rpc::response(None, Err(error)));
        }
        let (mut responses, mut bytes) = (Vec::new(), 0);
        for message in messages {
            let response = match rpc::id_of(&message).filter(|_| bytes > MAX_RESULT_BYTES) {
                None => self.take(message, &Outlet::closed()).await.map(|(_, response)| response),
                id => {
                    let mut error = Error::internal("not run: the batch's results are too large").error;
                    self.tally(&message).into_iter().for_each(|tally| tally.close(&mut error["data"]));
                    Some(rpc::response(id, Err(error)))
                }
            };
            bytes += response.as_ref().map_or(0, |response| response.to_string().len());
            responses.extend(response);
        }
        if responses.is_empty() {
            reply::empty(StatusCode::ACCEPTED)
        } else {
            reply::json(StatusCode::OK, &responses.into())
        }
    }

    /// The account of a message, if that is a call.
    fn tally(&self, message: &Value) -> Option<Tally> {
        let method = CALLS.into_iter().find(|method| message["method"] == *method && message.get("id").is_some())?;
        let header = || self.headers.get("traceparent")?.to_str().ok();
        let traceparent = message["params"]["_meta"]["traceparent"].as_str().or_else(header);
        Some(Tally::new(&self.gateway, &self.caller, self.route.clone(), Some(method)).traced(traceparent))
    }

    /// The response to a message, if it has one.
    async fn take(&self, message: Value, outlet: &Outlet) -> Option<(StatusCode, Value)> {
        let (id, mut tally) = (rpc::id_of(&message), self.tally(&message));
        let mut outcome = match Message::read(message, &self.headers) {
            Ok(Message::Request(request)) => self.request(request, outlet, tally.as_mut()).await,
            Ok(Message::Notification { method, params }) => {
                if let Some(session) = self.session().filter(|_| method == "notifications/cancelled") {
                    self.gateway
                        .tell_all(&Control::Cancel { request: session.request_key(&params["requestId"]) })
                        .await;
                }
                Ok(None)
            }
            Ok(Message::Response { id, response }) => self.pass_answer(&id, response).await.map(|()| None),
            Err(error) => Err(error),
        };
        match (tally, &mut outcome) {
            (Some(tally), Ok(Some(result))) => tally.close(&mut result["_meta"]),
            (Some(tally), Err(Error { error, .. })) => tally.close(&mut error["data"]),
            _ => {}
        }
        match outcome {
            Ok(result) => Some((StatusCode::OK, rpc::response(id, Ok(result?)))),
            Err(Error { status, error }) => Some((status, rpc::response(id, Err(error)))),
        }
    }

    pub fn session(&self) -> Option<Session<'_>> {
        Session::of(&self.headers, &self.caller.identity)
    }

    async fn pass_answer(&self, id: &Value, response: germline_protocol::call::InputResponse) -> Result<(), Error> {
        if let Some(Ticket { handle, index, node }) = id.as_str().and_then(Ticket::parse)
            && let Some(broker) = self.gateway.broker(node)
            && broker
                .control(&Control::Answer {
                    identity: self.caller.identity.clone(),
                    handle: handle.into(),
                    index,
                    response,
                })
                .await
        {
            return Ok(());
        }
        Err(Error::malformed(ErrorCode::INVALID_REQUEST, "no question with this id waits for this caller"))
    }

    /// A request that was cancelled has no result.
    async fn request(
        &self,
        request: Request,
        outlet: &Outlet,
        tally: Option<&mut Tally>,
    ) -> Result<Option<Value>, Error> {
        let (is_stateless, list) =
            (request.is_stateless, CatalogList::ALL.into_iter().find(|list| list.method() == request.method));
        let is_cacheable = list.is_some() || matches!(&*request.method, "server/discover" | "resources/read");
        let result = match (&*request.method, is_stateless, list) {
            (_, _, Some(list)) => Some(self.list(&request, list).await?),
            _ if let Some(tally) = tally => self.call(request, outlet, tally).await?,
            (replay::METHOD, ..) => Some(self.replay(request).await?),
            ("server/discover", true, _) | ("initialize", false, _) => Some(self.greet(&request).await),
            ("subscriptions/listen", true, _) => {
                // Nothing can be subscribed to, so the subscription is empty and ends at once.
                let meta = json!({"io.modelcontextprotocol/subscriptionId": request.id});
                let params = json!({"_meta": meta, "notifications": {}});
                outlet.send(rpc::notification("notifications/subscriptions/acknowledged", params)).await;
                Some(json!({"_meta": meta}))
            }
            ("ping", false, _) => Some(json!({})),
            ("logging/setLevel", false, _) => {
                let level = rpc::level(&request.params["level"])?;
                let session = self
                    .session()
                    .ok_or_else(|| Error::params("a log level needs the Mcp-Session-Id of initialize"))?;
                self.gateway.tell_all(&Control::Level { session: session.key(), level }).await;
                Some(json!({}))
            }
            _ => return Err(request.not_found()),
        };
        let Some(mut result) = result else { return Ok(None) };
        if is_stateless && result.is_object() && result["_meta"][SERVER_INFO_KEY].is_null() {
            result["_meta"][SERVER_INFO_KEY] = self.info().await;
        }
        Ok(Some(crate::result::for_era(result, is_stateless, is_cacheable)))
    }

    /// The server's name and version on its own route, and otherwise Germline's.
    async fn info(&self) -> Value {
        let offer = match &self.scope {
            Scope::Server(server) => self.gateway.offer(server).await.ok(),
            Scope::Namespace(_) => None,
        };
        let info = offer.map(|offer| offer.server_info.clone());
        info.filter(|info| info.is_object() && Implementation::deserialize(info).is_ok())
            .unwrap_or_else(|| json!({"name": "germline", "version": env!("CARGO_PKG_VERSION")}))
    }

    async fn list(&self, request: &Request, list: CatalogList) -> Result<Value, Error> {
        let page = self.scope.list(&self.gateway, list, &request.params["cursor"]).await?;
        let mut page = page.ok_or_else(|| request.not_found())?;
        if list == CatalogList::Tools {
            for tool in page["tools"].as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
                // The earlier revisions allow only an object here.
                tool.retain(|field, schema| {
                    request.is_stateless || field != "outputSchema" || schema["type"] == "object"
                });
                tool.get_mut("outputSchema").into_iter().for_each(crate::warnings::admit);
            }
        }
        Ok(page)
    }

    /// No list changes and no resource is updated while a caller watches, since no copy is there to say so.
    async fn greet(&self, request: &Request) -> Value {
        let offers = self.scope.offers(&self.gateway).await.unwrap_or_default();
        let own = offers.first().map(|(_, offer)| offer).filter(|_| matches!(self.scope, Scope::Server(_)));
        // A client asks only once, and a server that is not ready yet may turn out to have any.
        let is_waiting = offers.len() < self.scope.servers().len();
        let has = |name: &&str| is_waiting || *name == "tools" || offers.iter().any(|(_, offer)| offer.has(name));
        let capabilities = Catalog::CAPABILITIES.into_iter().filter(has);
        let mut greeting = json!({"capabilities": capabilities.map(|name| (name, json!({}))).collect::<Value>()});
        if let Some(instructions) = own.and_then(|offer| offer.instructions.as_deref()) {
            greeting["instructions"] = instructions.into();
        }

        if request.is_stateless {
            greeting["supportedVersions"] = rpc::revisions().collect();
        } else {
            let asked =
                rpc::revisions().find(|known| *known != STATELESS && request.params["protocolVersion"] == *known);
            (greeting["protocolVersion"], greeting["serverInfo"]) =
                (asked.unwrap_or(HANDSHAKE).into(), self.info().await);
        }
        greeting
    }
}
