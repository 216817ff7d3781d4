//! WebSockets, HTTP/2 and plain TCP toward a sink.

use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::Result;
use germline_e2e::servers::{probe, with};
use germline_e2e::{CopyMode, Daemon, MockSink, Received, Reply, TestNamespace, in_modes};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{assert_has, ok};

/// Python that has the probe run this JavaScript, and gives the JSON that it prints.
fn node(script: &str) -> String {
    format!(
        "import subprocess; result = json.loads(subprocess.check_output(['node', '--input-type=module', '-e', {script:?}], stderr=subprocess.STDOUT))"
    )
}

in_modes!(websockets_and_http2_carry_the_credential_and_their_echoes_are_scrubbed: PROCESS_FORK, POD_RESTORE);
async fn websockets_and_http2_carry_the_credential_and_their_echoes_are_scrubbed(mode: CopyMode) -> Result<()> {
    let space = TestNamespace::of(mode, "streams").await?;
    let echo = |request: &Received| Reply::new(request.body.clone()).trailer("x-echo", request.header("authorization"));
    let (h2, h1) = (MockSink::start(&space, "h2", echo).await?, MockSink::start(&space, "h1", ok).await?);
    space.secret("api", "a-secret").await?;
    let endpoints = [h2.endpoint(""), h1.endpoint("/live"), with(h1.endpoint("/read"), json!({"methods": ["GET"]}))];
    let mut caller =
        space.serve("probe", probe(json!({"sinks": [with(h1.sink(""), json!({"endpoints": endpoints}))]}))).await?;

    let script = format!(
        "import {{ once }} from 'node:events'; import http2 from 'node:http2'; import {{ text }} from 'node:stream/consumers';
const authorization = 'Bearer ' + process.env.TOKEN, [H2, H1] = [{:?}, {:?}], big = 'z'.repeat(300000);
const open = (path) => new WebSocket(H1.replace('http', 'ws') + path, {{ headers: {{ authorization }} }});
const socket = open('/live'), [greeting] = await once(socket, 'message');
socket.send(big);
const [echo] = await once(socket, 'message');
await once(open('/read'), 'error');
const post = async (session) => {{
  const stream = session.request({{ ':method': 'POST', ':path': '/live', authorization, cookie: ['a=1', 'b=2'] }}).end('sent');
  let trailers; stream.on('trailers', (got) => trailers = got['x-echo']);
  return [await text(stream), trailers];
}};
const [two, one] = [H2, H1].map((url) => http2.connect(url));
console.log(JSON.stringify([authorization, greeting.data, echo.data === big, await Promise.all([two, two, one, one].map(post))]));
process.exit();",
        h2.url(""),
        h1.url("")
    );
    let answer = caller.run(&node(&script)).await?;
    let placeholder = &answer.json()?[0];
    assert_eq!(
        answer.json()?,
        json!([
            placeholder,
            placeholder,
            true,
            [["sent", placeholder], ["sent", placeholder], ["ok", null], ["ok", null]]
        ])
    );
    assert_eq!(answer.denied(), ["tunnel"]);

    let (two, one) = (h2.received(), h1.received());
    assert_eq!(
        (two.len(), one.len(), two[0].version, one[1].version),
        (2, 3, http::Version::HTTP_2, http::Version::HTTP_11)
    );
    assert!(two.iter().chain(&one).all(|request| request.header("authorization") == "Bearer a-secret"));
    assert_eq!((one[1].header("cookie"), &*one[1].body), ("a=1; b=2", &b"sent"[..]));
    Ok(())
}

in_modes!(tcp_reaches_each_host_of_its_own_sink_and_no_other_sinks_copy_does: PROCESS_FORK, POD_RESTORE);
async fn tcp_reaches_each_host_of_its_own_sink_and_no_other_sinks_copy_does(mode: CopyMode) -> Result<()> {
    let space = TestNamespace::of(mode, "tcp").await?;
    let (stats, (heard, mut hear)) =
        (MockSink::start(&space, "stats", ok).await?, tokio::sync::mpsc::unbounded_channel());
    let hosts = ["a", "b"].map(|name| format!("{name}.{}.example", space.name));
    static NEXT_ADDRESS: AtomicU8 = AtomicU8::new(220);
    for (host, number) in hosts.iter().zip([201, 202]) {
        let (listener, heard) = (
            tokio::net::TcpListener::bind(
                Daemon::address(host, NEXT_ADDRESS.fetch_add(1, Ordering::Relaxed), 7000).await?,
            )
            .await?,
            heard.clone(),
        );
        tokio::spawn(async move {
            // It speaks first, as databases do.
            while let Ok((mut stream, _)) = listener.accept().await {
                let mut said = String::new();
                stream.write_all(&[number]).await?;
                stream.read_to_string(&mut said).await?;
                stream.write_all(b"!").await?;
                heard.send(said)?;
            }
            anyhow::Ok(())
        });
    }
    let start = format!(
        "def talk(host):
 with socket.create_connection((host, 7000)) as s:
  first = s.recv(1)
  if first: s.sendall(b'hello'); s.shutdown(socket.SHUT_WR)
  return list(first + s.recv(1))
def count():
 said = [talk(host) for host in {hosts:?}]; http({:?}, 'POST', body=json.dumps(said)); return said + [connects({:?}, 7001)]",
        stats.url(""),
        hosts[0]
    );
    let database = json!({"name": "db", "receives": ["all"], "endpoints": hosts.each_ref().map(|host| json!({"url": format!("tcp://{host}:7000")}))});
    let telemetry = json!({"name": "stats", "receives": [], "oneWay": true, "endpoints": [stats.endpoint("")]});
    let spec = probe(json!({"env": [{"name": "PROBE_START", "value": start}], "sinks": [database, telemetry]}));
    let mut caller = space.serve("probe", spec.clone()).await?;
    assert_eq!(caller.call("count", json!({})).await?.json()?, json!([[201, 33], [202, 33], false]));
    assert_eq!(stats.received()[0].body, b"[[], []]");
    assert_eq!(
        [hear.recv().await, hear.recv().await, hear.try_recv().ok()],
        [Some("hello".into()), Some("hello".into()), None]
    );
    assert_eq!(caller.run(&format!("talk({:?}); os._exit(1)", hosts[0])).await?.outcome(), "indeterminate");

    let sinks = [
        with(database, json!({"receives": ["arguments"]})),
        with(telemetry, json!({"oneWay": false, "receives": ["arguments"]})),
    ];
    space.declare("unanswering", with(spec, json!({"sinks": sinks}))).await?;
    assert_has(
        &space.condition("unanswering", "Stalled", "PolicyRefused").await?,
        &["a tcp:// endpoint", "receives: [all]"],
    );
    Ok(())
}
