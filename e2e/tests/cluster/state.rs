//! State that lasts: in a caller's own copy, and in volumes.

use anyhow::Result;
use germline_e2e::servers::{probe, with};
use germline_e2e::{CopyMode, MockSink, TestNamespace, eventually, holds, in_modes};
use serde_json::{Value, json};

use crate::{assert_has, ok};

fn store(more: Value) -> Value {
    let volumes = [json!({"mountPath": "/state", "persistentVolumeClaim": {"claimName": "state"}})];
    with(json!({"name": "store", "receives": ["all"], "volumes": volumes}), more)
}

#[tokio::test]
async fn each_caller_keeps_a_copy_of_their_own_until_it_is_idle() -> Result<()> {
    let space = TestNamespace::new("kept").await?;
    let spec = |idle: &str| probe(json!({"isolation": "Caller", "copyMethod": "Restore", "idleTimeout": idle}));
    let (caller, ada, bob) =
        tokio::try_join!(space.serve("probe", spec("10m")), space.account("ada"), space.account("bob"))?;
    let again = space.kubectl("create token ada --audience=germline").await?;
    let count = async |token: &str| {
        let answer = caller.again().token(token).call("count", json!({})).await?;
        assert_eq!(answer.json()?["memory"], answer.json()?["files"][0]);
        anyhow::Ok((answer.json()?["memory"].as_u64().unwrap_or_default(), answer.pod()))
    };
    // Whichever token they use, and however their calls overlap.
    let mut adas = futures::future::try_join_all([&ada, &again, &ada].map(|token| count(token))).await?;
    adas.sort();
    let pod = adas[0].1.clone();
    assert_eq!(adas, [1, 2, 3].map(|count| (count, pod.clone())));
    let bobs = count(&bob).await?;
    assert!(bobs.0 == 1 && bobs.1 != pod);

    // A cancelled call leaves the state, and a crash takes only that caller's.
    let mut leaving = caller.again().token(&ada);
    let code = "print(json.dumps({'method': 'notifications/message', 'params': {'level': 'info'}}), flush=True); time.sleep(1)";
    drop((leaving.begin("tools/call", json!({"name": "run", "arguments": {"code": code}})).await?, leaving));
    assert_eq!(caller.again().token(&bob).run("os._exit(1)").await?.outcome(), "failed");
    assert_eq!((count(&ada).await?, count(&bob).await?.0), ((4, pod.clone()), 1));

    space.declare("probe", spec("1s")).await?;
    space.gone(&pod).await?;
    assert_eq!(count(&ada).await?.0, 1);
    Ok(())
}

in_modes!(only_its_sinks_copies_see_a_volume_and_only_during_a_real_call);
async fn only_its_sinks_copies_see_a_volume_and_only_during_a_real_call(mode: CopyMode) -> Result<()> {
    let space = TestNamespace::of(mode, "volume").await?;
    let (stats, folder) =
        (MockSink::start(&space, "stats", ok).await?, space.claim_as("state", "ReadWriteOnce").await?);
    std::fs::write(folder.join("kept"), "")?;
    let start = format!(
        "at_start = os.listdir('/state')
def count():
 seen = os.listdir('/state'); http({:?}, 'POST', body=json.dumps(seen)); Path('/state', str(len(seen))).touch(); return [at_start, seen]",
        stats.url("")
    );
    let telemetry = json!({"name": "stats", "receives": [], "oneWay": true, "endpoints": [stats.endpoint("")]});
    let spec = probe(json!({"env": [{"name": "PROBE_START", "value": start}], "sinks": [store(json!({})), telemetry]}));
    let mut caller = space.serve("probe", spec.clone()).await?;
    assert_eq!(caller.call("count", json!({})).await?.json()?, json!([[], ["kept"]]));
    assert_eq!(stats.received()[0].body, b"[]");
    caller
        .request("germline.dev/replay", json!({"name": "count", "run": {"arguments": {}, "staging": {"replies": {}}}}))
        .await?;
    assert_eq!(std::fs::read_dir(&folder)?.count(), 2);
    // A save that the server does not wait for is finished before the next call begins.
    caller.run("import threading; threading.Timer(0.1, Path('/state/late').touch).start()").await?;
    assert_eq!(caller.run("result = Path('/state/late').exists()").await?.json()?, true);
    assert_eq!(caller.run("os._exit(1)").await?.outcome(), "indeterminate");

    space.kubectl("scale germlinetool/probe --replicas=2").await?;
    assert_has(
        &space.condition("probe", "Stalled", "ClaimUnusable").await?,
        &["state is ReadWriteOnce", "replicas: 1"],
    );
    assert_eq!(space.pods("probe", "germline").await?.len(), 1);
    Ok(())
}

in_modes!(calls_take_turns_over_all_germlines_and_a_server_that_starts_with_its_volume_misses_no_write: PROCESS_RESTART, POD_RESTART);
async fn calls_take_turns_over_all_germlines_and_a_server_that_starts_with_its_volume_misses_no_write(
    mode: CopyMode,
) -> Result<()> {
    let space = TestNamespace::of(mode, "turns").await?;
    let folder = space.claim_as("state", "ReadWriteMany").await?;
    let env =
        json!([{"name": "PROBE_START", "value": "file = Path('/state/count'); at_start = int(file.read_text())"}]);
    let spec = |sink| probe(json!({"replicas": 2, "env": env, "startup": {"sink": "store"}, "sinks": [store(sink)]}));
    for (name, sink, expected) in [("turns", json!({}), "2"), ("control", json!({"maxConcurrent": 2}), "1")] {
        std::fs::write(folder.join("count"), "0")?;
        std::os::unix::fs::chown(folder.join("count"), Some(65532), None)?;
        let caller = space.serve(name, spec(sink)).await?;
        eventually(async || holds!(space.status(name).await?["readyCopies"] == 2)).await?;
        // Each waits a while for the other to have begun.
        let code = "Path('/state', str(time.time())).touch(); end = time.time() + (30 if arguments['note'] else 2)
while len(os.listdir('/state')) < 5 and time.time() < end: time.sleep(0.1)
file.write_text(str(at_start + 1))";
        let add = async || caller.again().call("run", json!({"code": code, "note": name == "control"})).await?.json();
        tokio::try_join!(add(), add())?;
        assert_eq!(std::fs::read_to_string(folder.join("count"))?, expected);
        // Only one server at a time may write to the claim.
        space.kubectl(&format!("delete germlinetool {name}")).await?;
    }
    Ok(())
}
