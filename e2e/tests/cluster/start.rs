//! What a server may have while it starts: configuration, warm-up calls, and its sink.

use anyhow::Result;
use germline_e2e::servers::{probe, with};
use germline_e2e::{CopyMode, MockSink, TestNamespace, cluster, in_modes, text, unique};
use serde_json::json;

use crate::{assert_has, ok};

#[tokio::test]
async fn the_germline_and_every_copy_see_the_same_read_only_config() -> Result<()> {
    let space = TestNamespace::new("config").await?;
    let config = json!([{"mountPath": "/etc/probe/", "configMap": {"name": "settings"}}]);
    let start = json!([{"name": "PROBE_START", "value": "at_start = Path('/etc/probe/app.toml').read_text()"}]);
    space
        .declare("absent", probe(json!({"config": [{"mountPath": "/etc/probe", "configMap": {"name": "absent"}}]})))
        .await?;
    space.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"app.toml": "a = 1"}})).await?;
    for CopyMode { isolation, method } in [CopyMode::PROCESS_FORK, CopyMode::POD_RESTORE, CopyMode::POD_RESTART] {
        let mut caller = space
            .serve(
                &method.to_lowercase(),
                probe(json!({"config": config, "env": start, "isolation": isolation, "copyMethod": method})),
            )
            .await?;
        let code = "result = [at_start, Path('/etc/probe/app.toml').read_text(), os.listdir('/etc/probe'), os.access('/etc/probe', os.W_OK)]";
        assert_eq!(caller.run(code).await?.json()?, json!(["a = 1", "a = 1", ["app.toml"], false]));
    }
    assert_has(
        &space.condition("absent", "Stalled", "CommandFailed").await?,
        &["ConfigMap of the config at /etc/probe was not found"],
    );
    Ok(())
}

in_modes!(only_copies_start_with_their_sink_and_what_they_say_reaches_only_callers: PROCESS_RESTART, POD_RESTART);
async fn only_copies_start_with_their_sink_and_what_they_say_reaches_only_callers(mode: CopyMode) -> Result<()> {
    let (space, secret) = (TestNamespace::of(mode, "needs-sink").await?, unique("secret"));
    let api = MockSink::start(&space, "api", ok).await?;
    space.secret("api", &secret).await?;
    let spec = |start: &str| {
        let sink = with(
            api.sink(""),
            json!({"credentials": [{"secretKeyRef": {"name": "api", "key": "token"}, "env": "TOKEN", "delivery": "Plain"}]}),
        );
        probe(json!({"startup": {"sink": "api"}, "sinks": [sink], "env": [{"name": "PROBE_START", "value": start}]}))
    };
    let start = format!("greeting = http({:?})['body']; TOOLS[1]['name'] = os.environ['TOKEN']", api.url("/hello"));
    space.declare("loud", spec("sys.exit(os.environ['TOKEN'])")).await?;
    let mut caller = space.serve("probe", spec(&start)).await?;
    let germline = text(&space.pods("probe", "germline").await?[0]["status"]["podIP"]);
    assert_eq!(caller.run("result = greeting").await?.json()?, "ok");
    assert!(api.received().iter().all(|request| request.from.to_string() != germline));
    assert_has(&text(&space.status("probe").await?["copyMethodReason"]), &["needs its sink to start"]);

    // Control: callers, who may hear all that a copy knows, hear both ways in which these spill the secret.
    space.condition("loud", "Stalled", "ServerExited").await?;
    assert_has(&space.caller("loud")?.run("").await?.text(), &[&secret]);
    caller.call(&secret, json!({})).await?;
    for place in
        [space.kubectl("get germlinetools,events -o json").await?, cluster::logs().await?, cluster::metrics().await?]
    {
        assert!(place.contains(&space.name) && !place.contains(&secret));
    }
    Ok(())
}

in_modes!(startup_calls_warm_the_server_with_no_data_and_reach_no_sink: PROCESS_FORK, POD_RESTORE);
async fn startup_calls_warm_the_server_with_no_data_and_reach_no_sink(mode: CopyMode) -> Result<()> {
    let space = TestNamespace::of(mode, "warm-up").await?;
    let api = MockSink::start(&space, "api", ok).await?;
    tokio::try_join!(space.secret("api", "a-secret"), space.secret("data", "private"))?;
    let look = format!("saw = json.dumps([http({:?}).get('status'), os.listdir('/mnt')])", api.url(""));
    let code = format!("{look}; vars(sys).setdefault('seen', set()).add(saw)");
    let files = json!([{"name": "data", "mountPath": "/mnt", "secret": {"secretName": "data"}}]);
    let spec = |tool, code: &str| {
        probe(
            json!({"sinks": [api.sink("")], "files": files, "startup": {"calls": [{"tool": tool, "arguments": {"code": code}}]}}),
        )
    };
    space.declare("typo", spec("rnu", "")).await?;
    space.declare("fatal", spec("run", "print('last words', file=sys.stderr, flush=True); os._exit(1)")).await?;
    let mut caller = space.serve("probe", spec("run", &code)).await?;
    assert!(api.received().is_empty());

    let answer = caller
        .run(&format!("{look}; result = [[json.loads(saw) for saw in sys.seen], json.loads(saw)[0], 'token' in saw]"))
        .await?;
    assert_eq!((answer.json()?, answer.denied().len(), api.received().len()), (json!([[[424, []]], 200, true]), 0, 1));
    assert_has(&space.condition("typo", "Stalled", "StartupCallFailed").await?, &["no tool \"rnu\""]);
    assert_has(&space.condition("fatal", "Stalled", "StartupCallFailed").await?, &["closed its", "last words"]);
    Ok(())
}
