//! Tests that disturb Germline's own components.

use anyhow::{Context, Result};
use germline_e2e::cluster::{self, SYSTEM, kubectl, name, repository, run};
use germline_e2e::install::settled;
use germline_e2e::{TestNamespace, assert_has, eventually, holds, node, servers, text};
use serde_json::json;

use crate::{helm, installation};

async fn serves(space: &TestNamespace) -> Result<String> {
    eventually(async || {
        let answer = space.caller("probe")?.run("result = 1").await?;
        answer.json().map(|_| answer.pod())
    })
    .await
}

#[tokio::test]
async fn when_the_broker_or_the_cloner_dies_so_does_every_copy_and_no_pod_is_used_again() -> Result<()> {
    let space = TestNamespace::new("crash").await?;
    space.serve("probe", servers::probe(json!({"pool": {"warm": 2}}))).await?;
    let shared = |method| servers::probe(json!({"isolation": "Process", "copyMethod": method}));
    tokio::try_join!(space.serve("forked", shared("Fork")), space.serve("restarted", shared("Restart")))?;
    for program in ["/usr/local/bin/germline broker", "germline-cloner"] {
        space.warm("probe", 2).await?;
        for name in ["forked", "restarted"] {
            eventually(async || space.caller(name)?.run("result = 1").await?.json()).await?;
        }
        let (pods, mut caller) = (cluster::pods(&space.name, "germline.dev/role=copy").await?, space.caller("probe")?);
        let kill = async {
            eventually(async || holds!(space.status("probe").await?["pools"][0]["busy"] == 1)).await?;
            let processes = node::processes(&cluster::component("node").await?[0]);
            let victim = processes.iter().find(|process| {
                process.command().starts_with(program)
                    && !process.command().contains("--probe")
                    && !process.command().contains("--worker")
            });
            run("kill", &["-KILL", &victim.context(program)?.field("status", "Pid")], "").await
        };
        let (answer, _) = tokio::try_join!(caller.run("time.sleep(50)"), kill)?;
        assert!(["indeterminate", "failed"].contains(&answer.outcome().as_str()), "{answer:?}");
        eventually(async || {
            holds!(!pods.iter().flat_map(node::processes).any(|process| process.command().starts_with("python3")))
        })
        .await?;

        let pod = serves(&space).await?;
        assert!(!pods.iter().any(|old| name(old) == pod), "a pod of unknown history was used");
        for old in &pods {
            space.gone(&name(old)).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_new_controller_keeps_the_pods_that_are_there_and_a_broken_one_stops_nothing() -> Result<()> {
    let space = TestNamespace::new("restart").await?;
    space.serve("probe", servers::probe(json!({}))).await?;
    let pod = name(&space.pods("probe", "copy").await?[0]);
    kubectl(&format!("-n {SYSTEM} rollout restart deployment/germline-controller")).await?;
    kubectl(&format!("-n {SYSTEM} rollout status deployment/germline-controller --timeout=2m")).await?;
    assert_eq!(serves(&space).await?, pod);
    assert_ne!(serves(&space).await?, pod);

    // One that cannot start leaves the old one at work.
    let install = installation().await?.1;
    helm(&format!("{} --set controller.nodeSelector.pool=none", install.replace(" --wait", ""))).await?;
    let is_pending = |pod: &serde_json::Value| pod["status"]["phase"] == "Pending";
    eventually(async || holds!(cluster::component("controller").await?.iter().any(is_pending))).await?;
    let served = space.serve("later", servers::probe(json!({}))).await;
    helm(&install).await.and(settled().await).and(served)?;
    Ok(())
}

#[tokio::test]
async fn calls_outlive_the_leading_controller_and_a_longer_outage_is_named() -> Result<()> {
    let space = TestNamespace::new("outage").await?;
    let mut caller = space.serve("probe", servers::probe(json!({}))).await?;
    let lease =
        cluster::get(&format!("/apis/coordination.k8s.io/v1/namespaces/{SYSTEM}/leases/germline-controller")).await?;
    let leader =
        cluster::get(&format!("/api/v1/namespaces/{SYSTEM}/pods/{}", text(&lease["spec"]["holderIdentity"]))).await?;
    // Killed first, so that it cannot hand over its Lease.
    run("kill", &["-KILL", &node::process(&leader, "/usr/local/bin/germline")?.field("status", "Pid")], "").await?;
    kubectl(&format!("-n {SYSTEM} delete pod {} --force", name(&leader))).await?;
    for _ in 0..3 {
        assert_eq!(caller.run("result = 1").await?.json()?, 1);
    }

    let scale = async |replicas| {
        kubectl(&format!("-n {SYSTEM} scale deployment/germline-controller --replicas={replicas}")).await
    };
    scale(0).await?;
    let refused = eventually(async || {
        let answer = caller.run("result = 1").await?;
        holds!(answer.outcome() == "refused").map(|()| answer.text())
    })
    .await;
    scale(2).await.and(settled().await)?;
    assert_has(&refused?, &["germline-controller"]);
    serves(&space).await.map(drop)
}

#[tokio::test]
async fn the_crd_upgrades_with_the_chart_and_survives_it_and_the_plain_manifests_work() -> Result<()> {
    let space = TestNamespace::new("chart").await?;
    space.serve("probe", servers::probe(json!({}))).await?;
    let (chart, crd) = (repository("charts/germline"), "crd/germlinetools.germline.dev");
    let (image, install) = installation().await?;

    let unknown = helm(&format!("{install} --set gateway.replicsa=2")).await;
    assert!(format!("{:#}", unknown.unwrap_err()).contains("replicsa"));
    assert!(
        helm(&format!("template germline {chart} --set podMonitor.enabled=true")).await?.contains("kind: PodMonitor")
    );

    // The next chart has a changed CRD, and other values.
    let next = cluster::home(&format!("cluster/{}", space.name))?.display().to_string();
    run("cp", &["-r", &chart, &next], "").await?;
    run("sed", &["-i", "s/^    - gt$/    - gtool/", &format!("{next}/files/germlinetools.yaml")], "").await?;
    helm(&format!(
        "{} --set gateway.requireAudience=false --set egress.allowCIDRs={{10.250.0.11/32}}",
        install.replace(&chart, &next)
    ))
    .await?;
    assert_eq!(kubectl(&format!("get {crd} -o jsonpath={{.spec.names.shortNames[0]}}")).await?, "gtool");
    let token = kubectl("create token e2e-caller -n kube-system").await?;
    eventually(async || space.caller("probe")?.token(&token).tools().await).await?;
    // No gateway that would refuse that token is left.
    settled().await?;
    let sink = json!({"name": "node", "receives": ["all"], "endpoints": [{"url": "http://10.250.0.11:10256/healthz"}]});
    let mut caller = space
        .serve("node", servers::probe(json!({"sinks": [sink]})))
        .await?
        .with("authorization", &format!("Bearer {token}"));
    assert_eq!(caller.run("result = http('http://10.250.0.11:10256/healthz')['status']").await?.json()?, 200);

    let keys = async || run("germline", &["receipt", "key"], "").await;
    let published = keys().await?;
    let pods = cluster::pods(&space.name, "").await?;
    let pods = [pods, cluster::pods(SYSTEM, "").await?].concat();
    helm("uninstall germline --wait").await?;
    assert_eq!(keys().await?, published);
    assert!(space.kubectl("get germlinetools").await?.contains("Uninstalled"));
    assert_eq!(space.kubectl("get pods,networkpolicies,configmaps -l germline.dev/server -o name").await?, "");
    for pod in &pods {
        let folder = cluster::home(&format!("cluster/node1/kubelet/pods/{}", text(&pod["metadata"]["uid"])))?;
        eventually(async || holds!(node::processes(pod).is_empty() && !folder.exists(), "{} is left", name(pod)))
            .await?;
    }
    let uninstalled = async || holds!(kubectl(&format!("get pods,secrets -n {SYSTEM} -o name")).await?.is_empty());
    eventually(uninstalled).await?;

    let manifests = std::fs::read_to_string(repository("manifests/install.yaml"))?;
    let manifests = manifests.replace(&format!("germline:{}", env!("CARGO_PKG_VERSION")), &image);
    run("kubectl", &["apply", "--server-side", "--force-conflicts", "-f", "-"], &manifests).await?;
    serves(&space).await?;

    // Back to the chart, for whatever runs next: the packaged one, from outside the checkout.
    let removable: Vec<_> = manifests
        .split("\n---\n")
        .filter(|object| !object.contains("\nkind: Namespace") && !object.contains("\nkind: CustomResourceDefinition"))
        .collect();
    run("kubectl", &["delete", "-f", "-"], &removable.join("\n---\n")).await?;
    eventually(uninstalled).await?;
    helm(&format!("package {chart} --destination {next}")).await?;
    helm(&install.replace(&chart, &format!("{next}/germline-{}.tgz", env!("CARGO_PKG_VERSION")))).await?;
    serves(&space).await.map(drop)
}
