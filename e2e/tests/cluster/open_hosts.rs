//! Hosts that the spec does not name: from an argument, or from a redirect.

use anyhow::Result;
use germline_e2e::servers::{self, IMAGE, probe, with};
use germline_e2e::{CopyMode, MockSink, Received, Reply, TestNamespace, eventually, holds, in_modes, text};
use serde_json::json;

use crate::{assert_has, ok};

fn site(request: &Received) -> Reply {
    match request.target.split_once('?').unwrap_or((&request.target, "")) {
        ("/robots.txt", _) => Reply::new("User-agent: *\nDisallow: /private\n"),
        ("/away", to) => Reply::new("").status(302).header("location", to),
        (path, _) => Reply::new(format!("the page {path}")).header("content-type", "text/plain"),
    }
}

fn targets(host: &MockSink) -> Vec<String> {
    host.received().into_iter().map(|request| request.target).collect()
}

#[tokio::test]
async fn mcp_server_fetch_reaches_the_host_of_its_argument_through_robots_txt_and_a_redirect() -> Result<()> {
    let space = TestNamespace::new("fetch").await?;
    let start = |name| MockSink::start(&space, name, site);
    let (first, second, third) = tokio::try_join!(start("first"), start("second"), start("third"))?;
    let mut spec = servers::example("fetch", IMAGE)?;
    spec["sinks"][0]["endpoints"][0]["caBundle"] = MockSink::bundle(&space, &[&first, &second, &third]).await?;
    let mut caller = space.serve("fetch", spec).await?;

    let away = format!("/away?{}", second.url("/landing"));
    let answer = caller.call("fetch", json!({"url": first.url(&away).replace("first", "FIRST")})).await?;
    assert_has(&answer.text(), &["the page /landing"]);
    assert_eq!((answer.denied().len(), &answer.meta("copies")[0]["method"]), (0, &json!("Fork")));
    assert_has(&caller.call("fetch", json!({"url": first.url("/private")})).await?.text(), &["robots.txt"]);
    assert_eq!(targets(&first), ["/robots.txt", &away, "/robots.txt"]);
    assert_eq!((targets(&second), targets(&third)), (vec!["/landing".into()], vec![]));
    Ok(())
}

in_modes!(an_argument_opens_only_its_own_host_and_only_at_public_addresses_or_in_cidrs: PROCESS_FORK, POD_RESTORE);
async fn an_argument_opens_only_its_own_host_and_only_at_public_addresses_or_in_cidrs(mode: CopyMode) -> Result<()> {
    let space = TestNamespace::of(mode, "chosen").await?;
    let (chosen, other) = (MockSink::start(&space, "chosen", site).await?, MockSink::start(&space, "other", ok).await?);
    let web = json!({"command": ["python3", "-m", "http.server", "8000"]});
    let private = format!("http://{}:8000", text(&space.plain_pod("web", web).await?["status"]["podIP"]));
    let endpoint = json!({"fromArgument": "note", "methods": ["get"], "caBundle": MockSink::bundle(&space, &[&chosen, &other]).await?});
    let spec = |endpoint| probe(json!({"sinks": [{"name": "web", "receives": ["all"], "endpoints": [endpoint]}]}));
    let mut caller = space.serve("public", spec(endpoint.clone())).await?;

    let code = format!(
        "U = arguments['note']; O = {:?}\nresult = [r.get('status') for r in [http(U), http(U, 'POST'), http(O), http(U + '/away?' + O)]]",
        other.url("")
    );
    let answer = caller.call("run", json!({"code": code, "note": chosen.url("")})).await?;
    assert_eq!(
        (answer.json()?, answer.denied()),
        (json!([200, 403, null, null]), vec!["method".into(), "host".into()])
    );
    assert!(other.received().is_empty());

    let fetch = |url: &str| json!({"code": "result = http(arguments['note'])['status']", "note": url});
    assert_eq!(caller.call("run", fetch(&private)).await?.denied(), ["address"]);
    let mut caller = space.serve("private", spec(with(endpoint, json!({"cidrs": ["10.0.0.0/8"]})))).await?;
    eventually(async || holds!(caller.call("run", fetch(&private)).await?.json()? == 200)).await?;
    for barred in ["http://10.250.0.11:10256/healthz", "https://10.96.0.1"] {
        assert_eq!(caller.call("run", fetch(barred)).await?.denied(), ["address"], "{barred}");
    }
    Ok(())
}

in_modes!(a_followed_redirect_carries_no_credential_and_never_leads_to_another_sink: PROCESS_FORK, POD_RESTORE);
async fn a_followed_redirect_carries_no_credential_and_never_leads_to_another_sink(mode: CopyMode) -> Result<()> {
    let space = TestNamespace::of(mode, "follow").await?;
    let start = |name| MockSink::start(&space, name, site);
    let (api, cdn, foreign) = tokio::try_join!(start("api"), start("cdn"), start("foreign"))?;
    space.secret("api", "a-secret").await?;
    let mut sink = api.sink("");
    sink["endpoints"][0] = with(
        api.endpoint(""),
        json!({"redirects": "Follow", "caBundle": MockSink::bundle(&space, &[&api, &cdn, &foreign]).await?}),
    );
    let idle = json!({"name": "foreign", "tools": ["count"], "receives": ["all"], "endpoints": [foreign.endpoint("")]});
    let mut caller = space.serve("probe", probe(json!({"sinks": [sink, idle]}))).await?;

    let code = format!(
        "H = {{'Authorization': os.environ['TOKEN'], 'Cookie': 'c', 'X-Data': 'd', 'Accept': 'text/plain'}}
result = [http({:?} + to, headers=H).get('body') for to in {:?}]",
        api.url("/away?"),
        [cdn.url("/file"), foreign.url("/data")]
    );
    let answer = caller.run(&code).await?;
    assert_eq!(
        (answer.json()?, answer.denied()),
        (json!(["the page /file", null]), vec!["redirect".into(), "host".into()])
    );
    assert_eq!(api.received()[0].header("authorization"), "a-secret");
    let followed = &cdn.received()[0];
    assert_eq!(
        ["authorization", "cookie", "x-data", "accept"].map(|name| followed.header(name)),
        ["", "", "", "text/plain"]
    );
    assert!(foreign.received().is_empty());
    Ok(())
}
