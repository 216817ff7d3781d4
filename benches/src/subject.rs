//! The servers that are measured, and the timing of a call to one.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use germline_e2e::servers::{self, with};
use germline_e2e::{TestClient, TestNamespace};
use serde_json::{Value, json};

use crate::report::About;

/// The pause before a call, in which a pool of forks refills and the machine falls idle.
pub const PACE: Duration = Duration::from_millis(50);
/// The same for a pool of pods.
pub const POD_PACE: Duration = Duration::from_millis(1500);

#[derive(Clone)]
pub struct BenchServer {
    pub about: About<'static>,
    pub image: &'static str,
    pub command: &'static [&'static str],
    pub env: Vec<(&'static str, String)>,
    pub call: BenchCall,
    /// Its `startup.calls`. Like the shared peer, it is warmed up with the call that is measured.
    pub warm_up: Vec<BenchCall>,
    /// The same call with other arguments.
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
        let (arguments, began) = (self.arguments.clone(), Instant::now());
        let answer = caller.call(self.tool, arguments).await?;
        let took = began.elapsed();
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
    pub fn all() -> [Self; 3] {
        let new = |name, command, call: BenchCall, other| Self {
            about: About { name, has_budget: true },
            image: servers::IMAGE,
            command,
            env: Vec::new(),
            warm_up: vec![call.clone()],
            other: BenchCall { arguments: other, ..call.clone() },
            call,
        };
        let time = BenchCall::new("get_current_time", json!({"timezone": "UTC"}), "+00:00");
        let echo = BenchCall::new("echo", json!({"message": "hello"}), "Echo: hello");
        let link = |uid| json!({"resourceType": "dashboard", "dashboardUid": uid});
        let grafana = new(
            "mcp-grafana",
            &["/mcp-grafana"],
            BenchCall::new("generate_deeplink", link("abc"), "/d/abc"),
            link("x"),
        );
        [
            new("mcp-server-time", servers::TIME, time, json!({"timezone": "Europe/Paris"})),
            new("server-everything", servers::EVERYTHING, echo, json!({"message": "warm"})),
            Self { about: About { has_budget: false, ..grafana.about }, image: servers::GRAFANA_IMAGE, ..grafana },
        ]
    }

    pub fn spec(&self, isolation: &str, more: Value) -> Value {
        let env: Vec<_> = self.env.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        let calls: Vec<_> =
            self.warm_up.iter().map(|call| json!({"tool": call.tool, "arguments": call.arguments})).collect();
        // So that a fall back to another method is an error, and not a figure.
        let method = if isolation == "Process" { "Fork" } else { "Restore" };
        let spec = json!({"image": self.image, "command": self.command, "env": env, "isolation": isolation, "copyMethod": method});
        with(with(spec, json!({"startup": {"calls": calls}})), more)
    }

    /// Serves it under its own name, with `isolation: Process`.
    pub async fn serve(&self, space: &TestNamespace, more: Value) -> Result<TestClient> {
        space.serve(self.about.name, self.spec("Process", more)).await
    }
}
