//! A server's requests for input, in both styles.

use germline_flow::Input;
use germline_protocol::call::{CallEvent, Refusal};
use germline_protocol::json::parse;
use serde_json::{Value, json};

use super::harness::{TestGateway, catalog, finished, refusal};
use super::requests::FRAGILE;

fn start() -> TestGateway {
    let test = TestGateway::start();
    test.serve("time", json!({"input": ["elicitation", "sampling"]}), catalog());
    test
}

fn question() -> Value {
    json!({"method": "elicitation/create", "params": {"requestedSchema": parse(FRAGILE).unwrap()}})
}

fn ask() -> CallEvent {
    CallEvent::Ask { handle: "handle".into(), requests: json!({"first": question()}).to_string() }
}

#[tokio::test(start_paused = true)]
async fn a_stateless_caller_resumes_the_call_at_the_node_where_it_waits() {
    let test = start();
    let caller = test.caller().stateless(json!({"elicitation": {}}));
    test.nodes[0].script([ask()]);
    let (_, asked) = caller.begin("tools/call", json!({"name": "echo"})).await.last().await;
    assert_eq!([&asked["result"]["resultType"], &test.receipt(&asked)["outcome"]], ["input_required"; 2]);
    assert_eq!(asked["result"]["inputRequests"], json!({"first": question()}));

    // The server has moved meanwhile.
    *test.nodes[1].catalogs.lock() = std::mem::take(&mut *test.nodes[0].catalogs.lock());
    let answers = json!({"first": {"content": parse(FRAGILE).unwrap()}});
    let retry = |state: &Value| json!({"name": "echo", "requestState": state, "inputResponses": answers});
    let state = &asked["result"]["requestState"];
    caller.result("tools/call", retry(state)).await;
    let resumed = test.nodes[0].last_call().caller_info;
    assert_eq!((resumed.resume.as_deref(), &json!(resumed.answers)), (Some("handle"), &answers));

    test.nodes[0].script([refusal(Refusal::UnknownHandle)]);
    for state in [state, &json!("handle.0.absent"), &json!("nonsense"), &json!(1)] {
        let (status, response) = caller.begin("tools/call", retry(state)).await.last().await;
        assert_eq!((status, &response["error"]["code"]), (200, &json!(-32602)));
        assert_eq!(test.receipt(&response)["outcome"], "refused");
    }
    assert!(test.nodes[1].calls.lock().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_session_is_asked_on_the_calls_stream_and_may_answer_at_another_gateway() {
    let (test, other) = (start(), start());
    let (session, events) = (test.caller().session(json!({"elicitation": {}})).await, test.nodes[0].script_live());
    events.unbounded_send(ask()).unwrap();
    let mut reply = session.begin("tools/call", json!({"name": "echo"})).await;
    let asked = reply.next().await.unwrap();
    assert_eq!([&asked["method"], &asked["params"]], [&question()["method"], &question()["params"]]);

    let identity = test.nodes[0].last_call().caller_info.identity;
    *other.nodes[0].awaits_input_from.lock() = Some(identity.clone());
    let answer = json!({"jsonrpc": "2.0", "id": asked["id"], "result": parse(FRAGILE).unwrap()});
    assert_eq!([other.caller().token("bob").post(&answer).await.0, other.caller().post(&answer).await.0], [400, 202]);
    let expected = json!({"identity": identity, "handle": "handle", "index": 0, "response": {"Ok": answer["result"]}});
    assert_eq!(other.nodes[0].controls.lock().pop().unwrap()["Answer"], expected);
    assert_eq!(other.caller().post(json!({"jsonrpc": "2.0", "id": 1, "result": {}})).await.0, 400);

    events.unbounded_send(finished(&json!({}))).unwrap();
    assert_eq!(test.receipt(&reply.last().await.1)["outcome"], "ok");
}

#[tokio::test(start_paused = true)]
async fn the_broker_learns_only_the_kinds_of_input_that_the_caller_can_provide() {
    let test = start();
    test.serve("quiet", json!({}), catalog());
    let both = json!({"elicitation": {"form": {}}, "sampling": {}});
    let session = test.caller().session(both.clone()).await;
    for (caller, expected) in [
        (session.clone(), &[Input::Elicitation, Input::Sampling][..]),
        (test.caller().stateless(both), &[Input::Elicitation, Input::Sampling]),
        (test.caller().stateless(json!({"elicitation": {"url": {}}})), &[]),
        (test.caller(), &[]),
        (session.without("accept"), &[]),
        (session.at("/mcp/tools/quiet"), &[]),
    ] {
        caller.outcome().await;
        assert_eq!(Vec::from_iter(test.nodes[0].last_call().caller_info.capabilities), expected);
    }
}
