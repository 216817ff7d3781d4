//! A package server with the real packages of the test image: an npm registry at /npm, and a Python index at /simple.

use std::path::Path;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::{MockSink, Reply, TestNamespace, cluster, text};

pub async fn start(space: &TestNamespace, host: &'static str) -> Result<MockSink> {
    start_with(space, host, "cache/servers").await
}

/// With the npm packages of another image.
pub async fn start_with(space: &TestNamespace, host: &'static str, folder: &str) -> Result<MockSink> {
    let (cache, wheels) = (cluster::home(folder)?, cluster::home("cache/servers/wheels")?);
    let lock: Value = serde_json::from_slice(&std::fs::read(cache.join("node/package-lock.json"))?)?;
    MockSink::start(space, host, move |request| {
        let path = request.target.replace("%2f", "/").replace("%2F", "/");
        let reply = match path[1..].split_once('/') {
            Some(("npm", name)) => packument(&lock, host, name),
            Some(("tarballs", digest)) => {
                file(&cache.join("npm/_cacache/content-v2/sha512").join(digest.trim_end_matches(".tgz")))
            }
            Some(("simple", name)) => page(&wheels, name.trim_end_matches('/')),
            Some(("wheels", name)) => file(&wheels.join(name)),
            _ => Err(anyhow::anyhow!("no such route")),
        };
        reply.unwrap_or_else(|error| Reply::new(error.to_string()).status(404))
    })
    .await
}

fn file(path: &Path) -> Result<Reply> {
    Ok(Reply::new(std::fs::read(path)?))
}

/// Every version of the package that the lock file has. npm's cache keeps a tarball under its digest.
fn packument(lock: &Value, host: &str, name: &str) -> Result<Reply> {
    let (mut versions, suffix) = (serde_json::Map::new(), format!("node_modules/{name}"));
    for (_, entry) in lock["packages"].as_object().into_iter().flatten().filter(|(path, _)| path.ends_with(&suffix)) {
        let digest = hex::encode(BASE64_STANDARD.decode(text(&entry["integrity"]).trim_start_matches("sha512-"))?);
        let tarball = format!("https://{host}/tarballs/{}/{}/{}.tgz", &digest[..2], &digest[2..4], &digest[4..]);
        let more = json!({"name": name, "dist": {"tarball": tarball, "integrity": entry["integrity"]}});
        versions.insert(text(&entry["version"]), crate::servers::with(entry.clone(), more));
    }
    let latest = versions.keys().next().context("no such package")?;
    Ok(Reply::json(json!({"name": name, "dist-tags": {"latest": latest}, "versions": versions})))
}

fn page(wheels: &Path, project: &str) -> Result<Reply> {
    let names = std::fs::read_dir(wheels)?.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned());
    let own = names.filter(|name| name.to_lowercase().starts_with(&format!("{}-", project.replace('-', "_"))));
    let links: String = own.map(|name| format!("<a href=\"/wheels/{name}\">{name}</a>")).collect();
    Ok(Reply::new(links).header("content-type", "text/html"))
}

/// The example `npx` or `uvx`, for the host `packages.corp.example`. The image has the packages too, which it must not find.
pub fn launched(launcher: &str) -> Result<Value> {
    let mut spec = crate::servers::example(launcher, crate::servers::IMAGE)?;
    let paths = [("PATH", "/opt/nodejs/bin:/usr/local/bin:/usr/bin"), ("PYTHONPATH", "")];
    spec["env"]
        .as_array_mut()
        .context("no env")?
        .extend(paths.map(|(name, value)| json!({"name": name, "value": value})));
    Ok(spec)
}
