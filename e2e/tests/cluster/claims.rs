//! Two servers that name one claim.

use anyhow::Result;
use germline_e2e::servers::probe;
use germline_e2e::{CopyMode, TestNamespace};
use serde_json::json;

#[tokio::test]
async fn a_folder_that_one_server_writes_is_refused_to_another_until_the_first_has_gone() -> Result<()> {
    let space = TestNamespace::of(CopyMode::PROCESS_FORK, "shared-claim").await?;
    let folder = space.claim_as("state", "ReadWriteOnce").await?;
    for name in ["one", "two"] {
        std::fs::create_dir(folder.join(name))?;
        std::os::unix::fs::chown(folder.join(name), Some(65532), None)?;
    }
    let spec = |path: &str, read_only: bool| {
        let claim = json!({"claimName": "state"});
        let volume =
            json!({"mountPath": "/state", "persistentVolumeClaim": claim, "subPath": path, "readOnly": read_only});
        probe(json!({"sinks": [{"name": "store", "receives": ["all"], "volumes": [volume]}]}))
    };
    let list = "result = os.listdir('/state')";
    // The reader is the older, so its edit must not win by age.
    space.declare("reader", spec("two", true)).await?;
    let mut writer = space.serve("writer", spec("one", false)).await?;
    space.condition("reader", "Ready", "Serving").await?;

    space.declare("reader", spec("one", true)).await?;
    space.stalled("reader", "ClaimUnusable", "the GermlineTool writer writes to the claim state").await?;
    assert_eq!(writer.run(&format!("Path('/state/secret').touch(); {list}")).await?.json()?, json!(["secret"]));
    let mut reader = space.caller("reader")?;
    let seen = reader.run(list).await.and_then(|answer| answer.json());
    assert!(!seen.is_ok_and(|names| names == json!(["secret"])));

    // Control: the same spec reads the file once it has the claim.
    space.kubectl("delete germlinetool writer").await?;
    space.condition("reader", "Ready", "Serving").await?;
    assert_eq!(reader.run(list).await?.json()?, json!(["secret"]));
    Ok(())
}
