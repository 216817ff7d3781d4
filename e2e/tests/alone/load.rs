//! More calls at once than a node can serve in turn while other tests run.

use anyhow::Result;
use germline_e2e::servers::{IMAGE, example};
use germline_e2e::{CopyMode, TestNamespace, items};
use serde_json::json;

#[tokio::test]
async fn fifty_concurrent_writes_to_server_memory_lose_none() -> Result<()> {
    let space = TestNamespace::of(CopyMode::PROCESS_FORK, "memory").await?;
    space.claim_as("memory", "ReadWriteOnce").await?;
    let mut caller = space.serve("memory", example("memory", IMAGE)?).await?;
    let write = async |number| {
        let entities =
            json!({"entities": [{"name": format!("n{number}"), "entityType": "number", "observations": []}]});
        loop {
            // On a slow node the last may wait too long. No copy has seen such a call.
            match caller.again().call("create_entities", entities.clone()).await? {
                late if late.outcome() == "refused" && late.text().contains("no copy became free") => {}
                answer => return answer.json(),
            }
        }
    };
    futures::future::try_join_all((0..50).map(write)).await?;
    let graph = caller.call("read_graph", json!({})).await?;
    assert_eq!((items(&graph.json()?["entities"]).len(), &graph.meta("copies")[0]["method"]), (50, &json!("Fork")));
    Ok(())
}
