//! Calls to a warm pool. The kinds take turns, so that a change in the machine's speed affects them all.

use std::time::Duration;

use anyhow::Result;
use germline_e2e::servers::{self, with};
use germline_e2e::{TestNamespace, cluster, packages};
use serde_json::{Value, json};

use crate::machine;
use crate::peer::PeerGateway;
use crate::plot::Panel;
use crate::report::{BenchReport, figure};
use crate::samples::Samples;
use crate::subject::{BenchServer, PACE, POD_PACE};

const CALLS: usize = 200;
const POD_CALLS: usize = 20;
const PROCESS_PER_CALL_CALLS: usize = 5;

pub async fn against_peers(space: &TestNamespace, report: &mut BenchReport) -> Result<()> {
    for subject in &BenchServer::all() {
        let (call, name) = (&subject.call, subject.name);
        let [mut process, mut shared, mut pod, mut shared_slowly, mut per_call] = <[Samples; 5]>::default();
        let tuned = BenchServer { warm_up: vec![call.clone()], ..subject.clone() };
        let (mut forks, mut pods, mut tuned) = tokio::try_join!(
            subject.serve(space, json!({})),
            space.serve("pods", subject.spec("Pod", json!({}))),
            space.serve("tuned", tuned.spec("Process", json!({}))),
        )?;
        let (mut one, mut many) =
            (PeerGateway::shared(space, subject).await?, PeerGateway::per_call(space, subject).await?);
        machine::calm().await?;
        let (mut with_calls, mut other_tool) = <(Samples, Samples)>::default();
        for _ in 0..CALLS {
            process.push(call.time_after(PACE, &mut forks).await?);
            shared.push(call.time_after(PACE, &mut one.caller).await?);
        }
        breakdown(space, report, "time", [name, "Process"], name, &process).await?;
        for _ in 0..CALLS / 5 {
            with_calls.push(call.time_after(PACE * 2, &mut tuned).await?);
            other_tool.push(subject.other.time_after(PACE * 2, &mut forks).await?);
        }
        let medians = [&process, &with_calls, &other_tool].map(|samples| figure(samples.median()));
        let heading = ["Server", "No tuning", "The call in `startup.calls`", "Another call, no tuning"];
        report.row("warm-up", &heading, [name.into()].into_iter().chain(medians).collect());

        for _ in 0..POD_CALLS {
            shared_slowly.push(call.time_after(POD_PACE, &mut one.caller).await?);
            pod.push(call.time_after(POD_PACE, &mut pods).await?);
        }
        breakdown(space, report, "time", [name, "Pod"], "pods", &pod).await?;
        for _ in 0..PROCESS_PER_CALL_CALLS {
            per_call.push(call.time_after(POD_PACE / 3, &mut many.caller).await?);
        }

        report.check("processAgainstShared", name, [process.median(), shared.median()], "ms");
        report.check("podAgainstShared", name, [pod.median(), shared_slowly.median()], "ms");
        report.check("processTail", name, [process.quantile(0.99), process.median()], "ms");
        report.check("podTail", name, [pod.quantile(0.99), pod.median()], "ms");
        let names = ["Germline, Process", "Unconfined, shared", "Germline, Pod", "Unconfined, per call"];
        report
            .panels
            .push(Panel { title: name, lines: names.into_iter().zip([process, shared, pod, per_call]).collect() });
        drop((one, many));
        machine::clear(space).await?;
    }
    Ok(())
}

/// The same servers under a launcher, listening for HTTP, or with an endpoint. The shared process is started directly, on stdio.
pub async fn other_starts(space: &TestNamespace, report: &mut BenchReport) -> Result<()> {
    let _registry = packages::start(space, "packages.corp.example").await?;
    let [time, everything, grafana] = BenchServer::all();
    let shell =
        |subject: &BenchServer| json!({"command": ["sh", "-c", format!("{}; exit", subject.command.join(" "))]});
    let http = |command: Value, port: u16| json!({"command": command, "transport": {"http": {"port": port}}});
    let starts = [
        (
            &time,
            vec![
                ("`uvx`", packages::launched("uvx")?),
                ("`sh -c`", shell(&time)),
                ("HTTP", http(json!(["python3", "-c", servers::TIME_OVER_HTTP]), 8000)),
            ],
        ),
        (
            &everything,
            vec![
                ("`npx`", packages::launched("npx")?),
                ("`sh -c`", shell(&everything)),
                ("HTTP", http(json!(["mcp-server-everything", "streamableHttp"]), 3001)),
            ],
        ),
        (&grafana, vec![("HTTP", http(json!(["/mcp-grafana", "-t", "streamable-http"]), 8000))]),
    ];
    // No tool of such a server runs in its warm-up.
    let sinks =
        json!({"sinks": [{"name": "api", "receives": ["all"], "endpoints": [{"url": "https://*.api.example"}]}]});
    for (subject, mut starts) in starts {
        starts.push(("with an endpoint", sinks.clone()));
        subject.serve(space, json!({})).await?;
        let serve = async |(number, (_, start)): (usize, &(_, Value))| {
            let spec = with(subject.spec("Process", start.clone()), json!({"copyMethod": "Auto"}));
            let caller = space.serve(&format!("start-{number}"), spec).await?;
            let status = space.status(&format!("start-{number}")).await?;
            anyhow::ensure!(status["copyMethod"] == "Fork", "{}", status["copyMethodReason"]);
            Ok((caller, Samples::default()))
        };
        let mut sides = futures::future::try_join_all(starts.iter().enumerate().map(serve)).await?;
        let mut peer = PeerGateway::shared(space, subject).await?;
        sides.push((peer.caller.again(), Samples::default()));
        subject.call.time(&mut peer.caller).await?;
        machine::calm().await?;
        for _ in 0..CALLS / 2 {
            for (caller, samples) in &mut sides {
                samples.push(subject.call.time_after(PACE, caller).await?);
            }
        }
        let shared = sides.pop().expect("it was pushed").1.median();
        for ((how, _), (_, samples)) in starts.iter().zip(sides) {
            let name = format!("{}, {how}", subject.name);
            report.check("processAgainstShared", &name, [samples.median(), shared], "ms");
            report.check("processTail", &name, [samples.quantile(0.99), samples.median()], "ms");
        }
        drop(peer);
        machine::clear(space).await?;
    }
    Ok(())
}

/// The mean of one of a server's histograms, in milliseconds.
pub async fn mean(space: &TestNamespace, server: &str, histogram: &str, label: &str) -> Result<f64> {
    let (metrics, labels) =
        (cluster::metrics().await?, [format!("namespace=\"{}\"", space.name), format!("server=\"{server}\"")]);
    let [sum, count] = ["sum", "count"]
        .map(|part| cluster::sample(&metrics, &format!("{histogram}_{part}"), &[&labels[0], &labels[1], label]));
    Ok(sum / count * 1e3)
}

pub async fn phase(space: &TestNamespace, server: &str, phase: &str) -> Result<f64> {
    mean(space, server, "germline_phase_duration_seconds", &format!("phase=\"{phase}\"")).await
}

/// Where the mean call's time went, by the components' own metrics.
pub async fn breakdown(
    space: &TestNamespace,
    report: &mut BenchReport,
    table: &'static str,
    about: [&str; 2],
    server: &str,
    calls: &Samples,
) -> Result<()> {
    // The last teardown is then counted.
    tokio::time::sleep(Duration::from_millis(100)).await;
    let (whole, phase) =
        (mean(space, server, "germline_invocation_duration_seconds", "").await?, |name| phase(space, server, name));
    let (queue, run, clone, teardown) =
        tokio::try_join!(phase("queue"), phase("run"), phase("clone"), phase("teardown"))?;
    let times = [calls.mean() - whole, whole - queue - run, queue, run, clone, teardown].map(figure);
    let heading = [
        "Server",
        "Call",
        "Client, HTTP, authentication",
        "Gateway, mTLS hop, planning",
        "Queue",
        "In the copy",
        "Before: clone",
        "After: teardown",
    ];
    report.row(table, &heading, about.map(Into::into).into_iter().chain(times).collect());
    Ok(())
}

/// Both sinks receive everything, so both copies do all the work, and the answer waits for both.
pub async fn two_copies(space: &TestNamespace, report: &mut BenchReport) -> Result<()> {
    let sink =
        |name| json!({"name": name, "receives": ["all"], "endpoints": [{"url": format!("https://*.{name}.example")}]});
    for subject in &BenchServer::tuned() {
        let mut sides = Vec::new();
        for (name, sinks) in [("two", json!([sink("a"), sink("b")])), ("one", json!([sink("a")]))] {
            sides.push((space.serve(name, subject.spec("Pod", json!({"sinks": sinks}))).await?, Samples::default()));
        }
        machine::calm().await?;
        for _ in 0..POD_CALLS / 2 {
            for (caller, samples) in &mut sides {
                samples.push(subject.call.time_after(POD_PACE, caller).await?);
            }
        }
        report.check("twoCopies", subject.name, [0, 1].map(|side| sides[side].1.median()), "ms");
        machine::clear(space).await?;
    }
    Ok(())
}
