//! Tests that need the cluster to themselves, and so run one at a time.

mod conformance;
mod corporate;
mod disruption;
mod load;
mod private_registry;

use anyhow::{Context, Result};
use germline_e2e::cluster::{self, SYSTEM, repository, run};
use germline_e2e::registry::HOST;
use germline_e2e::text;

async fn helm(words: &str) -> Result<String> {
    run("helm", &words.split(' ').chain(["-n", SYSTEM]).collect::<Vec<_>>(), "").await
}

/// The image that runs, and Helm's words for installing it as `e2e/cluster up` does.
async fn installation() -> Result<(String, String)> {
    let image = text(&cluster::component("gateway").await?[0]["spec"]["containers"][0]["image"]);
    let (name, tag) = image.rsplit_once(':').context("no tag")?;
    let chart = repository("charts/germline");
    let install = format!(
        "upgrade germline {chart} --install --wait --set image.repository={name} --set-string image.tag={tag} --set registries.plainHTTP={{{HOST}}}"
    );
    Ok((image, install))
}
