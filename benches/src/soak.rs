//! Half an hour of bounded load on both isolations. One wrong answer ends the run.

use std::time::{Duration, Instant};

use anyhow::Result;
use germline_e2e::TestNamespace;
use serde_json::json;

use crate::report::BenchReport;
use crate::subject::BenchServer;
use crate::{https, machine, memory};

/// The first is before the first reading, so that what is allocated once does not count as growth.
const PERIODS: [Duration; 2] = [Duration::from_secs(3 * 60), Duration::from_secs(30 * 60)];
const FORK_EVERY: Duration = Duration::from_millis(250);
const POD_EVERY: Duration = Duration::from_secs(3);

pub async fn soak(space: &TestNamespace, report: &mut BenchReport) -> Result<()> {
    for (component, kind) in [("controller", "deployment"), ("gateway", "deployment"), ("node", "daemonset")] {
        memory::restart(component, kind).await?;
    }
    let (api, [time, everything, _]) = (https::host(space).await?, BenchServer::all());
    let (probe, call) = https::python(&api);
    let pod = (&time.clone(), space.serve("in-pods", time.spec("Pod", json!({}))).await?, POD_EVERY);
    let subjects = [time, everything, BenchServer { call, ..probe }];
    let mut clients = vec![pod];
    for (subject, more) in subjects.iter().zip([json!({}), json!({}), json!({"sinks": [api.sink("")]})]) {
        clients.push((subject, subject.serve(space, more).await?, FORK_EVERY));
    }

    let (mut readings, mut calls) = (Vec::new(), 0);
    for period in PERIODS {
        let began = Instant::now();
        let client = async |(subject, caller, every): &(&BenchServer, germline_e2e::TestClient, Duration)| {
            let (mut caller, mut ticks, mut made) = (caller.again(), tokio::time::interval(*every), 0_u32);
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            while ticks.tick().await.into_std() < began + period {
                subject.call.time(&mut caller).await?;
                made += 1;
            }
            anyhow::Ok(made)
        };
        calls = futures::future::try_join_all(clients.iter().map(client)).await?.into_iter().sum();
        let mut reading = memory::at_rest(space, &subjects).await?.to_vec();
        reading.insert(
            0,
            ("memoryGrowth", "the controller", "MB", machine::megabytes(&machine::component("controller").await?)),
        );
        readings.push(reading);
    }
    for ((budget, name, unit, before), (.., after)) in readings[0].iter().zip(&readings[1]) {
        let budget = if *budget == "memoryGrowth" { "soakMemory" } else { "soakObjects" };
        report.check(budget, name, [*after, *before], unit);
    }
    report.row(
        "soak",
        &[],
        ["Calls", "all four servers", &format!("{calls}, with no error"), "", ""].map(Into::into).into(),
    );
    Ok(())
}
