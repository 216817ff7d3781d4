//! Servers that cannot run say why, and disturb no other.

use anyhow::Result;
use germline_e2e::servers::{probe, probe_that_is};
use germline_e2e::{MockSink, TestClient, TestNamespace, cluster};
use serde_json::json;

use crate::{assert_has, ok, refusal};

#[tokio::test]
async fn each_broken_server_names_its_cause_while_a_healthy_one_serves() -> Result<()> {
    let space = TestNamespace::new("faults").await?;
    let mut healthy = space.serve("healthy", probe(json!({}))).await?;
    let sink = |endpoint, credentials| json!({"sinks": [{"name": "api", "receives": ["all"], "endpoints": [endpoint], "credentials": credentials}]});
    let elsewhere = json!([{"secretKeyRef": {"name": "s", "key": "k"}, "env": "T", "hosts": ["b.example"]}]);
    let no_bundle =
        json!({"url": "https://a.example", "caBundle": {"configMapKeyRef": {"name": "corp-ca", "key": "ca.crt"}}});
    let cases: [(_, _, _, &[&str]); 10] = [
        ("no-image", json!({"image": "localhost/missing:1"}), "ImageUnavailable", &["localhost/missing:1"]),
        (
            "no-command",
            probe(json!({"command": ["no-such-server"]})),
            "CommandFailed",
            &["no-such-server", "No such file"],
        ),
        ("no-folder", probe(json!({"workingDir": "/proc/self/fd/4"})), "CommandFailed", &["working folder"]),
        (
            "exits",
            probe_that_is("exit", json!({})),
            "ServerExited",
            &["exited with code 1", "cannot find its settings"],
        ),
        (
            "silent",
            probe_that_is("silent", json!({"startup": {"timeout": "8s"}})),
            "StartupTimeout",
            &["8s", "waiting for something"],
        ),
        ("no-room", probe(json!({"nodeSelector": {"disk": "tape"}})), "Unschedulable", &["node affinity/selector"]),
        ("no-class", probe(json!({"priorityClassName": "unheard-of"})), "WriteRefused", &["unheard-of"]),
        ("no-bundle", probe(sink(no_bundle, json!([]))), "CaBundleInvalid", &["corp-ca", "was not found"]),
        (
            "bad-port",
            probe(sink(json!({"url": "https://a.example:99999"}), json!([]))),
            "InvalidSpec",
            &["a.example:99999", "port"],
        ),
        (
            "bad-host",
            probe(sink(json!({"url": "https://a.example"}), elsewhere)),
            "InvalidSpec",
            &["b.example", "not among"],
        ),
    ];
    for (name, spec, ..) in &cases {
        space.declare(name, spec.clone()).await?;
    }
    for (name, _, reason, causes) in cases {
        assert_has(&space.condition(name, "Stalled", reason).await?, causes);
        assert_eq!(healthy.run("result = 1").await?.json()?, 1);
    }

    assert_has(&space.kubectl("get germlinetools").await?, &["ImageUnavailable", "Restore"]);
    assert_has(
        &space.kubectl("get events --field-selector type=Warning").await?,
        &["ServerExited", "cannot find its settings"],
    );
    assert_has(
        &refusal(space.kubectl("wait germlinetool/exits --for=condition=Ready --timeout=1s").await),
        &["timed out"],
    );
    space.kubectl("wait germlinetool/healthy --for=condition=Ready --timeout=60s").await?;
    let answer = space.caller("exits")?.run("").await?;
    assert_eq!(answer.outcome(), "refused");
    assert_has(&answer.text(), &["not ready", "ServerExited"]);
    assert_has(&TestClient::new(&format!("/mcp/{}", space.name))?.tools().await?.join(" "), &["healthy_run"]);

    // An edit mends one.
    assert_eq!(space.serve("exits", probe(json!({}))).await?.run("result = 2").await?.json()?, 2);
    Ok(())
}

#[tokio::test]
async fn a_missing_secret_is_named_and_the_server_recovers_when_it_appears() -> Result<()> {
    let space = TestNamespace::new("no-secret").await?;
    let api = MockSink::start(&space, "api", ok).await?;
    space.declare("probe", probe(json!({"sinks": [api.sink("")]}))).await?;
    assert_has(&space.condition("probe", "Stalled", "SecretMissing").await?, &["Secret \"api\"", "key \"token\""]);
    let answer = space.caller("probe")?.run("result = 1").await?;
    assert_eq!(answer.outcome(), "refused");
    assert_has(&answer.text(), &["Secret \"api\""]);

    space.secret("api", "now it is there").await?;
    space.condition("probe", "Ready", "Serving").await?;
    assert_eq!(space.caller("probe")?.run("result = 1").await?.json()?, 1);
    Ok(())
}

#[tokio::test]
async fn an_image_that_interferes_with_the_pause_process_never_gets_a_pod_with_the_secret() -> Result<()> {
    let space = TestNamespace::new("hostile-image").await?;
    space.secret("api", "a-secret").await?;
    let api = MockSink::start(&space, "api", ok).await?;
    for (image, cause) in [("linked", "not a plain folder"), ("covered", "a writable mount covers")] {
        space
            .declare(
                image,
                probe(json!({"image": format!("localhost/germline-test/{image}:1"), "sinks": [api.sink("")]})),
            )
            .await?;
        assert_has(
            &space.condition(image, "Stalled", "PodUnusable").await?,
            &["interferes with the pause process", cause],
        );
    }
    assert!(cluster::pods(&space.name, "germline.dev/role=copy").await?.is_empty());
    Ok(())
}
