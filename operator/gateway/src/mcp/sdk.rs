//! Gives every request to rmcp, the official MCP SDK, before the gateway acts on it.
//!
//! rmcp's Streamable HTTP server checks the protocol revision, the required `_meta` and the `Mcp-Method` and `Mcp-Name`
//! headers. It negotiates the revision, and answers `initialize`, `server/discover`, `ping` and `subscriptions/listen`.
//! What it has no answer for is left to `handler`, which forwards it to the servers.
//!
//! rmcp is not connected to the caller directly, for the reasons below. `tests/rmcp_limits.rs` demonstrates each one.
//!
//! | rmcp | So the gateway |
//! |---|---|
//! | changes or refuses some valid arguments and IDs | parses requests itself (`message`), and gives rmcp a [`RequestOutline`] |
//! | returns only typed results, which have no unknown fields | builds lists and call results itself (`catalog`, `result`) |
//! | sends no keep-alive before a reply's first message, and needs the caller to accept a stream | writes replies itself (`reply`) |
//! | takes a client's response only in the process that asked; without a session, ignores cancellations and refuses responses | has stateless sessions (`session`) |
//! | has no batches | splits them itself (`handler`) |

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use germline_mcp::{ACCEPT, CAPABILITIES_KEY, VERSION_HEADER, VERSION_KEY};
use http::{HeaderMap, header};
use http_body_util::Full;
use parking_lot::Mutex;
use rmcp::model::{ErrorCode, Implementation, ProtocolVersion, ServerConfig, SubscriptionFilter};
use rmcp::service::SubscriptionContext;
use rmcp::transport::common::http_header::{HEADER_MCP_METHOD, HEADER_MCP_NAME, JSON_MIME_TYPE};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, ServerHandler};
use serde::Serialize;
use serde_json::{Value, json};

use super::error::McpError;
use super::message::CallerRequest;
use super::reply::ReplyStream;

/// Newest first. They are listed here so that upgrading rmcp does not turn on a revision that the gateway lacks.
const REVISIONS: &[ProtocolVersion] = &[
    ProtocolVersion::V_2026_07_28,
    ProtocolVersion::V_2025_11_25,
    ProtocolVersion::V_2025_06_18,
    ProtocolVersion::V_2025_03_26,
    ProtocolVersion::V_2024_11_05,
];

const MAX_CACHED: usize = 10_000;

/// Serves the methods that need no server. For all others, rmcp's defaults answer "method not found".
#[derive(Clone)]
struct LifecycleHandler(ServerConfig);

impl ServerHandler for LifecycleHandler {
    fn get_info(&self) -> ServerConfig {
        self.0.clone()
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        REVISIONS.into()
    }

    /// No copy runs between calls, so there is nothing to subscribe to. A subscription is empty and ends at once.
    fn accepted_subscription_filter(&self, _: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(SubscriptionFilter::default())
    }

    async fn listen(&self, _: SubscriptionContext) -> Result<(), ErrorData> {
        Ok(())
    }
}

/// Runs requests through rmcp.
#[derive(Default)]
pub struct McpSdk {
    /// Digests of the outlines that rmcp found valid and did not serve. rmcp starts four tasks for each request, which
    /// would slow every call noticeably. Its verdict depends only on the outline, so repeated calls of a tool skip it.
    passed: Mutex<HashSet<String>>,
}

impl McpSdk {
    /// Returns rmcp's result, or `None` if the request is valid and rmcp does not serve its method.
    ///
    /// `description` answers `initialize` and `server/discover`. It must be `None` for other requests, because rmcp
    /// would answer a list request with an empty list if it knew of the capability.
    pub async fn serve(
        &self,
        caller: &str,
        request: &CallerRequest,
        headers: &HeaderMap,
        description: Option<ServerConfig>,
        stream: &ReplyStream,
    ) -> Result<Option<Value>, McpError> {
        check_revision(request, headers)?;
        // Revisions with a handshake do not have this method. rmcp would serve it, or ask for its `_meta`.
        let agrees_with_header = |own: &str| headers.get(VERSION_HEADER).is_some_and(|stated| stated == own);
        if request.method == "server/discover"
            && !request.is_stateless
            && request.revision().is_none_or(agrees_with_header)
        {
            return Ok(None);
        }
        let outline = RequestOutline::of(request, headers);
        // The caller is part of the key, so that timing does not reveal what others have called.
        let key = germline_protocol::digest(&(caller, &outline));
        if self.passed.lock().contains(&key) {
            return Ok(None);
        }
        let result = run_rmcp(outline.to_http(&request.id), description.unwrap_or_default(), stream).await?;
        if result.is_none() {
            let mut passed = self.passed.lock();
            if passed.len() >= MAX_CACHED {
                passed.clear();
            }
            passed.insert(key);
        }
        Ok(result)
    }
}

async fn run_rmcp(
    request: http::Request<Full<Bytes>>,
    description: ServerConfig,
    stream: &ReplyStream,
) -> Result<Option<Value>, McpError> {
    let handler = LifecycleHandler(description);
    let config = StreamableHttpServerConfig::default().with_legacy_session_mode(false).with_json_response(true);
    let service = StreamableHttpService::new(
        move || Ok(handler.clone()),
        Arc::new(NeverSessionManager::default()),
        // The endpoint has already limited the request's size.
        config.with_max_request_body_bytes(usize::MAX),
    );
    let response = service.handle(request).await;

    let (status, mut messages) = (response.status(), germline_mcp::messages(response, usize::MAX));
    while let Some(bytes) = messages.try_next().await.map_err(McpError::internal)? {
        // rmcp refuses some malformed headers in plain text.
        let Ok(mut message @ Value::Object(_)) = germline_protocol::json::parse(&bytes) else {
            return Err(McpError::http(status, String::from_utf8_lossy(&bytes)));
        };
        match (message.get_mut("result").map(Value::take), message.get_mut("error").map(Value::take)) {
            (Some(result), _) => return Ok(Some(result)),
            (_, Some(error)) if error["code"] == ErrorCode::METHOD_NOT_FOUND.0 => return Ok(None),
            (_, Some(error)) => return Err(McpError { status, error }),
            (None, None) => stream.send(message).await,
        }
    }
    Err(McpError::internal("the MCP library gave no response"))
}

/// rmcp refuses an unknown revision in plain text unless `_meta` names it too. A client needs the JSON-RPC error, which
/// lists the revisions that it can fall back to.
fn check_revision(request: &CallerRequest, headers: &HeaderMap) -> Result<(), McpError> {
    let Some(stated) = headers.get(VERSION_HEADER).filter(|_| !request.is_handshake()) else { return Ok(()) };
    let stated = String::from_utf8_lossy(stated.as_bytes());
    // If `_meta` disagrees with the header, rmcp reports that.
    if REVISIONS.iter().any(|known| known.as_str() == stated) || request.revision().is_some_and(|own| own != stated) {
        return Ok(());
    }
    let error = McpError::malformed(ErrorCode::UNSUPPORTED_PROTOCOL_VERSION, "Unsupported protocol version");
    Err(error.with_data(json!({"supported": REVISIONS, "requested": stated})))
}

/// A copy of the request with only the parts that rmcp decides on.
///
/// It has no token, no arguments, and no object or array that the caller wrote. So rmcp cannot log a caller's
/// arguments, and its parser, which buffers a message several times over, never gets a large structure.
#[derive(Serialize)]
struct RequestOutline<'a> {
    method: &'a str,
    params: Value,
    headers: Vec<(&'static str, &'a [u8])>,
}

impl<'a> RequestOutline<'a> {
    fn of(request: &'a CallerRequest, headers: &'a HeaderMap) -> Self {
        let method = &*request.method;
        if request.is_handshake() {
            let (revision, client) = (request.text("protocolVersion").unwrap_or_default(), Implementation::default());
            let params = json!({"protocolVersion": revision, "capabilities": {}, "clientInfo": client});
            // No headers, because a client that reconnects may still send the revision of its last session.
            return Self { method, params, headers: Vec::new() };
        }
        let text = |field| Some((field, request.params[field].as_str()?));
        let mut params: Value = ["name", "uri"].into_iter().filter_map(text).collect();
        if let Some(revision) = request.revision() {
            params["_meta"][VERSION_KEY] = revision.into();
        }
        if request.params["_meta"][CAPABILITIES_KEY].is_object() {
            params["_meta"][CAPABILITIES_KEY] = json!({});
        }
        if method == "subscriptions/listen" {
            params["notifications"] = json!({});
        }
        let values = |name| headers.get_all(name).into_iter().map(move |value| (name, value.as_bytes()));
        let headers = [VERSION_HEADER, HEADER_MCP_METHOD, HEADER_MCP_NAME].into_iter().flat_map(values).collect();
        Self { method, params, headers }
    }

    fn to_http(&self, id: &Value) -> http::Request<Full<Bytes>> {
        // rmcp's numeric IDs have 64 bits. The caller's response gets the real ID in any case.
        let id = if id.is_string() || id.is_i64() { id.clone() } else { 0.into() };
        let body = json!({"jsonrpc": "2.0", "id": id, "method": self.method, "params": self.params});
        let head = http::Request::post("/")
            .header(header::HOST, "localhost")
            .header(header::ACCEPT, ACCEPT)
            .header(header::CONTENT_TYPE, JSON_MIME_TYPE);
        let head = self.headers.iter().fold(head, |head, (name, value)| head.header(*name, *value));
        head.body(body.to_string().into()).expect("the headers are constants, or come from a valid request")
    }
}
