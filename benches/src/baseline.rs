//! The unsafe way to get a fresh server: start it for each call.
//!
//! It runs from the same image's files, over stdio, with no gateway, container start or confinement to pay for.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use germline_e2e::node;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::Subject;

/// The time from starting the server, in the files of this pod, to its first result.
pub async fn start_and_call(pod: &Value, subject: &Subject) -> Result<Duration> {
    let placeholder = node::process(pod, "/.germline/pod/hold")?;
    let environment = placeholder.read("environ");
    let began = Instant::now();
    let mut server = tokio::process::Command::new("nsenter")
        .args(["--mount", "--pid", "--target", &placeholder.field("status", "Pid")])
        .args(subject.command)
        .env_clear()
        .envs(environment.split('\0').filter_map(|variable| variable.split_once('=')))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let mut stdin = server.stdin.take().context("no stdin")?;
    let mut lines = BufReader::new(server.stdout.take().context("no stdout")?).lines();

    let hello =
        json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}});
    let mut reply = Value::Null;
    for message in [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": subject.tool, "arguments": subject.arguments}}),
    ] {
        stdin.write_all(format!("{message}\n").as_bytes()).await?;
        while message.get("id").is_some_and(|id| reply["id"] != *id) {
            reply = serde_json::from_str(&lines.next_line().await?.context("the server ended")?)?;
        }
    }
    let took = began.elapsed();
    // nsenter forks to enter the PID namespace, so killing it would leave the server.
    drop(stdin);
    tokio::time::timeout(Duration::from_secs(10), server.wait()).await.context("the server outlived its stdin")??;
    ensure!(reply["result"].to_string().contains(subject.expected), "a wrong answer: {reply}");
    Ok(took)
}
