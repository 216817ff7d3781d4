//! The servers that are measured, and the timing of a call to one.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use germline_e2e::servers::{self, with};
use germline_e2e::{TestClient, TestNamespace, ToolResult};
use serde_json::{Value, json};

/// The pause before a call, in which a pool of forks refills and the machine falls idle.
pub const PACE: Duration = Duration::from_millis(50);
/// The same for a pool of pods.
pub const POD_PACE: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Clone)]
pub struct BenchServer {
    pub name: &'static str,
    pub image: &'static str,
    pub command: &'static [&'static str],
    pub env: Vec<(&'static str, String)>,
    pub call: BenchCall,
    /// Its `startup.calls`.
    pub warm_up: Vec<BenchCall>,
    /// A call that is unlike any that Germline would warm it up with first.
    pub other: BenchCall,
}

#[derive(Clone)]
pub struct BenchCall {
    pub tool: &'static str,
    pub arguments: Value,
    /// Text that a right answer holds.
    pub expected: &'static str,
}

impl BenchCall {
    pub fn new(tool: &'static str, arguments: Value, expected: &'static str) -> Self {
        Self { tool, arguments, expected }
    }

    pub async fn time(&self, caller: &mut TestClient) -> Result<Duration> {
        // The peer's clients share one session, in which no two requests may have the same id.
        static NEXT_ID: AtomicU64 = AtomicU64::new(1000);
        let params = json!({"name": self.tool, "arguments": self.arguments});
        let request =
            json!({"jsonrpc": "2.0", "id": NEXT_ID.fetch_add(1, Relaxed), "method": "tools/call", "params": params});
        let began = Instant::now();
        let (_, mut response) = tokio::time::timeout(CALL_TIMEOUT, caller.post(request)).await??;
        let took = began.elapsed();
        ensure!(response["error"].is_null(), "{}", response["error"]);
        let answer = ToolResult(response["result"].take());
        let text = answer.text();
        ensure!(answer.0["isError"] != true && text.contains(self.expected), "a wrong answer: {text:.500}");
        Ok(took)
    }

    pub async fn time_after(&self, pause: Duration, caller: &mut TestClient) -> Result<Duration> {
        tokio::time::sleep(pause).await;
        self.time(caller).await
    }
}

impl BenchServer {
    /// With no tuning.
    pub fn all() -> [Self; 3] {
        let new = |name, image, command, call, other| Self {
            name,
            image,
            command,
            env: Vec::new(),
            call,
            warm_up: Vec::new(),
            other,
        };
        let zone = BenchCall::new("get_current_time", json!({"timezone": "UTC"}), "+00:00");
        let noon = json!({"source_timezone": "Europe/Paris", "time": "12:00", "target_timezone": "Asia/Tokyo"});
        let link = json!({"resourceType": "dashboard", "dashboardUid": "abc"});
        let panel = json!({"resourceType": "panel", "dashboardUid": "x", "panelId": 5});
        [
            new("mcp-server-time", servers::IMAGE, servers::TIME, zone, BenchCall::new("convert_time", noon, "+09:00")),
            new(
                "server-everything",
                servers::IMAGE,
                servers::EVERYTHING,
                BenchCall::new("echo", json!({"message": "hello"}), "Echo: hello"),
                BenchCall::new("get-sum", json!({"a": 2, "b": 40}), "42"),
            ),
            new(
                "mcp-grafana",
                servers::GRAFANA_IMAGE,
                &["/mcp-grafana"],
                BenchCall::new("generate_deeplink", link, "/d/abc"),
                BenchCall::new("generate_deeplink", panel, "/d/x"),
            ),
        ]
    }

    /// The Python and the Node server, with the measured call in `startup.calls`.
    pub fn tuned() -> [Self; 2] {
        let [time, everything, _] = Self::all();
        [time, everything].map(|subject| Self { warm_up: vec![subject.call.clone()], ..subject })
    }

    pub fn spec(&self, isolation: &str, more: Value) -> Value {
        let env: Vec<_> = self.env.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        let calls: Vec<_> =
            self.warm_up.iter().map(|call| json!({"tool": call.tool, "arguments": call.arguments})).collect();
        // So that a fall back to another method is an error, and not a figure.
        let method = if isolation == "Process" { "Fork" } else { "Restore" };
        let spec = json!({"image": self.image, "command": self.command, "env": env, "isolation": isolation, "copyMethod": method});
        let tuning = (!calls.is_empty()).then(|| json!({"startup": {"calls": calls}}));
        with(with(spec, tuning.unwrap_or_default()), more)
    }

    /// Serves it under its own name, with `isolation: Process`.
    pub async fn serve(&self, space: &TestNamespace, more: Value) -> Result<TestClient> {
        space.serve(self.name, self.spec("Process", more)).await
    }
}
