//! GermlineTools that name a remote MCP server.

use anyhow::Result;
use germline_e2e::servers::{documented, with};
use germline_e2e::{MockSink, Received, Reply, TestNamespace, cluster, eventually, holds, text};
use serde_json::{Value, json};

use crate::{assert_has, refusal};

#[tokio::test]
async fn a_published_remote_server_has_filters_a_pin_receipts_metrics_and_a_session_for_each_call() -> Result<()> {
    let space = TestNamespace::new("remote").await?;
    space.plain_pod("everything", json!({"command": ["mcp-server-everything", "streamableHttp"]})).await?;
    space.kubectl("expose pod everything --port 3001").await?;
    let log = async || space.kubectl("logs everything").await;
    eventually(async || holds!(log().await?.contains("listening"))).await?;
    let spec = json!({"remote": {"url": "http://everything:3001/mcp"}, "excludeTools": ["get-env"]});
    let mut caller = space.serve("remote", spec.clone()).await?;
    let tools = caller.tools().await?;
    assert!(tools.contains(&"get-sum".into()) && !tools.contains(&"get-env".into()));
    assert_has(&refusal(caller.call("get-env", json!({})).await), &["Unknown tool"]);
    for _ in 0..3 {
        let answer = caller.call("get-sum", json!({"a": 2, "b": 40})).await?;
        assert_has(&answer.0.to_string(), &["is 42", "germline.dev/receipt", "Fork"]);
    }
    assert_has(&caller.request("prompts/get", json!({"name": "simple-prompt"})).await?.to_string(), &["messages"]);
    let sessions = log().await?;
    assert_eq!(
        ["Session initialized", "termination request"].map(|line| sessions.matches(line).count()),
        [5, 4],
        "{sessions}"
    );
    let labels = [&*format!("namespace=\"{}\"", space.name), "outcome=\"ok\""];
    assert_eq!(cluster::sample(&cluster::metrics().await?, "germline_invocations_total", &labels), 4.0);

    let digest = text(&space.status("remote").await?["catalogDigest"]);
    space
        .declare("changed", with(spec.clone(), json!({"catalogDigest": format!("sha256:{}", "0".repeat(64))})))
        .await?;
    space.serve("pinned", with(spec, json!({"catalogDigest": digest}))).await?;
    space.stalled("changed", "CatalogChanged", &digest).await.map(drop)
}

fn tell_the_token(request: &Received) -> Reply {
    let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    let result = match message["method"].as_str() {
        Some("initialize") => json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}),
        Some("tools/list") => json!({"tools": [{"name": "whoami", "inputSchema": {"type": "object"}}]}),
        Some("tools/call") => json!({"content": [{"type": "text", "text": request.header("authorization")}]}),
        _ => return Reply::new("").status(202),
    };
    Reply::json(json!({"jsonrpc": "2.0", "id": message["id"], "result": result})).header("mcp-session-id", "one")
}

#[tokio::test]
async fn a_remote_server_is_listed_with_the_shared_credential_and_called_with_the_callers() -> Result<()> {
    let space = TestNamespace::new("remote-own").await?;
    let remote = MockSink::start(&space, "mcp", tell_the_token).await?;
    space.secret("github", "the-shared-token").await?;
    let mut spec = documented("remote")?;
    spec["remote"] = with(spec["remote"].take(), remote.endpoint("/mcp/"));
    let caller = space.serve("remote", spec.clone()).await?;
    let tokens = |from: usize| {
        Vec::from_iter(remote.received()[from..].iter().map(|one| one.header("authorization").to_owned()))
    };
    let at_start = tokens(0).len();
    assert!(at_start > 0 && tokens(0).iter().all(|token| token == "Bearer the-shared-token"));
    assert_eq!(caller.again().call("whoami", json!({})).await?.outcome(), "refused");
    let answer = caller.with("x-github-token", "adas-own-token").call("whoami", json!({})).await?;
    assert_eq!(tokens(at_start), ["Bearer adas-own-token"; 4]);
    assert_has(&answer.text(), &["Bearer germline"]);

    let before = tokens(0).len();
    spec["remote"]["credentials"][0]["secretKeyRef"].take();
    let caller = space.serve("anonymous", spec).await?;
    assert_eq!(tokens(before), [""; 3]);
    caller.with("x-github-token", "adas-own-token").call("whoami", json!({})).await?;
    assert_eq!(tokens(before + 3), ["Bearer adas-own-token"; 4]);
    Ok(())
}

/// Redirects as Starlette does behind a proxy, and answers a call with its argument `result`, as it is.
fn careless(request: &Received) -> Reply {
    let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    let host = request.header("host").split(':').next().unwrap_or_default();
    match (&*request.target, message["params"]["arguments"]["result"].as_str()) {
        ("/mcp", _) => Reply::new("").status(307).header("location", &format!("http://{host}/mcp/")),
        ("/old", _) => Reply::new("").status(308).header("location", "https://new.example/mcp?key=1"),
        (_, Some(result)) => {
            Reply::new(format!("junk\n\ndata: hello\n\ndata: {{\"id\":{},\"result\":{result}}}\n\n", message["id"]))
                .header("content-type", "text/event-stream")
        }
        _ => tell_the_token(request),
    }
}

#[tokio::test]
async fn a_remote_server_may_redirect_on_its_host_and_its_broken_answers_are_repaired_or_quoted() -> Result<()> {
    let space = TestNamespace::new("remote-careless").await?;
    let remote = MockSink::start(&space, "mcp", careless).await?;
    space.declare("moved", json!({"remote": remote.endpoint("/old")})).await?;
    let mut caller = space.serve("remote", json!({"remote": remote.endpoint("/mcp")})).await?;
    let cut = r#"{"content":[{"type":"text","text":"cut \ud83d"}]}"#;
    assert_eq!(caller.call("whoami", json!({"result": cut})).await?.text(), "cut \u{fffd}");
    let broken = caller.call("whoami", json!({"result": r#"{"mean":NaN}"#})).await;
    assert_has(&refusal(broken), &["not valid JSON", "NaN"]);
    space.stalled("moved", "ProtocolError", "redirects to https://new.example/mcp;").await.map(drop)
}
