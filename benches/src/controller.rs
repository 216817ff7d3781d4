//! The controller with few servers and with many. Their pods cannot be scheduled, since no node here could hold them.

use std::time::Duration;

use anyhow::{Result, ensure};
use germline_e2e::cluster::{self, sample};
use germline_e2e::{TestNamespace, eventually, holds, items, servers};
use serde_json::json;

use crate::report::BenchReport;
use crate::{machine, memory};

const COUNTS: [usize; 2] = [20, 200];
/// Four of the rounds in which the controller reconciles every server.
const WINDOW: Duration = Duration::from_secs(40);

pub async fn many_servers(space: &TestNamespace, report: &mut BenchReport) -> Result<()> {
    memory::restart("controller", "deployment").await?;
    let sink = json!({"name": "api", "receives": ["all"], "endpoints": [{"url": "https://203.0.113.1"}]});
    let spec = servers::probe(json!({"nodeSelector": {"node": "none"}, "sinks": [sink]}));
    let reconciles = async || {
        let metrics = cluster::metrics().await?;
        anyhow::Ok(
            ["sum", "count"]
                .map(|part| sample(&metrics, &format!("germline_reconcile_duration_seconds_{part}"), &[&space.name])),
        )
    };
    let memory = async || anyhow::Ok(machine::megabytes(&machine::component("controller").await?));
    let (mut readings, empty) = (Vec::new(), memory().await?);
    for count in COUNTS {
        let objects: Vec<_> = (0..count).map(|number| servers::object(&format!("s{number}"), spec.clone())).collect();
        space.apply(json!({"apiVersion": "v1", "kind": "List", "items": objects})).await?;
        eventually(async || {
            let list = space.get("apis/germline.dev/v1alpha1", "germlinetools").await?;
            holds!(
                items(&list["items"])
                    .iter()
                    .all(|server| server["status"]["conditions"][0]["reason"] == "Unschedulable")
            )
        })
        .await?;
        machine::calm().await?;
        let before = reconciles().await?;
        tokio::time::sleep(WINDOW).await;
        let after = reconciles().await?;
        ensure!(after[1] - before[1] >= count as f64, "not every server was reconciled");
        let round = 1e3 * count as f64 * (after[0] - before[0]) / (after[1] - before[1]);
        readings.push([memory().await? - empty, round]);
    }
    for (index, (name, unit)) in
        [("memory above that with no servers", "MB"), ("time to reconcile all", "ms")].into_iter().enumerate()
    {
        report.check("controllerScale", name, [readings[1][index], readings[0][index]], unit);
    }
    Ok(())
}
