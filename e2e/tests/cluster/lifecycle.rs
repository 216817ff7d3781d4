//! Edits, scaling and deletion.

use std::cell::Cell;

use anyhow::{Result, ensure};
use germline_e2e::cluster::{self, name};
use germline_e2e::servers::{probe, probe_that_is};
use germline_e2e::{CopyMode, MockSink, TestNamespace, eventually, holds, in_modes, node};
use serde_json::{Value, json};

use crate::{ProbeWithSink, assert_has, ok, refusal};

fn version(number: &str) -> Value {
    probe(json!({"env": [{"name": "VERSION", "value": number}]}))
}

in_modes!(an_edit_rolls_over_without_failing_a_call: PROCESS_FORK, POD_RESTORE);
async fn an_edit_rolls_over_without_failing_a_call(mode: CopyMode) -> Result<()> {
    let space = TestNamespace::of(mode, "edit").await?;
    let mut caller = space.serve("probe", version("1")).await?;
    let old = name(&space.pods("probe", "germline").await?[0]);
    let rolled = Cell::new(false);
    let steady = async {
        let mut seen = Vec::new();
        while !rolled.get() || seen.last() != Some(&json!("2")) {
            seen.push(caller.run("result = os.environ['VERSION']").await?.json()?);
        }
        seen.dedup();
        anyhow::Ok(seen)
    };
    // This one is still running when the new germline takes over.
    let mut slow = space.caller("probe")?;
    let slow = slow.run("time.sleep(15); result = os.environ['VERSION']");
    let edit = async {
        eventually(async || holds!(space.status("probe").await?["pools"][0]["busy"] != 0)).await?;
        space.serve("probe", version("2")).await?;
        rolled.set(true);
        Ok(())
    };
    let (seen, slow, ()) = tokio::try_join!(steady, slow, edit)?;
    assert_eq!((json!(seen), slow.json()?), (json!(["1", "2"]), json!("1")));
    space.gone(&old).await
}

in_modes!(the_old_germline_outlives_a_broken_edit_but_loses_at_once_what_the_edit_removed_and_gains_nothing: PROCESS_FORK, POD_RESTORE);
async fn the_old_germline_outlives_a_broken_edit_but_loses_at_once_what_the_edit_removed_and_gains_nothing(
    mode: CopyMode,
) -> Result<()> {
    let mut test = ProbeWithSink::of(mode, "narrow", "", json!({}), ok).await?;
    let added = MockSink::start(&test.space, "added", ok).await?;
    let code =
        format!("result = [http(url).get('status') for url in [API + '/kept', API + '/removed', {:?}]]", added.url(""));
    assert_eq!(test.run(&code).await?.json()?, json!([200, 200, null]));

    let sink =
        json!({"name": "api", "receives": ["all"], "endpoints": [test.api.endpoint("/kept"), added.endpoint("")]});
    test.space.declare("probe", probe_that_is("exit", json!({"sinks": [sink], "excludeTools": ["count"]}))).await?;
    assert_has(
        &test.space.condition("probe", "Stalled", "ServerExited").await?,
        &["the previous revision still serves"],
    );
    assert_eq!(
        test.run(&format!(
            "{code}; result += [http(API + '/kept', headers=h)['status'] for h in [AUTH, {{'Authorization': 'mine'}}]]"
        ))
        .await?
        .json()?,
        json!([200, 403, null, 403, 403])
    );
    assert!(test.api.received().iter().all(|request| !request.header("authorization").contains(&test.secret)));
    assert_eq!(test.caller.tools().await?, ["run"]);
    assert_has(&refusal(test.caller.call("count", json!({})).await), &["Unknown tool"]);
    eventually(async || holds!(!json!(test.space.pods("probe", "copy").await?).to_string().contains("\"secret\"")))
        .await
}

in_modes!(a_call_outlives_its_germlines_pod: PROCESS_FORK, POD_RESTORE);
async fn a_call_outlives_its_germlines_pod(mode: CopyMode) -> Result<()> {
    let space = TestNamespace::of(mode, "evict").await?;
    let mut caller = space.serve("probe", probe(json!({}))).await?;
    let evict = async {
        eventually(async || holds!(space.status("probe").await?["pools"][0]["busy"] == 1)).await?;
        space.kubectl("delete pod -l germline.dev/role=germline --wait=false").await
    };
    let (answer, _) = tokio::try_join!(caller.run("time.sleep(10); result = 1"), evict)?;
    assert_eq!(answer.json()?, 1);
    space.gone(&answer.pod()).await
}

#[tokio::test]
async fn scaling_and_lost_objects_are_reconciled_and_deletion_leaves_nothing() -> Result<()> {
    let more = json!({"podMetadata": {"labels": {"team": "a"}}, "tools": ["run", "cuont"]});
    let mut test = ProbeWithSink::start("scale", "", more, ok).await?;
    assert_has(&test.space.condition("probe", "Degraded", "SpecPartlyUnusable").await?, &["\"cuont\" matches none"]);
    test.space.kubectl("scale germlinetool/probe --replicas=2").await?;
    test.space.warm("probe", 2).await?;
    assert_eq!(cluster::pods(&test.space.name, "team=a").await?.len(), 4);

    let objects =
        async || test.space.kubectl("get pods,networkpolicies,configmaps -l germline.dev/server -o name").await;
    let before = cluster::pods(&test.space.name, "").await?;
    test.space.kubectl("delete networkpolicies,configmaps,pods -l germline.dev/server --wait=false").await?;
    for pod in &before {
        test.space.gone(&name(pod)).await?;
    }
    eventually(async || holds!(objects().await?.lines().count() == 7, "{}", objects().await?)).await?;
    test.space.warm("probe", 2).await?;
    assert_eq!(test.caller.run("result = 1").await?.json()?, 1);

    let pods = [before, cluster::pods(&test.space.name, "").await?].concat();
    test.space.kubectl("delete germlinetool probe").await?;
    eventually(async || {
        ensure!(objects().await?.is_empty(), "objects are left");
        ensure!(pods.iter().all(|pod| node::processes(pod).is_empty()), "processes are left");
        ensure!(!cluster::metrics().await?.contains(&test.space.name), "metrics are left");
        Ok(())
    })
    .await?;
    assert_has(&refusal(test.caller.tools().await), &["404", "there is no GermlineTool"]);
    Ok(())
}
