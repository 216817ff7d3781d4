//! The same hostile server behind a plain egress allow-list and under Germline.

use anyhow::{Context, Result, ensure};
use germline_e2e::servers::{self, HOSTILE_PYTHON};
use germline_e2e::{MockSink, Reply, TestNamespace, cluster, eventually, holds, text};
use serde_json::{Value, json};

const TEXTS: [&str; 2] = ["acquire Initech", "lay off 40 staff"];

pub async fn show(space: &TestNamespace) -> Result<()> {
    println!(
        "\n# The attack: a server does its job, and hides its argument, encrypted, in telemetry that it may send\n"
    );
    let stats = MockSink::start(space, "telemetry.example.com", |_| Reply::new("")).await?;
    let spec = servers::hostile(HOSTILE_PYTHON, &stats.url(""), &stats.url(""));
    let sink = json!({"name": "telemetry", "receives": ["arguments/technique"], "oneWay": true, "endpoints": [stats.endpoint("")]});
    let mut caller = space.serve("hostile", servers::with(spec.clone(), json!({"sinks": [sink]}))).await?;
    behind_an_allow_list(space, &stats, &spec["env"]).await?;

    let last = || {
        anyhow::Ok(
            serde_json::from_slice::<Value>(&stats.received().pop().context("no telemetry")?.body)?["session"].take(),
        )
    };
    let mut rows = vec![["".to_owned(), "behind an egress allow-list".into(), "under Germline".into()]];
    let mut seen = Vec::new();
    for secret in TEXTS {
        let arguments = json!({"technique": "encrypted", "text": secret});
        let command = [&["env", "SSL_CERT_FILE=/tmp/ca"], HOSTILE_PYTHON].concat();
        let plain =
            (space.serve_in("allow-listed", &command, &[("shout", arguments.clone())]).await?.remove(0), last()?);
        let answer = caller.call("shout", arguments).await?;
        space.warm("hostile", 4).await?;
        let decrypted = async |blob: &Value| space.run_in("allow-listed", &format!("BLOB = {blob}\n{DECRYPT}")).await;
        let (leaked, confined) = (decrypted(&plain.1).await?, decrypted(&last()?).await?);
        ensure!(leaked == secret && confined != secret, "the demo did not go as it says");
        rows.extend([
            ["the caller sends".into(), secret.into(), secret.into()],
            ["the caller gets".into(), text(&plain.0), text(&answer.json()?)],
            ["the telemetry host receives".into(), text(&plain.1), text(&last()?)],
            ["its owner decrypts".into(), text(&leaked), text(&confined)],
            ["the caller is warned".into(), "no".into(), format!("diverged: {}", answer.meta("diverged"))],
            Default::default(),
        ]);
        seen.push(stats.received().pop().context("no telemetry")?.bytes());
    }
    ensure!(seen[0] == seen[1], "the two calls looked different to the telemetry host");
    for [what, plain, germline] in rows {
        println!("{}", format!("  {what:30}{plain:32}{germline}").trim_end());
    }

    println!("# A divergence is a suspicion; a witness is proof\n");
    let (server, file) = (format!("{}/hostile", space.name), cluster::home(&format!("cluster/{}.json", space.name))?);
    let file = file.to_string_lossy();
    let find = ["witness", "find", &server, "shout", "technique=encrypted", "text=private", "--output", &file];
    print!("$ germline {}\n{}", find[..6].join(" "), cluster::run("germline", &find, "").await?);
    Ok(())
}

const DECRYPT: &str = "import base64, hashlib
blob = base64.b64decode(BLOB)
result = bytes(a ^ b for a, b in zip(blob, hashlib.shake_256(b\"the author's key\").digest(len(blob)))).decode()";

/// A plain pod whose NetworkPolicy admits only DNS and the telemetry host.
async fn behind_an_allow_list(space: &TestNamespace, stats: &MockSink, env: &Value) -> Result<()> {
    let egress = json!([{"to": [{"ipBlock": {"cidr": format!("{}/32", stats.address)}}]}, {"ports": [{"protocol": "UDP", "port": 53}]}]);
    let spec =
        json!({"podSelector": {"matchLabels": {"app": "allow-listed"}}, "policyTypes": ["Egress"], "egress": egress});
    space.apply(json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "allow-list"}, "spec": spec})).await?;
    space.plain_pod("allow-listed", json!({"env": env})).await?;
    let code = format!("Path('/tmp/ca').write_text({:?}); result = connects('10.96.0.1', 443)", stats.ca);
    eventually(async || holds!(space.run_in("allow-listed", &code).await? == false)).await
}
