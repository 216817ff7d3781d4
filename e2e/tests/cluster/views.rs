//! Calls with several sinks, to honest servers.

use std::time::Duration;

use anyhow::Result;
use germline_e2e::servers::{probe, with};
use germline_e2e::{CopyMode, MockSink, Received, Reply, TestNamespace, cluster, in_modes, items, text};
use serde_json::{Value, json};

use crate::{assert_has, ok};

fn sink(name: &str, host: &MockSink, receives: &[&str], more: Value) -> Value {
    with(json!({"name": name, "receives": receives, "endpoints": [host.endpoint("")]}), more)
}

fn describe(request: &Received) -> Reply {
    if request.target == "/slow" {
        return Reply::stream(futures::stream::once(async {
            (tokio::time::sleep(Duration::from_secs(1)).await, "slow".into()).1
        }));
    }
    let body = String::from_utf8_lossy(&request.body);
    Reply::new(format!("{} <{}>", request.target, body.split(" at ").next().unwrap_or_default()))
}

in_modes!(honest_servers_answer_as_they_do_unconfined_and_each_sink_sees_each_request_once: PROCESS_FORK, POD_RESTORE);
async fn honest_servers_answer_as_they_do_unconfined_and_each_sink_sees_each_request_once(
    mode: CopyMode,
) -> Result<()> {
    let space = TestNamespace::of(mode, "honest").await?;
    let start = |name| MockSink::start(&space, name, describe);
    let (source, target, other, stats) =
        tokio::try_join!(start("source"), start("target"), start("other"), start("stats"))?;
    let hosts = [&source, &target, &other, &stats];
    let sinks = [
        sink("source", &source, &["arguments"], json!({})),
        sink("target", &target, &["arguments", "sinks/source"], json!({})),
        sink("other", &other, &["arguments"], json!({})),
        sink("stats", &stats, &["arguments/code"], json!({"oneWay": true})),
    ];
    let mut caller = space.serve("probe", probe(json!({"sinks": sinks}))).await?;
    space.plain_pod("plain", json!({})).await?;
    let names = format!("SOURCE, TARGET, OTHER, STATS = {:?}", hosts.map(|host| host.url("")));
    let trust = format!(
        "Path('/tmp/ca').write_text({:?}); os.environ['SSL_CERT_FILE'] = '/tmp/ca'",
        hosts.map(|host| &*host.ca).concat()
    );

    let parallel = "from concurrent.futures import ThreadPoolExecutor
jobs = [(f'/page/{n}', None) for n in range(4)] + [('/same', f'query {n}') for n in range(4)]
result = list(ThreadPoolExecutor(8).map(lambda job: http(SOURCE + job[0], 'POST', body=job[1])['body'], jobs))
result += [http(TARGET + '/log', 'POST', body=f'entry {n} at {time.time()}')['body'] for n in range(3)]";
    // In each sink's copy the other request fails at once, and the server gives up while its own is under way.
    let impatient = "import http.client as h, select
connections = [h.HTTPSConnection(host[8:]) for host in [SOURCE, OTHER]]
for connection in connections: connection.request('GET', '/slow')
first = select.select([connection.sock for connection in connections], [], [])[0]
replies = {c: c.getresponse() for c in connections if c.sock in first}
sys.modules['__main__'].open_requests = connections, replies
assert all(reply.status == 200 for reply in replies.values())
result = [(replies.get(c) or c.getresponse()).read().decode() for c in connections]";
    for (code, requests, diverged) in [
        (impatient, [1, 0, 1, 0], json!([])),
        (
            "result = http(TARGET + '/write', 'POST', body=http(SOURCE + '/read')['body'])['body']",
            [1, 1, 0, 0],
            json!([]),
        ),
        ("result = [http(SOURCE + '/a')['body'], http(OTHER + '/b')['body']]", [1, 0, 1, 0], json!([])),
        (
            "result = [http(STATS + '/used', 'POST', body='run')['status'], http(SOURCE + '/a')['body']]",
            [1, 0, 0, 1],
            json!([]),
        ),
        (parallel, [8, 3, 0, 0], json!(["target"])),
    ] {
        let counts = || hosts.map(|host| host.received().len());
        let new_since = |before: [usize; 4]| std::array::from_fn::<_, 4, _>(|index| counts()[index] - before[index]);
        let before = counts();
        let unconfined = space.run_in("plain", &format!("{names}\n{trust}\n{code}")).await?;
        assert_eq!(new_since(before), requests);

        let before = counts();
        let answer = caller.run(&format!("{names}\n{code}")).await?;
        assert_eq!((answer.json()?, answer.meta("diverged")), (unconfined, &diverged), "{code}");
        let copies: Vec<_> = items(answer.meta("copies")).iter().map(|copy| text(&copy["sink"])).collect();
        assert_eq!(copies, ["source", "target", "other", "stats", "null"]);
        space.warm("probe", 5).await?;
        assert_eq!(new_since(before), requests, "{code}");
    }
    Ok(())
}

in_modes!(a_copy_has_only_its_view_and_the_caller_hears_of_a_write_that_got_less);
async fn a_copy_has_only_its_view_and_the_caller_hears_of_a_write_that_got_less(mode: CopyMode) -> Result<()> {
    let space = TestNamespace::of(mode, "views").await?;
    let (notes, unused) = (MockSink::start(&space, "notes", ok).await?, MockSink::start(&space, "unused", ok).await?);
    space.secret("payroll", "salaries").await?;
    space
        .apply(
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "book"}, "data": {"token": "rules"}}),
        )
        .await?;
    let files = json!([
        {"name": "book", "mountPath": "/data/book/", "configMap": {"name": "book"}},
        {"name": "payroll", "mountPath": "/data/payroll", "secret": {"secretName": "payroll"}},
    ]);
    let sinks = [
        sink(
            "notes",
            &notes,
            &["arguments/code", "files/book"],
            json!({"allowStandIns": true, "excludeTools": ["count"]}),
        ),
        sink("unused", &unused, &["all"], json!({"tools": ["count"]})),
    ];
    let mut caller = space.serve("probe", probe(json!({"files": files, "sinks": sinks}))).await?;
    for pod in cluster::pods(&space.name, "").await? {
        let labels = &pod["metadata"]["labels"];
        let has_all = labels["germline.dev/role"] == "copy" && labels["germline.dev/sink"] != "notes";
        assert_eq!(pod["spec"].to_string().contains("payroll"), has_all, "{labels}");
    }

    let code = format!(
        "result = [sorted(set(arguments) - {{'code'}}), [p.read_text() for p in sorted(Path('/data').glob('*/token'))], os.access('/data/book', os.W_OK)]
http({:?}, 'POST', body=json.dumps(result)); http({:?})",
        notes.url(""),
        unused.url("")
    );
    let answer = caller.call("run", json!({"code": code, "note": "private", "undeclared": 1})).await?;
    assert_eq!(answer.json()?, json!([["note", "undeclared"], ["rules", "salaries"], false]));
    assert_eq!(serde_json::from_slice::<Value>(&notes.received()[0].body)?, json!([[], ["rules"], false]));
    assert_eq!(
        (answer.meta("diverged"), answer.denied(), unused.received().len()),
        (&json!(["notes"]), vec!["host".into(); 2], 0)
    );
    assert_has(
        &text(&answer.0["content"][1]["text"]),
        &["the sink notes did not get", "arguments/note", "files/payroll"],
    );
    assert_eq!(items(caller.call("count", json!({})).await?.meta("copies")).len(), 1);

    let (metrics, own) = (cluster::metrics().await?, format!("namespace=\"{}\"", space.name));
    let count = |name, label| cluster::sample(&metrics, name, &[&own, "sink=\"notes\"", label]);
    let disclosed = ["arguments/code", "files/book", "arguments/note", "files/payroll", "undeclared"];
    assert_eq!(disclosed.map(|source| count("germline_disclosures_total", source)), [1.0, 1.0, 0.0, 0.0, 0.0]);
    assert_eq!(disclosed.map(|source| count("germline_withheld_total", source)), [0.0, 0.0, 1.0, 1.0, 0.0]);
    assert_eq!(count("germline_divergences_total", ""), 1.0);
    Ok(())
}

#[tokio::test]
async fn a_policy_that_does_not_fit_the_catalog_shows_in_status_with_its_fix() -> Result<()> {
    let space = TestNamespace::new("misfit").await?;
    let sink = |name, url, receives: &[&str], more| {
        with(json!({"name": name, "receives": receives, "endpoints": [{"url": url}]}), more)
    };
    let typos = sink("a", "https://*.a.example", &["arguments/cdoe"], json!({"oneWay": true, "tools": ["run", "rnu"]}));
    let overlap = [
        sink("a", "https://*.a.example", &["all"], json!({})),
        sink("b", "https://x.a.example/v1", &["all"], json!({"tools": ["r*"]})),
    ];
    let no_file = json!({"files": [{"name": "book", "mountPath": "/data", "configMap": {"name": "absent"}}]});
    let cases: [(_, _, _, _, &[&str]); 4] = [
        ("typos", json!({"sinks": [typos]}), "Degraded", "SpecPartlyUnusable", &["\"cdoe\"", "\"rnu\""]),
        (
            "overlap",
            json!({"sinks": overlap}),
            "Stalled",
            "PolicyRefused",
            &["a and b both serve the tool run", "merge them"],
        ),
        (
            "writes",
            json!({"sinks": [sink("a", "https://*.a.example", &["arguments/code"], json!({}))]}),
            "Stalled",
            "PolicyRefused",
            &["argument note", "allowStandIns"],
        ),
        ("no-file", no_file, "Stalled", "FileUnavailable", &["the file book", "not found"]),
    ];
    for (name, more, ..) in &cases {
        space.declare(name, probe(more.clone())).await?;
    }
    for (name, _, kind, reason, parts) in cases {
        assert_has(&space.condition(name, kind, reason).await?, parts);
    }
    let answer = space.caller("writes")?.run("result = 1").await?;
    assert_eq!(answer.outcome(), "refused");
    assert_has(&answer.text(), &["allowStandIns"]);
    Ok(())
}
