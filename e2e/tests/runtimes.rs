//! Servers on the JVM and on .NET. `e2e/runtimes` builds their image, and runs these tests.

use anyhow::Result;
use germline_e2e::servers::with;
use germline_e2e::{TestNamespace, assert_has, text};
use serde_json::{Value, json};

fn spec(command: &[&str], more: Value) -> Value {
    let image = "localhost/germline-test/runtimes:1";
    with(json!({"image": image, "command": command, "isolation": "Process", "pool": {"warm": 1}}), more)
}

#[tokio::test]
async fn a_jvm_is_restarted_because_its_copies_would_repeat_random_numbers() -> Result<()> {
    let space = TestNamespace::new("jvm").await?;
    let java = ["java", "-XX:-UsePerfData", "-cp", "/opt", "Dice"];
    for (asked, used, repeats) in [("Auto", "Restart", false), ("Restore", "Restore", true), ("Fork", "Fork", true)] {
        let mut caller = space.serve(&asked.to_lowercase(), spec(&java, json!({"copyMethod": asked}))).await?;
        let [first, second] = [caller.call("roll", json!({})).await?, caller.call("roll", json!({})).await?];
        assert_eq!((&first.meta("copies")[0]["method"], first.json()? == second.json()?), (&json!(used), repeats));
    }
    assert_has(&text(&space.status("auto").await?["copyMethodReason"]), &["random numbers", "java"]);
    Ok(())
}

#[tokio::test]
async fn a_published_dotnet_server_is_restarted() -> Result<()> {
    let space = TestNamespace::new("dotnet").await?;
    let azure = ["/opt/azure/azmcp", "server", "start", "--namespace", "get_azure_bestpractices", "--mode", "all"];
    let env = json!([{"name": "AZURE_MCP_COLLECT_TELEMETRY", "value": "false"}]);
    let mut caller = space.serve("azure", spec(&azure, json!({"env": env}))).await?;
    let answer = caller.call("get_azure_bestpractices_get", json!({"resource": "general", "action": "all"})).await?;
    assert_has(&answer.text(), &["Azure"]);
    assert_eq!((answer.outcome(), &answer.meta("copies")[0]["method"]), ("ok".into(), &json!("Restart")));
    assert_has(&text(&space.status("azure").await?["copyMethodReason"]), &["random numbers", "azmcp"]);
    Ok(())
}
