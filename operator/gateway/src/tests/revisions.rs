//! How each revision of MCP begins, and what its requests and results must contain.

use germline_mcp::{CAPABILITIES_KEY, SERVER_INFO_KEY, SESSION_HEADER, STATELESS, VERSION_HEADER, VERSION_KEY};
use germline_protocol::call::{AnswerBody, CallAnswer, CallEvent, CallReply, Outcome};
use germline_protocol::catalog::Catalog;
use germline_protocol::json::parse;
use serde_json::{Value, json};

use super::harness::{TestGateway, catalog, finished, request};

const REVISIONS: [&str; 5] = ["2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

#[tokio::test(start_paused = true)]
async fn initialize_agrees_on_the_clients_revision_or_else_the_latest_with_a_handshake() {
    let test = TestGateway::start();
    let fallbacks = [(STATELESS, REVISIONS[1]), ("2099-01-01", REVISIONS[1])];
    for (asked, agreed) in REVISIONS[1..].iter().map(|known| (*known, *known)).chain(fallbacks) {
        // A client that reconnects may still send the header of its last session.
        for caller in [test.caller(), test.caller().without(VERSION_HEADER), test.caller().with(VERSION_HEADER, asked)]
        {
            let reply = caller.begin("initialize", json!({"protocolVersion": asked})).await;
            assert!(reply.headers.contains_key(SESSION_HEADER));
            let capabilities = json!({"tools": {}, "prompts": {}, "resources": {}, "completions": {}, "logging": {}});
            let expected = json!({
                "protocolVersion": agreed,
                "capabilities": capabilities,
                "serverInfo": catalog().server_info,
                "instructions": "Probe me.",
            });
            assert_eq!(reply.last().await.1["result"], expected);
        }
    }
    assert_eq!(test.caller().result("initialize", json!({})).await["protocolVersion"], REVISIONS[1]);
}

#[tokio::test(start_paused = true)]
async fn discovery_describes_a_server_on_its_own_route_and_germline_on_a_namespaces() {
    let test = TestGateway::start();
    test.serve("time", json!({}), Catalog { capabilities: vec!["prompts".into()], ..catalog() });
    let caller = test.caller().stateless(json!({}));
    let expected = json!({
        "resultType": "complete",
        "supportedVersions": REVISIONS,
        "capabilities": {"tools": {}, "prompts": {}},
        "instructions": "Probe me.",
        "ttlMs": 0,
        "cacheScope": "private",
        "_meta": {SERVER_INFO_KEY: catalog().server_info},
    });
    assert_eq!(caller.result("server/discover", json!({})).await, expected);
    assert_eq!(caller.error("resources/list", json!({})).await, (404, -32601));

    // A server that is not ready may turn out to have any capability.
    test.declare("late", json!({}), json!({}));
    let all = caller.at("/mcp/tools").result("server/discover", json!({})).await;
    assert_eq!((&all["_meta"][SERVER_INFO_KEY]["name"], all.get("instructions")), (&json!("germline"), None));
    assert_eq!(all["capabilities"].as_object().unwrap().len(), Catalog::CAPABILITIES.len());
}

#[tokio::test(start_paused = true)]
async fn a_method_of_another_revision_is_not_found() {
    let test = TestGateway::start();
    let params = json!({"level": "info", "protocolVersion": STATELESS, "capabilities": {}, "uri": "test://static"});
    for method in ["initialize", "ping", "logging/setLevel", "nonsense"] {
        assert_eq!(test.caller().stateless(json!({})).error(method, params.clone()).await, (404, -32601), "{method}");
    }
    for method in ["server/discover", "subscriptions/listen"] {
        for meta in [json!({}), json!({VERSION_KEY: REVISIONS[1], CAPABILITIES_KEY: {}})] {
            let params = json!({"notifications": {}, "_meta": meta});
            assert_eq!(test.caller().error(method, params).await, (200, -32601), "{method}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_revision_is_refused_with_the_list_of_known_ones() {
    let test = TestGateway::start();
    let caller = test.caller().with(VERSION_HEADER, "2099-01-01");
    for meta in [json!({}), json!({VERSION_KEY: "2099-01-01", CAPABILITIES_KEY: {}})] {
        let (status, response) = caller.post(request("tools/list", json!({"_meta": meta}))).await;
        assert_eq!((status, &response["id"], &response["error"]["code"]), (400, &json!(1), &json!(-32022)));
        assert_eq!(response["error"]["data"], json!({"supported": REVISIONS, "requested": "2099-01-01"}));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stateless_request_needs_its_meta_and_headers_that_agree_with_its_body() {
    let test = TestGateway::start();
    let (caller, echo) = (test.caller().stateless(json!({})), json!({"name": "echo"}));
    // A valid call must not let the invalid ones after it pass.
    caller.outcome().await;
    test.nodes[0].calls.lock().clear();
    for wrong in [
        caller.without(VERSION_HEADER),
        caller.with(VERSION_HEADER, REVISIONS[1]),
        caller.with(VERSION_HEADER, "2099-01-01"),
        caller.without("mcp-method"),
        caller.with("mcp-method", "tools/list"),
        caller.without("mcp-name"),
        caller.with("mcp-name", "other"),
        caller.with("mcp-name", "=?base64?!?="),
    ] {
        let (status, response) = wrong.begin("tools/call", echo.clone()).await.last().await;
        assert_eq!((status, &response["id"], &response["error"]["code"]), (400, &json!(1), &json!(-32020)));
        assert_eq!(test.receipt(&response)["outcome"], "refused");
    }
    let read = json!({"uri": "test://static"});
    assert_eq!(caller.with("mcp-name", "test://other").error("resources/read", read).await, (400, -32020));

    let bare = test.caller().with(VERSION_HEADER, STATELESS).with("mcp-method", "tools/call").with("mcp-name", "echo");
    let version_with = |capabilities| json!({VERSION_KEY: STATELESS, CAPABILITIES_KEY: capabilities});
    for meta in [Value::Null, json!({CAPABILITIES_KEY: {}}), json!({VERSION_KEY: STATELESS}), version_with(1)] {
        assert_eq!(bare.error("tools/call", json!({"name": "echo", "_meta": meta})).await, (400, -32602), "{meta}");
    }
    assert!(test.nodes[0].calls.lock().is_empty());
    assert_eq!(caller.with("mcp-name", "=?base64?ZWNobw==?=").outcome().await, "ok");
}

#[tokio::test(start_paused = true)]
async fn an_argument_with_x_mcp_header_must_agree_with_its_header() {
    let test = TestGateway::start();
    let inner = json!({"properties": {"count": {"type": "integer", "x-mcp-header": "Count"}}});
    let schema = json!({"properties": {"region": {"type": "string", "x-mcp-header": "Region"}, "inner": inner}});
    test.serve("time", json!({}), Catalog { tools: vec![json!({"name": "echo", "inputSchema": schema})], ..catalog() });
    let caller = test.caller().stateless(json!({}));
    let (region, count) = (|text| caller.with("mcp-param-region", text), |text| caller.with("mcp-param-count", text));
    for (caller, arguments, agrees) in [
        (caller.clone(), r#"{"region": null}"#, true),
        (test.caller(), r#"{"region": "eu"}"#, true),
        (region("eu"), r#"{"region": "eu", "other": 100000000000000000001}"#, true),
        (region("=?base64?w6k=?="), r#"{"region": "é"}"#, true),
        (count("42.0"), r#"{"inner": {"count": 42}}"#, true),
        (count("42"), r#"{"inner": {"count": 42.0}}"#, true),
        (count("100000000000000000001"), r#"{"inner": {"count": 100000000000000000001}}"#, true),
        (count("100000000000000000000"), r#"{"inner": {"count": 100000000000000000001}}"#, false),
        (caller.clone(), r#"{"region": "eu"}"#, false),
        (region("us"), r#"{"region": "eu"}"#, false),
        (region("eu"), "{}", false),
    ] {
        let error = caller.error("tools/call", json!({"name": "echo", "arguments": parse(arguments).unwrap()})).await;
        assert_eq!(error, if agrees { (200, 0) } else { (400, -32020) }, "{arguments}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_result_has_only_the_fields_that_the_callers_revision_allows() {
    let test = TestGateway::start();
    let tool = json!({"name": "echo", "inputSchema": {}, "outputSchema": {"type": "array"}});
    test.serve("time", json!({}), Catalog { tools: vec![tool], ..catalog() });
    for (caller, is_new) in [(test.caller(), false), (test.caller().stateless(json!({})), true)] {
        let list = caller.result("tools/list", json!({})).await;
        test.nodes[0].script([finished(&json!({"content": [], "structuredContent": [1], "resultType": "complete"}))]);
        let result = caller.result("tools/call", json!({"name": "echo"})).await;
        let fields = [
            &list["ttlMs"],
            &list["resultType"],
            &list["tools"][0]["outputSchema"],
            &result["resultType"],
            &result["structuredContent"],
            &result["_meta"][SERVER_INFO_KEY],
        ];
        assert_eq!(fields.map(|field| !field.is_null()), [is_new; 6]);
    }
    test.nodes[0].script([finished(&json!({"contents": [], "ttlMs": 5, "cacheScope": "public"}))]);
    let read = test.caller().stateless(json!({})).result("resources/read", json!({"uri": "test://static"})).await;
    assert_eq!([&read["ttlMs"], &read["cacheScope"]], [&json!(5), &json!("private")]);
}

#[tokio::test(start_paused = true)]
async fn a_servers_error_code_is_translated_and_cannot_make_a_client_repeat_the_call() {
    let test = TestGateway::start();
    for (code, old, new) in [
        (-32002, (200, -32002), (200, -32602)),
        (-32021, (200, -32021), (400, -32021)),
        (-32601, (200, -32601), (200, -32601)),
        (-32020, (200, -32603), (200, -32603)),
        (-32022, (200, -32603), (200, -32603)),
        (-32042, (200, -32603), (200, -32603)),
    ] {
        for (caller, expected) in [(test.caller(), old), (test.caller().stateless(json!({})), new)] {
            let error = AnswerBody::Error(json!({"code": code, "message": ""}).to_string());
            test.nodes[0].script([CallEvent::Reply(CallReply::Finished(CallAnswer::new(Outcome::ToolError, error)))]);
            assert_eq!(caller.error("resources/read", json!({"uri": "test://static"})).await, expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscription_is_acknowledged_as_empty_and_ends() {
    let test = TestGateway::start();
    let params = json!({"notifications": {"toolsListChanged": true}});
    let messages = test.caller().stateless(json!({})).begin("subscriptions/listen", params).await.all().await;
    let [acknowledged, response] = &messages[..] else { panic!("{messages:?}") };
    let key = "io.modelcontextprotocol/subscriptionId";
    assert_eq!(acknowledged["method"], "notifications/subscriptions/acknowledged");
    assert_eq!(acknowledged["params"], json!({"_meta": {key: 1}, "notifications": {}}));
    let meta = json!({key: 1, SERVER_INFO_KEY: catalog().server_info});
    assert_eq!(response["result"], json!({"resultType": "complete", "_meta": meta}));
}
