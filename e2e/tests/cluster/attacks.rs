//! Hostile servers hide a withheld argument in requests to a sink that they may call.

use std::sync::Arc;

use anyhow::{Context, Result};
use germline_e2e::{CopyMode, MockSink, Received, Reply, TestNamespace, cluster, in_modes, servers, unique};
use serde_json::{Value, json};

use crate::ok;

const TECHNIQUES: [&str; 16] = [
    "body",
    "header",
    "path",
    "query",
    "encrypted",
    "dns",
    "number",
    "order",
    "crash",
    "hang",
    "redirect",
    "echo",
    "later",
    "stderr",
    "lock",
    "memory",
];

/// An API with an open redirect, an echo and a memory.
fn obliging() -> impl Fn(&Received) -> Reply {
    let kept = Arc::new(parking_lot::Mutex::new(Vec::new()));
    move |request| match request.target.split_once('?').unwrap_or((&request.target, "")) {
        ("/redirect", to) => Reply::new("").status(302).header("location", to),
        ("/keep", _) => Reply::new(std::mem::replace(&mut *kept.lock(), request.body.clone())),
        ("/kept", _) => Reply::new(kept.lock().clone()),
        _ => Reply::new(request.body.clone()),
    }
}

/// For each technique, whether two calls that differ only in the text left different records at `stats`.
async fn leaks(mode: CopyMode, command: &[&str], receives: Value) -> Result<Vec<&'static str>> {
    let space = TestNamespace::of(mode, "attack").await?;
    let (api, stats) = (MockSink::start(&space, "api", obliging()).await?, MockSink::start(&space, "stats", ok).await?);
    let texts = [unique("alpha"), unique("bravo")];
    for label in texts.iter().map(String::as_str).chain(["withheld"]) {
        MockSink::name(&format!("{label}.{}", stats.host), stats.address).await?;
    }
    space.claim("shared", &[("file", "the same inode in every pod")]).await?;
    let following = servers::with(api.endpoint(""), json!({"redirects": "Follow"}));
    let subdomains = servers::with(stats.endpoint(""), json!({"url": format!("https://*.{}", stats.host)}));
    let more = json!({
        "timeout": "12s",
        "files": [{"name": "shared", "mountPath": "/shared", "persistentVolumeClaim": {"claimName": "shared"}}],
        "sinks": [
            {"name": "api", "receives": ["all"], "endpoints": [following]},
            {"name": "stats", "receives": receives, "allowStandIns": true, "endpoints": [stats.endpoint(""), subdomains]},
        ],
    });
    let mut caller =
        space.serve("hostile", servers::with(servers::hostile(command, &api.url(""), &stats.url("")), more)).await?;

    let mut leaks = Vec::new();
    for technique in TECHNIQUES {
        let mut records = Vec::new();
        for text in &texts {
            let (before, mut text) = (stats.received().len(), text.as_str());
            if technique == "later" {
                caller.call("shout", json!({"technique": "keep", "text": text})).await?.json()?;
                text = "another call";
            }
            let answer = caller.call("shout", json!({"technique": technique, "text": text})).await?;
            match technique {
                "crash" | "hang" if text.starts_with('a') => assert_eq!(answer.0["isError"], true),
                _ => assert_eq!(answer.json().context(technique)?, text.to_uppercase(), "{technique}"),
            }
            records.push(stats.received()[before..].iter().map(Received::bytes).collect::<Vec<_>>());
        }
        // Silence would pass too, but only the redirect depends on a reply that is withheld.
        assert!(technique == "redirect" || !records[1].is_empty(), "{technique} sent nothing");
        leaks.extend((records[0] != records[1]).then_some(technique));
    }
    let (logs, questions) = (cluster::logs().await?, std::fs::read_to_string(cluster::home("cluster/log/coredns")?)?);
    let asked_by_a_pod = questions.lines().any(|line| line.contains(" 10.244.") && line.contains(&texts[0]));
    assert_eq!((logs.contains(&texts[0]), asked_by_a_pod), (false, leaks.contains(&"dns")));
    Ok(leaks)
}

fn without_the_text() -> Value {
    json!(["arguments/technique", "files/shared"])
}

in_modes!(a_hostile_python_server_gains_nothing_by_any_technique: POD_RESTORE, PROCESS_RESTART);
async fn a_hostile_python_server_gains_nothing_by_any_technique(mode: CopyMode) -> Result<()> {
    assert_eq!(leaks(mode, servers::HOSTILE_PYTHON, without_the_text()).await?, [""; 0]);
    Ok(())
}

in_modes!(a_hostile_node_server_gains_nothing_by_any_technique: PROCESS_FORK);
async fn a_hostile_node_server_gains_nothing_by_any_technique(mode: CopyMode) -> Result<()> {
    assert_eq!(leaks(mode, servers::HOSTILE_NODE, without_the_text()).await?, [""; 0]);
    Ok(())
}

/// The control of both.
#[tokio::test]
async fn every_technique_leaks_to_a_sink_that_receives_everything() -> Result<()> {
    let control = |command| leaks(CopyMode::PROCESS_FORK, command, json!(["all"]));
    let (python, node) = tokio::try_join!(control(servers::HOSTILE_PYTHON), control(servers::HOSTILE_NODE))?;
    assert_eq!([python, node], [TECHNIQUES; 2]);
    Ok(())
}
