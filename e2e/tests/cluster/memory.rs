//! The memory of a server whose spec names none.

use anyhow::Result;
use germline_e2e::servers::probe;
use germline_e2e::{TestNamespace, eventually, holds};
use serde_json::json;

use crate::assert_has;

#[tokio::test]
async fn a_copy_has_a_default_memory_limit_unless_a_limit_range_gives_one() -> Result<()> {
    let space = TestNamespace::new("default-memory").await?;
    let mut caller = space.serve("probe", probe(json!({"pool": {"warm": 1}}))).await?;
    let has = async |role: &str, request: &str, limit: &str| {
        let expected = json!({"requests": {"memory": request}, "limits": {"memory": limit}});
        holds!(space.pods("probe", role).await?.iter().any(|pod| pod["spec"]["containers"][0]["resources"] == expected))
    };
    has("germline", "0", "1Gi").await?;
    has("copy", "0", "1Gi").await?;

    // The server survives its child, and answers.
    let small = json!({"isolation": "Process", "resources": {"limits": {"memory": "100Mi"}}});
    let child = "import subprocess; result = subprocess.run([sys.executable, '-c', 'b\"x\" * 2**29']).returncode";
    let answer = space.serve("parent", probe(small)).await?.run(child).await?;
    assert_eq!(answer.outcome(), "failed");
    assert_has(&answer.0["content"].to_string(), &["ran out of memory"]);

    // It would refuse a pod with Germline's default.
    let limits = json!([{"type": "Container", "min": {"memory": "8Mi"}, "max": {"memory": "200Mi"}, "defaultRequest": {"memory": "16Mi"}}]);
    space.apply(json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "small"}, "spec": {"limits": limits}})).await?;
    assert_has(
        &caller.run("hog = [bytearray(b'x' * 2**20) for _ in range(1500)]").await?.text(),
        &["ran out of memory"],
    );
    eventually(async || {
        caller.again().run("result = 1").await?;
        has("copy", "16Mi", "200Mi").await
    })
    .await
}
