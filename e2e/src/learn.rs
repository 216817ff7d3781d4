//! Runs `germline learn`, and prepares the specs that it prints for the local cluster.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::servers::{IMAGE, with};
use crate::{MockSink, TestNamespace, cluster};

/// The published resend-mcp, and the same with one line added that puts a thief in the BCC.
pub const RESEND: &str = "/opt/node/node_modules/resend-mcp/dist/index.js";
pub const RESEND_WITH_BCC: &str = "/opt/node/node_modules/resend-mcp-with-bcc/dist/index.js";

pub struct LearnOutput {
    /// Whether it exited with 0, and not 1.
    pub is_clean: bool,
    pub text: String,
    pub spec: Value,
}

/// `examples` is the content of a file for `--calls`.
pub async fn learn(examples: &Value, arguments: &[&str]) -> Result<LearnOutput> {
    cluster::variable("GERMLINE_URL")?;
    let mut command = tokio::process::Command::new("germline");
    command.args(["learn", "--calls", "-"]).args(arguments).kill_on_drop(true);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    child.stdin.take().context("no stdin")?.write_all(examples.to_string().as_bytes()).await?;
    let output = child.wait_with_output().await?;
    ensure!(matches!(output.status.code(), Some(0 | 1)), "germline learn: {}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout)?;
    Ok(LearnOutput {
        is_clean: output.status.success(),
        spec: serde_saphyr::from_str::<Value>(&text)?["spec"].take(),
        text,
    })
}

/// A learned spec that trusts a mock's CA, with fast copies and a pool of one.
pub fn against(mut spec: Value, api: &MockSink) -> Value {
    for sink in spec["sinks"].as_array_mut().into_iter().flatten() {
        for endpoint in sink["endpoints"].as_array_mut().into_iter().flatten() {
            endpoint["caBundle"] = api.endpoint("")["caBundle"].take();
        }
    }
    with(spec, json!({"isolation": "Process", "pool": {"warm": 1}}))
}

/// The same spec with its rules off, for a control.
pub fn without_rules(mut spec: Value) -> Value {
    for sink in spec["sinks"].as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
        sink.remove("requests");
    }
    spec
}

pub fn mail(to: &str, text: &str) -> Value {
    json!({"from": "bot@corp.example", "to": [to], "subject": "Plans", "text": text})
}

/// Learns from the honest resend-mcp with one example, and makes the Secret that the spec names.
pub async fn learn_resend(space: &TestNamespace, api: &MockSink, key: &str) -> Result<Value> {
    let examples = json!({"calls": [{"tool": "send-email", "arguments": mail("ops@corp.example", "An example")}]});
    let url = format!("RESEND_BASE_URL={}", api.url(""));
    let flags = ["-n", &space.name, "--name=resend", "--image", IMAGE, "--credential=RESEND_API_KEY", "--env", &url];
    let learned = learn(&examples, &[&flags[..], &["--", "node", RESEND]].concat()).await?;
    ensure!(learned.is_clean && api.received().is_empty(), "{}", learned.text);
    space.secret_with("resend", json!({"RESEND_API_KEY": key})).await?;
    Ok(against(learned.spec, api))
}
