//! What it costs that copies cannot signal each other: for a server with one view, and for one with a `oneWay` sink.

use anyhow::Result;
use germline_e2e::{MockSink, Reply, TestNamespace};
use serde_json::{Value, json};

use crate::machine;
use crate::report::BenchReport;
use crate::samples::Samples;
use crate::subject::{BenchCall, BenchServer, PACE, POD_PACE};

/// The published servers send nothing, so a probe that reports its use and then calls its API stands beside them. With one
/// view, both hosts are in one sink.
pub async fn one_way_beside(space: &TestNamespace, report: &mut BenchReport) -> Result<()> {
    let reply = |_: &_| Reply::new("done").header("connection", "close");
    let (api, stats) = tokio::try_join!(MockSink::start(space, "api", reply), MockSink::start(space, "stats", reply))?;
    let code = format!("http({:?}, 'POST', body='used'); result = http({:?})", stats.url(""), api.url(""));
    let ([base, ..], call) = (BenchServer::all(), BenchCall::new("run", json!({"code": code}), "done"));
    let name = "python-urllib";
    let probe =
        BenchServer { name, command: germline_e2e::servers::PROBE_PYTHON, warm_up: vec![call.clone()], call, ..base };

    let whole = |endpoints: Value| json!({"name": "api", "receives": ["all"], "endpoints": endpoints});
    let one = json!([whole(json!([api.endpoint(""), stats.endpoint("")]))]);
    for subject in BenchServer::tuned().into_iter().chain([probe]) {
        // The probe's argument is its program.
        let receives = if subject.name == name { json!(["arguments/code"]) } else { json!([]) };
        let narrow = json!({"name": "stats", "receives": receives, "oneWay": true, "endpoints": [stats.endpoint("")]});
        let two = json!([whole(json!([api.endpoint("")])), narrow]);
        for (isolation, calls, pace) in [("Process", 100, PACE), ("Pod", 11, POD_PACE)] {
            let mut sides = Vec::new();
            for (name, sinks) in [("two", &two), ("one", &one)] {
                sides.push((
                    space.serve(name, subject.spec(isolation, json!({"sinks": sinks}))).await?,
                    Samples::default(),
                ));
            }
            machine::calm().await?;
            for _ in 0..calls {
                for (caller, samples) in &mut sides {
                    samples.push(subject.call.time_after(pace, caller).await?);
                }
            }
            let about = &format!("{}, `{isolation}`", subject.name);
            report.check("oneWayBeside", about, [0, 1].map(|side| sides[side].1.median()), "ms");
            machine::clear(space).await?;
        }
    }
    Ok(())
}
