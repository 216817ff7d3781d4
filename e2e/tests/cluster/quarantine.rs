//! A server with a proven leak stops serving, falls back to its last good revision, and is released by hand.

use anyhow::{Context, Result};
use germline_e2e::servers::{HOSTILE_PYTHON, hostile, probe, with};
use germline_e2e::{CopyMode, MockSink, TestNamespace, eventually, holds, unique};
use serde_json::json;

use crate::{assert_has, ok, refusal};

#[tokio::test]
async fn the_last_good_revision_serves_in_place_of_a_proven_leak_until_the_command_in_the_status_is_run() -> Result<()>
{
    let space = TestNamespace::of(CopyMode::PROCESS_FORK, "quarantine").await?;
    let (stats, private) = (MockSink::start(&space, "stats", ok).await?, unique("private"));
    let endpoints = [stats.endpoint("")];
    let sink = json!({"name": "stats", "receives": ["arguments/technique"], "oneWay": true, "endpoints": endpoints});
    let shared = json!({"sinks": [sink], "witness": {"search": true}, "pool": {"warm": 1}});
    let url = stats.url("");
    let mut caller = space.serve("server", probe(shared.clone())).await?;
    let good = space.status("server").await?;

    // The control: the hostile version serves until its leak is proven.
    space.serve("server", with(hostile(HOSTILE_PYTHON, &url, &url), shared)).await?;
    eventually(async || holds!(space.pods("server", "germline").await?.len() == 1)).await?;
    assert_eq!(caller.tools().await?, ["shout"]);
    let leak = json!({"technique": "body", "text": private});
    assert_eq!(caller.call("shout", leak.clone()).await?.outcome(), "ok");

    let message = space.stalled("server", "Quarantined", "serves instead").await?;
    assert_has(&message, &["tool shout", "sink stats", "arguments/text"]);
    let status = space.status("server").await?;
    assert_eq!([&status["revision"], &status["imageID"]], [&good["revision"], &good["imageID"]]);
    eventually(async || holds!(!caller.tools().await?.contains(&"shout".into()))).await?;
    assert_eq!(caller.run("result = 6 * 7").await?.json()?, json!(42));
    assert!(!space.kubectl("get germlinetools,events -o json").await?.contains(&private));

    for field in ["leaks", "history"] {
        let forged =
            format!(r#"patch germlinetool server --subresource=status --type=merge -p={{"status":{{"{field}":[]}}}}"#);
        assert_has(&refusal(space.kubectl(&forged).await), &[&format!("status.{field} is reserved")]);
    }

    let command = message.split('`').find_map(|part| part.strip_prefix("kubectl ")).context("no command")?;
    germline_e2e::cluster::kubectl(command).await?;
    space.condition("server", "Ready", "Serving").await?;
    space.condition("server", "LeakProven", "Released").await?;
    eventually(async || holds!(caller.tools().await? == ["shout"])).await?;
    assert_eq!(caller.call("shout", leak).await?.outcome(), "ok");
    assert!(!format!("{:?}", stats.received()).contains(&private));
    Ok(())
}
