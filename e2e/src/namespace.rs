//! A test's own namespace, and the GermlineTools, Secrets and pods in it.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::cluster::{self, run};
use crate::{CopyMode, TestClient, eventually, items, servers, text, unique};

/// It enforces the `restricted` Pod Security level, and is deleted on drop.
pub struct TestNamespace {
    pub name: String,
    mode: Option<CopyMode>,
}

impl TestNamespace {
    pub async fn new(prefix: &str) -> Result<Self> {
        let space = Self { name: unique(&format!("{prefix}-")), mode: None };
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        space
            .apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": space.name, "labels": labels}}))
            .await?;
        // No pod is admitted before this exists.
        eventually(async || space.get("api/v1", "serviceaccounts/default").await).await?;
        Ok(space)
    }

    /// One whose servers make their copies in this way.
    pub async fn of(mode: CopyMode, prefix: &str) -> Result<Self> {
        let mut space = Self::new(prefix).await?;
        space.mode = Some(mode);
        Ok(space)
    }

    pub async fn apply(&self, object: Value) -> Result<()> {
        self.apply_as(object, &[]).await
    }

    /// Applies an object with more of kubectl's flags.
    pub async fn apply_as(&self, object: Value, flags: &[&str]) -> Result<()> {
        // The API server refuses an unknown field even so. To ask it for that takes most of kubectl's time.
        let apply = ["apply", "--server-side", "--force-conflicts", "--validate=false", "-n", &self.name, "-f", "-"];
        let arguments = [&apply, flags].concat();
        run("kubectl", &arguments, &object.to_string()).await.map(drop)
    }

    pub async fn kubectl(&self, words: &str) -> Result<String> {
        cluster::kubectl(&format!("-n {} {words}", self.name)).await
    }

    pub async fn get(&self, group: &str, path: &str) -> Result<Value> {
        cluster::get(&format!("/{group}/namespaces/{}/{path}", self.name)).await
    }

    pub async fn secret(&self, name: &str, token: &str) -> Result<()> {
        self.secret_with(name, json!({"token": token})).await
    }

    pub async fn secret_with(&self, name: &str, keys: Value) -> Result<()> {
        self.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": keys})).await
    }

    /// The token of a new service account that may invoke every server here.
    pub async fn account(&self, name: &str) -> Result<String> {
        self.kubectl(&format!("create serviceaccount {name}")).await?;
        self.kubectl(&format!(
            "create rolebinding {name} --clusterrole=e2e-caller --serviceaccount={}:{name}",
            self.name
        ))
        .await?;
        self.kubectl(&format!("create token {name} --audience=germline")).await
    }

    /// Makes a ConfigMap with these CAs, and gives an endpoint's `caBundle` for it.
    pub async fn ca_bundle(&self, name: &str, pem: &str) -> Result<Value> {
        self.apply(
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"ca.crt": pem}}),
        )
        .await?;
        Ok(json!({"configMapKeyRef": {"name": name, "key": "ca.crt"}}))
    }

    /// Makes a claim on a folder of the machine that holds these files.
    pub async fn claim(&self, name: &str, files: &[(&str, &str)]) -> Result<()> {
        let folder = self.claim_as(name, "ReadOnlyMany").await?;
        Ok(files.iter().try_for_each(|(file, content)| std::fs::write(folder.join(file), content))?)
    }

    /// Makes a claim with this access mode on a folder of the machine that servers own, and gives the folder.
    pub async fn claim_as(&self, name: &str, mode: &str) -> Result<std::path::PathBuf> {
        let (volume, folder) =
            (format!("{}-{name}", self.name), cluster::home(&format!("cluster/{}-{name}", self.name))?);
        std::fs::create_dir(&folder)?;
        std::os::unix::fs::chown(&folder, Some(65532), Some(65532))?;
        let (size, modes) = (json!({"storage": "1Mi"}), [mode]);
        let spec = json!({"capacity": size, "accessModes": modes, "hostPath": {"path": folder}});
        self.apply(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume}, "spec": spec}))
            .await?;
        let spec = json!({"resources": {"requests": size}, "accessModes": modes, "volumeName": volume});
        self.apply(
            json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}),
        )
        .await?;
        Ok(folder)
    }

    pub async fn declare(&self, name: &str, spec: Value) -> Result<()> {
        let mode = self.mode.map(|mode| json!({"isolation": mode.isolation, "copyMethod": mode.method}));
        self.apply(servers::object(name, servers::with(spec, mode.unwrap_or_default()))).await
    }

    /// Declares a server and waits until it is ready.
    pub async fn serve(&self, name: &str, spec: Value) -> Result<TestClient> {
        self.declare(name, spec).await?;
        self.condition(name, "Ready", "Serving").await?;
        self.caller(name)
    }

    pub fn caller(&self, name: &str) -> Result<TestClient> {
        TestClient::new(&format!("/mcp/{}/{name}", self.name))
    }

    /// The server's status, if it is about the present spec.
    pub async fn status(&self, name: &str) -> Result<Value> {
        let mut server = self.get("apis/germline.dev/v1alpha1", &format!("germlinetools/{name}")).await?;
        ensure!(
            server["status"]["observedGeneration"] == server["metadata"]["generation"],
            "the status of {name} is behind"
        );
        Ok(server["status"].take())
    }

    /// Waits until a condition is true for this reason, and gives its message.
    pub async fn condition(&self, name: &str, kind: &str, reason: &str) -> Result<String> {
        eventually(async || {
            let status = self.status(name).await?;
            let wanted = |condition: &&Value| {
                condition["type"] == kind && condition["status"] == "True" && condition["reason"] == reason
            };
            let condition = items(&status["conditions"]).iter().find(wanted);
            Ok(text(&condition.with_context(|| format!("{name} is not {kind} for {reason}: {status:#}"))?["message"]))
        })
        .await
    }

    /// Makes or replaces a GermlinePolicy for this namespace, which goes when the namespace does.
    pub async fn policy(&self, spec: Value) -> Result<()> {
        let uid = cluster::get(&format!("/api/v1/namespaces/{}", self.name)).await?["metadata"]["uid"].take();
        let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": self.name, "uid": uid});
        let (metadata, spec) = (
            json!({"name": self.name, "ownerReferences": [owner]}),
            servers::with(spec, json!({"namespaces": [self.name]})),
        );
        self.apply(json!({"apiVersion": "germline.dev/v1alpha1", "kind": "GermlinePolicy", "metadata": metadata, "spec": spec})).await
    }

    /// Waits until the server is stalled for this reason, with a message that has this part, and gives the message.
    pub async fn stalled(&self, name: &str, reason: &str, part: &str) -> Result<String> {
        eventually(async || {
            let message = self.condition(name, "Stalled", reason).await?;
            ensure!(message.contains(part), "{part:?} is not in: {message}");
            Ok(message)
        })
        .await
    }

    /// Waits until the server has this many copies, or more after a burst, all ready, and the status says so.
    pub async fn warm(&self, name: &str, copies: usize) -> Result<()> {
        self.warm_within(name, copies..=usize::MAX).await
    }

    pub async fn warm_within(&self, name: &str, copies: std::ops::RangeInclusive<usize>) -> Result<()> {
        let labels = [format!("namespace=\"{}\"", self.name), format!("server=\"{name}\"")];
        // A broker is this late in reporting that a copy was taken.
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        eventually(async || {
            let before = self.pods(name, "copy").await?;
            let ready =
                cluster::sample(&cluster::metrics().await?, "germline_pool_ready", &[&labels[0], &labels[1]]) as usize;
            let (status, after) = (self.status(name).await?, self.pods(name, "copy").await?);
            ensure!(copies.contains(&ready) && status["readyCopies"] == ready, "{ready} are ready: {status:#}");
            ensure!(items(&status["pools"]).iter().all(|pool| pool["busy"] == 0));
            ensure!(after.len() == ready || self.mode.is_some_and(CopyMode::shares_pods));
            ensure!(after.iter().map(cluster::name).eq(before.iter().map(cluster::name)));
            Ok(())
        })
        .await
    }

    /// A server's pods of one role, `germline` or `copy`.
    pub async fn pods(&self, name: &str, role: &str) -> Result<Vec<Value>> {
        cluster::pods(&self.name, &format!("germline.dev/server={name},germline.dev/role={role}")).await
    }

    /// Waits until a pod runs and has an address.
    pub async fn running(&self, pod: &str) -> Result<Value> {
        eventually(async || {
            let pod = self.get("api/v1", &format!("pods/{pod}")).await?;
            ensure!(pod["status"]["phase"] == "Running", "not running: {:#}", pod["status"]);
            Ok(pod)
        })
        .await
    }

    /// Waits until a pod no longer exists.
    pub async fn gone(&self, pod: &str) -> Result<()> {
        eventually(async || {
            ensure!(
                !cluster::pods(&self.name, "").await?.iter().any(|other| cluster::name(other) == pod),
                "{pod} still exists"
            );
            Ok(())
        })
        .await
    }

    /// Starts an ordinary pod of the servers' image, which Germline does not guard, for a test's control.
    pub async fn plain_pod(&self, name: &str, container: Value) -> Result<Value> {
        self.apply(servers::plain_pod(name, container)).await?;
        self.running(name).await
    }

    /// Runs the probe as a plain process in a pod, makes these calls to that one process, and gives their results.
    pub async fn probe_in(&self, pod: &str, calls: &[(&str, Value)]) -> Result<Vec<Value>> {
        self.serve_in(pod, servers::PROBE_PYTHON, calls).await
    }

    /// The same with another of the tests' own servers.
    pub async fn serve_in(&self, pod: &str, server: &[&str], calls: &[(&str, Value)]) -> Result<Vec<Value>> {
        let request = |(tool, arguments): &(&str, Value)| {
            json!({"id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}).to_string()
                + "\n"
        };
        let command = [&["-n", &self.name, "exec", "-i", pod, "--"], server].concat();
        let output = run("kubectl", &command, &calls.iter().map(request).collect::<String>()).await?;
        let result =
            |response: Value| serde_json::from_str(&text(&response["result"]["content"][0]["text"])).context(response);
        output.lines().filter_map(|line| serde_json::from_str(line).ok()).map(result).collect()
    }

    /// The result of this Python, run by the probe as a plain process in a pod.
    pub async fn run_in(&self, pod: &str, code: &str) -> Result<Value> {
        self.probe_in(pod, &[("run", json!({"code": code}))]).await?.pop().context("the probe gave no result")
    }
}

impl Drop for TestNamespace {
    fn drop(&mut self) {
        let _ = Command::new("kubectl")
            .args(["delete", "namespace", &self.name, "--wait=false"])
            .stdout(Stdio::null())
            .status();
    }
}
