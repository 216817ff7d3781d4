//! Whether a call costs more among many servers, and whether a byte costs more in a large message.

use std::time::Instant;

use anyhow::{Result, ensure};
use germline_e2e::{TestClient, TestNamespace, ToolResult};
use serde_json::json;

use crate::latency::{breakdown, phase};
use crate::machine;
use crate::report::BenchReport;
use crate::samples::Samples;
use crate::subject::{BenchCall, BenchServer, PACE};

const MANY: usize = 30;
const CALLS: usize = 100;
const LARGE_CALLS: usize = 8;
/// Like most text, it has a character that JSON must escape.
const LINE: &str = "Lorem_ipsum_dolor_sit_amet_consectetur_adipiscing_elit_sed_do_eiusmod_tempor_ut\n";

/// The few are measured before and after the many.
pub async fn servers(space: &TestNamespace, report: &mut BenchReport) -> Result<()> {
    let subjects = BenchServer::all();
    let mut callers =
        futures::future::try_join_all(subjects.iter().map(|subject| subject.serve(space, json!({})))).await?;
    let (mut few, mut many) = <([Samples; 3], [Samples; 3])>::default();
    let measure = async |callers: &mut [TestClient], samples: &mut [Samples]| {
        machine::calm().await?;
        for _ in 0..CALLS {
            for ((subject, caller), samples) in subjects.iter().zip(&mut *callers).zip(&mut *samples) {
                samples.push(subject.call.time_after(PACE, caller).await?);
            }
        }
        anyhow::Ok(())
    };
    measure(&mut callers, &mut few).await?;

    let others = TestNamespace::new("bench-others").await?;
    let serve = async |(number, subject): (usize, &BenchServer)| {
        others.serve(&format!("n{number}"), subject.spec("Process", json!({}))).await
    };
    futures::future::try_join_all(subjects.iter().cycle().enumerate().take(MANY - subjects.len()).map(serve)).await?;
    measure(&mut callers, &mut many).await?;
    machine::clear(&others).await?;
    measure(&mut callers, &mut few).await?;

    for ((subject, many), few) in subjects.iter().zip(many).zip(few) {
        report.check("manyServers", subject.name, [many.median(), few.median()], "ms");
    }
    Ok(())
}

/// Times calls with this many megabytes of text. server-everything echoes it, mcp-grafana puts it in a link, and
/// mcp-server-time ignores it. The client neither builds nor parses a message while it is timed.
pub async fn large_calls(
    subject: &BenchServer,
    caller: &mut TestClient,
    megabytes: usize,
    calls: usize,
) -> Result<Samples> {
    let (BenchCall { tool, mut arguments, expected }, mut samples) = (subject.call.clone(), Samples::default());
    let argument =
        ["message", "dashboardUid"].into_iter().find(|name| arguments[name].is_string()).unwrap_or("padding");
    let start = arguments[argument].as_str().unwrap_or_default();
    arguments[argument] = format!("{start}{}", LINE.repeat(megabytes * 1_000_000 / LINE.len())).into();
    let request =
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}});
    for _ in 0..calls {
        let body = request.to_string();
        tokio::time::sleep(PACE * 4).await;
        let began = Instant::now();
        let reply = caller.send(body, Vec::new()).await?.next_bytes().await?.unwrap_or_default();
        samples.push(began.elapsed());
        let result = ToolResult(germline_protocol::json::parse(reply)?["result"].take());
        ensure!(result.outcome() == "ok" && result.text().contains(expected), "a wrong answer: {:.500}", result.text());
    }
    Ok(samples)
}

pub async fn bytes(space: &TestNamespace, report: &mut BenchReport) -> Result<()> {
    for subject in &BenchServer::all() {
        let serve = async |name| space.serve(name, subject.spec("Process", json!({}))).await;
        let (callers, mut per_byte) = (tokio::try_join!(serve("large"), serve("small"))?, Vec::new());
        machine::calm().await?;
        for (megabytes, name, mut caller) in [(10, "large", callers.0), (1, "small", callers.1)] {
            let samples = large_calls(subject, &mut caller, megabytes, LARGE_CALLS).await?;
            breakdown(space, report, "large", [subject.name, &format!("{megabytes} MB")], name, &samples).await?;
            per_byte.push((samples.mean() - phase(space, name, "run").await?) / megabytes as f64);
        }
        report.check("largeMessages", subject.name, [per_byte[0], per_byte[1]], "ns");
        machine::clear(space).await?;
    }
    Ok(())
}
