//! Callers, routes and metrics.

use std::process::Stdio;

use anyhow::Result;
use germline_e2e::cluster::{self, repository, run, variable};
use germline_e2e::servers::{probe, probe_that_is};
use germline_e2e::{Caller, Space, eventually, holds, items, text};
use serde_json::{Value, json};

use crate::{Sinked, assert_has, ok, refusal};

#[tokio::test]
async fn a_caller_needs_a_valid_token_and_the_invoke_verb() -> Result<()> {
    let space = Space::new("callers").await?;
    tokio::try_join!(space.serve("time", probe(json!({}))), space.serve("other", probe(json!({}))))?;
    space.kubectl(&format!("apply -f {}", repository("manifests/examples/caller.yaml"))).await?;
    let with_token = async |arguments: &str, path: &str| {
        let token = space.kubectl(&format!("create token {arguments}")).await?;
        anyhow::Ok(
            Caller::new(&format!("/mcp/{}{path}", space.name))?.with("authorization", &format!("Bearer {token}")),
        )
    };

    for agent in ["agent", "agent --audience=germline"] {
        assert_eq!(with_token(agent, "/time/").await?.run("result = 1").await?.json()?, 1);
    }
    let mut aggregated = with_token("agent", "").await?;
    assert_eq!(aggregated.tools().await?, ["time_run", "time_count"]);
    assert_eq!(aggregated.call("time_count", json!({})).await?.outcome(), "ok");
    assert_has(&refusal(aggregated.call("other_count", json!({})).await), &["-32602", "Unknown tool"]);
    assert_eq!(
        Caller::new(&format!("/mcp/{}", space.name))?.tools().await?,
        ["other_run", "other_count", "time_run", "time_count"]
    );

    for (token, path, refused) in [
        ("agent", "/other", ["403", "invoke"]),
        ("agent", "/absent", ["403", "invoke"]),
        ("default", "/time", ["403", "invoke"]),
        ("default", "", ["403", "invoke"]),
        ("agent --audience=elsewhere", "/time", ["401", "audience"]),
    ] {
        assert_has(&refusal(with_token(token, path).await?.tools().await), &refused);
    }
    for header in ["", "Bearer nonsense", "Basic YTpi"] {
        assert_has(&refusal(space.caller("time")?.with("authorization", header).tools().await), &["401"]);
    }
    assert_has(&refusal(space.caller("time")?.with("origin", "https://page.example").tools().await), &["403"]);
    Ok(())
}

#[tokio::test]
async fn large_and_malformed_requests_are_answered_and_the_callers_meta_does_not_pass() -> Result<()> {
    let space = Space::new("requests").await?;
    let mut caller = space.serve("probe", probe(json!({}))).await?;
    let hello =
        json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
    let greeting = caller.request("initialize", hello).await?;
    assert_eq!((&greeting["serverInfo"]["name"], &greeting["instructions"]), (&json!("probe"), &json!("Probe me.")));

    let params =
        json!({"name": "run", "arguments": {"code": "result = sorted(request['params'])"}, "_meta": {"who": "me"}});
    assert_eq!(caller.request("tools/call", params).await?["content"][0]["text"], r#"["arguments", "name"]"#);
    let big = "é\n\"".repeat(1 << 20);
    assert_eq!(caller.call("run", json!({"code": "result = arguments['big']", "big": big})).await?.json()?, big);

    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    let call = |value: String| {
        format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"count","arguments":{{"a":{value}}}}}}}"#
        )
    };
    assert_has(&caller.post(call(nested(120))).await?.1, &["\"ok\""]);
    for body in ["{".into(), call(nested(200))] {
        let (status, reply) = caller.post(body).await?;
        assert!((400..500).contains(&status), "{status} {reply}");
    }
    assert_eq!(caller.post(call(format!("\"{}\"", "x".repeat(16 << 20)))).await?.0, 413);
    assert_eq!(caller.post(call(format!("[{}0]", "0,".repeat(500_000)))).await?.0, 413);
    Ok(())
}

#[tokio::test]
async fn the_official_sdk_lists_and_calls_tools_in_both_eras_of_the_protocol() -> Result<()> {
    let space = Space::new("sdk").await?;
    tokio::try_join!(space.serve("old", probe(json!({}))), space.serve("new", probe_that_is("stateless", json!({}))))?;
    let (node, script) = (cluster::home("cache/tools/bin/node")?, cluster::home("cache/client/client.js")?);
    for (path, mode, revision, tool) in [
        ("/old", "auto", "2026-07-28", "count"),
        ("/new", "legacy", "2025-11-25", "count"),
        ("", "auto", "2026-07-28", "new_count"),
    ] {
        let url = format!("{}/mcp/{}{path}", variable("GERMLINE_URL")?, space.name);
        let output: Value = serde_json::from_str(
            &run(&node.to_string_lossy(), &[&script.to_string_lossy(), &url, mode, tool, "{}"], "").await?,
        )?;
        assert_eq!(output["revision"], revision);
        assert!(items(&output["tools"]).contains(&json!(tool)), "{output}");
        assert_eq!(germline_e2e::Answer(output["result"].clone()).json()?["memory"], 1);
    }
    Ok(())
}

#[tokio::test]
async fn prometheus_scrapes_every_component_and_finds_each_event_counted_once() -> Result<()> {
    let mut test = Sinked::start("metrics", "", json!({}), ok).await?;
    test.run("http(API, 'POST', AUTH, 'x' * 5000); http(API, headers=AUTH)").await?;
    test.run("connects('a.example', 443); connects('b.example', 443); 1 / 0").await?;
    test.space.warm("probe", 1).await?;

    // What the chart's PodMonitor comes to.
    let folder = cluster::home(&format!("cluster/{}", test.space.name))?;
    std::fs::create_dir(&folder)?;
    let job = json!({
        "job_name": "germline",
        "honor_labels": true,
        "kubernetes_sd_configs": [{"role": "pod", "kubeconfig_file": variable("KUBECONFIG")?, "namespaces": {"names": [cluster::SYSTEM]}}],
        "relabel_configs": [{"source_labels": ["__meta_kubernetes_pod_container_port_name"], "regex": "metrics", "action": "keep"}],
    });
    std::fs::write(
        folder.join("prometheus.yml"),
        json!({"global": {"scrape_interval": "2s"}, "scrape_configs": [job]}).to_string(),
    )?;
    let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mut prometheus = tokio::process::Command::new(cluster::home("cache/tools/bin/prometheus")?);
    prometheus.arg(format!("--web.listen-address={address}")).current_dir(&folder).stderr(Stdio::null());
    let _prometheus = prometheus.kill_on_drop(true).spawn()?;

    for (metric, labels, expected) in [
        ("germline_invocations_total", "tool='run',outcome='ok'", "1"),
        ("germline_invocations_total", "tool='run',outcome='tool_error'", "1"),
        ("germline_invocation_duration_seconds_count", "tool='run'", "2"),
        ("germline_phase_duration_seconds_count", "phase='checkpoint'", "1"),
        ("germline_phase_duration_seconds_count", "phase='clone'", "3"),
        ("germline_phase_duration_seconds_count", "phase=~'queue|run|teardown'", "6"),
        ("germline_copies_total", "sink='api',method='Restore'", "2"),
        ("germline_pool_ready", "sink='api'", "1"),
        ("germline_credential_injections_total", "sink='api'", "2"),
        ("germline_egress_size_bytes_sum", "sink='api'", "10000"),
        ("germline_egress_denied_total", "sink='api',reason='host'", "1"),
        ("up", "", "3"),
    ] {
        let own = format!("{{namespace='{}',server='probe',{labels}}}", test.space.name);
        let query = format!("sum({metric}{})", if metric == "up" { "" } else { &own });
        let query: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        eventually(async || {
            let reply: Value =
                serde_json::from_str(&cluster::fetch(&format!("http://{address}/api/v1/query?query={query}")).await?)?;
            holds!(text(&reply["data"]["result"][0]["value"][1]) == expected, "{metric} {labels}: {reply}")
        })
        .await?;
    }

    let logs = cluster::logs().await?;
    let lines: Vec<Value> = logs.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let server = format!("{}/probe", test.space.name);
    assert!(
        lines
            .iter()
            .any(|line| line["server"] == server && line["message"] == "call" && line["outcome"] == "tool_error")
    );
    Ok(())
}
