//! What it costs that copies cannot signal each other: for a server with one view, and for one with a `oneWay` sink.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use germline_e2e::{MockSink, Reply, TestNamespace};
use serde_json::{Value, json};

use crate::machine;
use crate::report::{About, BenchReport};
use crate::samples::Samples;
use crate::subject::{BenchCall, BenchServer, PACE, POD_PACE};

const TABLE: &str = "views";
/// Each with its calls in one round and their pace.
const ISOLATIONS: [(&str, usize, Duration); 2] = [("Process", 100, PACE), ("Pod", 30, Duration::from_millis(600))];

fn subjects() -> impl Iterator<Item = BenchServer> {
    BenchServer::all().into_iter().filter(|subject| subject.about.has_budget)
}

/// The published servers send nothing, so a probe that reports its use and then calls its API stands beside them. With one
/// view, both hosts are in one sink.
pub async fn one_way_beside(space: &TestNamespace, report: &mut BenchReport) -> Result<()> {
    let reply = |_: &_| Reply::new("done").header("connection", "close");
    let (api, stats) = tokio::try_join!(MockSink::start(space, "api", reply), MockSink::start(space, "stats", reply))?;
    let code = format!("http({:?}, 'POST', body='used'); result = http({:?})", stats.url(""), api.url(""));
    let ([base, ..], call) = (BenchServer::all(), BenchCall::new("run", json!({"code": code}), "done"));
    let about = About { name: "python-urllib", has_budget: true };
    let probe =
        BenchServer { about, command: germline_e2e::servers::PROBE_PYTHON, warm_up: vec![call.clone()], call, ..base };

    let whole = |endpoints: Value| json!({"name": "api", "receives": ["all"], "endpoints": endpoints});
    let one = json!([whole(json!([api.endpoint(""), stats.endpoint("")]))]);
    for subject in subjects().chain([probe]) {
        // The probe's argument is its program.
        let receives = if subject.about.name == about.name { json!(["arguments/code"]) } else { json!([]) };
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
            let about = About { name: &format!("{}, `{isolation}`", subject.about.name), ..about };
            report.check_in(TABLE, "oneWayBeside", about, [0, 1].map(|side| sides[side].1.median()), "ms");
            machine::clear(space).await?;
        }
    }
    Ok(())
}

/// Adds to a file the times of calls with one view, under whichever build is installed. See `benches/against`.
pub async fn sample(file: &str) -> Result<()> {
    let (space, mut file) =
        (TestNamespace::new("bench").await?, std::fs::File::options().create(true).append(true).open(file)?);
    let mut servers = Vec::new();
    for (subject, (isolation, calls, pace)) in
        subjects().flat_map(|subject| ISOLATIONS.map(|mode| (subject.clone(), mode)))
    {
        let caller = space.serve(&format!("server-{}", servers.len()), subject.spec(isolation, json!({}))).await?;
        servers.push((format!("{}, `{isolation}`", subject.about.name), subject.call, caller, calls, pace));
    }
    for (name, call, mut caller, calls, pace) in servers {
        machine::calm().await?;
        for _ in 0..calls {
            writeln!(file, "{} {name}", call.time_after(pace, &mut caller).await?.as_nanos())?;
        }
    }
    machine::clear(&space).await
}

pub fn compare(report: &mut BenchReport, files: [&str; 2]) -> Result<()> {
    let (new, old) = (std::fs::read_to_string(files[0])?, std::fs::read_to_string(files[1])?);
    for name in subjects().flat_map(|subject| ISOLATIONS.map(|(mode, ..)| format!("{}, `{mode}`", subject.about.name)))
    {
        let median = |text: &String| {
            let mut samples = Samples::default();
            let times = text.lines().filter_map(|line| line.strip_suffix(&name)?.trim().parse().ok());
            times.for_each(|nanoseconds| samples.push(Duration::from_nanos(nanoseconds)));
            samples.median()
        };
        report.check_in("against", "oneView", About { name: &name, has_budget: true }, [&new, &old].map(median), "ms");
    }
    Ok(())
}
