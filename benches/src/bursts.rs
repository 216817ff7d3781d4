//! Calls as an agent makes them: many at once, and then none for a while.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use germline_e2e::{TestClient, TestNamespace, cluster, eventually, holds};
use serde_json::json;

use crate::machine;
use crate::peer::PeerGateway;
use crate::report::{BenchReport, figure};
use crate::samples::Samples;
use crate::subject::BenchServer;

const AT_ONCE: usize = 10;
const BURSTS: usize = 3;
const SERVERS: usize = 30;
const CALLS_EACH: usize = 3;

/// Each call has its own connection, which is open already.
async fn slowest(subject: &BenchServer, caller: &TestClient, calls: usize) -> Result<Duration> {
    let connect = async |_| {
        let mut own = caller.again();
        own.request("ping", json!({})).await.map(|_| own)
    };
    let mut callers = Vec::new();
    for number in 0..calls {
        callers.push(connect(number).await?);
    }
    let times = try_join_all(callers.iter_mut().map(|caller| subject.call.time(caller))).await?;
    Ok(times.into_iter().max().unwrap_or_default())
}

pub async fn ten_at_once(space: &TestNamespace, report: &mut BenchReport) -> Result<()> {
    for subject in &BenchServer::all() {
        subject.serve(space, json!({})).await?;
        // A server is idle only before its first burst, so each of those has a server of its own.
        let serve = async |number| space.serve(&format!("idle-{number}"), subject.spec("Process", json!({}))).await;
        let (idle, pods) =
            (try_join_all((0..BURSTS).map(serve)).await?, space.serve("pods", subject.spec("Pod", json!({}))).await?);
        let peer = PeerGateway::shared(space, subject).await?;
        let [mut shared, mut first, mut again, mut pod] = <[Samples; 4]>::default();
        slowest(subject, &pods, AT_ONCE).await?;
        for forks in &idle {
            eventually(async || holds!(space.status("pods").await?["readyCopies"].as_u64() >= Some(AT_ONCE as u64)))
                .await?;
            machine::calm().await?;
            for (caller, samples) in
                [(&peer.caller, &mut shared), (forks, &mut first), (forks, &mut again), (&pods, &mut pod)]
            {
                tokio::time::sleep(Duration::from_secs(1)).await;
                samples.push(slowest(subject, caller, AT_ONCE).await?);
            }
        }
        for (budget, samples) in [("idleBurst", first), ("processBurst", again), ("podBurst", pod)] {
            report.check(budget, subject.name, [samples.median(), shared.median()], "ms");
        }
        drop(peer);
        machine::clear(space).await?;
    }
    Ok(())
}

/// Many servers with nothing but an image and a command, all called at once. A refused call ends the run.
pub async fn crowd(space: &TestNamespace, report: &mut BenchReport) -> Result<()> {
    let subjects = BenchServer::all();
    let serve = async |(number, subject): (usize, _)| {
        let BenchServer { image, command, .. } = subject;
        anyhow::Ok((space.serve(&format!("n{number}"), json!({"image": image, "command": command})).await?, subject))
    };
    let mut servers = Vec::new();
    for some in Vec::from_iter(subjects.iter().cycle().cloned().enumerate().take(SERVERS)).chunks(10) {
        servers.extend(try_join_all(some.iter().cloned().map(serve)).await?);
    }
    machine::calm().await?;
    let times = try_join_all(servers.iter().map(|(caller, subject)| slowest(subject, caller, CALLS_EACH))).await?;
    machine::calm().await?;
    let pods = cluster::pods(&space.name, "").await?;
    ensure!(pods.iter().all(|pod| pod["status"]["phase"] == "Running"), "a pod has found no room on the node");
    let slowest = figure(times.into_iter().max().unwrap_or_default().as_secs_f64());
    let row = [SERVERS, SERVERS * CALLS_EACH, 0].map(|count| count.to_string());
    let heading = ["Servers", "Calls", "Refused", "Slowest call, s", "Pods afterwards"];
    report.row("crowd", &heading, row.into_iter().chain([slowest, pods.len().to_string()]).collect());
    Ok(())
}
