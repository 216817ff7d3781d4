//! Calls to a warm pool. The kinds take turns, so that a change in the machine's speed affects them all.

use std::time::Duration;

use anyhow::Result;
use germline_e2e::{TestNamespace, cluster};
use serde_json::json;

use crate::machine;
use crate::peer::PeerGateway;
use crate::plot::Panel;
use crate::report::{BenchReport, figure};
use crate::samples::Samples;
use crate::subject::{BenchServer, PACE, POD_PACE};

const CALLS: usize = 300;
const SLOW_CALLS: usize = 25;

pub async fn against_peers(space: &TestNamespace, report: &mut BenchReport) -> Result<()> {
    for subject in &BenchServer::all() {
        let (call, about, [mut process, mut shared, mut pod, mut per_call]) =
            (&subject.call, subject.about, <[Samples; 4]>::default());
        let (mut forks, mut pods) =
            (subject.serve(space, json!({})).await?, space.serve("pods", subject.spec("Pod", json!({}))).await?);
        let (mut one, mut many) =
            (PeerGateway::shared(space, subject).await?, PeerGateway::per_call(space, subject).await?);
        machine::calm().await?;
        for _ in 0..CALLS {
            process.push(call.time_after(PACE, &mut forks).await?);
            shared.push(call.time_after(PACE, &mut one.caller).await?);
        }
        breakdown(space, report, about.name, "Process", about.name, &process).await?;
        for _ in 0..SLOW_CALLS {
            pod.push(call.time_after(Duration::from_millis(300), &mut pods).await?);
            per_call.push(call.time_after(POD_PACE, &mut many.caller).await?);
        }
        breakdown(space, report, about.name, "Pod", "pods", &pod).await?;

        less_warm(space, report, subject, &process).await?;

        report.check("processAgainstShared", about, [process.median(), shared.median()], "ms");
        report.check("processTail", about, [process.quantile(0.99), process.median()], "ms");
        report.check("processAgainstPerCall", about, [per_call.median(), process.median()], "ms");
        report.check("podAgainstPerCall", about, [per_call.median(), pod.median()], "ms");
        let names = ["Germline, Process", "Unconfined, shared", "Germline, Pod", "Unconfined, per call"];
        report.panels.push(Panel {
            title: about.name,
            lines: names.into_iter().zip([process, shared, pod, per_call]).collect(),
        });
        drop((one, many));
        machine::clear(space).await?;
    }
    Ok(())
}

/// What `startup.calls` are worth.
async fn less_warm(
    space: &TestNamespace,
    report: &mut BenchReport,
    subject: &BenchServer,
    warm: &Samples,
) -> Result<()> {
    let mut row = vec![subject.about.name.into(), figure(warm.median())];
    for (name, warm_up) in [("other", vec![subject.other.clone()]), ("cold", vec![])] {
        let (spec, mut samples) =
            (BenchServer { warm_up, ..subject.clone() }.spec("Process", json!({})), Samples::default());
        let mut caller = space.serve(name, spec).await?;
        machine::calm().await?;
        for _ in 0..CALLS / 6 {
            samples.push(subject.call.time_after(PACE * 2, &mut caller).await?);
        }
        row.push(figure(samples.median()));
    }
    report.row("warm-up", &["Server", "Same call", "Same tool, other arguments", "No warm-up"], row);
    Ok(())
}

/// Where the mean call's time went, by the components' own metrics.
pub async fn breakdown(
    space: &TestNamespace,
    report: &mut BenchReport,
    subject: &str,
    isolation: &str,
    server: &str,
    calls: &Samples,
) -> Result<()> {
    let (metrics, labels) = (cluster::metrics().await?, format!("namespace=\"{}\"", space.name));
    let mean = |name: &str, label: &str| {
        let labels = [&labels, &format!("server=\"{server}\""), label];
        let [sum, count] = ["sum", "count"].map(|part| cluster::sample(&metrics, &format!("{name}_{part}"), &labels));
        sum / count * 1e3
    };
    let whole = mean("germline_invocation_duration_seconds", "");
    let [queue, run, clone, teardown] = ["queue", "run", "clone", "teardown"]
        .map(|phase| mean("germline_phase_duration_seconds", &format!("phase=\"{phase}\"")));
    let times = [calls.mean() - whole, whole - queue - run, queue, run, clone, teardown].map(figure);
    let heading = [
        "Server",
        "Isolation",
        "Client, HTTP, authentication",
        "Gateway, mTLS hop, planning",
        "Queue",
        "In the copy",
        "Before: clone",
        "After: teardown",
    ];
    report.row("time", &heading, [subject.into(), isolation.into()].into_iter().chain(times).collect());
    Ok(())
}

/// Both sinks receive everything, so both copies do all the work, and the answer waits for both.
pub async fn two_copies(space: &TestNamespace, report: &mut BenchReport) -> Result<()> {
    let sink =
        |name| json!({"name": name, "receives": ["all"], "endpoints": [{"url": format!("https://*.{name}.example")}]});
    for subject in BenchServer::all().iter().filter(|subject| subject.about.has_budget) {
        let mut sides = Vec::new();
        for (name, sinks) in [("two", json!([sink("a"), sink("b")])), ("one", json!([sink("a")]))] {
            sides.push((space.serve(name, subject.spec("Pod", json!({"sinks": sinks}))).await?, Samples::default()));
        }
        machine::calm().await?;
        for _ in 0..SLOW_CALLS * 3 / 5 {
            for (caller, samples) in &mut sides {
                samples.push(subject.call.time_after(POD_PACE, caller).await?);
            }
        }
        report.check("twoCopies", subject.about, [0, 1].map(|side| sides[side].1.median()), "ms");
        machine::clear(space).await?;
    }
    Ok(())
}
