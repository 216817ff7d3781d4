//! Requests to a sink.

use std::sync::Arc;

use anyhow::{Result, ensure};
use futures::StreamExt;
use germline_e2e::{CopyMode, MockSink, Reply, TestNamespace, eventually, holds, in_modes, servers, text};
use serde_json::json;
use tokio::sync::Notify;

use crate::{ProbeWithSink, assert_has, ok};

in_modes!(a_request_arrives_from_the_copys_pod_and_only_within_the_endpoint: PROCESS_FORK, POD_RESTORE);
async fn a_request_arrives_from_the_copys_pod_and_only_within_the_endpoint(mode: CopyMode) -> Result<()> {
    let mut test = ProbeWithSink::of(mode, "requests", "/v1/", json!({}), ok).await?;
    let pod = test.space.running(&germline_e2e::cluster::name(&test.space.pods("probe", "copy").await?[0])).await?;
    let code = "import http.client as h, ssl
def raw(path, host, sni=API[8:]):
    c = h.HTTPSConnection(sni, context=ssl._create_unverified_context())
    c._create_connection = lambda *_: socket.create_connection((API[8:], 443))
    c.request('GET', path, headers={'Host': host})
    return c.getresponse().status
host = API[8:]
result = [http(API + '/v1/a?b=c', 'PUT', {**AUTH, 'X-Mine': 'kept'}, 'body')['status'], raw('/v1', host.upper() + '.:443'),
          raw('/admin', host), raw('/v1/%2e%2e/admin', host), raw('/v1', 'evil.example'), raw('/v1', host, 'evil.example'),
          raw('/v1', 'evil.example', 'evil.example'), raw('https://evil.example/v1', host),
          http('http://' + host + ':443/v1')['status'], http(API + '/v1/ws', headers={'Upgrade': 'TLS/1.3'})['status']]";
    let answer = test.run(code).await?;
    assert_eq!(answer.json()?, json!([200, 200, 403, 403, 403, 403, 403, 403, 403, 403]));
    let denied = json!({"sink": "api", "method": "GET", "host": test.api.host, "path": "/admin", "reason": "path"});
    assert_eq!(answer.meta("denied")[0], denied);
    assert_eq!(answer.denied(), ["path", "path", "mismatch", "mismatch", "host", "host", "tunnel"]);

    let received = test.api.received();
    assert_eq!(received.len(), 2);
    let first = &received[0];
    assert_eq!(
        (&*first.method, &*first.target, first.header("x-mine"), &*first.body),
        ("PUT", "/v1/a?b=c", "kept", &b"body"[..])
    );
    assert_eq!(first.from.to_string(), text(&pod["status"]["podIP"]));
    assert_eq!(received[1].headers.get_all("host").iter().collect::<Vec<_>>(), [&test.api.host]);
    Ok(())
}

#[tokio::test]
async fn bodies_are_streamed_both_ways() -> Result<()> {
    let space = TestNamespace::new("streams").await?;
    let release = Arc::new(Notify::new());
    let shared = release.clone();
    let api = MockSink::start(&space, "api", move |request| match &*request.target {
        "/events" => {
            let release = shared.clone();
            let second = futures::stream::once(async move { release.notified().await }).map(|()| "second\n".into());
            Reply::stream(futures::stream::iter(["first\n".into()]).chain(second))
        }
        "/release" => (shared.notify_one(), Reply::new("")).1,
        _ => Reply::new(request.body.clone()),
    })
    .await?;
    space.secret("api", "a-secret").await?;
    let mut caller = space.serve("probe", servers::probe(json!({"sinks": [api.sink("")]}))).await?;

    // The second event is sent only after the copy has read the first.
    let code = format!(
        "API = {:?}
events = urllib.request.urlopen(API + '/events')
result = [events.readline().decode(), http(API + '/release')['status'], events.readline().decode()]
big = 'z' * 20_000_000
result.append(http(API + '/echo', 'POST', {{'Authorization': os.environ['TOKEN']}}, big)['body'] == big)",
        api.url("")
    );
    assert_eq!(caller.run(&code).await?.json()?, json!(["first\n", 200, "second\n", true]));

    // The upload's start arrives while its end has not been written.
    let code = format!(
        "def body():\n yield b'begun'\n time.sleep(50)\nhttp({:?}, 'POST', {{'Authorization': os.environ['TOKEN']}}, body())",
        api.url("/upload")
    );
    let begun = async || holds!(api.received().iter().any(|request| request.body == b"begun"), "nothing has arrived");
    tokio::select! {
        ended = caller.run(&code) => panic!("the call ended first: {ended:?}"),
        arrived = eventually(begun) => arrived,
    }
}

in_modes!(a_sink_with_an_untrusted_certificate_gets_nothing: PROCESS_FORK, POD_RESTORE);
async fn a_sink_with_an_untrusted_certificate_gets_nothing(mode: CopyMode) -> Result<()> {
    let space = TestNamespace::of(mode, "untrusted").await?;
    let api = MockSink::start(&space, "api", ok).await?;
    let sink = json!({"name": "api", "receives": ["all"], "endpoints": [{"url": api.url("")}]});
    let start = json!([{"name": "PROBE_START", "value": format!("http({:?}); os._exit(1)", api.url(""))}]);
    let downloading = json!({"env": start, "startup": {"endpoints": sink["endpoints"]}});
    space.declare("downloading", servers::probe(downloading)).await?;
    let answer = space
        .serve("probe", servers::probe(json!({"sinks": [sink]})))
        .await?
        .run(&format!("result = http({:?})", api.url("")))
        .await?;
    assert_eq!((&answer.json()?["status"], answer.denied()), (&json!(502), vec!["certificate".into()]));
    space.stalled("downloading", "ServerExited", "give the endpoint a caBundle").await?;
    assert!(api.received().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_host_that_moves_is_followed_by_the_policy_and_the_broker() -> Result<()> {
    let mut test = ProbeWithSink::start("moves", "", json!({}), ok).await?;
    test.api.move_to_a_new_address().await?;
    eventually(async || {
        let policy = test.space.get("apis/networking.k8s.io/v1", "networkpolicies/germline-probe.api").await?;
        ensure!(policy["spec"]["egress"].to_string().contains(&format!("{}/32", test.api.address)));
        test.run("http(API)").await?;
        holds!(test.api.received().last().is_some_and(|request| request.to == test.api.address))
    })
    .await
}

#[tokio::test]
async fn a_service_becomes_its_selectors_and_target_port_and_an_address_stands_for_itself() -> Result<()> {
    let space = TestNamespace::new("service").await?;
    let web = json!({"command": ["python3", "-m", "http.server", "8000"], "ports": [{"name": "web", "containerPort": 8000}],
        "readinessProbe": {"tcpSocket": {"port": 8000}, "periodSeconds": 1}});
    let address = text(&space.plain_pod("web", web).await?["status"]["podIP"]);
    let service = json!({"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": "web"}]});
    space.apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": service})).await?;

    for (server, urls) in [
        ("by-name", vec!["http://web".into(), format!("HTTP://Web.{}.svc.cluster.local/", space.name)]),
        ("by-address", vec![format!("http://{address}:8000")]),
    ] {
        let endpoints: Vec<_> = urls.iter().map(|url| json!({"url": url})).collect();
        let spec = servers::probe(json!({"sinks": [{"name": "web", "receives": ["all"], "endpoints": endpoints}]}));
        let mut caller = space.serve(server, spec).await?;
        // The Service's route on the node comes a little after its pod.
        eventually(async || {
            let statuses =
                caller.run(&format!("result = {{http(url).get('status') for url in {urls:?}}} == {{200}}")).await?;
            holds!(statuses.json()? == true, "{statuses:?}")
        })
        .await?;
    }
    let policy = space.get("apis/networking.k8s.io/v1", "networkpolicies/germline-by-name.web").await?;
    let namespace = json!({"matchLabels": {"kubernetes.io/metadata.name": space.name}});
    let to = json!([{"namespaceSelector": namespace, "podSelector": {"matchLabels": {"app": "web"}}}]);
    assert_eq!(policy["spec"]["egress"], json!([{"to": to, "ports": [{"protocol": "TCP", "port": "web"}]}]));
    assert_has(&space.kubectl("get networkpolicies").await?, &["germline-by-name ", "germline-by-address.web"]);
    Ok(())
}
