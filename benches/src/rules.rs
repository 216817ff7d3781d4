//! What request rules add to a request, in this process: parsing it, checking it, and writing it again.

use std::time::Instant;

use anyhow::{Result, ensure};
use germline_api::GermlineToolSpec;
use germline_flow::rules::{MAX_BODY_BYTES, RawRequest, RuleCounts};
use germline_flow::{Origin, Tool};
use serde_json::{Value, json};

use crate::report::BenchReport;

const RUNS: usize = 51;
/// The budget for 10 kB.
const BUDGET_MS: f64 = 0.2;

pub fn check_time(report: &mut BenchReport) -> Result<()> {
    let text = |bytes: usize| json!("Zoë says \"hello\" & more.\n".repeat(bytes / 29));
    let records = |bytes: usize| json!(vec![json!({"name": "x".repeat(100), "count": 12345}); bytes / 126]);
    for (name, content) in [("one long string", &text as &dyn Fn(usize) -> Value), ("many small objects", &records)] {
        let [small, medium, large] =
            [10_000, MAX_BODY_BYTES / 10, MAX_BODY_BYTES - 1000].map(|bytes| median(content(bytes)));
        let [(small, _), medium, large] = [small?, medium?, large?];
        report.check("ruleCheck", name, [small, BUDGET_MS], "ms");
        report.check("ruleGrowth", name, [large, medium].map(|(ms, bytes)| ms * 1e6 / bytes), "ns");
    }
    Ok(())
}

/// The median time in milliseconds, and the size of the body.
fn median(content: Value) -> Result<(f64, f64)> {
    let rule = |path: &str| json!({"method": "POST", "path": path, "body": {"From": "bot@corp.example", "To": "{to}", "Content": "{content}"}});
    let requests: Vec<_> =
        (1..20).map(|number| format!("/other/{number}")).chain(["/email".into()]).map(|path| rule(&path)).collect();
    let sink = json!({"name": "api", "receives": ["all"], "endpoints": [{"url": "https://api.example"}], "requests": requests});
    let policy = serde_json::from_value::<GermlineToolSpec>(json!({"image": "image", "sinks": [sink]}))?.policy("")?;
    let body = json!({"From": "bot@corp.example", "To": "ops@corp.example", "Content": content}).to_string();
    let arguments = [("to".into(), "ops@corp.example".into()), ("content".into(), content)].into_iter().collect();

    let view = policy.plan(&Tool::new("send", &Value::Null), &arguments)?.views.remove(0);
    let found = Origin::of("api.example").and_then(|origin| view.route(&origin, "POST", "/email").ok());
    let found = found.ok_or_else(|| anyhow::anyhow!("the request has no endpoint"))?;
    let headers = vec![("content-type", &b"application/json"[..])];
    let request =
        RawRequest { method: "POST", host: "api.example", path: "/email", query: "", headers, body: body.as_bytes() };
    let mut times = Vec::new();
    for _ in 0..RUNS {
        let began = Instant::now();
        ensure!(found.check(&request, &arguments, &mut RuleCounts::default()).is_ok(), "the request was refused");
        times.push(began.elapsed());
    }
    times.sort();
    Ok((times[RUNS / 2].as_secs_f64() * 1e3, body.len() as f64))
}
