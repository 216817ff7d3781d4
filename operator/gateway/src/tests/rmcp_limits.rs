//! What rmcp's server cannot do for the gateway. When one of these tests fails, rmcp has changed, and the module that
//! its comment names may no longer be needed.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use germline_mcp::{ACCEPT, CAPABILITIES_KEY, STATELESS, VERSION_KEY};
use germline_protocol::json::parse;
use http_body_util::{BodyExt, Full};
use rmcp::model::{CallToolRequestParams, CallToolResponse, CallToolResult, ClientJsonRpcMessage};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::harness::request;

const CALL_TAKES: Duration = Duration::from_secs(60);

struct SlowTool;

impl ServerHandler for SlowTool {
    async fn call_tool(
        &self,
        _: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        context.ct.run_until_cancelled(sleep(CALL_TAKES)).await;
        Ok(CallToolResult::success(Vec::new()).into())
    }
}

/// Sends a message to rmcp's stateless server. Returns the status, the time until it arrived, and the body.
async fn post(message: Value, headers: &[(&'static str, &'static str)]) -> (u16, Duration, Bytes) {
    let config = StreamableHttpServerConfig::default().with_legacy_session_mode(false).with_json_response(true);
    let service = StreamableHttpService::new(|| Ok(SlowTool), Arc::new(NeverSessionManager::default()), config);
    let mut request = http::Request::post("/").body(Full::<Bytes>::from(message.to_string())).unwrap();
    for (name, value) in
        [("host", "localhost"), ("content-type", "application/json"), ("accept", ACCEPT)].iter().chain(headers)
    {
        request.headers_mut().insert(*name, value.parse().unwrap());
    }
    let began = Instant::now();
    let response = service.handle(request).await;
    (response.status().as_u16(), began.elapsed(), response.collect().await.unwrap().to_bytes())
}

/// See `mcp/message.rs`.
#[test]
fn its_parser_changes_or_refuses_some_arguments_and_ids() {
    let survives = |message: Value| {
        let parsed = serde_json::from_str::<ClientJsonRpcMessage>(&message.to_string());
        parsed.is_ok_and(|parsed| json!(parsed) == message)
    };
    let call = |value| request("tools/call", json!({"name": "echo", "arguments": {"a": parse(value).unwrap()}}));
    assert!(survives(call("1")));
    for value in [r#"{"$serde_json::private::Number":"1"}"#, r#"{"$serde_json::private::RawValue":"x"}"#] {
        assert!(!survives(call(value)), "{value}");
    }
    let mut large_id = call("1");
    large_id["id"] = parse("100000000000000000001").unwrap();
    assert!(!survives(large_id));
}

/// See `mcp/result.rs` and `mcp/catalog.rs`. `StreamableHttpService` accepts only a `ServerHandler`, which must
/// return types like this one.
#[test]
fn its_results_drop_unknown_fields() {
    let result: CallToolResult = serde_json::from_value(json!({"content": [], "x-future": 1})).unwrap();
    assert_eq!(json!(result).get("x-future"), None);
}

/// See `mcp/reply.rs`.
#[tokio::test(start_paused = true)]
async fn it_is_silent_until_a_long_call_ends_and_refuses_a_caller_who_accepts_only_json() {
    let call = request("tools/call", json!({"name": "echo", "_meta": {VERSION_KEY: STATELESS, CAPABILITIES_KEY: {}}}));
    let headers = [("mcp-protocol-version", STATELESS), ("mcp-method", "tools/call"), ("mcp-name", "echo")];
    let (status, silence, _) = post(call, &headers).await;
    assert_eq!((status, silence), (200, CALL_TAKES));
    assert_eq!(post(request("ping", json!({})), &[("accept", "application/json")]).await.0, 406);
}

/// See `mcp/session.rs`.
#[tokio::test(start_paused = true)]
async fn without_a_session_in_memory_it_ignores_cancellations_and_refuses_responses() {
    let cancel = async {
        sleep(Duration::from_secs(1)).await;
        post(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}), &[]).await
    };
    let (call, cancel) = tokio::join!(post(request("tools/call", json!({"name": "echo"})), &[]), cancel);
    assert_eq!((cancel.0, call.1), (202, CALL_TAKES));
    assert_eq!(post(json!({"jsonrpc": "2.0", "id": 1, "result": {}}), &[]).await.0, 400);
}

/// See `handle_batch` in `mcp/handler.rs`.
#[tokio::test(start_paused = true)]
async fn it_has_no_batches() {
    assert_eq!(post(json!([request("ping", json!({}))]), &[("mcp-protocol-version", "2025-03-26")]).await.0, 400);
}

/// See `check_revision` in `mcp/sdk.rs`.
#[tokio::test(start_paused = true)]
async fn it_refuses_an_unknown_revision_in_plain_text() {
    let (status, _, body) = post(request("ping", json!({})), &[("mcp-protocol-version", "2099-01-01")]).await;
    assert!(status == 400 && parse(body).is_err());
}
