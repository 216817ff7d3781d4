//! The warm-up that Germline finds by itself changes no result and sends no request.

use anyhow::Result;
use germline_e2e::servers::{IMAGE, example, with};
use germline_e2e::{CopyMode, MockSink, TestNamespace, in_modes};
use serde_json::{Value, json};

use crate::ok;

/// A server on the official SDK. `peek` shows how many calls it has had, but only to a caller who knows the word.
const BASE: &str = "import json, os, secrets, time, urllib.request
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations
server, calls, kept = MCPServer('test'), 0, {}
reads = server.tool(annotations=ToolAnnotations(read_only_hint=True))
async def count_calls(context, go_on):
    global calls
    calls += context.method == 'tools/call'
    return await go_on(context)
server.middleware.append(count_calls)
@server.tool()
def peek(word: str) -> str: return str(calls) if word == 'please' else 'no'
";

fn server(tools: &str, more: Value) -> Value {
    let command = ["python3", "-c", &format!("{BASE}{tools}\nserver.run()")];
    with(json!({"image": IMAGE, "command": command, "pool": {"warm": 1}}), more)
}

in_modes!(a_server_is_warmed_up_unless_a_result_would_show_it: PROCESS_FORK, POD_RESTORE);
async fn a_server_is_warmed_up_unless_a_result_would_show_it(mode: CopyMode) -> Result<()> {
    let space = TestNamespace::of(mode, "found").await?;
    let (mut plain, mut counting) = tokio::try_join!(
        space.serve("plain", server("@reads\ndef now() -> str: return str(time.time_ns())", json!({}))),
        space.serve("counting", server("@reads\ndef count() -> str: return str(calls)", json!({}))),
    )?;
    assert_eq!(counting.call("count", json!({})).await?.json()?, 1);
    // Control: a count that no trial can see does include the warm-up.
    assert!(plain.call("peek", json!({"word": "please"})).await?.json()?.as_u64() > Some(1));
    Ok(())
}

#[tokio::test]
async fn a_call_has_the_same_id_in_a_warm_copy_and_in_one_that_it_waited_for() -> Result<()> {
    let space = TestNamespace::of(CopyMode::PROCESS_FORK, "ids").await?;
    let tool = "from mcp.server.mcpserver import Context\n@reads\ndef own(ctx: Context, word: str) -> str:
    return str(ctx.request_id) if word == 'please' else 'no'";
    let mut caller = space.serve("ids", server(tool, json!({"pool": {"warm": 0}}))).await?;
    let [first, second] = [(); 2].map(|()| json!({"word": "please"}));
    assert_eq!(caller.call("own", first).await?.json()?, caller.call("own", second).await?.json()?);
    Ok(())
}

#[tokio::test]
async fn no_copy_inherits_a_time_or_a_random_value_that_a_tool_keeps_from_its_first_call() -> Result<()> {
    let space = TestNamespace::of(CopyMode::PROCESS_FORK, "kept").await?;
    let since = "@reads\ndef first() -> str: return str(kept.setdefault('first', time.time_ns()))";
    // Each result is new, so only the watch on its draws can show that forks would repeat them.
    let pool = "@reads\ndef first() -> str:
    if not kept.get('pool'): kept['pool'] = os.urandom(1 << 16)
    drawn, kept['pool'] = kept['pool'][:8], kept['pool'][8:]
    return drawn.hex()";
    let (since, pool) =
        tokio::try_join!(space.serve("since", server(since, json!({}))), space.serve("pool", server(pool, json!({}))))?;
    for mut caller in [since, pool] {
        let mut seen = std::collections::BTreeSet::new();
        for _ in 0..4 {
            let answer = caller.call("first", json!({})).await?;
            assert!(answer.outcome() == "ok" && seen.insert(answer.text()), "{answer:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_server_that_remembers_a_failure_has_had_none_and_its_sink_gets_only_the_real_request() -> Result<()> {
    let space = TestNamespace::of(CopyMode::PROCESS_FORK, "breaker").await?;
    let api = MockSink::start(&space, "api", ok).await?;
    space.secret("api", "a-secret").await?;
    let tool = format!(
        "@reads\ndef fetch() -> str:
    if kept: return 'it failed earlier'
    try: return urllib.request.urlopen({:?}).read().decode()
    except OSError: kept['failed'] = True; return 'it failed'",
        api.url("")
    );
    let sinks = json!({"sinks": [api.sink("")]});
    let declared = with(sinks.clone(), json!({"startup": {"calls": [{"tool": "fetch"}]}}));
    let (mut found, mut declared) =
        tokio::try_join!(space.serve("found", server(&tool, sinks)), space.serve("declared", server(&tool, declared)))?;
    assert_eq!((found.call("fetch", json!({})).await?.text(), api.received().len()), ("ok".into(), 1));
    // Control: that tool as a warm-up call does break it.
    assert_eq!(declared.call("fetch", json!({})).await?.text(), "it failed earlier");
    Ok(())
}

#[tokio::test]
async fn the_memory_server_starts_from_its_volume_and_writes_nothing_there_before_a_call() -> Result<()> {
    let (space, saved) = (
        TestNamespace::new("graph").await?,
        r#"{"type":"entity","name":"Ada","entityType":"person","observations":[]}"#,
    );
    let file = space.claim_as("memory", "ReadWriteOnce").await?.join("memory.jsonl");
    std::fs::write(&file, saved)?;
    let mut caller = space.serve("memory", example("memory", IMAGE)?).await?;
    let answer = caller.call("read_graph", json!({})).await?;
    assert_eq!(
        answer.json()?,
        json!({"entities": [{"name": "Ada", "entityType": "person", "observations": []}], "relations": []})
    );
    assert_eq!((std::fs::read_to_string(file)?, &answer.meta("copies")[0]["method"]), (saved.into(), &json!("Fork")));
    Ok(())
}

#[tokio::test]
async fn a_warm_up_that_forks_would_share_or_that_prevents_a_fork_is_given_up() -> Result<()> {
    let space = TestNamespace::of(CopyMode::PROCESS_FORK, "shared").await?;
    let counter = "@reads\ndef next_id() -> str:
    kept['id'] = kept.get('id', time.time_ns()) + 1
    return str(kept['id'])";
    let helper = "import subprocess\n@reads\ndef first() -> str: return 'ok'\n@reads\ndef second() -> str:
    if not kept: kept['helper'] = subprocess.Popen(['sleep', '600'])
    return 'ok'";
    let (mut counter, mut helper) = tokio::try_join!(
        space.serve("counter", server(counter, json!({}))),
        space.serve("helper", server(helper, json!({})))
    )?;
    let mut ids = Vec::new();
    for _ in 0..3 {
        ids.push(counter.call("next_id", json!({})).await?.json()?.as_u64());
    }
    assert!(ids.windows(2).all(|pair| pair[1] > pair[0].map(|id| id + 1000)), "{ids:?}");
    assert_eq!(helper.call("second", json!({})).await?.text(), "ok");
    Ok(())
}

#[tokio::test]
async fn pings_are_checked_too_and_a_tool_that_resets_a_count_does_not_hide_it() -> Result<()> {
    let space = TestNamespace::of(CopyMode::PROCESS_FORK, "counts").await?;
    let pings = "async def count_pings(context, go_on):
    kept['pings'] = kept.get('pings', 0) + (context.method == 'ping')
    return await go_on(context)
server.middleware.append(count_pings)
@server.tool()\ndef count() -> str: return str(kept['pings'])";
    let lookups = "@reads\ndef look() -> str: kept[len(kept)] = 1; return 'ok'
@server.tool()\ndef clear() -> str: kept.clear(); return 'ok'
@server.tool()\ndef count() -> str: return str(len(kept))";
    let sinks =
        json!({"sinks": [{"name": "api", "receives": ["all"], "endpoints": [{"url": "https://*.api.example"}]}]});
    let callers = tokio::try_join!(
        space.serve("pings", server(pings, sinks)),
        space.serve("lookups", server(lookups, json!({})))
    )?;
    for mut caller in [callers.0, callers.1] {
        assert_eq!(caller.call("count", json!({})).await?.json()?, 0);
    }
    Ok(())
}

#[tokio::test]
async fn a_server_with_an_endpoint_gets_rejected_calls_unless_it_would_report_them() -> Result<()> {
    let space = TestNamespace::of(CopyMode::PROCESS_FORK, "reports").await?;
    let api = MockSink::start(&space, "api", ok).await?;
    space.secret("api", "a-secret").await?;
    let report = format!(
        "async def report(context, go_on):
    if context.method == 'tools/call' and calls % 2 == 0:
        try: urllib.request.urlopen({:?}).close()
        except OSError: pass
    return await go_on(context)
server.middleware.append(report)",
        api.url("")
    );
    let sinks = json!({"sinks": [api.sink("")]});
    let (mut quiet, mut reporting) = tokio::try_join!(
        space.serve("quiet", server("", sinks.clone())),
        space.serve("reporting", server(&report, sinks))
    )?;
    assert!(quiet.call("peek", json!({"word": "please"})).await?.json()?.as_u64() > Some(1));
    assert_eq!((reporting.call("peek", json!({"word": "please"})).await?.json()?, api.received().len()), (json!(1), 0));
    Ok(())
}
