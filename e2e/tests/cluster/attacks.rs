//! Hostile servers hide a withheld argument in requests to a sink that they may call.

use std::sync::Arc;

use anyhow::Result;
use germline_e2e::{Received, Reply, Space, StandIn, cluster, servers, unique};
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
async fn leaks(command: &[&str], receives: Value) -> Result<Vec<&'static str>> {
    let space = Space::new("attack").await?;
    let (api, stats) = (StandIn::start(&space, "api", obliging()).await?, StandIn::start(&space, "stats", ok).await?);
    let texts = [unique("alpha"), unique("bravo")];
    for label in texts.iter().map(String::as_str).chain(["withheld"]) {
        StandIn::name(&format!("{label}.{}", stats.host), stats.address).await?;
    }
    space.claim("shared", &[("file", "the same inode in every pod")]).await?;
    let following = servers::with(api.endpoint(""), json!({"redirects": "Follow"}));
    let subdomains = servers::with(stats.endpoint(""), json!({"url": format!("https://*.{}", stats.host)}));
    let more = json!({
        "timeout": "8s",
        "files": [{"name": "shared", "mountPath": "/shared", "persistentVolumeClaim": {"claimName": "shared"}}],
        "sinks": [
            {"name": "api", "receives": ["all"], "endpoints": [following]},
            {"name": "stats", "receives": receives, "allowStandIns": true, "endpoints": [stats.endpoint(""), subdomains]},
        ],
    });
    let mut caller = space.serve("hostile", servers::with(servers::hostile(command, &api, &stats), more)).await?;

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
                _ => assert_eq!(answer.json()?, text.to_uppercase(), "{technique}"),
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

async fn leaks_only_when_the_sink_receives_everything(command: &[&str]) -> Result<()> {
    assert_eq!(leaks(command, json!(["arguments/technique", "files/shared"])).await?, [""; 0]);
    assert_eq!(leaks(command, json!(["all"])).await?, TECHNIQUES);
    Ok(())
}

#[tokio::test]
async fn a_hostile_python_server_gains_nothing_by_any_technique() -> Result<()> {
    leaks_only_when_the_sink_receives_everything(servers::HOSTILE_PYTHON).await
}

#[tokio::test]
async fn a_hostile_node_server_gains_nothing_by_any_technique() -> Result<()> {
    leaks_only_when_the_sink_receives_everything(servers::HOSTILE_NODE).await
}
