//! What an administrator checks an installation with, and what it does when nothing happens.

use std::time::Duration;

use anyhow::Result;
use germline_e2e::cluster::{self, SYSTEM, kubectl, repository, run};
use germline_e2e::servers::probe;
use germline_e2e::{TestNamespace, consistently, eventually, holds, items, text};
use serde_json::{Value, json};

use crate::helm;

#[tokio::test]
async fn the_doctor_tells_an_enforced_policy_from_an_ignored_one_and_helm_test_makes_a_call() -> Result<()> {
    let verdicts = async |more: &str, status: u8| {
        let doctor = format!("germline doctor --output json {more}; [ $? = {status} ]");
        let report: Value = serde_json::from_str(&run("sh", &["-c", &doctor], "").await?)?;
        let line = |finding: &Value| format!("{} {}", text(&finding["verdict"]), text(&finding["about"]));
        anyhow::Ok(items(&report["findings"]).iter().map(line).collect::<Vec<_>>())
    };
    let (found, _) = tokio::try_join!(verdicts("", 0), helm("test germline"))?;
    let checks = [
        "Kubernetes",
        "germline-controller",
        "germline-gateway",
        "germline-node",
        "node1 kernel",
        "node1 runtime",
        "node1 Fork",
        "node1 NetworkPolicy",
    ];
    assert_eq!(found, checks.map(|check| format!("ok {check}")));
    let calls = cluster::logs().await?;
    assert!(
        calls
            .lines()
            .any(|line| line.contains(&format!("{SYSTEM}/germline-test")) && line.contains(r#""outcome":"ok""#))
    );

    kubectl(&format!("annotate namespace {SYSTEM} e2e.germline.dev/enforce=false")).await?;
    let found = verdicts("--service-account default", 2).await;
    kubectl(&format!("annotate namespace {SYSTEM} e2e.germline.dev/enforce-")).await?;
    // That account may invoke nothing, which is no fault of the node.
    assert_eq!(found?[6..], ["warn node1 Fork", "warn node1 NetworkPolicy"]);
    assert!(run("germline", &["doctor", "--germline-namespace", "default"], "").await.is_err());
    eventually(async || {
        let left = kubectl(&format!(
            "get -n {SYSTEM} germlinetools,networkpolicies,pods -l app.kubernetes.io/name!=germline -o name"
        ))
        .await?;
        holds!(left.is_empty(), "{left}")
    })
    .await
}

#[tokio::test]
async fn an_idle_installation_writes_only_its_lease_and_the_chart_renders_the_same_each_time() -> Result<()> {
    let writes = || anyhow::Ok(std::fs::read_to_string(cluster::home("cluster/log/writes")?)?);
    let (space, at_first) = (TestNamespace::new("idle").await?, writes()?);
    space.serve("probe", probe(json!({}))).await?;
    space.warm("probe", 1).await?;
    assert_ne!(writes()?, at_first);
    eventually(async || {
        let (before, servers) = (writes()?.len(), kubectl("get germlinetools --all-namespaces -o name").await?);
        holds!(servers.lines().count() == 1, "the last test's servers have not gone")?;
        consistently(Duration::from_secs(3), async || holds!(writes()?.len() == before)).await
    })
    .await?;
    // Two of the rounds in which the controller reconciles every server.
    let before = writes()?.len();
    consistently(Duration::from_secs(21), async || holds!(writes()?.len() == before, "{}", &writes()?[before..]))
        .await?;

    let digest = format!("sha256:{}", "a".repeat(64));
    let values = format!(
        "image.digest={digest},controller.replicas=2,gateway.replicas=2,gateway.priorityClassName=high,node.podAnnotations.team=a,\
         controller.nodeSelector.pool=system,gateway.service.annotations.transport=tls,dashboard.enabled=true,prometheusRule.enabled=true"
    );
    let render = async || helm(&format!("template germline {} --set {values}", repository("charts/germline"))).await;
    let rendered = render().await?;
    assert_eq!(rendered, render().await?);
    assert!(
        rendered
            .lines()
            .filter(|line| line.contains(" image: \""))
            .all(|line| line.contains(&format!("germline@{digest}")))
    );
    for part in [
        "kind: PodDisruptionBudget",
        "priorityClassName: high",
        "team: a",
        "pool: system",
        "annotations:\n    transport: tls\nspec:\n  type: ClusterIP",
        "grafana_dashboard",
        "alert: GermlineLeakProven",
    ] {
        assert!(rendered.contains(part), "{part}");
    }

    let may = async |role: &str, verb: &str| {
        let _ = space.kubectl(&format!("create rolebinding {role} --clusterrole={role} --user={role}")).await;
        space.kubectl(&format!("auth can-i {verb} germlinetools.germline.dev --as={role}")).await.is_ok()
    };
    for (role, yes, no) in [
        ("view", "list", "create"),
        ("edit", "create", "invoke"),
        ("admin", "delete", "invoke"),
        ("germline-invoker", "invoke", "list"),
    ] {
        eventually(async || holds!(may(role, yes).await && !may(role, no).await, "{role}")).await?;
    }
    Ok(())
}
