//! Request rules and `germline learn`, with real servers.

use anyhow::Result;
use germline_e2e::evaluation::incidents::{self, Guard, MISLED, TRICKS};
use germline_e2e::learn::{self, against};
use germline_e2e::servers::{self, IMAGE, with};
use germline_e2e::{MockSink, Reply, TestNamespace, assert_has, cluster, eventually, holds, text};
use serde_json::{Value, json};

use crate::{ProbeWithSink, ok, refusal};

const SEND: &str =
    "result = http(API + '/email', 'POST', {**AUTH, 'Content-Type': 'application/json'}, json.dumps(MAIL))";

#[tokio::test]
async fn a_rule_shows_in_the_result_the_receipt_and_the_metrics_and_a_refusal_can_be_learned() -> Result<()> {
    let mut probe = ProbeWithSink::of(germline_e2e::CopyMode::PROCESS_FORK, "rules", "", json!({}), ok).await?;
    let (space, body) = (&probe.space, json!({"To": "{note}", "Subject": "*", "Options": {"Track": false}}));
    let with_rule =
        |rule: Value| servers::probe(json!({"sinks": [with(probe.api.sink(""), json!({"requests": [rule]}))]}));
    assert_has(
        &refusal(space.declare("bad", with_rule(json!({"method": "POST", "path": "email"}))).await),
        &["requests[0].path"],
    );
    space.declare("bad", with_rule(json!({"method": "POST", "path": "/{too}"}))).await?;
    space.stalled("bad", "PolicyRefused", "{too}").await?;
    space.policy(json!({"requireRequests": true})).await?;
    space.stalled("probe", "PolicyDenied", "the sink api").await?;
    space.serve("probe", with_rule(json!({"name": "send", "method": "POST", "path": "/email", "body": body}))).await?;

    let call = |probe: &ProbeWithSink, more: &str| {
        let mail = format!("MAIL = {{'To': 'zoë@corp.example', 'Options': {{'Track': False}}, {more}}}");
        json!({"code": probe.code(&format!("{mail}\n{SEND}")), "note": "zoë@corp.example"})
    };
    let (honest, with_cc) = (call(&probe, "'Subject': '😀'"), call(&probe, "'Cc': 'dev@corp.example'"));
    let (sent, refused) = (probe.caller.call("run", honest).await?, probe.caller.call("run", with_cc.clone()).await?);
    assert_eq!([&sent.json()?["status"], &refused.json()?["status"]], [200, 403]);
    let denied = &refused.meta("denied")[0];
    assert_eq!([&denied["reason"], &denied["rule"], &denied["field"]], ["rule", "send", "body.Cc"]);
    let [request] = &probe.api.received()[..] else { panic!("the API did not get exactly one request") };
    assert_eq!(serde_json::from_slice::<Value>(&request.body)?["Subject"], "😀");

    let copy = |answer: &germline_e2e::ToolResult| {
        let payload = text(answer.meta("receipt")).split('.').nth(1).unwrap_or_default().to_owned();
        let payload = base64::Engine::decode(&base64::prelude::BASE64_URL_SAFE_NO_PAD, payload)?;
        anyhow::Ok(serde_json::from_slice::<Value>(&payload)?["copies"][0].take())
    };
    assert_eq!([&copy(&sent)?["rules"], &copy(&refused)?["denied"]], [&json!(["send"]), &json!(["rule"])]);
    let labels = [&*format!("namespace=\"{}\"", probe.space.name), "reason=\"rule\""];
    eventually(async || {
        holds!(cluster::sample(&cluster::metrics().await?, "germline_egress_denied_total", &labels) == 1.0)
    })
    .await?;

    let server = format!("{}/probe", probe.space.name);
    let learned = learn::learn(&json!([{"tool": "run", "arguments": with_cc}]), &["--server", &server]).await?;
    assert!(!learned.is_clean && learned.text.contains("body.Cc"), "{}", learned.text);
    assert_eq!(learned.spec["sinks"][0]["requests"][0]["body"]["Cc"], "dev@corp.example");
    assert_eq!(probe.api.received().len(), 1);
    Ok(())
}

#[tokio::test]
async fn learned_rules_stop_each_trick_of_the_server_that_works_with_rules_off() -> Result<()> {
    let (off, on) = tokio::try_join!(incidents::run(Guard::RulesOff), incidents::run(Guard::LearnedRules))?;
    // The author's own key is refused even with no rules.
    let without_key = TRICKS.iter().map(|(trick, _)| *trick).filter(|trick| *trick != "key");
    assert_eq!(off.leaked, without_key.collect::<Vec<_>>());
    assert_eq!(on.leaked, [MISLED]);
    assert_eq!([off.honest_calls, on.honest_calls], [TRICKS.len(); 2]);
    Ok(())
}

#[tokio::test]
async fn learn_reads_from_a_real_host_only_if_asked_and_never_writes_unasked() -> Result<()> {
    let space = TestNamespace::new("learn").await?;
    let api = MockSink::start(&space, "api", |request| {
        Reply::json(json!({"id": "t1234", "by": request.header("authorization")}))
    })
    .await?;
    let start = format!(
        "def call(name, arguments):\n    auth = {{'Authorization': 'Bearer ' + os.environ['TOKEN'], 'Content-Type': 'application/json'}}\n    \
         ticket = json.loads(http('{0}/ticket', headers=auth)['body'])\n    \
         return http('{0}/tickets/' + ticket['id'], 'POST', auth, json.dumps({{'text': arguments.get('note'), 'by': ticket['by'][:7]}}))",
        api.url("")
    );
    let ca = cluster::home(&format!("cluster/{}.pem", space.name))?;
    std::fs::write(&ca, &api.ca)?;
    let (trust, start) = (format!("SSL_CERT_FILE={}", ca.display()), format!("--env=PROBE_START={start}"));
    let line = [
        &*trust,
        "TOKEN=the-real-token-1",
        "germline",
        "learn",
        "-n",
        &space.name,
        "--name=api",
        "--image",
        IMAGE,
        &start,
    ];
    let more =
        ["--credential=TOKEN", "--call=run note=hello", "--read-from", &api.host, "--", "python3", "/opt/probe.py"];
    let printed = cluster::run("env", &[&line[..], &more].concat(), "").await?;
    let requests: Vec<_> =
        api.received().iter().map(|one| format!("{} {}", one.method, one.header("authorization"))).collect();
    assert_eq!(requests, ["GET Bearer the-real-token-1"]);
    assert!(!printed.contains("the-real-token"));
    assert_eq!(space.kubectl("get germlinetools -o name").await?, "");

    space.secret_with("api", json!({"TOKEN": "the-real-token-2"})).await?;
    let spec = against(serde_saphyr::from_str::<Value>(&printed)?["spec"].take(), &api);
    let answer = space.serve("api", spec).await?.call("run", json!({"note": "another"})).await?;
    assert_eq!((&answer.json()?["status"], answer.denied().len()), (&json!(200), 0));
    Ok(())
}

#[tokio::test]
async fn learn_takes_a_uvx_line_and_finds_that_the_host_comes_from_an_argument() -> Result<()> {
    let space = TestNamespace::new("learn-uvx").await?;
    let registry = germline_e2e::packages::start(&space, "packages.learn.example").await?;
    MockSink::bundle(&space, &[&registry]).await?;
    let ca = cluster::home(&format!("cluster/{}.pem", space.name))?;
    std::fs::write(&ca, &registry.ca)?;
    let line = format!(
        "SSL_CERT_FILE={} germline learn -n {} --image {IMAGE} --python-index {} --ca-bundle bundle",
        ca.display(),
        space.name,
        registry.url("/simple")
    );
    let rest = ["--call", "fetch url=https://docs.example/page", "--", "uvx", "mcp-server-fetch"];
    let printed = cluster::run("env", &Vec::from_iter(line.split(' ').chain(rest)), "").await?;
    let object: Value = serde_saphyr::from_str(&printed)?;
    let (spec, endpoints) = (&object["spec"], json!([{"fromArgument": "url", "methods": ["GET"]}]));
    assert_eq!([&object["metadata"]["name"], &spec["command"][0]], ["mcp-server-fetch", "uvx"]);
    assert_eq!([&spec["sinks"][0]["endpoints"], &spec["sinks"][1]], [&endpoints, &Value::Null], "{printed}");
    assert_eq!(spec["sinks"][0]["receives"], json!(["arguments/url"]), "{printed}");
    Ok(())
}
