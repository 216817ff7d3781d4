//! Calls wait in order, within limits, and no account or namespace can crowd out another.

use std::time::Duration;

use germline_flow::Sink;
use germline_protocol::call::{Outcome, Refusal};
use germline_protocol::copying::Isolation;
use germline_protocol::node::{Assignment, PRIMARY_TIMEOUT, ServerId};
use tokio::time::Instant;

use super::fake_server::Step;
use super::fake_sink::FakeSink;
use super::harness::{QUEUE_TIMEOUT, TestNode, serve, settle, sized, with_sinks};

fn one_copy() -> Assignment {
    sized(Isolation::Pod, 1, 1)
}

#[tokio::test(start_paused = true)]
async fn waiting_calls_start_in_the_order_in_which_they_came() {
    let (node, server) = serve(one_copy()).await;
    let accounts = ["d", "a", "c", "b"];
    let calls = accounts
        .map(|account| server.send(server.granted(account, &[], |call| call.arguments["secret"] = account.into())));
    for call in calls.into_iter().rev() {
        call.ok().await;
    }
    assert_eq!(
        Vec::from_iter(node.cloner.called().iter().map(|copy| copy.calls()[0].arguments["secret"].clone())),
        accounts
    );
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_refuses_an_account_that_is_already_in_it_but_not_another() {
    let node = TestNode::with_queue_lengths(2, 256);
    let server = node.serve(one_copy()).await;
    let running = server.call("ada", &[Step::Sleep(1000)]);
    let [first, second, third, other] = ["ada", "ada", "ada", "bob"].map(|account| server.call(account, &[]));
    assert_eq!(third.outcome().await, Err(Refusal::QueueFull(2)));
    assert_eq!(server.call("bob", &[]).outcome().await, Err(Refusal::QueueFull(2)));
    for call in [running, first, second, other] {
        call.ok().await;
    }
}

#[tokio::test(start_paused = true)]
async fn with_a_queue_length_of_zero_a_call_runs_at_once_or_is_refused() {
    let node = TestNode::with_queue_lengths(0, 256);
    let server = node.serve(one_copy()).await;
    let [first, second] = ["ada", "bob"].map(|account| server.call(account, &[]));
    assert_eq!([first.outcome().await, second.outcome().await], [Ok(Outcome::Ok), Err(Refusal::QueueFull(0))]);
}

#[tokio::test(start_paused = true)]
async fn the_servers_of_a_namespace_share_one_limit_that_does_not_affect_other_namespaces() {
    let (node, mut servers) = (TestNode::with_queue_lengths(64, 1), Vec::new());
    for (namespace, name) in [("team", "a"), ("team", "b"), ("other", "a")] {
        let server = ServerId { namespace: namespace.into(), name: name.into() };
        servers.push(node.serve(Assignment { server, ..one_copy() }).await);
    }
    let _running: Vec<_> = servers.iter().map(|server| server.call("ada", &[Step::Sleep(2000)])).collect();
    let waiting = servers[0].call("bob", &[]);
    settle().await;
    assert_eq!(servers[1].call("eve", &[]).outcome().await, Err(Refusal::NamespaceQueueFull(1)));
    tokio::join!(servers[2].call("eve", &[]).ok(), waiting.ok());

    // The place is free again.
    settle().await;
    let [first, second] = ["ada", "bob"].map(|account| servers[1].call(account, &[]));
    tokio::join!(first.ok(), second.ok());
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_too_long_is_refused_and_no_copy_sees_it() {
    let (node, server) = serve(one_copy()).await;
    let (_running, began) = (server.call("ada", &[Step::Hang]), Instant::now());
    assert_eq!(server.call("bob", &[]).outcome().await, Err(Refusal::QueueTimeout(QUEUE_TIMEOUT)));
    assert_eq!((began.elapsed().as_secs(), node.cloner.called().len()), (QUEUE_TIMEOUT, 1));
}

#[tokio::test(start_paused = true)]
async fn one_account_leaves_a_copy_for_the_others_who_pass_its_waiting_calls() {
    for isolation in [Isolation::Pod, Isolation::Process] {
        let (_, server) = serve(sized(isolation, 4, 4)).await;
        let _greedy = [(); 5].map(|()| server.call("greedy", &[Step::Hang]));
        settle().await;
        assert_eq!(server.counts(), [1, 3, 2]);
        let began = Instant::now();
        server.call("bob", &[]).ok().await;
        assert!(began.elapsed() < Duration::from_millis(50));
    }
}

#[tokio::test(start_paused = true)]
async fn on_a_node_with_no_room_a_call_may_take_a_ready_copy_but_does_not_wait() {
    let (_, server) = serve(one_copy()).await;
    server.edit(|assignment| assignment.no_capacity = Some("full".into())).await;
    let [first, second] = ["ada", "bob"].map(|account| server.call(account, &[]));
    assert_eq!([first.outcome().await, second.outcome().await], [Ok(Outcome::Ok), Err(Refusal::Broken("full".into()))]);
}

#[tokio::test(start_paused = true)]
async fn a_call_takes_no_copy_until_all_its_pools_have_one() {
    let (api, stats) = (FakeSink::replying("api").await, FakeSink::replying("stats").await);
    let (node, server) = serve(with_sinks(one_copy(), [api.wide(), Sink { one_way: true, ..stats.narrow() }])).await;
    server.stop_replacing_pods();
    server.edit(|assignment| assignment.germlines[0].copies.retain(|copy| copy.pool != "stats")).await;
    let _waiting = server.call("ada", &[]);
    settle().await;
    assert_eq!((server.counts(), node.cloner.called().len()), ([1, 0, 1], 0));
}

#[tokio::test(start_paused = true)]
async fn max_concurrent_limits_a_sinks_calls_although_copies_are_ready() {
    let api = FakeSink::replying("api").await;
    let limited = Sink { max_concurrent: Some(2), ..api.wide() };
    let (_, server) = serve(with_sinks(sized(Isolation::Pod, 4, 4), [limited])).await;
    let calls = ["a", "b", "c"].map(|account| server.call(account, &[Step::Sleep(2000)]));
    settle().await;
    assert_eq!(server.counts(), [2, 2, 1]);
    for call in calls {
        call.ok().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_primary_that_loses_the_controller_stops_running_calls_with_max_concurrent() {
    let api = FakeSink::replying("api").await;
    let (mut node, server) = serve(with_sinks(one_copy(), [Sink { max_concurrent: Some(1), ..api.wide() }])).await;
    node.controller = None;
    node.skip(PRIMARY_TIMEOUT.as_secs() - 2).await;
    let running = server.call("ada", &[Step::Sleep(5000)]);
    node.skip(3).await;
    assert_eq!(server.call("bob", &[]).outcome().await, Err(Refusal::NotServing));
    // No other node may lead while the last call runs.
    assert!(server.report().is_primary);
    running.ok().await;
    settle().await;
    assert!(!server.report().is_primary);

    node.controller = Some(node.broker.controller_connected());
    server.edit(|_| {}).await;
    server.call("bob", &[]).ok().await;
}

#[tokio::test(start_paused = true)]
async fn a_later_call_cannot_take_a_copy_that_an_earlier_call_is_waiting_to_use() {
    let api = FakeSink::replying("api").await;
    let (node, server) = serve(with_sinks(one_copy(), [api.narrow()])).await;
    server.stop_replacing_pods();
    server.edit(|assignment| assignment.germlines[0].copies.retain(|copy| copy.pool != "api")).await;
    // The first call needs both pools. A replay needs only the pool with no sink, which has a ready copy.
    let earlier = server.call("ada", &[]);
    let later = server.send(server.granted("bob", &[], |call| call.replay = Some(Default::default())));
    settle().await;
    assert!(node.cloner.called().is_empty());
    drop(earlier);
    later.ok().await;
}
