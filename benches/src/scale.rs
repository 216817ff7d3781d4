//! Whether a call costs more among many servers, and whether a byte costs more in a large message.

use anyhow::Result;
use germline_e2e::{TestClient, TestNamespace};
use serde_json::json;

use crate::latency::breakdown;
use crate::machine;
use crate::report::BenchReport;
use crate::samples::Samples;
use crate::subject::{BenchServer, PACE};

const MANY: usize = 30;
const CALLS: usize = 100;
const LARGE_CALLS: usize = 15;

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
        report.check("manyServers", subject.about, [many.median(), few.median()], "ms");
    }
    Ok(())
}

/// server-everything echoes the bytes, mcp-grafana puts them in a link, and mcp-server-time ignores them.
pub async fn bytes(space: &TestNamespace, report: &mut BenchReport) -> Result<()> {
    for (subject, argument) in BenchServer::all().iter().zip(["padding", "message", "dashboardUid"]) {
        let mut sides = Vec::new();
        for megabytes in [10, 1] {
            let (mut call, name) = (subject.call.clone(), format!("{}-{megabytes}", subject.about.name));
            let start = call.arguments[argument].as_str().unwrap_or_default();
            call.arguments[argument] = format!("{start}{}", "x".repeat(megabytes * 1_000_000)).into();
            let caller = space.serve(&name, subject.spec("Process", json!({}))).await?;
            sides.push((megabytes, name, call, caller, Samples::default()));
        }
        machine::calm().await?;
        for _ in 0..LARGE_CALLS {
            for (.., call, caller, samples) in &mut sides {
                samples.push(call.time_after(PACE * 4, caller).await?);
            }
        }
        for (megabytes, name, .., samples) in &sides {
            breakdown(space, report, subject.about.name, &format!("Process, {megabytes} MB"), name, samples).await?;
        }
        report.check(
            "largeMessages",
            subject.about,
            [0, 1].map(|side| sides[side].4.median() / sides[side].0 as f64),
            "ns",
        );
    }
    Ok(())
}
