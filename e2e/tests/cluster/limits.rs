//! The caps on a copy, quotas, and evictions.

use anyhow::Result;
use germline_e2e::cluster::{self, name};
use germline_e2e::servers::probe;
use germline_e2e::{CopyMode, Reply, TestNamespace, eventually, holds, in_modes, node};
use serde_json::json;

use crate::{ProbeWithSink, assert_has, ok};

#[tokio::test]
async fn a_copy_that_passes_a_cap_is_told_which() -> Result<()> {
    let mut test = ProbeWithSink::start("caps", "", json!({}), ok).await?;
    let huge = test.run("result = http(API, 'POST', {**AUTH, 'Content-Length': str(5 << 30)}, b'x')").await?;
    assert_has(&huge.text(), &["403", "egress.maxSentMiB"]);
    assert_eq!((huge.denied(), test.api.received().len()), (vec!["size".into()], 0));

    let many = format!(
        "held = [socket.create_connection(({:?}, 443)) for _ in range(66)]; result = len(held[-1].recv(1))",
        test.api.host
    );
    let many = test.run(&many).await?;
    assert_eq!((&*many.outcome(), many.denied()), ("failed", vec!["connections".into()]));

    let flood =
        |stream| format!("try:\n while True: os.write({stream}, b'x' * (1 << 20) + b'\\n')\nfinally: os._exit(1)");
    assert_has(&test.run(&flood(2)).await?.text(), &["closed it after 256 MiB"]);
    assert_has(&test.run(&flood(1)).await?.text(), &["more than 256 MiB to stdout"]);
    assert_has(&test.run("open('/tmp/big', 'wb').write(bytes(513 << 20))").await?.text(), &["No space left"]);

    test.space.warm("probe", 1).await?;
    let cgroups = node::process(&test.space.pods("probe", "copy").await?[0], "python3")?.read("cgroup");
    let own = cgroups.lines().find_map(|line| Some(format!("pids{}", line.split_once(":pids:")?.1)));
    let folder = own.or_else(|| Some(cgroups.trim().strip_prefix("0::")?.into())).unwrap_or_default();
    assert_eq!(std::fs::read_to_string(format!("/sys/fs/cgroup/{folder}/pids.max"))?, "4096\n");
    Ok(())
}

in_modes!(an_evicted_pod_finishes_its_call_and_then_goes: PROCESS_FORK, POD_RESTORE);
async fn an_evicted_pod_finishes_its_call_and_then_goes(mode: CopyMode) -> Result<()> {
    let mut test = ProbeWithSink::of(mode, "evicted", "", json!({"timeout": "10m"}), ok).await?;
    let code = test.code("http(API); time.sleep(6); result = http(API)['status']");
    let evict = async {
        eventually(async || holds!(!test.api.received().is_empty())).await?;
        test.space.kubectl("delete pod -l germline.dev/role=copy --wait=false").await
    };
    let (answer, _) = tokio::try_join!(test.caller.run(&code), evict)?;
    assert_eq!(answer.json()?, 200);
    // Long before its grace period, which is the timeout, is over.
    test.space.gone(&answer.pod()).await
}

#[tokio::test]
async fn a_quota_shows_in_status_refuses_calls_and_leaves_no_failing_pods() -> Result<()> {
    let space = TestNamespace::new("quota").await?;
    let quota = async |pods: &str| {
        space.apply(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "pods"}, "spec": {"hard": {"pods": pods}}})).await?;
        eventually(async || holds!(space.get("api/v1", "resourcequotas/pods").await?["status"]["hard"]["pods"] == pods))
            .await
    };
    quota("1").await?;
    space.declare("probe", probe(json!({}))).await?;
    space.stalled("probe", "WriteRefused", "exceeded quota").await?;
    let pods = async || anyhow::Ok(cluster::pods(&space.name, "").await?.iter().map(name).collect::<Vec<_>>());
    let before = pods().await?;
    eventually(async || {
        let answer = space.caller("probe")?.run("").await?;
        holds!(answer.outcome() == "refused" && answer.text().contains("exceeded quota"), "{answer:?}")
    })
    .await?;
    assert_eq!(before.len(), 1);
    germline_e2e::consistently(std::time::Duration::from_secs(4), async || holds!(pods().await? == before)).await?;

    quota("3").await?;
    space.condition("probe", "Ready", "Serving").await?;
    assert_eq!(eventually(async || space.caller("probe")?.run("result = 1").await?.json()).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_namespace_is_served_while_anothers_sink_stalls_and_its_queue_is_full() -> Result<()> {
    let stall = |_: &germline_e2e::Received| Reply::stream(futures::stream::pending());
    let (stuck, mut other) = tokio::try_join!(
        ProbeWithSink::of(CopyMode::PROCESS_FORK, "stalled", "", json!({"pool": {"warm": 1, "max": 1}}), stall),
        ProbeWithSink::of(CopyMode::PROCESS_FORK, "neighbour", "", json!({}), ok),
    )?;
    let code = stuck.code("urllib.request.urlopen(API).read()");
    let flood = (0..70).map(|_| Box::pin(async { stuck.caller.again().run(&code).await }));
    let (refused, _, _waiting) = futures::future::select_all(flood).await;
    assert_has(&refused?.text(), &["64 calls already wait"]);
    assert_eq!(other.run("result = http(API)['body']").await?.json()?, "ok");
    Ok(())
}

#[tokio::test]
async fn callers_who_do_not_read_hold_up_no_other_namespace_and_lose_their_calls() -> Result<()> {
    let (loud, mut other) = tokio::try_join!(
        ProbeWithSink::of(CopyMode::PROCESS_FORK, "unread", "", json!({"timeout": "2m", "pool": {"warm": 4}}), ok),
        ProbeWithSink::of(CopyMode::PROCESS_FORK, "bystander", "", json!({}), ok),
    )?;
    // It logs until a write has been stuck for a while, and tells the sink of that.
    let flood = loud.code(
        "import select
line = json.dumps({'jsonrpc': '2.0', 'method': 'notifications/message', 'params': {'level': 'error', 'data': 'x' * 4000}})
while select.select([], [1], [], 5)[1]: os.write(1, line.encode() + b'\\n')
http(API)",
    );
    let call = json!({"name": "run", "arguments": {"code": flood}});
    let begin = async |_| loud.caller.again().begin("tools/call", call.clone()).await;
    let mut unread = futures::future::try_join_all((0..4).map(begin)).await?;
    eventually(async || holds!(loud.api.received().len() == 4)).await?;

    assert_eq!(other.run("result = http(API)['body']").await?.json()?, "ok");
    // That did not have to wait until they were cut off.
    let read_late = unread.remove(0).all().await?;
    assert_eq!(read_late.last().map(|last| &last["result"]["isError"]), Some(&json!(false)));
    eventually(async || holds!(loud.space.status("probe").await?["pools"][0]["busy"] == 0)).await?;
    assert!(unread.remove(0).all().await.is_err());
    Ok(())
}
