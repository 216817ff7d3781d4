//! What ready copies take, and whether calls leave anything behind.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use germline_e2e::cluster::{self, SYSTEM};
use germline_e2e::node::{self, HostProcess};
use germline_e2e::{TestClient, TestNamespace, eventually, holds};
use serde_json::json;

use crate::peer::PeerGateway;
use crate::rate::CLIENTS;
use crate::report::{BenchReport, figure};
use crate::subject::BenchServer;
use crate::{https, machine};

const COPIES: usize = 100;
/// How many of an idle pool's forks are warmed up.
const WARMED_UP: usize = 10;
/// A pool remembers a burst for five minutes.
const SHRINK: Duration = Duration::from_secs(400);
const CALLS: [usize; 2] = [2_000, 20_000];

pub async fn ready_copies(space: &TestNamespace, report: &mut BenchReport) -> Result<()> {
    let on_the_node = async || {
        anyhow::Ok(
            machine::megabytes(&machine::component("broker").await?)
                + machine::megabytes(&machine::component("cloner").await?),
        )
    };
    for subject in &BenchServer::all() {
        restart("node", "daemonset").await?;
        let idle = on_the_node().await?;
        let in_all = async |copies: usize| {
            subject.serve(space, json!({"pool": {"warm": copies, "max": COPIES + 1}})).await?;
            ready(space, subject, copies).await?;
            machine::calm().await?;
            anyhow::Ok(charged(&pod_cgroup(space, subject).await?)? + on_the_node().await? - idle)
        };
        let (one, few, all) = (in_all(1).await?, in_all(WARMED_UP).await?, in_all(COPIES + 1).await?);
        let each = [(few - one) / (WARMED_UP - 1) as f64, (all - few) / (COPIES + 1 - WARMED_UP) as f64].map(figure);
        report.row("forks", &["Server", "Warmed up", "Not warmed up"], [&[subject.name.into()], &each[..]].concat());
        let server = PeerGateway::shared(space, subject).await.and_then(|peer| Ok((peer.server()?, peer)))?;
        let [whole, files] = ["VmRSS", "RssFile"].map(|field| server.0.number("status", field) * 1024.0 / 1e6);
        report.check("readyFork", subject.name, [(all - one) / COPIES as f64, 1.0], "MB");
        report.check("readyCopies", subject.name, [all + files, whole], "MB");
        drop(server);
        machine::clear(space).await?;
    }
    Ok(())
}

/// What earlier work made a component allocate would hide its growth.
pub async fn restart(component: &str, kind: &str) -> Result<()> {
    for action in ["restart", "status"] {
        cluster::kubectl(&format!("-n {SYSTEM} rollout {action} {kind}/germline-{component}")).await?;
    }
    let is_leaving = |pod: &serde_json::Value| !pod["metadata"]["deletionTimestamp"].is_null();
    eventually(async || holds!(!cluster::component(component).await?.iter().any(is_leaving))).await
}

async fn ready(space: &TestNamespace, subject: &BenchServer, copies: usize) -> Result<()> {
    eventually(async || holds!(space.status(subject.name).await?["readyCopies"] == copies)).await
}

/// The memory cgroup of the pod that holds the subject's copies.
async fn pod_cgroup(space: &TestNamespace, subject: &BenchServer) -> Result<PathBuf> {
    let pod = space.pods(subject.name, "copy").await?.pop().context("no pod")?;
    let table = node::process(&pod, "/.germline/pod/hold")?.read("cgroup");
    let path = |key, root| table.lines().find_map(|line| Some(format!("{root}{}", line.split_once(key)?.1)));
    let container = path(":memory:", "/sys/fs/cgroup/memory").or(path("0::", "/sys/fs/cgroup")).context("no cgroup")?;
    Ok(Path::new(&container).parent().context("no pod cgroup")?.into())
}

/// With the kernel's memory for page tables, namespaces and the like.
fn charged(cgroup: &Path) -> Result<f64> {
    let read = |name| fs::read_to_string(cgroup.join(name));
    Ok(read("memory.current").or_else(|_| read("memory.usage_in_bytes"))?.trim().parse::<f64>()? / 1e6)
}

pub async fn growth(space: &TestNamespace, report: &mut BenchReport) -> Result<()> {
    restart("gateway", "deployment").await?;
    restart("node", "daemonset").await?;
    let (api, [time, everything, _]) = (https::host(space).await?, BenchServer::all());
    let (probe, call) = https::python(&api);
    let probe = BenchServer { call, ..probe };
    let callers = tokio::try_join!(
        time.serve(space, json!({})),
        everything.serve(space, json!({})),
        probe.serve(space, json!({"sinks": [api.sink("")]}))
    )?;
    let (subjects, callers, mut made, mut readings) =
        ([time, everything, probe], <[TestClient; 3]>::from(callers), 0, Vec::new());
    for total in CALLS {
        let client = async |first| {
            let mut callers = callers.each_ref().map(TestClient::again);
            for turn in (0..subjects.len()).cycle().skip(first).take((total - made) / CLIENTS) {
                subjects[turn].call.time(&mut callers[turn]).await?;
            }
            anyhow::Ok(())
        };
        futures::future::try_join_all((0..CLIENTS).map(client)).await?;
        made = total;
        readings.push(at_rest(space, &subjects).await?);
    }
    for ((budget, name, unit, before), (.., after)) in readings[0].into_iter().zip(readings[1]) {
        report.check(budget, name, [after, before], unit);
    }
    Ok(())
}

/// Each figure with its budget, name and unit, once the pools and the spare cgroups have shrunk.
pub async fn at_rest(
    space: &TestNamespace,
    subjects: &[BenchServer],
) -> Result<[(&'static str, &'static str, &'static str, f64); 6]> {
    let shrunk = async |subject| {
        tokio::time::timeout(SHRINK, async { while ready(space, subject, WARMED_UP).await.is_err() {} }).await
    };
    futures::future::try_join_all(subjects.iter().map(shrunk)).await?;
    tokio::time::sleep(Duration::from_secs(25)).await;
    let parts = futures::future::try_join_all(["gateway", "broker", "cloner"].map(machine::component)).await?;
    let copies: Vec<_> = cluster::pods(&space.name, "").await?.iter().flat_map(node::processes).collect();
    let pods = futures::future::try_join_all(subjects.iter().map(|subject| pod_cgroup(space, subject))).await?;
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let all = || parts.iter().flatten().chain(&copies);
    let descriptors = |process: &HostProcess| entries(process.0.join("fd"));
    // A namespace lives while a thread is in it or a descriptor names it.
    let threads = all().flat_map(|process| entries(process.0.join("task")));
    let links = threads.flat_map(|thread| entries(thread.join("ns"))).chain(all().flat_map(descriptors));
    let is_namespace =
        |name: &PathBuf| !["/", "pipe", "socket", "anon"].iter().any(|other| name.to_string_lossy().starts_with(other));
    let namespaces: BTreeSet<_> = links.flat_map(fs::read_link).filter(is_namespace).collect();
    let cgroups = pods.into_iter().flat_map(entries).filter(|entry| entry.is_dir());
    let count = |name, count: usize| ("objectGrowth", name, "", count as f64);
    Ok([
        ("memoryGrowth", "the gateway", "MB", machine::megabytes(&parts[0])),
        ("memoryGrowth", "the broker", "MB", machine::megabytes(&parts[1])),
        count("descriptors", all().flat_map(descriptors).count()),
        count("mounts", all().map(|process| process.read("mountinfo").lines().count()).sum()),
        count("namespaces", namespaces.len()),
        count("cgroups", cgroups.count()),
    ])
}
