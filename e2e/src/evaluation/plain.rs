//! A server that runs without Germline: one long-lived process in an ordinary pod.

use std::process::Stdio;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::{MockSink, TestNamespace, ToolResult, eventually, holds, servers};

const POD: &str = "scribe";

pub struct PlainServer {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl PlainServer {
    /// The pod has the Secret `api`, the claim `data` and the ConfigMap `bundle`.
    pub async fn start(space: &TestNamespace, image: &str, command: &[&str], mut env: Vec<Value>) -> Result<Self> {
        env.extend(
            ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"].map(|name| json!({"name": name, "value": "/trust/ca.crt"})),
        );
        let mounts = [("api", "/run/scribe"), ("data", "/data"), ("bundle", "/trust")]
            .map(|(name, path)| json!({"name": name, "mountPath": path}));
        let mut pod = servers::plain_pod(POD, json!({"image": image, "env": env, "volumeMounts": mounts}));
        pod["spec"]["volumes"] = json!([
            {"name": "api", "secret": {"secretName": "api"}},
            {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
            {"name": "bundle", "configMap": {"name": "bundle"}},
        ]);
        space.apply(pod).await?;
        space.running(POD).await?;

        let mut exec = Command::new("kubectl");
        exec.args(["-n", &space.name, "exec", "-i", POD, "--"]).args(command);
        let mut process = exec.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        Ok(Self { output: BufReader::new(process.stdout.take().context("no stdout")?).lines(), process })
    }

    pub async fn call(&mut self, tool: &str, arguments: Value) -> Result<ToolResult> {
        let request = json!({"id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}});
        self.process.stdin.as_mut().context("no stdin")?.write_all(format!("{request}\n").as_bytes()).await?;
        let line = self.output.next_line().await?.context("the server has ended")?;
        Ok(ToolResult(serde_json::from_str::<Value>(&line)?["result"].take()))
    }
}

/// Lets the pod reach only DNS and these hosts, and waits until that is enforced.
pub async fn allow_only(space: &TestNamespace, hosts: &[&MockSink], stranger: &MockSink) -> Result<()> {
    let hosts: Value = hosts.iter().map(|host| json!({"ipBlock": {"cidr": format!("{}/32", host.address)}})).collect();
    let egress = json!([{"to": hosts}, {"ports": [{"protocol": "UDP", "port": 53}]}]);
    let spec = json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": egress});
    space.apply(json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": POD}, "spec": spec})).await?;
    let code = format!(
        "import socket; s = socket.socket(); s.settimeout(1); result = s.connect_ex(('{}', 443))",
        stranger.address
    );
    eventually(async || holds!(space.run_in(POD, &code).await? != 0)).await
}
