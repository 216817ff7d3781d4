//! Germline's installation on the local cluster.

use anyhow::{Context, Result};

use crate::cluster::{self, SYSTEM, kubectl, repository, run};
use crate::registry::HOST;
use crate::{eventually, holds, items, text};

/// Runs Helm in Germline's namespace with these words, which are split at spaces.
pub async fn helm(words: &str) -> Result<String> {
    run("helm", &words.split(' ').chain(["-n", SYSTEM]).collect::<Vec<_>>(), "").await
}

/// The image that runs, and Helm's words for installing it as `e2e/cluster up` does.
pub async fn installation() -> Result<(String, String)> {
    let image = text(&cluster::component("gateway").await?[0]["spec"]["containers"][0]["image"]);
    let (name, tag) = image.rsplit_once(':').context("no tag")?;
    let chart = repository("charts/germline");
    let install = format!(
        "upgrade germline {chart} --install --wait --set image.repository={name} --set-string image.tag={tag} --set registries.plainHTTP={{{HOST}}}"
    );
    Ok((image, install))
}

/// Waits until all components have been rolled out, and none of their old pods is left.
pub async fn settled() -> Result<()> {
    for workload in ["deployment/germline-controller", "deployment/germline-gateway", "daemonset/germline-node"] {
        kubectl(&format!("-n {SYSTEM} rollout status {workload} --timeout=5m")).await?;
    }
    eventually(async || {
        let is_ready = |pod: &serde_json::Value| {
            let mut conditions = items(&pod["status"]["conditions"]).iter();
            pod["metadata"]["deletionTimestamp"].is_null()
                && conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
        };
        holds!(cluster::pods(SYSTEM, "app.kubernetes.io/name=germline").await?.iter().all(is_ready))
    })
    .await
}
