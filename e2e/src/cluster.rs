//! The cluster as a whole: its programs, its API, and Germline's components.

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::{items, text};

pub const SYSTEM: &str = "germline-system";

/// A variable that `e2e/cluster exec` sets.
pub fn variable(name: &str) -> Result<String> {
    std::env::var(name)
        .with_context(|| format!("{name} is not set; run this under `e2e/cluster exec --`, or run e2e/test"))
}

/// A path under the folder that holds the local cluster's files and its cache.
pub fn home(path: &str) -> Result<PathBuf> {
    variable("GERMLINE_URL")?;
    Ok(PathBuf::from(variable("KUBECONFIG")?)
        .ancestors()
        .nth(2)
        .context("KUBECONFIG is not the local cluster's")?
        .join(path))
}

/// A program of the tools that the local cluster installs.
pub fn tool(name: &str) -> Result<String> {
    Ok(home("cache/tools/bin")?.join(name).display().to_string())
}

/// Runs a script or a package's program of `e2e/client`, which `e2e/test` installs.
pub async fn client(script: &str, arguments: &[&str]) -> Result<String> {
    run(&tool("node")?, &[&[&*home("cache/client")?.join(script).to_string_lossy()], arguments].concat(), "").await
}

/// A path in the repository.
pub fn repository(path: &str) -> String {
    format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Runs a program with this on its stdin, and gives its stdout. The error holds its stderr.
pub async fn run(program: &str, arguments: &[&str], input: &str) -> Result<String> {
    variable("GERMLINE_URL")?;
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    child.stdin.take().context("no stdin")?.write_all(input.as_bytes()).await?;
    let output = child.wait_with_output().await?;
    ensure!(output.status.success(), "{program} {}: {}", arguments.join(" "), String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// Runs kubectl with these words, which are split at spaces.
pub async fn kubectl(words: &str) -> Result<String> {
    run("kubectl", &words.split(' ').collect::<Vec<_>>(), "").await
}

/// Reads a path of the API. Cheaper than kubectl, and so fit for polling.
pub async fn get(path: &str) -> Result<Value> {
    thread_local! {
        // A client is bound to its runtime, and each test has its own thread and runtime.
        static CLIENT: std::cell::OnceCell<kube::Client> = const { std::cell::OnceCell::new() };
    }
    let client = match CLIENT.with(|cell| cell.get().cloned()) {
        Some(client) => client,
        None => {
            variable("GERMLINE_URL")?;
            let client = kube::Client::try_default().await?;
            CLIENT.with(|cell| cell.get_or_init(|| client).clone())
        }
    };
    Ok(client.request(http::Request::get(path).body(Vec::new())?).await?)
}

/// The pods of a namespace that match a label selector.
pub async fn pods(namespace: &str, selector: &str) -> Result<Vec<Value>> {
    Ok(items(&get(&format!("/api/v1/namespaces/{namespace}/pods?labelSelector={selector}")).await?["items"]).into())
}

/// The pods of one of Germline's components: `controller`, `gateway` or `node`.
pub async fn component(name: &str) -> Result<Vec<Value>> {
    pods(SYSTEM, &format!("app.kubernetes.io/component={name}")).await
}

pub fn name(object: &Value) -> String {
    text(&object["metadata"]["name"])
}

/// The metrics of all components, found as the design says: at the ports whose name starts with `metrics`.
pub async fn metrics() -> Result<String> {
    let mut all = String::new();
    for pod in pods(SYSTEM, "").await? {
        let ports = items(&pod["spec"]["containers"]).iter().flat_map(|container| items(&container["ports"]));
        for port in ports.filter(|port| text(&port["name"]).starts_with("metrics")) {
            all +=
                &fetch(&format!("http://{}:{}/metrics", text(&pod["status"]["podIP"]), port["containerPort"])).await?;
        }
    }
    Ok(all)
}

/// The sum of the samples of a metric whose labels include all of these, each as `name="value"`.
pub fn sample(metrics: &str, name: &str, labels: &[&str]) -> f64 {
    let lines = metrics
        .lines()
        .filter(|line| line.starts_with(&format!("{name}{{")) && labels.iter().all(|label| line.contains(label)));
    lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
}

/// The logs of all components.
pub async fn logs() -> Result<String> {
    kubectl(&format!("logs -n {SYSTEM} -l app.kubernetes.io/name=germline --all-containers --tail=-1")).await
}

/// GETs a plain HTTP URL.
pub async fn fetch(url: &str) -> Result<String> {
    let uri: http::Uri = url.parse()?;
    let request = http::Request::get(uri.path_and_query().context("no path")?.as_str());
    let (status, body) =
        crate::http_client::exchange(&mut crate::http_client::connect(&uri).await?, &uri, request, String::new())
            .await?;
    ensure!(status == 200, "{url}: {status} {body}");
    Ok(body)
}
