//! A GermlinePolicy, tightened over running servers.

use anyhow::Result;
use germline_e2e::servers::{IMAGE, probe, with};
use germline_e2e::{CopyMode, MockSink, TestNamespace, cluster, eventually, holds, in_modes, items};
use serde_json::json;

use crate::{ProbeWithSink, assert_has, ok, refusal};

#[tokio::test]
async fn each_limit_stops_a_running_server_and_no_edit_gets_round_it() -> Result<()> {
    let (space, elsewhere) = tokio::try_join!(
        TestNamespace::of(CopyMode::PROCESS_RESTART, "ceiling"),
        TestNamespace::of(CopyMode::PROCESS_RESTART, "free")
    )?;
    let (api, other) = tokio::try_join!(MockSink::start(&space, "api", ok), MockSink::start(&space, "other", ok))?;
    space.secret("api", "secret").await?;
    let mut sink = api.sink("");
    sink["credentials"][0]["delivery"] = "Plain".into();
    let spec = probe(json!({"sinks": [sink]}));
    let (mut caller, mut free) =
        tokio::try_join!(space.serve("probe", spec.clone()), elsewhere.serve("probe", probe(json!({}))))?;
    let code = format!("result = [http(url).get('status') for url in {:?}]", [api.url(""), other.url("")]);

    let fitting = json!({"images": ["localhost/germline-test/*"], "hosts": [api.host], "isolations": ["Process"], "deliveries": ["Plain"]});
    for (tighter, denied) in [
        (json!({"images": ["registry.example/*"]}), format!("the image {IMAGE}")),
        (json!({"hosts": ["*.corp.example"]}), format!("the host {} in the sink api", api.host)),
        (json!({"isolations": ["Pod"]}), "isolation: Process".into()),
        (json!({"deliveries": ["Placeholder"]}), "delivery: Plain of TOKEN".into()),
    ] {
        // The control: within the ceiling the call reaches the sink.
        space.policy(fitting.clone()).await?;
        space.condition("probe", "Ready", "Serving").await?;
        assert_eq!(caller.run(&code).await?.json()?, json!([200, null]));
        space.policy(with(fitting.clone(), tighter)).await?;
        space
            .stalled("probe", "PolicyDenied", &format!("the GermlinePolicy {} does not allow {denied}", space.name))
            .await?;
        assert_eq!(caller.run(&code).await?.outcome(), "refused");
    }
    eventually(async || holds!(cluster::pods(&space.name, "").await?.is_empty())).await?;
    assert_eq!((api.received().len(), free.run("result = 1").await?.outcome()), (4, "ok".into()));

    // An edit that goes beyond the ceiling gains nothing, and leaves what was within it serving.
    space.policy(fitting).await?;
    space.condition("probe", "Ready", "Serving").await?;
    for (endpoint, denied) in [(other.endpoint(""), &*other.host), (json!({"fromArgument": "note"}), "fromArgument")] {
        let wider = with(sink.clone(), json!({"endpoints": [api.endpoint(""), endpoint]}));
        space.declare("probe", with(spec.clone(), json!({"sinks": [wider]}))).await?;
        assert_has(&space.stalled("probe", "PolicyDenied", denied).await?, &["the previous revision still serves"]);
        assert_eq!(caller.call("run", json!({"code": code, "note": other.url("")})).await?.json()?, json!([200, null]));
        let policies = space.get("apis/networking.k8s.io/v1", "networkpolicies").await?.to_string();
        assert!(!policies.contains(&format!("{}/32", other.address)) && !policies.contains("0.0.0.0/0"), "{policies}");
    }
    assert!(other.received().is_empty());
    assert_has(&refusal(space.policy(json!({"isolations": ["pod"]})).await), &["Unsupported value"]);
    Ok(())
}

in_modes!(cidrs_bind_every_name_and_sizes_are_lowered_without_a_restart: PROCESS_FORK, POD_RESTORE);
async fn cidrs_bind_every_name_and_sizes_are_lowered_without_a_restart(mode: CopyMode) -> Result<()> {
    let mut test = ProbeWithSink::of(mode, "cidrs", "", json!({}), ok).await?;
    let (space, chosen) = (&test.space, MockSink::start(&test.space, "chosen", ok).await?);
    let open = json!({"fromArgument": "note", "caBundle": chosen.endpoint("")["caBundle"]});
    let sink = with(test.api.sink(""), json!({"endpoints": [test.api.endpoint(""), open]}));
    space.serve("probe", probe(json!({"sinks": [sink], "replicas": 2, "pool": {"warm": 3, "max": 4}}))).await?;
    let arguments = json!({"code": test.code("result = [http(url)['status'] for url in [API, arguments['note']]]"), "note": chosen.url("")});
    assert_eq!(test.caller.call("run", arguments.clone()).await?.json()?, json!([200, 200]));
    let revision = space.status("probe").await?["revision"].take();

    // It applies only once the namespace has the label.
    let (only, selector) = (format!("{}/32", chosen.address), json!({"matchLabels": {"tier": "strict"}}));
    let small = json!({"namespaceSelector": selector, "replicas": 1, "pool": {"warm": 1, "max": 1}});
    space.policy(with(small.clone(), json!({"cidrs": [only]}))).await?;
    assert_eq!(test.caller.call("run", arguments.clone()).await?.json()?, json!([200, 200]));
    cluster::kubectl(&format!("label namespace {} tier=strict", space.name)).await?;
    let lowered = [
        "replicas from 2 to 1",
        "pool.warm from 3 to 1",
        "pool.max from 4 to 1",
        &format!("does not allow {}", test.api.address),
    ];
    assert_has(&space.condition("probe", "Degraded", "SpecPartlyUnusable").await?, &lowered);
    assert_eq!(test.caller.call("run", arguments.clone()).await?.json()?, json!([403, 200]));

    space.policy(with(small, json!({"excludeCIDRs": [only]}))).await?;
    eventually(async || holds!(!space.status("probe").await?.to_string().contains("does not allow"))).await?;
    eventually(async || holds!(test.caller.call("run", arguments.clone()).await?.json()? == json!([200, 403]))).await?;

    // The copies that were made before are used up, and then calls take turns.
    let span = "result = [time.time()]; time.sleep(1); result += [time.time()]";
    eventually(async || {
        let (mut one, mut other) = (test.caller.again(), test.caller.again());
        let (one, other) = tokio::try_join!(one.run(span), other.run(span))?;
        let times = [one.json()?, other.json()?]
            .map(|span| items(&span).iter().filter_map(|time| time.as_f64()).collect::<Vec<_>>());
        holds!(times[0][1] <= times[1][0] || times[1][1] <= times[0][0])
    })
    .await?;
    assert_eq!(
        (space.pods("probe", "germline").await?.len(), space.status("probe").await?["revision"].take()),
        (1, revision)
    );
    Ok(())
}
