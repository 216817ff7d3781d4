//! One installation with low limits, two watched namespaces and traces.

use anyhow::{Context, Result};
use germline_e2e::cluster::{self, SYSTEM, kubectl};
use germline_e2e::install::settled;
use germline_e2e::servers::probe;
use germline_e2e::{Daemon, MockSink, Reply, TestClient, TestNamespace, eventually, holds, text, unique};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::{helm, installation};

#[tokio::test]
async fn the_charts_values_for_limits_namespaces_and_traces_work_together() -> Result<()> {
    let (loud, quiet, unwatched) =
        tokio::try_join!(TestNamespace::new("loud"), TestNamespace::new("quiet"), TestNamespace::new("unwatched"))?;
    let (api, collector) = (
        MockSink::start(&quiet, "api", |request| Reply::new(vec![b'x'; request.target[1..].parse().unwrap_or(2)]))
            .await?,
        MockSink::start(&quiet, "otlp", |_| Reply::new("")).await?,
    );
    let cas = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": quiet.name}, "data": {"ca.crt": collector.ca}});
    cluster::run("kubectl", &["create", "-n", SYSTEM, "-f", "-"], &cas.to_string()).await?;
    let install = installation().await?.1;
    let values = [
        format!("watchNamespaces={{{},{}}}", loud.name, quiet.name),
        format!(
            "gateway.tracing.endpoint={}/,gateway.tracing.ratio=0,egress.caBundle.configMapName={}",
            collector.url(""),
            quiet.name
        ),
        "node.podBudget=4,node.broker.queueLength=1,node.broker.namespaceQueueLength=1,gateway.callsPerSecond=10"
            .into(),
        "egress.maxSentMiB=1,egress.maxReceivedMiB=1,node.criSocket=/run/containerd/containerd.sock".into(),
    ];
    unwatched.serve("probe", probe(json!({}))).await?;
    helm(&format!("{install} --set {}", values.join(" --set "))).await?;
    settled().await?;

    unwatched.declare("later", probe(json!({}))).await?;
    namespaces_share_the_budget(&loud, &quiet, &api).await?;
    a_namespace_has_so_many_places_to_wait_in(&loud).await?;
    a_copy_sends_and_receives_no_more_than_the_caps(&quiet, &api).await?;
    a_trace_runs_from_the_caller_to_the_copy_and_holds_no_data(&quiet, &api, &collector).await?;
    each_caller_has_a_rate(&quiet).await?;
    assert_eq!(unwatched.kubectl("get pods,networkpolicies,configmaps -l germline.dev/server -o name").await?, "");
    assert_eq!(unwatched.status("probe").await?["conditions"][0]["reason"], "NotWatched");
    let may_create = async |space: &TestNamespace| {
        space
            .kubectl(&format!("auth can-i create pods --as=system:serviceaccount:{SYSTEM}:germline-controller"))
            .await
            .is_ok()
    };
    assert_eq!([may_create(&quiet).await, may_create(&unwatched).await], [true, false]);

    drop((loud, quiet, unwatched));
    kubectl(&format!("delete -n {SYSTEM} configmap/{}", text(&cas["metadata"]["name"]))).await?;
    helm(&install).await?;
    settled().await
}

const AUTH: &str = "{'Authorization': os.environ['TOKEN']}";

async fn namespaces_share_the_budget(loud: &TestNamespace, quiet: &TestNamespace, api: &MockSink) -> Result<()> {
    loud.serve("probe", probe(json!({"pool": {"warm": 10}}))).await?;
    loud.warm_within("probe", 4..=4).await?;
    assert!(loud.condition("probe", "Degraded", "SpecPartlyUnusable").await?.contains("lowers pool.warm to 4"));
    quiet.secret("api", "a-secret").await?;
    quiet.serve("probe", probe(json!({"pool": {"warm": 3}, "sinks": [api.sink("")]}))).await?;
    tokio::try_join!(loud.warm_within("probe", 2..=2), quiet.warm_within("probe", 2..=2))?;

    let mut idle = loud.serve("idle", probe(json!({"pool": {"warm": 0}}))).await?;
    assert_eq!(idle.run("result = 1").await?.json()?, 1);

    // Each pool needs one pod, so the fifth finds none.
    for name in ["second", "third"] {
        loud.serve(name, probe(json!({}))).await?;
    }
    loud.declare("fourth", probe(json!({}))).await?;
    loud.stalled("fourth", "NodeFull", "node.podBudget").await?;
    let refused = loud.caller("fourth")?.run("").await?.text();
    assert!(refused.contains("NodeFull"), "{refused}");
    // It has never had a copy, and still lists its tools.
    assert!(!eventually(async || loud.caller("fourth")?.tools().await).await?.is_empty());

    // An edit needs no room, and takes none from the others.
    let pod = async |server| anyhow::Ok(cluster::name(&loud.pods(server, "copy").await?[0]));
    let bystander = pod("third").await?;
    let mut edited = loud.serve("second", probe(json!({"env": [{"name": "EDITED", "value": "1"}]}))).await?;
    // The second call shows that its place did not go to the waiting server when the first had spent its pod.
    for _ in 0..2 {
        assert_eq!(edited.run("result = os.environ['EDITED']").await?.json()?, "1");
    }
    // Nor does a server that was idle.
    let refused = idle.run("").await?;
    assert!(refused.outcome() == "refused" && refused.text().contains("node.podBudget"), "{refused:?}");
    assert_eq!(pod("third").await?, bystander);

    // Another namespace's claim does take a running server's pod.
    quiet.serve("more", probe(json!({}))).await?;
    loud.stalled("third", "NodeFull", "node.podBudget").await?;
    let refused = loud.caller("third")?.run("").await?;
    assert!(refused.outcome() == "refused" && refused.text().contains("NodeFull"), "{refused:?}");
    assert!(!loud.caller("third")?.tools().await?.is_empty());
    quiet.kubectl("delete germlinetool more").await?;
    loud.kubectl("delete germlinetools --all").await?;
    quiet.warm("probe", 3).await
}

async fn a_namespace_has_so_many_places_to_wait_in(space: &TestNamespace) -> Result<()> {
    let narrow = probe(json!({"isolation": "Process", "pool": {"warm": 1, "max": 1}}));
    let (first, second) = tokio::try_join!(space.serve("first", narrow.clone()), space.serve("second", narrow))?;
    let token = space.account("queued").await?;
    let second = second.token(&token);
    eventually(async || second.again().tools().await).await?;
    let call = async |caller: &TestClient| caller.again().run("time.sleep(50)").await;
    let calls = [&first, &first, &second, &second].map(|caller| Box::pin(call(caller)));
    let refused = futures::future::select_all(calls).await.0?.text();
    assert!(refused.contains("namespace's queue of 1 calls"), "{refused}");
    space.kubectl("delete germlinetools --all").await.map(drop)
}

async fn a_copy_sends_and_receives_no_more_than_the_caps(space: &TestNamespace, api: &MockSink) -> Result<()> {
    let chunked = |chunks| {
        format!("result = http({:?}, 'POST', {AUTH}, iter([bytes(1 << 16)] * {chunks})).get('status')", api.url(""))
    };
    assert_eq!(space.caller("probe")?.run(&chunked(15)).await?.json()?, 200);
    assert_eq!(space.caller("probe")?.run(&chunked(64)).await?.denied(), ["size"]);
    assert!(api.received().iter().all(|request| request.body.len() <= 1 << 20));

    let fetch = |bytes| format!("result = len(http({:?})['body'])", api.url(&format!("/{bytes}")));
    assert_eq!(space.caller("probe")?.run(&fetch(1 << 20)).await?.json()?, 1 << 20);
    let cut_off = space.caller("probe")?.run(&fetch(2 << 20)).await?;
    assert!(cut_off.denied() == ["received"] && cut_off.text().contains("IncompleteRead"), "{cut_off:?}");
    assert_eq!(cut_off.outcome(), "indeterminate");
    let host = format!("stream.{}.example", space.name);
    let listener = tokio::net::TcpListener::bind(Daemon::address(&host, 219, 7000).await?).await?;
    tokio::spawn(async move { listener.accept().await?.0.write_all(&[0; 2 << 20]).await });
    let sink = json!({"name": "stream", "receives": ["all"], "endpoints": [{"url": format!("tcp://{host}:7000")}]});
    let code = format!("result = len(socket.create_connection(({host:?}, 7000)).makefile('rb').read())");
    let cut_off = space.serve("stream", probe(json!({"sinks": [sink]}))).await?.run(&code).await?;
    assert!(cut_off.denied() == ["received"] && cut_off.outcome() != "ok", "{cut_off:?}");
    assert!(germline_e2e::text(&cut_off.0["content"][0]["text"]).parse::<u64>()? <= 1 << 20);
    Ok(())
}

async fn a_trace_runs_from_the_caller_to_the_copy_and_holds_no_data(
    space: &TestNamespace,
    api: &MockSink,
    collector: &MockSink,
) -> Result<()> {
    let (trace, parent, canary) = ("ab".repeat(16), "cd".repeat(8), unique("canary"));
    let code = format!(
        "http({:?}, 'POST', {AUTH}, '{canary}'); connects('{canary}.example', 443); result = '{canary}'",
        api.url("")
    );
    let mut caller = space
        .caller("probe")?
        .token(&space.account("traced").await?)
        .with("traceparent", &format!("00-{trace}-{parent}-01"));
    let answer = eventually(async || caller.run(&code).await).await?;
    let spans: Vec<Span> = eventually(async || {
        let request =
            collector.received().pop().filter(|request| request.target == "/v1/traces").context("no export")?;
        let resource =
            ExportTraceServiceRequest::decode(&request.body[..])?.resource_spans.pop().context("no spans")?;
        Ok(resource.scope_spans.into_iter().flat_map(|scope| scope.spans).collect())
    })
    .await?;
    let [queue, copy, call] = &spans[..] else { panic!("{spans:#?}") };
    assert_eq!([&queue.name, &copy.name, &call.name], ["queue", "copy api", "tools/call run"]);
    assert!(
        spans
            .iter()
            .all(|span| hex::encode(&span.trace_id) == trace && span.start_time_unix_nano <= span.end_time_unix_nano)
    );
    assert_eq!(
        [hex::encode(&call.parent_span_id), hex::encode(&copy.parent_span_id)],
        [parent, hex::encode(&call.span_id)]
    );
    assert!(format!("{copy:?}").contains(&answer.pod()) && answer.text().contains(&canary));
    assert!(collector.received().iter().all(|request| !request.bytes().contains(&canary)));
    assert!(api.received().iter().all(|request| !request.bytes().contains(&trace)));
    Ok(())
}

async fn each_caller_has_a_rate(space: &TestNamespace) -> Result<()> {
    let (mut other, call) = (space.caller("probe")?.token(&space.account("other").await?), json!({"name": "unknown"}));
    eventually(async || other.tools().await).await?;
    // The rate is the account's, whichever users it acts for.
    space
        .kubectl("create rolebinding acts --clusterrole=germline-impersonator --serviceaccount=kube-system:e2e-caller")
        .await?;
    space.kubectl("create rolebinding users --clusterrole=germline-invoker --group=system:authenticated").await?;
    let mut flood = space.caller("probe")?;
    let refused = eventually(async || {
        for number in 0..100 {
            let events = flood
                .again()
                .with("germline-user", &(number % 20).to_string())
                .begin("tools/call", call.clone())
                .await?;
            if events.status == 429 {
                return holds!(events.headers["retry-after"] == "1").and(events.all().await);
            }
        }
        anyhow::bail!("no call was refused")
    })
    .await?;
    assert!(
        text(&refused[0]["error"]["message"]).contains("10 calls a second")
            && refused[0]["error"]["data"]["germline.dev/receipt"].is_string()
    );
    assert_eq!(other.run("result = 1").await?.json()?, 1);
    eventually(async || flood.run("result = 1").await?.json()).await.map(drop)
}
