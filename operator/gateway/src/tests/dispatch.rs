//! Which node gets a call, when another is tried, and how long a call waits for one.

use std::time::Duration;

use germline_protocol::call::{CallEvent, Refusal};
use germline_protocol::node::{GermlineReport, PoolReport};
use germline_rpc::client::RpcError;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::harness::{FakeBroker, TestGateway, catalog, refusal};

/// Both nodes serve `time`, and the first has more ready copies.
fn two_nodes(spec: Value) -> TestGateway {
    let test = TestGateway::start();
    test.declare("time", spec, json!({"replicas": 2}));
    for (node, ready) in test.nodes.iter().zip([2, 1]) {
        node.catalogs.lock().insert("time".into(), catalog().into());
        let pools = [(String::new(), PoolReport { ready, ..Default::default() })].into();
        let mut report = node.report.lock();
        report.broker = node.node.into();
        report.germlines.insert("pod".into(), GermlineReport { pools, ..Default::default() });
    }
    test
}

/// How many calls each node has got since this was last asked.
fn calls(test: &TestGateway) -> [usize; 2] {
    test.nodes.each_ref().map(|node| std::mem::take(&mut *node.calls.lock()).len())
}

fn status(condition: &str, reason: &str) -> Value {
    let time = "2026-01-01T00:00:00Z";
    let condition =
        json!({"type": condition, "status": "True", "reason": reason, "message": "", "lastTransitionTime": time});
    json!({"replicas": 0, "readyCopies": 0, "conditions": [condition]})
}

#[tokio::test(start_paused = true)]
async fn another_node_is_tried_only_if_the_first_certainly_did_not_start_the_call() {
    let test = two_nodes(json!({}));
    let cases: [(fn(&FakeBroker), _, _); 10] = [
        (|_| (), "ok", [1, 0]),
        (|node| node.script_failure(RpcError::NotSent), "ok", [1, 1]),
        (|node| node.script([refusal(Refusal::NotServing)]), "ok", [1, 1]),
        (|node| node.script([refusal(Refusal::QueueFull(1))]), "ok", [1, 1]),
        (|node| node.script([refusal(Refusal::Broken(String::new()))]), "ok", [1, 1]),
        (|node| node.script([refusal(Refusal::QueueTimeout(1))]), "refused", [1, 0]),
        (|node| node.script([refusal(Refusal::GrantUsed)]), "indeterminate", [1, 0]),
        (|node| node.script_failure(RpcError::Lost(String::new())), "indeterminate", [1, 0]),
        (|node| node.script([]), "indeterminate", [1, 0]),
        (|node| node.script([CallEvent::Log("{}".into())]), "indeterminate", [1, 0]),
    ];
    for (index, (script, outcome, expected)) in cases.into_iter().enumerate() {
        script(&test.nodes[0]);
        assert_eq!((test.caller().outcome().await, calls(&test)), (json!(outcome), expected), "case {index}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_node_gets_its_own_grant_for_the_same_call() {
    let test = two_nodes(json!({}));
    test.nodes[0].script([refusal(Refusal::NotServing)]);
    test.caller().outcome().await;
    let [first, second] = test.nodes.each_ref().map(|node| node.last_call().grant);
    assert!(first.id != second.id && first.call == second.call);
    assert_eq!([first.broker, second.broker], ["node-a", "node-b"]);
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_keeps_a_copy_goes_only_to_its_node() {
    let test = two_nodes(json!({"isolation": "Caller"}));
    test.caller().outcome().await;
    let [usual, other] = if test.nodes[0].calls.lock().is_empty() { [1, 0] } else { [0, 1] };
    let identity = test.nodes[usual].last_call().caller_info.identity;
    test.nodes[other].report.lock().germlines.get_mut("pod").unwrap().callers.insert(identity);
    for reason in [Refusal::QueueFull(1), Refusal::Broken(String::new())] {
        test.nodes[other].script([refusal(reason)]);
        assert_eq!((test.caller().outcome().await, calls(&test)[usual]), (json!("refused"), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_for_a_server_only_as_long_as_its_status_gives_reason_to() {
    let test = TestGateway::start();
    for (status, seconds) in [
        (json!({"replicas": 1}), 30),
        (status("Reconciling", "Starting"), 30),
        (Value::Null, 2),
        (status("Stalled", "ServerExited"), 0),
        (status("Stalled", "NodeFull"), 0),
    ] {
        test.declare("late", json!({}), status.clone());
        let began = Instant::now();
        assert_eq!(test.caller().at("/mcp/tools/late").outcome().await, "refused");
        assert_eq!(began.elapsed().as_secs(), seconds, "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_to_a_quarantined_server_waits_only_for_a_fallback_that_is_starting() {
    let test = TestGateway::start();
    let caller = test.caller().at("/mcp/tools/leaky");
    let mut quarantined = status("Ready", "Quarantined");
    quarantined["conditions"][0]["status"] = "False".into();
    quarantined["conditions"][0]["message"] = "kubectl annotate".into();
    for fallback in [Value::Null, json!({"spec": "", "starting": false})] {
        quarantined["fallback"] = fallback;
        test.declare("leaky", json!({}), quarantined.clone());
        let began = Instant::now();
        let result = caller.result("tools/call", json!({"name": "echo"})).await;
        assert_eq!((&result["_meta"]["germline.dev/outcome"], began.elapsed().as_secs()), (&json!("refused"), 0));
        assert_eq!(["Quarantined", "kubectl"].map(|word| result.to_string().contains(word)), [true, false]);
    }

    quarantined["fallback"]["starting"] = true.into();
    test.declare("leaky", json!({}), quarantined);
    let start = async {
        sleep(Duration::from_secs(10)).await;
        test.nodes[0].catalogs.lock().insert("leaky".into(), catalog().into());
    };
    assert_eq!(tokio::join!(caller.outcome(), start).0, "ok");
}

#[tokio::test(start_paused = true)]
async fn at_most_256_calls_wait_for_a_starting_server_and_they_run_once_a_node_serves_it() {
    let test = TestGateway::start();
    test.declare("late", json!({}), status("Reconciling", "Starting"));
    let caller = test.caller().at("/mcp/tools/late");
    let arrive = async {
        sleep(Duration::from_secs(3)).await;
        test.nodes[1].catalogs.lock().insert("late".into(), catalog().into());
    };
    let (outcomes, ()) = tokio::join!(futures::future::join_all((0..260).map(|_| caller.outcome())), arrive);
    assert_eq!(["ok", "refused"].map(|name| outcomes.iter().filter(|outcome| *outcome == name).count()), [256, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_queued_at_a_node_which_stopped_serving_waits_for_the_next_node() {
    let test = TestGateway::start();
    let (events, caller) = (test.nodes[0].script_live(), test.caller());
    let drain = async {
        sleep(Duration::from_secs(40)).await;
        let catalogs = std::mem::take(&mut *test.nodes[0].catalogs.lock());
        events.unbounded_send(refusal(Refusal::NotServing)).unwrap();
        sleep(Duration::from_secs(20)).await;
        *test.nodes[1].catalogs.lock() = catalogs;
    };
    assert_eq!((tokio::join!(caller.outcome(), drain).0, calls(&test)), (json!("ok"), [1, 1]));
}
