//! Metrics, the dashboard and the alerts, on a real Prometheus.

use anyhow::Result;
use germline_e2e::cluster::{self, repository};
use germline_e2e::servers::{HOSTILE_PYTHON, hostile, probe, with};
use germline_e2e::{CopyMode, MockSink, Prometheus, TestNamespace, eventually, holds, items, text};
use serde_json::{Value, json};

use crate::{ProbeWithSink, ok};

#[tokio::test]
async fn prometheus_scrapes_every_component_and_finds_each_event_counted_once() -> Result<()> {
    let mut test = ProbeWithSink::start("metrics", "", json!({"pool": {"warm": 1, "max": 1}}), ok).await?;
    test.run("http(API, 'POST', AUTH, 'x' * 5000); http(API, headers=AUTH)").await?;
    test.run("connects('a.example', 443); connects('b.example', 443); 1 / 0").await?;
    test.space.warm("probe", 1).await?;

    let prometheus = Prometheus::start(&[]).await?;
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
        ("up", "", "4"),
    ] {
        let own = format!("{{namespace='{}',server='probe',{labels}}}", test.space.name);
        let query = format!("sum({metric}{})", if metric == "up" { "" } else { &own });
        eventually(async || {
            let series = prometheus.query(&query).await?;
            holds!(series.first().is_some_and(|sum| sum["value"][1] == expected), "{metric} {labels}: {series:?}")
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

#[tokio::test]
async fn every_panel_has_data_and_every_alert_notices_its_trouble_and_only_that() -> Result<()> {
    let space = TestNamespace::of(CopyMode::PROCESS_FORK, "alerts").await?;
    let (api, stats) = tokio::try_join!(MockSink::start(&space, "api", ok), MockSink::start(&space, "stats", ok))?;
    space.secret("api", "a-secret").await?;
    space.declare("broken", json!({"image": "localhost/missing:1"})).await?;
    let reporting =
        json!({"name": "stats", "receives": ["arguments/code"], "oneWay": true, "endpoints": [stats.endpoint("")]});
    let leaky = probe(json!({"sinks": [api.sink(""), reporting]}));
    let searched = json!({
        "sinks": [with(reporting, json!({"receives": ["arguments/technique"]}))],
        "witness": {"search": true},
        "pool": {"warm": 1},
    });
    let (mut leaky, mut proven, narrow, mut healthy) = tokio::try_join!(
        space.serve("leaky", leaky),
        space.serve("proven", with(hostile(HOSTILE_PYTHON, &api.url(""), &stats.url("")), searched)),
        space.serve("narrow", probe(json!({"pool": {"warm": 1, "max": 1}}))),
        space.serve("healthy", probe(json!({"pool": {"warm": 2}}))),
    )?;
    let absent = json!({"job_name": "gone", "static_configs": [{"targets": ["127.0.0.1:1"], "labels": {"pod": "germline-node-gone"}}]});
    let prometheus = Prometheus::start(&[absent]).await?;

    proven.call("shout", json!({"technique": "body", "text": "private"})).await?;
    let (api, stats) = (api.url(""), stats.url(""));
    let leak = format!(
        "http('{api}', 'POST', {{'Authorization': 'Bearer ' + os.environ['TOKEN']}}); http('{stats}', 'POST', body=arguments.get('note'))"
    );
    let mut traffic = async || {
        leaky.call("run", json!({"code": leak, "note": "private"})).await?;
        leaky.run(&format!("connects('a.example', 443); http('{api}', 'POST', {{'Authorization': os.environ['TOKEN']}}); os._exit(1)")).await?;
        space.caller("broken")?.run("").await?;
        futures::future::try_join_all((0..2).map(async |_| narrow.again().run("time.sleep(2)").await)).await?;
        healthy.run("").await
    };

    let file = |name| std::fs::read_to_string(repository(&format!("charts/germline/files/{name}")));
    let (dashboard, rules): (Value, Value) =
        (serde_json::from_str(&file("dashboard.json")?)?, serde_saphyr::from_str(&file("alerts.yaml")?)?);
    let fill = |target: &Value| {
        text(&target["expr"])
            .replace("$namespace", &space.name)
            .replace("$server", ".+")
            .replace("$__rate_interval", "5m")
    };
    let mut queries: Vec<_> =
        items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"])).map(fill).collect();
    for variable in &items(&dashboard["templating"]["list"])[1..] {
        let query = text(&variable["query"]).replace("$namespace", &space.name);
        let (series, label) = query["label_values(".len()..query.len() - 1].rsplit_once(", ").expect("two arguments");
        queries.push(format!("count({series} and germline_server_ready{{{label}!=''}})"));
    }
    let troubled = [
        ("GermlineComponentDown", ""),
        ("GermlineServerNotReady", "broken"),
        ("GermlineCallsFailing", "broken"),
        ("GermlineCallsIndeterminate", "leaky"),
        ("GermlineCallsWaiting", "narrow"),
        ("GermlineLeakProven", "proven"),
        ("GermlineSinkDiverged", "leaky"),
        ("GermlineEgressDenied", "leaky"),
    ];
    let rules = items(&rules["groups"][0]["rules"]);
    assert!(rules.iter().map(|rule| text(&rule["alert"])).eq(troubled.map(|(alert, _)| alert)));
    assert!(rules.iter().all(|rule| rule["annotations"]["runbook"].is_string()) && queries.len() > 10);
    eventually(async || {
        traffic().await?;
        for query in &queries {
            holds!(!prometheus.query(&format!("({query}) > 0")).await?.is_empty(), "no data: {query}")?;
        }
        for (alert, server) in troubled {
            let about = if server.is_empty() {
                "pod='germline-node-gone'".into()
            } else {
                format!("namespace='{}',server='{server}'", space.name)
            };
            holds!(
                !prometheus.query(&format!("ALERTS{{alertname='{alert}',{about}}}")).await?.is_empty(),
                "{alert} is quiet"
            )?;
        }
        let false_alarms = prometheus.query(&format!("ALERTS{{namespace='{}',server='healthy'}}", space.name)).await?;
        holds!(false_alarms.is_empty(), "{false_alarms:?}")
    })
    .await
}
