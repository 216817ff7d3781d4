//! Servers that download their package as they start, which takes minutes while other tests run.

use anyhow::Result;
use germline_e2e::servers::with;
use germline_e2e::{TestNamespace, assert_has, packages};
use serde_json::json;

#[tokio::test]
async fn npx_and_uvx_download_once_for_each_germline_and_no_copy_reaches_the_registry() -> Result<()> {
    let space = TestNamespace::new("packages").await?;
    let registry = packages::start(&space, "packages.corp.example").await?;
    let spec = |name: &str, more| anyhow::Ok(with(with(packages::launched(name)?, json!({"pool": {"warm": 1}})), more));
    let (mut npx, mut uvx, mut restarted) = tokio::try_join!(
        space.serve("npx", spec("npx", json!({}))?),
        space.serve("uvx", spec("uvx", json!({}))?),
        space.serve("restarted", spec("npx", json!({"copyMethod": "Restart"}))?),
    )?;
    let downloads = registry.received().len();
    assert_has(&format!("{:?}", registry.received()), &["server-everything", ".tgz", "/wheels/mcp_server_time"]);

    let (sum, noon) =
        (json!({"a": 2, "b": 40}), json!({"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}));
    for (answer, expected, method) in [
        (npx.call("get-sum", sum.clone()).await?, "42", "Fork"),
        (uvx.call("convert_time", noon).await?, "T21:00:00+09:00", "Fork"),
        (restarted.call("get-sum", sum).await?, "42", "Restart"),
    ] {
        assert_has(&answer.text(), &[expected]);
        assert_eq!(
            answer.meta("copies")[0]["method"],
            method,
            "{:#}",
            space.kubectl("get germlinetools -o yaml").await?
        );
    }
    let fetched = npx.call("gzip-file-as-resource", json!({"data": registry.url("/npm/zod")})).await?;
    assert_eq!((fetched.outcome(), fetched.denied()), ("tool_error".into(), vec!["host".into()]));
    assert_eq!(registry.received().len(), downloads);

    space.declare("cut-off", spec("uvx", json!({"startup": {"timeout": "10s"}, "env": [{"name": "UV_HTTP_RETRIES", "value": "0"}, {"name": "UV_DEFAULT_INDEX", "value": registry.url("/simple")}]}))?).await?;
    assert_has(
        &space.condition("cut-off", "Stalled", "ServerExited").await?,
        &["it was refused \"packages.corp.example\"", "spec.startup.endpoints"],
    );
    let sinks = json!([{"name": "api", "receives": ["all"], "endpoints": [registry.endpoint("")]}]);
    space.declare("overlap", spec("npx", json!({"sinks": sinks}))?).await?;
    assert_has(&space.condition("overlap", "Stalled", "InvalidSpec").await?, &["startup.endpoints and the sink api"]);
    Ok(())
}
