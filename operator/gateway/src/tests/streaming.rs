//! Progress, logs, keep-alives and cancellation.

use std::time::Duration;

use germline_mcp::LEVEL_KEY;
use germline_protocol::call::{AnswerBody, CallAnswer, CallEvent, CallReply, Outcome};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::harness::{HttpReply, TestGateway, finished, request};

fn progress() -> CallEvent {
    CallEvent::Progress(json!({"progress": 1, "progressToken": "the broker's"}).to_string())
}

fn log(level: &str) -> CallEvent {
    CallEvent::Log(json!({"level": level, "data": "text"}).to_string())
}

fn call_with_progress() -> Value {
    json!({"name": "echo", "_meta": {"progressToken": "mine"}})
}

#[tokio::test(start_paused = true)]
async fn a_reply_is_a_stream_only_if_there_are_notifications_and_the_caller_accepts_one() {
    let test = TestGateway::start();
    for (caller, params, is_stream) in [
        (test.caller(), call_with_progress(), true),
        (test.caller().stateless(json!({})), call_with_progress(), true),
        (test.caller(), json!({"name": "echo"}), false),
        (test.caller().with("accept", "*/*"), call_with_progress(), false),
        (test.caller().without("accept"), call_with_progress(), false),
    ] {
        test.nodes[0].script([progress(), finished(&json!({}))]);
        let reply = caller.begin("tools/call", params).await;
        assert_eq!(reply.headers["content-type"], if is_stream { "text/event-stream" } else { "application/json" });
        assert_eq!(test.nodes[0].last_call().caller_info.wants_progress, is_stream);
        let mut messages = reply.all().await;
        assert_eq!(test.receipt(&messages.pop().unwrap())["outcome"], "ok");
        let tokens: Vec<_> = messages.iter().map(|message| &message["params"]["progressToken"]).collect();
        assert_eq!(tokens, vec!["mine"; is_stream.into()]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_call_sends_a_keep_alive_every_15_seconds() {
    let test = TestGateway::start();
    for caller in [test.caller(), test.caller().stateless(json!({}))] {
        let (events, began) = (test.nodes[0].script_live(), Instant::now());
        let mut response = caller.open(request("tools/call", json!({"name": "echo"}))).await;
        for seconds in [15, 30, 45] {
            assert_eq!(response.body_mut().frame().await.unwrap().unwrap().into_data().unwrap(), ":\n\n");
            assert_eq!(began.elapsed().as_secs(), seconds);
        }
        events.unbounded_send(finished(&json!({}))).unwrap();
        assert_eq!(test.receipt(&HttpReply::of(response).last().await.1)["outcome"], "ok");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stateless_request_gets_only_the_log_levels_that_it_asks_for() {
    let test = TestGateway::start();
    let caller = test.caller().stateless(json!({}));
    for (meta, expected) in [(json!({}), &[][..]), (json!({LEVEL_KEY: "warning"}), &["error"])] {
        test.nodes[0].script([log("info"), log("error"), finished(&json!({}))]);
        let messages = caller.begin("tools/call", json!({"name": "echo", "_meta": meta})).await.all().await;
        assert_eq!(messages.iter().filter_map(|one| one["params"]["level"].as_str()).collect::<Vec<_>>(), expected);
    }
    assert_eq!(caller.error("tools/call", json!({"name": "echo", "_meta": {LEVEL_KEY: "loud"}})).await, (200, -32602));
}

#[tokio::test(start_paused = true)]
async fn a_sessions_log_level_goes_to_every_broker() {
    let test = TestGateway::start();
    let session = test.caller().session(json!({})).await;
    assert_eq!(session.result("logging/setLevel", json!({"level": "warning"})).await, json!({}));
    assert_eq!(session.error("logging/setLevel", json!({"level": "loud"})).await, (200, -32602));
    assert_eq!(test.caller().error("logging/setLevel", json!({"level": "warning"})).await, (200, -32602));
    session.outcome().await;
    let key = test.nodes[0].last_call().caller_info.session.unwrap();
    for node in &test.nodes {
        assert_eq!(*node.controls.lock(), [json!({"Level": {"session": key, "level": 3}})]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_disconnect_cancels_the_call_before_and_after_the_reply_has_begun() {
    let test = TestGateway::start();
    for caller in [test.caller(), test.caller().stateless(json!({})), test.caller().without("accept")] {
        for has_progress in [false, true] {
            let events = test.nodes[0].script_live();
            events.unbounded_send(if has_progress { progress() } else { log("debug") }).unwrap();
            let whole_reply = async { caller.begin("tools/call", call_with_progress()).await.all().await };
            assert!(timeout(Duration::from_secs(1), whole_reply).await.is_err());
            assert_eq!(test.audited().await.pop().unwrap()["outcome"], "cancelled");
            assert!(events.is_closed());
        }
    }
    assert_eq!(test.audited().await.len(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_stops_reading_for_30_seconds_loses_the_call() {
    let test = TestGateway::start();
    let events = test.nodes[0].script_live();
    for _ in 0..32 {
        events.unbounded_send(CallEvent::Log(json!({"data": "x".repeat(1 << 20)}).to_string())).unwrap();
    }
    let _unread = test.caller().begin("tools/call", json!({"name": "echo"})).await;
    sleep(Duration::from_secs(29)).await;
    assert!(!events.is_closed());
    sleep(Duration::from_secs(2)).await;
    assert!(events.is_closed());
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_names_only_its_own_sessions_call_and_the_call_gets_no_response() {
    let test = TestGateway::start();
    let (session, events) = (test.caller().session(json!({})).await, test.nodes[0].script_live());
    events.unbounded_send(progress()).unwrap();
    let mut reply = session.begin("tools/call", call_with_progress()).await;
    let key = test.nodes[0].last_call().caller_info.request.unwrap();

    let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}});
    let other_session = test.caller().session(json!({})).await;
    for (caller, is_own) in [(other_session, false), (session.token("bob"), false), (session, true)] {
        assert_eq!(caller.post(&cancel).await.0, 202);
        for node in &test.nodes {
            assert_eq!(node.controls.lock().pop().unwrap()["Cancel"]["request"] == key, is_own);
        }
    }
    let cancelled = CallAnswer::new(Outcome::Cancelled, AnswerBody::Failure(String::new()));
    events.unbounded_send(CallEvent::Reply(CallReply::Finished(cancelled))).unwrap();
    assert!(reply.next().await.is_some() && reply.next().await.is_none());
    assert_eq!(test.audited().await[0]["outcome"], "cancelled");
}
