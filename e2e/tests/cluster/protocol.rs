//! Both eras of MCP, in front of servers of either.

use anyhow::{Context, Result};
use germline_e2e::servers::{conformant, probe};
use germline_e2e::{
    CopyMode, MockSink, TestClient, TestNamespace, ToolResult, cluster, eventually, holds, in_modes, items, node, text,
};
use serde_json::{Value, json};

use crate::{assert_has, ok, refusal};

/// The notifications that come before a call's result, each by this field of its parameters.
async fn heard(caller: &mut TestClient, tool: &str, meta: Value, field: &str) -> Result<Value> {
    let mut messages = caller.begin("tools/call", json!({"name": tool, "_meta": meta})).await?.all().await?;
    ToolResult(messages.pop().context("no response")?["result"].take()).json()?;
    Ok(messages.iter().map(|message| message["params"][field].clone()).collect())
}

/// A caller of one era, with a server of the other.
async fn crosses(mut caller: TestClient, is_new: bool) -> Result<()> {
    let unknown = json!({"kept": [1.1, null]});
    let listed = caller.request("tools/list", json!({})).await?;
    let result = caller.call("future", json!({})).await?.0;
    let (tool, block) = (&listed["tools"][0], &result["content"][0]);
    for place in [tool, &tool["annotations"], &result, &result["structuredContent"], block, &block["annotations"]] {
        assert_eq!(place["x-future"], unknown, "{place}");
    }
    assert_eq!([listed.get("ttlMs"), result.get("resultType")].map(|field| field.is_some()), [is_new; 2]);

    let prompt = json!({"name": "test_prompt_with_arguments", "arguments": {"arg1": "a", "arg2": "b"}});
    assert_eq!(caller.request("prompts/get", prompt).await?["messages"][0]["content"]["text"], "arg1='a', arg2='b'");
    assert_has(
        &text(&caller.request("resources/read", json!({"uri": "test://static-binary"})).await?["contents"][0]["blob"]),
        &["iVBOR"],
    );
    assert_has(
        &refusal(caller.request("resources/read", json!({"uri": "test://absent"})).await),
        &["-32602", "test://absent"],
    );
    let completion = json!({"ref": {"type": "ref/resource", "uri": "test://template/{id}/data"}, "argument": {"name": "id", "value": "Par"}});
    assert_eq!(caller.request("completion/complete", completion).await?["completion"]["values"], json!(["Paris"]));

    let progress =
        heard(&mut caller, "test_tool_with_progress", json!({"progressToken": "mine"}), "progressToken").await?;
    assert_eq!(progress, json!(["mine", "mine", "mine"]));
    let mut meta = json!({});
    let unasked = if is_new { json!([]) } else { json!(["info", "error"]) };
    assert_eq!(heard(&mut caller, "test_logging_tool", meta.clone(), "level").await?, unasked);
    match is_new {
        true => meta["io.modelcontextprotocol/logLevel"] = "warning".into(),
        false => _ = caller.request("logging/setLevel", json!({"level": "warning"})).await?,
    }
    assert_eq!(heard(&mut caller, "test_logging_tool", meta, "level").await?, json!(["error"]));
    Ok(())
}

#[tokio::test]
async fn a_caller_of_either_era_gets_all_that_a_server_of_the_other_offers() -> Result<()> {
    let space = TestNamespace::new("eras").await?;
    let serve = |era| space.serve(era, conformant(era, json!({"isolation": "Caller"})));
    let (old, new) = tokio::try_join!(serve("old"), serve("new"))?;
    tokio::try_join!(crosses(old.stateless(json!({})), true), crosses(new.session(json!({})).await?, false)).map(drop)
}

#[tokio::test]
async fn a_call_runs_for_minutes_with_progress_and_a_notification_cancels_another() -> Result<()> {
    let space = TestNamespace::new("long").await?;
    let caller = space.serve("old", conformant("old", json!({"timeout": "5m"}))).await?.session(json!({})).await?;
    let call = json!({"name": "test_tool_with_progress", "arguments": {"pause": 41}, "_meta": {"progressToken": 7}});
    let (mut patient, mut hasty) = (caller.again().session(json!({})).await?, caller.again());
    let (long, mut short) = (patient.begin("tools/call", call.clone()).await?, hasty.begin("tools/call", call).await?);
    assert_eq!(short.next().await?.context("no progress")?["params"]["progress"], 0);

    // Both have the id 1, each in its own session.
    let pods = space.pods("old", "copy").await?;
    let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}});
    assert_eq!(caller.again().post(cancel).await?.0, 202);
    assert_eq!(short.all().await?, [Value::Null; 0]);
    eventually(async || holds!(pods.iter().any(|pod| node::processes(pod).is_empty()))).await?;
    let labels = [&format!("namespace=\"{}\"", space.name), "outcome=\"cancelled\""];
    assert_eq!(cluster::sample(&cluster::metrics().await?, "germline_invocations_total", &labels), 1.0);

    let messages = long.all().await?;
    assert_eq!(
        messages.iter().map(|message| &message["params"]["progress"]).collect::<Vec<_>>(),
        [&json!(0), &json!(50), &json!(100), &Value::Null]
    );
    assert_eq!(ToolResult(messages[3]["result"].clone()).json()?, "done");
    Ok(())
}

#[tokio::test]
async fn a_namespace_pages_its_lists_and_reports_collisions_and_long_names() -> Result<()> {
    let space = TestNamespace::new("names").await?;
    let many = conformant("old", json!({"env": [{"name": "MORE", "value": "600"}]}));
    let web = conformant("new", json!({"args": ["8000"], "transport": {"http": {"port": 8000}}}));
    let (mut alone, web, _) =
        tokio::try_join!(space.serve("many", many), space.serve("web", web), space.serve("plain", probe(json!({}))))?;
    assert_has(&space.condition("many", "Degraded", "SpecPartlyUnusable").await?, &["xxx", "over 128 bytes"]);
    assert!(alone.tools().await?.contains(&"x".repeat(128)));
    assert_has(&refusal(space.caller("plain")?.request("prompts/list", json!({})).await), &["-32601"]);

    let mut all = TestClient::new(&format!("/mcp/{}", space.name))?;
    let tools = all.request("tools/list", json!({})).await?;
    assert_eq!(tools["_meta"]["germline.dev/omitted"][0]["name"], format!("many_{}", "x".repeat(128)));
    let first = all.request("resources/list", json!({})).await?;
    let second = all.request("resources/list", json!({"cursor": first["nextCursor"]})).await?;
    assert_eq!(
        (items(&first["resources"]).len(), items(&second["resources"]).len(), second.get("nextCursor")),
        (500, 100, None)
    );
    assert_eq!(
        first["_meta"]["germline.dev/omitted"][1],
        json!({"name": "test://static-text", "reason": "the servers many, web all have it"})
    );
    assert_has(
        &refusal(all.request("resources/read", json!({"uri": "test://static-text"})).await),
        &["many, web all have"],
    );
    assert_eq!(all.request("resources/read", json!({"uri": "test://more/599"})).await?["contents"][0]["text"], "More.");
    assert_eq!(
        all.request("prompts/get", json!({"name": "web_test_simple_prompt"})).await?["messages"][0]["role"],
        "user"
    );

    // The server over HTTP checks the mirrored header as the gateway does.
    let mut web = web.stateless(json!({}));
    assert_has(&refusal(web.call("regional", json!({"region": "eu"})).await), &["400", "mcp-param-region"]);
    assert_eq!(
        web.with("mcp-param-region", "eu").call("regional", json!({"region": "eu"})).await?.json()?["region"],
        "eu"
    );
    Ok(())
}

in_modes!(a_resource_reaches_only_the_sinks_that_list_it_and_its_uri_only_those_that_receive_it: PROCESS_FORK, POD_RESTORE);
async fn a_resource_reaches_only_the_sinks_that_list_it_and_its_uri_only_those_that_receive_it(
    mode: CopyMode,
) -> Result<()> {
    let space = TestNamespace::of(mode, "reads").await?;
    let (api, stats) = (MockSink::start(&space, "api", ok).await?, MockSink::start(&space, "stats", ok).await?);
    let sinks = json!([
        {"name": "api", "tools": [], "resources": ["test://template/*"], "receives": ["all"], "endpoints": [api.endpoint("")]},
        {"name": "stats", "tools": [], "resources": ["*"], "receives": [], "oneWay": true, "endpoints": [stats.endpoint("")]},
    ]);
    let env = json!([{"name": "READS", "value": format!("{} {}", stats.url("/"), api.url("/"))}]);
    let mut caller = space.serve("old", conformant("old", json!({"sinks": sinks, "env": env, "input": []}))).await?;
    // Until a resource is read, no copy is kept for these sinks.
    assert_eq!(space.pods("old", "copy").await?.len(), 1);

    let sinks =
        |read: ToolResult| items(read.meta("copies")).iter().map(|copy| copy["sink"].clone()).collect::<Value>();
    let read = ToolResult(caller.request("resources/read", json!({"uri": "test://template/private/data"})).await?);
    assert_eq!(sinks(read), json!(["api", "stats"]));
    assert_eq!(api.received()[0].body, b"test://template/private/data");
    assert!(
        !format!("{:?}", stats.received().iter().map(|request| request.bytes()).collect::<Vec<_>>())
            .contains("private")
    );
    let read = ToolResult(caller.request("resources/read", json!({"uri": "test://static-text"})).await?);
    assert_eq!(sinks(read), json!(["stats"]));
    assert!(!cluster::metrics().await?.contains("test://") && !cluster::logs().await?.contains("private/data"));
    Ok(())
}

#[tokio::test]
async fn an_http_server_gets_a_new_session_when_its_own_has_ended_and_its_500_is_no_result() -> Result<()> {
    let space = TestNamespace::new("session").await?;
    let server = "import http.server, json
class Handler(http.server.BaseHTTPRequestHandler):
 sessions = 0
 def do_POST(self):
  message = json.loads(self.rfile.read(int(self.headers['content-length'])))
  method, session = message['method'], self.headers['mcp-session-id']
  Handler.sessions += method == 'initialize'
  tools = [{'name': name, 'inputSchema': {'type': 'object'}} for name in ['session', 'fail', 'flood']]
  if message.get('params', {}).get('name') == 'flood' and session != '1':
   self.send_response(200); self.send_header('content-type', 'text/event-stream'); self.end_headers()
   while True: self.wfile.write(b'data: ' + b'x' * (1 << 20) + b'\\n\\n')
  result = {'capabilities': {'tools': {}}, 'tools': tools, 'content': [{'type': 'text', 'text': session}]}
  self.send_response(200 if method != 'tools/call' else 404 if session == '1' else 500 if message['params']['name'] == 'fail' else 200)
  self.send_header('mcp-session-id', Handler.sessions); self.send_header('content-type', 'application/json'); self.end_headers()
  self.wfile.write(json.dumps({'jsonrpc': '2.0', 'id': message.get('id'), 'result': result}).encode())
http.server.HTTPServer(('127.0.0.1', 8000), Handler).serve_forever()";
    let spec = json!({"command": ["python3", "-c", server], "transport": {"http": {"port": 8000}}});
    let mut caller = space.serve("web", probe(spec)).await?;
    assert_eq!(caller.call("session", json!({})).await?.text(), "2");
    let failed = caller.call("fail", json!({})).await?;
    assert_eq!((&*failed.outcome(), failed.text().contains("HTTP 500")), ("failed", true), "{failed:?}");

    assert_has(&caller.call("flood", json!({})).await?.text(), &["more than 256 MiB in HTTP replies"]);
    Ok(())
}
