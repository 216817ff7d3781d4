//! Values arrive as they were written, and what may have made a result wrong reaches every client.

use anyhow::{Context, Result};
use germline_e2e::cluster::{self, repository, run, variable};
use germline_e2e::servers::{probe, with};
use germline_e2e::{CopyMode, MockSink, Reply, TestNamespace, ToolResult, items, text, unique};
use germline_protocol::json::parse;
use serde_json::{Value, json};

use crate::{assert_has, refusal};

const VALUES: &str = concat!(
    r#"[100000000000000000001,0.1234567890123456789012345,1.0,1.50,-0,1e+400,1e-07,"#,
    r#"{"$serde_json::private::Number":"1"},{"$serde_json::private::RawValue":"x"}]"#
);

/// The server in `verbatim.py`. `results` has its fixed results, by method or by a tool's or a prompt's name.
fn verbatim(results: Value, more: Value) -> Value {
    let capabilities = json!({"tools": {}, "prompts": {}, "resources": {}});
    let greeting = json!({"initialize": {"protocolVersion": "2025-11-25", "capabilities": capabilities}});
    let results = with(greeting, results).to_string();
    let env = json!([{"name": "CODE", "value": include_str!("verbatim.py")}, {"name": "RESULTS", "value": results}]);
    with(probe(json!({"command": ["python3", "-c", "import os; exec(os.environ['CODE'])"], "env": env})), more)
}

fn file(content: &str) -> Result<String> {
    let path = cluster::home(&unique("cluster/values-"))?;
    Ok(std::fs::write(&path, content).map(|()| path.display().to_string())?)
}

#[tokio::test]
async fn numbers_arrive_as_they_were_written_on_every_path() -> Result<()> {
    let (space, values) = (TestNamespace::of(CopyMode::PROCESS_FORK, "numbers").await?, parse(VALUES)?);
    let record = format!(r#"{{ "access_token": "the user's", "n": 1E5, "values": {VALUES} }}"#);
    let reply = record.clone();
    let api = MockSink::start(&space, "api", move |_| Reply::new(reply.clone())).await?;
    space.secret("api", "a-secret").await?;
    let tool =
        json!({"name": "echo", "inputSchema": {"type": "object", "properties": {"values": {"default": values}}}});
    // The API server itself keeps only 64-bit integers and doubles.
    let public = parse(r#"{"values":[9007199254740993,0.5,{"$serde_json::private::Number":"1"}]}"#)?;
    let startup = json!({"calls": [{"tool": "echo", "arguments": public}]});
    let more = json!({"sinks": [api.sink("")], "input": ["elicitation"], "startup": startup});
    let mut caller = space.serve("echo", verbatim(json!({"tools/list": {"tools": [tool]}}), more)).await?;
    assert_eq!(caller.request("tools/list", json!({})).await?["tools"][0], tool);

    // Arguments, progress, a request to the sink with its reply, and the result.
    let arguments = json!({"url": api.url("/records"), "values": values});
    let call = json!({"name": "echo", "arguments": arguments, "_meta": {"progressToken": values[0]}});
    let request = json!({"jsonrpc": "2.0", "id": values[0], "method": "tools/call", "params": call}).to_string();
    let messages = caller.send(request.clone(), Vec::new()).await?.all().await?;
    let [progress, response] = &messages[..] else { panic!("{messages:?}") };
    let seen = json!({"got": arguments, "first": public, "reply": record});
    assert_eq!(progress["params"], json!({"progressToken": values[0], "progress": 1, "got": arguments}));
    assert_eq!((&response["id"], &response["result"]["structuredContent"]), (&values[0], &seen));
    assert_has(&String::from_utf8_lossy(&api.received()[0].body), &[VALUES]);

    // The receipt is for these digits, and for no others that round to the same double.
    let (keys, saved) = (file(&run("germline", &["receipt", "key"], "").await?)?, file(&response.to_string())?);
    let salt = text(ToolResult(response["result"].clone()).meta("salt"));
    let verify = ["receipt", "verify", "--key", &keys, &saved, "--salt", &salt, "--arguments", "-"];
    run("germline", &verify, &arguments.to_string()).await?;
    refusal(run("germline", &verify, &arguments.to_string().replace("00001,", "00002,")).await);

    // A question and its answer, in both eras.
    let (asking, answer) = (json!({"ask": values}), json!({"action": "accept", "content": {"values": values}}));
    let call = json!({"name": "echo", "arguments": asking});
    let mut stateless = caller.again().stateless(json!({"elicitation": {}}));
    let asked = stateless.request("tools/call", call.clone()).await?;
    assert_eq!(asked["inputRequests"]["input-1"]["params"]["requestedSchema"], asking);
    let retry = json!({"inputResponses": {"input-1": answer}, "requestState": asked["requestState"]});
    assert_eq!(
        stateless.request("tools/call", with(call.clone(), retry)).await?["structuredContent"]["answer"],
        answer
    );

    let mut session = caller.again().session(json!({"elicitation": {}})).await?;
    let mut events = session.begin("tools/call", call).await?;
    let question = events.next().await?.context("no question")?;
    assert_eq!(question["params"]["requestedSchema"], asking);
    session.again().post(json!({"jsonrpc": "2.0", "id": question["id"], "result": answer})).await?;
    assert_eq!(events.all().await?[0]["result"]["structuredContent"]["answer"], answer);

    // A replay, as witnesses make them.
    let replay = json!({"name": "echo", "run": {"arguments": arguments, "staging": {"replies": {}}}});
    assert_has(&text(&caller.request("germline.dev/replay", replay).await?["sent"]["api"][0]["text"]), &[VALUES]);

    let server = format!("{}/echo", space.name);
    let called = run("germline", &["call", &server, "echo", &format!("values:={VALUES}"), "-o", "json"], "").await?;
    assert_eq!(parse(called)?["structuredContent"]["got"]["values"], values);
    let bridged = run("germline", &["connect", &server], &format!("{request}\n")).await?;
    assert_eq!(parse(bridged.lines().last().context("no response")?)?["result"]["structuredContent"], seen);
    Ok(())
}

#[tokio::test]
async fn a_swallowed_refusal_reaches_the_sdks_in_each_part_of_a_result() -> Result<()> {
    const WARNING: &[&str] = &["Germline: this result may be incomplete", "elsewhere.example"];
    let space = TestNamespace::of(CopyMode::PROCESS_FORK, "warned").await?;
    let closed = json!({"type": "object", "properties": {"hits": {"type": "integer"}}, "additionalProperties": false});
    let map = json!({"type": "object", "propertyNames": {"maxLength": 4}, "maxProperties": 1});
    let schemas = [
        ("closed", closed.clone()),
        ("composed", json!({"type": "object", "allOf": [{"$ref": "#/$defs/it"}, map], "$defs": {"it": closed}})),
        ("rigid", json!({"type": "object", "patternProperties": {".": {"type": "integer"}}})),
    ];
    let tool =
        |(name, schema): &(_, _)| json!({"name": name, "inputSchema": {"type": "object"}, "outputSchema": schema});
    let found = json!({"content": [{"type": "text", "text": "0 hits"}], "structuredContent": {"hits": 0}});
    let results = json!({
        "tools/list": {"tools": schemas.iter().map(tool).collect::<Value>()},
        "prompts/list": {"prompts": [{"name": "prompt"}]}, "prompt": {"messages": []},
        "resources/list": {"resources": [{"name": "r", "uri": "test://r"}]}, "resources/read": {"contents": []},
        "closed": found, "composed": found, "rigid": found,
    });
    let mut caller = space.serve("search", verbatim(results, json!({}))).await?;

    let url = format!("{}/mcp/{}/search", variable("GERMLINE_URL")?, space.name);
    let packages = format!("PYTHONPATH={}", cluster::home("cache/servers/python")?.display());
    let (python, script, names) =
        (cluster::tool("python")?, repository("e2e/client/call.py"), schemas.map(|one| one.0));
    for mode in ["auto", "legacy"] {
        let words = [&[&*packages, &python, &script, &url, mode], &names[..]].concat();
        let from_python = parse(run("env", &words, "").await?)?;
        for (name, from_python) in names.iter().zip(items(&from_python)) {
            let from_node = parse(cluster::client("client.js", &[&url, mode, name, "{}"]).await?)?;
            for result in [from_python, &from_node["result"]] {
                assert_has(&result["content"].to_string(), &[WARNING, &["0 hits"]].concat());
                match *name {
                    "rigid" => assert!(result["isError"] == true && result["structuredContent"].is_null(), "{result}"),
                    _ => {
                        assert!(result["isError"] != true && result["structuredContent"]["hits"] == 0, "{result}");
                        assert_has(&result["structuredContent"].to_string(), WARNING);
                    }
                }
            }
        }
    }
    let prompt = caller.request("prompts/get", json!({"name": "prompt"})).await?;
    assert_has(&text(&prompt["messages"][0]["content"]["text"]), WARNING);
    let resource = caller.request("resources/read", json!({"uri": "test://r"})).await?;
    assert_has(&text(&resource["contents"][0]["text"]), WARNING);
    Ok(())
}
