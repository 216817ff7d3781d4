//! Nodes on which servers cannot run, and what the doctor says to those who may only look.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use germline_e2e::cluster::{self, kubectl, run};
use germline_e2e::servers::probe;
use germline_e2e::{MockSink, Received, Reply, TestNamespace, eventually, holds, items, text};
use serde_json::{Value, json};

use crate::assert_has;

#[tokio::test]
async fn a_pod_that_the_cluster_puts_under_gvisors_runtime_class_is_refused_by_name() -> Result<()> {
    let space = TestNamespace::new("gvisor").await?;
    let patch = json!([{"op": "add", "path": "/spec/runtimeClassName", "value": space.name}]);
    let mutate = move |request: &Received| {
        let review: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let patch = BASE64_STANDARD.encode(patch.to_string());
        let response =
            json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
        Reply::json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    };
    let (webhook, metadata) = (MockSink::start(&space, "webhook", mutate).await?, json!({"name": space.name}));
    let hook = json!({
        "name": webhook.host, "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"url": webhook.url("/"), "caBundle": BASE64_STANDARD.encode(&webhook.ca)},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": space.name}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
    });
    space
        .apply(
            json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": metadata, "handler": "runsc"}),
        )
        .await?;
    space.apply(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": metadata, "webhooks": [hook]})).await?;
    eventually(async || {
        let _ = space.kubectl("run trial --image=none --dry-run=server").await;
        holds!(!webhook.received().is_empty())
    })
    .await?;

    space.declare("probe", probe(json!({}))).await?;
    assert_has(&space.stalled("probe", "PodUnusable", "gVisor").await?, &["io.containerd.runsc.v1", "with runc"]);
    assert!(space.pods("probe", "copy").await?.is_empty());
    kubectl(&format!("delete mutatingwebhookconfiguration,runtimeclass {}", space.name)).await.map(drop)
}

#[tokio::test]
async fn the_doctor_reports_what_it_could_read_to_a_user_who_may_create_nothing() -> Result<()> {
    let space = TestNamespace::new("doctor").await?;
    let (name, resources) = (&space.name, "nodes,services,deployments,daemonsets");
    kubectl(&format!("create clusterrole {name} --verb=get,list --resource={resources}")).await?;
    kubectl(&format!("create clusterrolebinding {name} --clusterrole={name} --user={name}")).await?;
    let mut config: Value = serde_json::from_str(&kubectl("config view --minify --flatten -o json").await?)?;
    config["users"][0]["user"]["as"] = name.as_str().into();
    let file = cluster::home(&format!("cluster/{name}"))?;
    std::fs::write(&file, config.to_string())?;

    let variable = format!("KUBECONFIG={}", file.display());
    let doctor = "germline doctor --output json; [ $? = 2 ]";
    let report = eventually(async || {
        let report = run("env", &[&variable, "sh", "-c", doctor], "").await?;
        holds!(!report.is_empty()).map(|()| report)
    })
    .await?;
    assert!(report.contains("be allowed to create"), "{report}");
    let line = |finding: &Value| ["verdict", "about", "detail"].map(|field| text(&finding[field])).join(" ");
    let findings: Vec<_> = items(&serde_json::from_str::<Value>(&report)?["findings"]).iter().map(line).collect();
    let expected = ["ok node1 kernel", "warn node1 server not tried: cannot create a GermlineTool", "forbidden"];
    assert_has(&findings.join("\n"), &expected);
    assert!(!report.contains("cannot remove"), "{report}");
    kubectl(&format!("delete clusterrole,clusterrolebinding {name}")).await.map(drop)
}
