//! Pools that follow demand.

use anyhow::Result;
use germline_e2e::cluster::name;
use germline_e2e::servers::probe;
use germline_e2e::{CopyMode, TestNamespace, eventually, holds, in_modes, node};
use serde_json::json;

in_modes!(a_pool_grows_from_nothing_to_its_maximum_and_shrinks_again: PROCESS_FORK, POD_RESTORE);
async fn a_pool_grows_from_nothing_to_its_maximum_and_shrinks_again(mode: CopyMode) -> Result<()> {
    let space = TestNamespace::of(mode, "elastic").await?;
    let caller = space.serve("probe", probe(json!({"pool": {"warm": 0, "max": 4}, "timeout": "5m"}))).await?;
    let copies = async || {
        let processes = space.pods("probe", "copy").await?.iter().flat_map(node::processes).collect::<Vec<_>>();
        let is_copy = |process: &node::HostProcess| {
            process.command().starts_with("python3") && process.field("status", "TracerPid") == "0"
        };
        anyhow::Ok(processes.into_iter().filter(is_copy).collect::<Vec<_>>())
    };
    let call = async |_| loop {
        // On a busy node a call may wait too long. No copy has seen it then.
        match caller.again().run("while not Path('/tmp/go').exists(): time.sleep(0.1)").await? {
            late if late.text().contains("no copy became free") => {}
            answer => return answer.json(),
        }
    };
    let release = async {
        // One copy is left for other accounts.
        let full = json!([{"ready": 1, "busy": 3, "queued": 2}]);
        eventually(async || holds!(space.status("probe").await?["pools"] == full)).await?;
        assert_eq!(copies().await?.len(), 4);
        eventually(async || {
            let left = copies().await?;
            left.iter().for_each(|copy| _ = std::fs::write(copy.0.join("root/tmp/go"), ""));
            let pool = space.status("probe").await?["pools"][0].take();
            holds!(pool["busy"] == 0 && pool["queued"] == 0)
        })
        .await
    };
    tokio::try_join!(futures::future::try_join_all((0..5).map(call)), release)?;
    space.warm_within("probe", 0..=0).await?;
    assert!(copies().await?.is_empty());
    assert_eq!(space.pods("probe", "copy").await?.len(), usize::from(mode.shares_pods()));
    space.condition("probe", "Ready", "Serving").await?;
    assert_eq!(caller.again().run("result = 1").await?.json()?, 1);
    Ok(())
}

in_modes!(a_long_lived_pod_that_is_deleted_takes_its_copies_along_and_is_replaced: PROCESS_FORK, PROCESS_RESTORE);
async fn a_long_lived_pod_that_is_deleted_takes_its_copies_along_and_is_replaced(mode: CopyMode) -> Result<()> {
    let space = TestNamespace::of(mode, "site").await?;
    let mut caller = space.serve("probe", probe(json!({}))).await?;
    let pod = space.pods("probe", "copy").await?.remove(0);
    let delete = async {
        eventually(async || holds!(space.status("probe").await?["pools"][0]["busy"] == 1)).await?;
        space.kubectl(&format!("delete pod {} --wait=false --grace-period=1", name(&pod))).await
    };
    assert_eq!(tokio::try_join!(caller.run("time.sleep(55)"), delete)?.0.outcome(), "failed");
    space.gone(&name(&pod)).await?;
    eventually(async || holds!(node::processes(&pod).is_empty())).await?;
    let answer = caller.run("result = 1").await?;
    assert!(answer.json()? == 1 && answer.pod() != name(&pod));
    Ok(())
}
