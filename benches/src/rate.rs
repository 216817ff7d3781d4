//! Calls from clients that never pause. One wrong answer ends the run.

use std::time::{Duration, Instant};

use anyhow::Result;
use germline_e2e::{TestClient, TestNamespace, node, servers, unique};
use k8s_openapi::api::core::v1::Pod;
use kube::api::DeleteParams;
use kube::runtime::wait::{await_condition, conditions};
use serde_json::json;

use crate::machine;
use crate::peer::PeerGateway;
use crate::report::{BenchReport, figure};
use crate::subject::BenchServer;

pub const CLIENTS: usize = 16;
/// Calls in this first part of a run empty the pool, and are not counted.
const RAMP: Duration = Duration::from_secs(3);
const WINDOW: Duration = Duration::from_secs(20);

/// How often a second the clients, each with a state of its own, finish `work`; and how often they did in all.
async fn sustain<T>(
    (clients, window): (usize, Duration),
    state: impl Fn() -> T,
    work: impl AsyncFn(&mut T) -> Result<()>,
) -> Result<[f64; 2]> {
    let began = Instant::now();
    let client = async |_| {
        let (mut state, mut ends) = (state(), Vec::new());
        while began.elapsed() < RAMP + window {
            work(&mut state).await?;
            ends.push(began.elapsed());
        }
        anyhow::Ok(ends)
    };
    let ends = futures::future::try_join_all((0..clients).map(client)).await?.concat();
    let counted = ends.iter().filter(|end| (RAMP..RAMP + window).contains(*end)).count();
    Ok([counted as f64 / window.as_secs_f64(), ends.len() as f64])
}

pub async fn calls(window: Duration, subject: &BenchServer, caller: &TestClient) -> Result<[f64; 2]> {
    sustain((CLIENTS, window), || caller.again(), async |caller| subject.call.time(caller).await.map(drop)).await
}

pub async fn processes(space: &TestNamespace, report: &mut BenchReport) -> Result<()> {
    let mut parts = vec![vec![node::HostProcess("/proc/self".into())]];
    for subject in &BenchServer::all() {
        let (caller, peer) = (subject.serve(space, json!({})).await?, PeerGateway::per_call(space, subject).await?);
        machine::calm().await?;
        parts.truncate(1);
        for name in ["gateway", "broker", "cloner"] {
            parts.push(machine::component(name).await?);
        }
        let spent = || {
            anyhow::Ok(
                [machine::times()?[0]]
                    .into_iter()
                    .chain(parts.iter().map(|part| machine::work(part)))
                    .collect::<Vec<_>>(),
            )
        };
        let (before, [ours, count]) = (spent()?, calls(WINDOW, subject, &caller).await?);
        let mut each: Vec<_> = spent()?.iter().zip(before).map(|(after, before)| (after - before) / count).collect();
        each.push(each[0] - each[1..].iter().sum::<f64>());
        let heading = ["Server", "Total", "Client", "Gateway", "Broker", "Cloner", "Copy, kernel, cluster"];
        report.row("work", &heading, [subject.name.into()].into_iter().chain(each.into_iter().map(figure)).collect());

        machine::calm().await?;
        let [theirs, _] = calls(WINDOW, subject, &peer.caller).await?;
        report.check("processRate", subject.name, [ours, theirs], "a second");
        drop(peer);
        machine::clear(space).await?;
    }
    Ok(())
}

pub async fn pods(space: &TestNamespace, report: &mut BenchReport) -> Result<()> {
    let api = kube::Api::<Pod>::namespaced(kube::Client::try_default().await?, &space.name);
    let live_and_die = async |(): &mut ()| {
        let name = unique("bare-");
        let mut pod = servers::plain_pod(&name, json!({}));
        pod["spec"]["automountServiceAccountToken"] = false.into();
        api.create(&Default::default(), &serde_json::from_value(pod)?).await?;
        await_condition(api.clone(), &name, conditions::is_pod_running()).await?;
        Ok(api.delete(&name, &DeleteParams::default().grace_period(0)).await.map(drop)?)
    };
    let mut bare = 0.0;
    // A pod's status lags behind its start, which could hold back too few at a time.
    for at_once in [CLIENTS, CLIENTS * 2] {
        machine::clear(space).await?;
        bare = sustain((at_once, WINDOW), || (), live_and_die).await?[0].max(bare);
    }
    for subject in &BenchServer::all() {
        machine::clear(space).await?;
        let caller = space.serve("pods", subject.spec("Pod", json!({}))).await?;
        report.check("podRate", subject.name, [calls(WINDOW, subject, &caller).await?[0], bare], "a second");
    }
    Ok(())
}
