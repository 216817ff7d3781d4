//! What a call and its copies may still finish: after the answer, through an edit, and beside a greedy caller.

use anyhow::Result;
use germline_e2e::servers::{probe, with};
use germline_e2e::{CopyMode, MockSink, Reply, TestNamespace, eventually, holds, in_modes, items, node, unique};
use serde_json::{Value, json};

use crate::{ProbeWithSink, ok};

fn saving(start: &str, more: Value) -> Value {
    let volumes = [json!({"mountPath": "/state", "persistentVolumeClaim": {"claimName": "state"}})];
    let sinks = [json!({"name": "store", "receives": ["all"], "volumes": volumes})];
    with(probe(json!({"sinks": sinks, "env": [{"name": "PROBE_START", "value": start}]})), more)
}

in_modes!(a_copy_with_a_volume_finishes_a_late_save_and_a_rewrite_at_exit: PROCESS_FORK, POD_RESTORE);
async fn a_copy_with_a_volume_finishes_a_late_save_and_a_rewrite_at_exit(mode: CopyMode) -> Result<()> {
    let space = TestNamespace::of(mode, "saves").await?;
    space.claim_as("state", "ReadWriteOnce").await?;
    let mut caller = space.serve("probe", saving("", json!({"timeout": "8s"}))).await?;
    let late = "import atexit, threading
threading.Timer(1.2, Path('/state/late').write_text, ['saved']).start()
def rewrite():
    with open('/state/whole', 'w') as file: print('logged', flush=True); time.sleep(1.5); file.write('rewritten')
atexit.register(rewrite)";
    caller.run(late).await?.json()?;
    let read = "result = [Path('/state', name).read_text() for name in ['late', 'whole']]";
    assert_eq!(caller.run(read).await?.json()?, json!(["saved", "rewritten"]));

    if mode == CopyMode::PROCESS_FORK {
        let kills = async || space.kubectl("get events --field-selector reason=CopyKilled --output name").await;
        assert_eq!(kills().await?, "");
        caller.run("import threading; threading.Thread(target=threading.Event().wait).start()").await?.json()?;
        eventually(async || holds!(!kills().await?.is_empty())).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_server_that_stays_gets_sigterm_and_a_kept_copy_saves_when_it_expires() -> Result<()> {
    let space = TestNamespace::new("stays").await?;
    let folder = space.claim_as("state", "ReadWriteOnce").await?;
    let start = "import signal, threading
notes = []
def save(*_):
    if notes: Path('/state/notes').write_text(' '.join(notes))
    os._exit(0)
signal.signal(signal.SIGTERM, save); threading.Thread(target=threading.Event().wait).start()";
    let mut caller = space.serve("probe", saving(start, json!({"isolation": "Caller", "idleTimeout": "3s"}))).await?;
    let first = caller.run("notes.append('kept')").await?;
    assert!(first.meta("warnings").is_null());
    eventually(async || holds!(std::fs::read_to_string(folder.join("notes"))? == "kept")).await?;

    let next = caller.run("result = notes").await?;
    assert_eq!((next.json()?, items(next.meta("warnings")).len(), items(&next.0["content"]).len()), (json!([]), 1, 2));
    Ok(())
}

in_modes!(a_request_soon_after_the_answer_arrives_and_a_late_one_does_not: PROCESS_FORK, POD_RESTORE);
async fn a_request_soon_after_the_answer_arrives_and_a_late_one_does_not(mode: CopyMode) -> Result<()> {
    let mut test = ProbeWithSink::of(mode, "grace", "", json!({}), ok).await?;
    let code = "import threading
for path, delay in [('/soon', 0.05), ('/late', 10)]: threading.Timer(delay, http, [API + path, 'POST', AUTH, 'saved']).start()";
    test.run(code).await?.json()?;
    test.space.warm("probe", 1).await?;
    assert_eq!(Vec::from_iter(test.api.received().iter().map(|request| &request.target)), ["/soon"]);
    Ok(())
}

in_modes!(a_running_call_keeps_its_network_when_its_endpoint_moves_and_when_its_server_is_deleted: PROCESS_FORK, POD_RESTORE);
async fn a_running_call_keeps_its_network_when_its_endpoint_moves_and_when_its_server_is_deleted(
    mode: CopyMode,
) -> Result<()> {
    let space = TestNamespace::of(mode, "moves").await?;
    let (old, new) = tokio::try_join!(MockSink::start(&space, "old", ok), MockSink::start(&space, "new", ok))?;
    let spec = |host: &MockSink| {
        probe(json!({"sinks": [{"name": "api", "receives": ["all"], "endpoints": [host.endpoint("")]}]}))
    };
    let default_deny = json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "default-deny"},
        "spec": {"podSelector": {}, "policyTypes": ["Egress"]},
    });
    space.apply(default_deny).await?;
    space.serve("probe", spec(&old)).await?;
    for (host, is_deleted) in [(&old, false), (&new, true)] {
        let (name, mut caller) = (unique("m"), space.caller("probe")?);
        let code = format!("{}\nresult = http({:?}).get('body')", node::wait_as(&name), host.url(""));
        let disturb = async {
            let copy = eventually(async || node::named(&name)).await?;
            if is_deleted {
                space.kubectl("delete germlinetool probe").await?;
                eventually(async || holds!(space.caller("probe")?.tools().await.is_err())).await?;
            } else {
                space.serve("probe", spec(&new)).await?;
            }
            // The policies' enforcer and the garbage collector get their time.
            tokio::time::sleep(std::time::Duration::from_secs(3)).await;
            anyhow::Ok(std::fs::write(copy.0.join("root/tmp/go"), "")?)
        };
        assert_eq!(tokio::try_join!(caller.run(&code), disturb)?.0.json()?, "ok");
        eventually(async || {
            let policies = space.kubectl("get networkpolicies --output json").await?;
            holds!(!policies.contains(&format!("{}/32", host.address)))
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_reply_that_is_too_large_to_replay_is_never_ok() -> Result<()> {
    let space = TestNamespace::of(CopyMode::PROCESS_FORK, "replay").await?;
    let source =
        MockSink::start(&space, "source", |request| Reply::new(vec![b'x'; request.target[1..].parse().unwrap_or(0)]))
            .await?;
    let sink = json!({"name": "source", "receives": ["arguments/code"], "endpoints": [with(source.endpoint(""), json!({"methods": ["GET"]}))]});
    let mut caller = space.serve("probe", probe(json!({"sinks": [sink]}))).await?;
    for (size, outcome) in [(1 << 20, "ok"), (33 << 20, "indeterminate")] {
        let code = format!(
            "try: result = len(http({:?})['body'])\nexcept Exception: result = 0",
            source.url(&format!("/{size}"))
        );
        let answer = caller.call("run", json!({"code": code, "note": "private"})).await?;
        assert_eq!((&*answer.outcome(), answer.0["isError"] == true), (outcome, outcome != "ok"));
    }
    Ok(())
}
