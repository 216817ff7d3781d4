//! Published servers, unmodified, from the examples under `manifests/`.

use anyhow::Result;
use germline_e2e::servers::{self, IMAGE};
use germline_e2e::{Reply, Space, StandIn};
use serde_json::json;

use crate::assert_has;

#[tokio::test]
async fn mcp_server_time_and_server_everything_are_restored_from_checkpoints() -> Result<()> {
    let space = Space::new("published").await?;
    let everything = json!({"image": IMAGE, "command": servers::EVERYTHING});
    let (mut time, mut everything) =
        tokio::try_join!(space.serve("time", servers::example("time", IMAGE)?), space.serve("everything", everything))?;
    let noon = json!({"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"});
    for (answer, expected) in [
        (time.call("convert_time", noon).await?, "T21:00:00+09:00"),
        (everything.call("get-sum", json!({"a": 2, "b": 40})).await?, "42"),
    ] {
        assert_has(&answer.text(), &[expected]);
        assert_eq!(answer.meta("copies")[0]["method"], "Restore");
    }
    Ok(())
}

#[tokio::test]
async fn mcp_grafana_works_from_an_image_with_only_an_entrypoint_and_no_user_or_shell() -> Result<()> {
    let space = Space::new("grafana").await?;
    let dashboards = |_: &_| Reply::json(json!([{"uid": "abc", "title": "Latency", "type": "dash-db"}]));
    let grafana = StandIn::start(&space, "grafana.corp.example", dashboards).await?;
    space.secret("grafana", "glsa_real").await?;
    let mut caller = space.serve("grafana", servers::example("grafana", "localhost/germline-test/grafana:1")?).await?;

    let answer = caller.call("search_dashboards", json!({"query": "lat"})).await?;
    assert_has(&answer.text(), &["Latency"]);
    assert_eq!(answer.meta("copies"), &json!([{"sink": "grafana", "pod": answer.pod(), "method": "Restore"}]));
    let search =
        grafana.received().into_iter().find(|request| request.target.starts_with("/api/search")).expect("it searched");
    assert_eq!(search.header("authorization"), "Bearer glsa_real");
    assert!(!caller.tools().await?.contains(&"update_dashboard".into()));
    Ok(())
}
