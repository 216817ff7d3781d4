//! A caller can cancel a call or disconnect, at any stage.

use germline_protocol::call::{Control, Outcome};
use germline_protocol::cloner::Exit;
use germline_protocol::copying::Isolation;

use super::fake_server::Step;
use super::fake_sink::FakeSink;
use super::harness::{TestCall, TestNode, TestServer, serve, settle, sized, spec, until, with_sinks};

fn cancellable(server: &TestServer, key: &str, steps: &[Step]) -> TestCall {
    server.send(server.granted(key, steps, |call| call.caller_info.request = Some(key.into())))
}

fn cancel(node: &TestNode, key: &str) -> bool {
    node.broker.control(Control::Cancel { request: key.into() })
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_kills_the_copy_of_that_call_and_no_other() {
    let (node, server) = serve(sized(Isolation::Process, 2, 4)).await;
    let (cancelled, other) =
        (cancellable(&server, "a", &[Step::Hang]), cancellable(&server, "b", &[Step::Sleep(3000)]));
    settle().await;
    assert!(cancel(&node, "a"));
    assert_eq!(cancelled.outcome().await, Ok(Outcome::Cancelled));
    settle().await;
    assert_eq!(node.cloner.called().iter().filter(|copy| copy.exit() == Some(Exit::Killed)).count(), 1);
    other.ok().await;
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_finds_nothing_once_the_call_is_over() {
    let (node, server) = serve(spec(Isolation::Pod)).await;
    cancellable(&server, "a", &[]).ok().await;
    assert_eq!([cancel(&node, "a"), cancel(&node, "unknown")], [false, false]);
}

#[tokio::test(start_paused = true)]
async fn a_waiting_call_that_is_cancelled_or_dropped_leaves_the_queue_and_never_runs() {
    let (node, server) = serve(sized(Isolation::Pod, 1, 1)).await;
    let running = server.call("ada", &[Step::Sleep(3000)]);
    let (cancelled, dropped) = (cancellable(&server, "a", &[]), server.call("bob", &[]));
    settle().await;
    assert_eq!(server.counts(), [0, 1, 2]);
    drop(dropped);
    assert!(cancel(&node, "a"));
    assert_eq!(cancelled.outcome().await, Ok(Outcome::Cancelled));
    settle().await;
    assert_eq!(server.counts(), [0, 1, 0]);
    running.ok().await;
    settle().await;
    assert_eq!(node.cloner.called().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_disconnect_ends_all_copies_of_the_call_before_they_send_more() {
    let api = FakeSink::replying("api").await;
    let (node, server) = serve(with_sinks(spec(Isolation::Pod), [api.narrow()])).await;
    let ready = node.cloner.living();
    let call = server.call("ada", &[api.post("first"), Step::Sleep(500), api.post("second")]);
    until(|| api.bodies().len() == 1).await;
    drop(call);
    settle().await;
    assert!(ready.len() == 2 && ready.iter().all(|copy| copy.exit().is_some()));
    assert_eq!(api.bodies(), ["first"]);
}

#[tokio::test(start_paused = true)]
async fn a_callers_own_copy_is_told_of_the_cancellation_and_is_kept() {
    let (node, server) = serve(spec(Isolation::Caller)).await;
    let call = server.call("ada", &[Step::Sleep(1100)]);
    settle().await;
    drop(call);
    settle().await;
    let copy = node.cloner.called().remove(0);
    assert!(copy.calls()[0].was_cancelled);
    // The late response to the cancelled call must not be taken for the response to this one.
    assert_eq!(server.call("ada", &[Step::ToolError]).outcome().await, Ok(Outcome::ToolError));
    assert_eq!(copy.calls().len(), 2);
}
