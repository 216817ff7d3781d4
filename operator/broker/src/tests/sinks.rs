//! Calls with several copies: what each sink gets, and the order in which the copies run.

use std::sync::Arc;
use std::time::Duration;

use germline_flow::Sink;
use germline_protocol::call::CallEvent;
use germline_protocol::copying::Isolation;
use germline_protocol::node::Assignment;
use serde_json::json;
use tokio::time::Instant;

use super::fake_server::{FakeProcess, Step};
use super::fake_sink::FakeSink;
use super::harness::{SECRET, TestNode, outputs, serve, settle, sized, spec, until, with_sinks};

/// The first copy of this pool that got a call. The pool with no sink is named "".
fn copy_of(node: &TestNode, pool: &str) -> Arc<FakeProcess> {
    node.cloner.called().into_iter().find(|copy| copy.pod.split('-').next() == Some(pool)).unwrap()
}

fn one_way(sink: &FakeSink) -> Sink {
    Sink { one_way: true, ..sink.narrow() }
}

#[tokio::test(start_paused = true)]
async fn a_sink_that_receives_everything_needs_one_copy_and_gets_one_request() {
    let api = FakeSink::replying("api").await;
    let (_, server) = serve(with_sinks(spec(Isolation::Pod), [api.wide()])).await;
    let answer = server.call("ada", &[api.post_secret()]).ok().await;
    assert_eq!((outputs(&answer), answer.copies.len(), api.bodies()), (json!(["api"]), 1, vec![SECRET.to_owned()]));
}

#[tokio::test(start_paused = true)]
async fn a_narrow_sink_gets_only_its_own_copys_request_and_the_answering_copy_gets_the_reply() {
    for isolation in [Isolation::Pod, Isolation::Process] {
        let api = FakeSink::replying("api").await;
        let (_, server) = serve(with_sinks(spec(isolation), [api.narrow()])).await;
        let answer = server.call("ada", &[api.post("public")]).ok().await;
        assert_eq!((outputs(&answer), answer.copies.len()), (json!(["api"]), 2));
        assert!(answer.diverged.is_empty() && api.bodies() == ["public"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_withheld_argument_reaches_neither_the_sink_nor_its_copy_and_the_call_diverges() {
    let api = FakeSink::replying("api").await;
    let (node, server) = serve(with_sinks(spec(Isolation::Pod), [api.narrow()])).await;
    let mut call = server.call("ada", &[api.post_secret()]);
    let Some(CallEvent::Started(started)) = call.next().await else { panic!("the call did not begin") };
    let record = started.copies.iter().find(|copy| copy.sink.is_some()).unwrap();
    assert!(record.given == ["arguments/steps"] && record.withheld == ["arguments/secret"]);

    assert_eq!(call.ok().await.diverged, ["api"]);
    assert!(api.bodies().len() == 1 && !api.bodies()[0].contains(SECRET));
    assert_eq!(["api", ""].map(|pool| copy_of(&node, pool).calls()[0].arguments["secret"] == SECRET), [false, true]);
}

#[tokio::test(start_paused = true)]
async fn the_narrow_copy_answers_before_the_wide_one_starts_and_they_never_run_together() {
    for isolation in [Isolation::Pod, Isolation::Process] {
        let api = FakeSink::replying("api").await;
        let (node, server) = serve(with_sinks(spec(isolation), [api.narrow()])).await;
        let steps = [Step::Work(150), api.post("public"), Step::Work(30)];
        let calls = ["ada", "bob", "eve"].map(|account| server.call(account, &steps));
        for call in calls {
            call.ok().await;
        }
        settle().await;
        assert!(copy_of(&node, "api").calls()[0].answered.unwrap() <= copy_of(&node, "").calls()[0].began);

        let thawed = |pool: &str| {
            let copies = node.cloner.processes().into_iter().filter(|copy| copy.pod.split('-').next() == Some(pool));
            // A zygote stays thawed, but it runs none of the server's code.
            let copies = copies.filter(|copy| copy.is_frozen());
            copies.flat_map(|copy| copy.thawed()).filter(|period| !period.is_empty()).collect::<Vec<_>>()
        };
        let (narrow, wide) = (thawed("api"), thawed(""));
        assert!(narrow.len() > 3 && wide.len() > 3);
        assert!(
            narrow.iter().all(|narrow| wide.iter().all(|wide| narrow.end <= wide.start || wide.end <= narrow.start))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn time_spent_waiting_for_a_narrow_copy_does_not_count_against_the_wide_ones_timeout() {
    let api = FakeSink::replying("api").await;
    let timeout = Duration::from_secs(1);
    let (_, server) = serve(with_sinks(Assignment { timeout, ..sized(Isolation::Pod, 2, 4) }, [api.narrow()])).await;
    let (began, first) = (Instant::now(), server.call("ada", &[Step::Work(600)]));
    // The second call's narrow copy runs while the first call's wide copy wants to.
    tokio::time::sleep(Duration::from_millis(800)).await;
    let _second = server.call("bob", &[Step::Work(700)]);
    first.ok().await;
    assert!(began.elapsed() > timeout * 19 / 10, "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_stalled_sink_delays_its_own_call_and_no_other() {
    let api = FakeSink::stalling("api").await;
    let (_, server) = serve(with_sinks(sized(Isolation::Process, 2, 4), [api.narrow()])).await;
    let _stalled = server.call("ada", &[api.post("public")]);
    until(|| api.bodies().len() == 1).await;
    let began = Instant::now();
    server.call("bob", &[Step::Work(100)]).ok().await;
    assert!(began.elapsed() < Duration::from_millis(400), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_stalled_one_way_sink_neither_holds_up_answers_nor_uses_up_its_pool() {
    let (api, stats) = (FakeSink::replying("api").await, FakeSink::stalling("stats").await);
    let (node, server) = serve(with_sinks(sized(Isolation::Process, 1, 2), [api.wide(), one_way(&stats)])).await;
    for _ in 0..6 {
        let began = Instant::now();
        let answer = server.call("ada", &[stats.post("event"), api.post_secret()]).ok().await;
        assert!(answer.one_way == ["stats"] && answer.diverged.is_empty());
        assert!(began.elapsed() < Duration::from_secs(1), "{:?}", began.elapsed());
    }
    assert_eq!((stats.bodies().len(), api.bodies().len()), (6, 6));
    node.skip(4).await;
    assert!(node.cloner.called().iter().all(|copy| copy.exit().is_some()));
}

#[tokio::test(start_paused = true)]
async fn a_one_way_sinks_copy_may_send_shortly_after_its_result_but_not_later() {
    let (api, stats) = (FakeSink::replying("api").await, FakeSink::replying("stats").await);
    let (_, server) = serve(with_sinks(spec(Isolation::Pod), [api.wide(), one_way(&stats)])).await;
    server
        .call("ada", &[Step::Answer, Step::Sleep(100), stats.post("soon"), Step::Sleep(3000), stats.post("late")])
        .ok()
        .await;
    tokio::time::sleep(Duration::from_secs(4)).await;
    assert_eq!(stats.bodies(), ["soon"]);
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_is_still_busy_after_its_grace_period_is_killed_and_counted() {
    let stats = FakeSink::replying("stats").await;
    let (node, server) = serve(with_sinks(spec(Isolation::Pod), [Sink { one_way: true, ..stats.wide() }])).await;
    for (work, killed) in [(600, 0), (60_000, 1)] {
        server.call("ada", &[Step::Answer, Step::Work(work)]).ok().await;
        until(|| node.cloner.called().iter().all(|copy| copy.exit().is_some())).await;
        settle().await;
        assert_eq!(server.report().killed, killed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_narrow_copy_is_warmed_up_whether_or_not_its_call_had_to_wait() {
    for isolation in [Isolation::Pod, Isolation::Process] {
        let api = FakeSink::replying("api").await;
        let (node, server) = serve(with_sinks(sized(isolation, 0, 4), [api.narrow()])).await;
        // This uses up the copies that showed that the pools work.
        server.call("ada", &[]).ok().await;
        settle().await;
        let earlier = node.cloner.processes().len();
        server.call("ada", &[]).ok().await;
        let describe = |copy: &Arc<FakeProcess>| (copy.pod.starts_with("api"), copy.was_pinged());
        let mut made = Vec::from_iter(node.cloner.processes()[earlier..].iter().map(describe));
        made.sort();
        // The wide copy is the control.
        assert_eq!(made, [(false, false), (true, true)]);
    }
}
