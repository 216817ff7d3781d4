//! What a server in trouble costs the calls of another namespace.

use anyhow::Result;
use germline_e2e::servers::probe;
use germline_e2e::{CopyMode, MockSink, Reply, TestClient, TestNamespace};
use serde_json::json;

use crate::machine;
use crate::report::BenchReport;
use crate::samples::Samples;
use crate::subject::{BenchServer, PACE};

const CALLS: usize = 150;
/// One account's share of a pool.
const RUNNING_CALLS: usize = 14;
/// As many as that share and the queue hold.
const STALLED_CALLS: usize = RUNNING_CALLS + 64;

pub async fn troubled(space: &TestNamespace, report: &mut BenchReport) -> Result<()> {
    let (loud, [subject, ..]) = (TestNamespace::of(CopyMode::PROCESS_FORK, "loud").await?, BenchServer::all());
    let api = MockSink::start(&loud, "api", |_| Reply::stream(futures::stream::pending())).await?;
    loud.secret("api", "a-secret").await?;
    // A call that waits for a copy to be made takes a place in the queue, so the copies must be ready before the calls.
    let spec = probe(json!({"sinks": [api.sink("")], "pool": {"warm": RUNNING_CALLS}}));
    let (quiet, troubled) = (subject.serve(space, json!({})).await?, loud.serve("probe", spec).await?);
    let median = async |mut caller: TestClient| {
        tokio::time::sleep(std::time::Duration::from_secs(3)).await;
        let mut samples = Samples::default();
        for _ in 0..CALLS {
            samples.push(subject.call.time_after(PACE, &mut caller).await?);
        }
        anyhow::Ok(samples.median())
    };
    let troubles = [
        ("a sink that stalls", STALLED_CALLS, format!("urllib.request.urlopen({:?}).read()", api.url(""))),
        ("a server that floods stdout", 1, "while True: print('x' * 1000)".into()),
    ];
    for (name, clients, code) in troubles {
        machine::calm().await?;
        let client = async |_| {
            let mut caller = troubled.again();
            while caller.run(&code).await.is_ok_and(|answer| answer.outcome() != "refused") {}
        };
        let alone = median(quiet.again()).await?;
        let beside = tokio::select! {
            beside = median(quiet.again()) => beside?,
            _ = futures::future::select_all((0..clients).map(client).map(Box::pin)) => anyhow::bail!("a call to the troubled server was refused, so the load is too small"),
        };
        report.check("neighbour", name, [beside, alone], "ms");
    }
    machine::clear(&loud).await
}
