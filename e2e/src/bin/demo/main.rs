//! What `e2e/demo` prints: the main job with published servers, and attacks that an allow-list does not stop.

mod attack;
mod bcc;
mod side_channel;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use germline_e2e::servers::{self, IMAGE};
use germline_e2e::{MockSink, Reply, TestClient, TestNamespace, ToolResult, cluster, node, unique};
use serde_json::{Value, json};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (space, token) = (TestNamespace::new("demo").await?, unique("ntn_real_"));
    let page = |request: &germline_e2e::Received| {
        Reply::json(
            json!({"results": [{"object": "page", "title": "Roadmap"}], "you_sent": request.header("authorization")}),
        )
    };
    let api = MockSink::start(&space, "api.notion.com", page).await?;
    space.secret("notion", &token).await?;
    let in_pods = |name| anyhow::Ok(servers::with(servers::example(name, IMAGE)?, json!({"isolation": "Pod"})));
    let (time, mut notion) = (in_pods("time")?, in_pods("notion")?);
    notion["sinks"][0]["endpoints"][0] = api.endpoint("/v1");

    println!("\n# Declaring mcp-server-time and Notion's server, both unmodified\n");
    let (mut time, mut notion) = tokio::try_join!(space.serve("time", time), space.serve("notion", notion))?;
    tokio::try_join!(space.warm("time", 2), space.warm("notion", 2))?;
    println!("{}", space.kubectl("get germlinetools,pods").await?);

    println!("# Each call runs in a pod of its own, which is then deleted\n");
    time.tools().await?;
    for zone in ["UTC", "Asia/Tokyo", "America/Lima"] {
        let answer = call(&space, &mut time, "get_current_time", json!({"timezone": zone})).await?;
        println!("  answer:  {}", answer.json()?["datetime"]);
        space.warm("time", 2).await?;
    }

    println!("\n# Notion's server calls its API, here a local HTTPS stand-in that echoes the token\n");
    let copy = node::process(&space.pods("notion", "copy").await?[0], "node")?;
    let environment = copy.read("environ");
    let seen =
        environment.split('\0').find(|variable| variable.starts_with("NOTION_TOKEN=")).context("no placeholder")?;
    notion.tools().await?;
    let answer = call(&space, &mut notion, "API-post-search", json!({"query": "roadmap"})).await?;
    let request = api.received().pop().context("the sink received nothing")?;
    println!("  the Secret holds:        {token}");
    println!("  the server can see:      {seen}");
    println!(
        "  the sink received:       {} {} {}",
        request.method,
        request.target,
        String::from_utf8_lossy(&request.body)
    );
    println!("                           Authorization: {}", request.header("authorization"));
    println!("  the server's answer:     {}", answer.text());
    ensure!(request.header("authorization") == format!("Bearer {token}"), "the sink did not get the token");
    ensure!(!environment.contains(&token) && !answer.text().contains(&token), "the server saw the token");

    attack::show(&space).await?;
    bcc::show(&space).await?;
    side_channel::show().await?;

    println!("\n# Metrics, without the phases and the histograms' buckets\n");
    let own = format!("namespace=\"{}\",", space.name);
    for line in cluster::metrics()
        .await?
        .lines()
        .filter(|line| line.contains(&own) && !line.contains("_bucket") && !line.contains("_phase_"))
    {
        println!("{}", line.replace(&own, ""));
    }
    Ok(())
}

async fn call(space: &TestNamespace, caller: &mut TestClient, tool: &str, arguments: Value) -> Result<ToolResult> {
    // Lets the node finish making pods, which on a small machine would slow the call.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let began = Instant::now();
    let answer = caller.call(tool, arguments.clone()).await?;
    let milliseconds = began.elapsed().as_secs_f64() * 1e3;
    ensure!(answer.outcome() == "ok", "{tool} failed: {}", answer.text());
    space.gone(&answer.pod()).await?;
    println!("{tool} {arguments}\n  served in {milliseconds:.1} ms by the pod {}, which is now gone", answer.pod());
    Ok(answer)
}
