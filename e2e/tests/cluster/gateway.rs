//! Callers and routes.

use anyhow::Result;
use germline_e2e::cluster::repository;
use germline_e2e::servers::probe;
use germline_e2e::{TestClient, TestNamespace, ToolResult};
use serde_json::json;

use crate::{assert_has, refusal};

#[tokio::test]
async fn a_caller_needs_a_valid_token_and_the_invoke_verb() -> Result<()> {
    let space = TestNamespace::new("callers").await?;
    tokio::try_join!(space.serve("time", probe(json!({}))), space.serve("other", probe(json!({}))))?;
    space.kubectl(&format!("apply -f {}", repository("manifests/examples/caller.yaml"))).await?;
    let with_token = async |arguments: &str, path: &str| {
        let token = space.kubectl(&format!("create token {arguments}")).await?;
        anyhow::Ok(
            TestClient::new(&format!("/mcp/{}{path}", space.name))?.with("authorization", &format!("Bearer {token}")),
        )
    };

    let (agent, stranger) = ("agent --audience=germline", "default --audience=germline");
    assert_eq!(with_token(agent, "/time/").await?.run("result = 1").await?.json()?, 1);
    let mut aggregated = with_token(agent, "").await?;
    assert_eq!(aggregated.tools().await?, ["time_run", "time_count"]);
    assert_eq!(aggregated.call("time_count", json!({})).await?.outcome(), "ok");
    assert_has(&refusal(aggregated.call("other_count", json!({})).await), &["-32602", "Unknown tool"]);
    assert_eq!(
        TestClient::new(&format!("/mcp/{}", space.name))?.tools().await?,
        ["other_run", "other_count", "time_run", "time_count"]
    );

    for (token, path, refused) in [
        (agent, "/other", ["403", "invoke"]),
        (agent, "/absent", ["403", "invoke"]),
        (stranger, "/time", ["403", "invoke"]),
        (stranger, "", ["403", "invoke"]),
        ("agent --audience=elsewhere", "/time", ["401", "another audience"]),
        ("agent", "/time", ["401", "--audience germline"]),
        ("agent --audience=germline --audience=https://kubernetes.default.svc", "/time", ["401", "as well as"]),
    ] {
        assert_has(&refusal(with_token(token, path).await?.tools().await), &refused);
    }
    // Each would be reviewed, and the later ones get 429, if the gateway could not check this cluster's signatures.
    let real = space.kubectl(&format!("create token {agent}")).await?;
    let mut forger = space.caller("time")?;
    for number in 0..200 {
        forger = forger.token(&format!("{}{number:04}", real.trim()));
        assert_eq!(forger.post("{}").await?.0, 401);
    }
    for header in ["", "Bearer nonsense", "Basic YTpi"] {
        assert_has(&refusal(space.caller("time")?.with("authorization", header).tools().await), &["401"]);
    }
    assert_has(&refusal(space.caller("time")?.with("origin", "https://page.example").tools().await), &["403"]);
    Ok(())
}

#[tokio::test]
async fn large_and_deep_messages_arrive_whole_and_the_callers_meta_does_not_pass() -> Result<()> {
    let space = TestNamespace::new("requests").await?;
    let mut caller = space.serve("probe", probe(json!({}))).await?;
    let hello =
        json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
    let greeting = caller.request("initialize", hello).await?;
    assert_eq!((&greeting["serverInfo"]["name"], &greeting["instructions"]), (&json!("probe"), &json!("Probe me.")));

    let code = "result = [sorted(request['params']), request['params']['_meta'] == {'progressToken': request['id']}]";
    let params = json!({"name": "run", "arguments": {"code": code}, "_meta": {"who": "me", "progressToken": "mine"}});
    assert_eq!(
        ToolResult(caller.request("tools/call", params).await?).json()?,
        json!([["_meta", "arguments", "name"], true])
    );
    let noise = "print('{\"log\": 1}', 'noise with no line end', sep='\\n', end=''); result = 'z' * 10_000_000";
    assert_eq!(caller.run(noise).await?.text().len(), 10_000_002);
    let big = "é\n\"".repeat(1 << 20);
    assert_eq!(caller.call("run", json!({"code": "result = arguments['big']", "big": big})).await?.json()?, big);

    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    let call = |value: String| {
        format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"count","arguments":{{"a":{value}}}}}}}"#
        )
    };
    assert_has(&caller.post(call(nested(120))).await?.1.to_string(), &["\"ok\""]);
    Ok(())
}
