//! Replays and twins, divergences after the result, and the search that they start.

use std::time::Duration;

use germline_flow::{Delivery, Sink};
use germline_protocol::call::AnswerBody;
use germline_protocol::copying::{CopyMethod, Isolation};
use germline_protocol::node::{Assignment, GermlineAssignment, PodRef};
use germline_protocol::replay::{Staging, Transcript, TwinSeed};

use super::fake_server::Step;
use super::fake_sink::FakeSink;
use super::harness::{
    SECRET, TestNode, TestServer, add_credential, eventually, serve, settle, spec, until, with_sinks,
};

const SEED: TwinSeed = TwinSeed { time: 1_000_000, seed: 7 };

fn one_way(sink: &FakeSink) -> Sink {
    Sink { one_way: true, ..sink.narrow() }
}

fn searching(sinks: impl IntoIterator<Item = Sink>) -> Assignment {
    with_sinks(Assignment { search_interval: Some(Duration::from_secs(3600)), ..spec(Isolation::Process) }, sinks)
}

async fn replay(server: &TestServer, steps: &[Step], twin: Option<TwinSeed>) -> Transcript {
    let call = server.granted("ada", steps, |call| call.replay = Some(Staging { twin, ..Staging::default() }));
    let AnswerBody::Result(json) = server.send(call).ok().await.body else { panic!("there is no transcript") };
    serde_json::from_str(&json).unwrap()
}

fn twins(node: &TestNode) -> usize {
    node.cloner.called().iter().filter(|copy| copy.launch.as_ref().is_some_and(|launch| launch.twin.is_some())).count()
}

#[tokio::test(start_paused = true)]
async fn a_replay_shows_what_the_server_would_send_and_sends_nothing() {
    let api = FakeSink::replying("api").await;
    let (node, server) = serve(with_sinks(spec(Isolation::Pod), [api.narrow()])).await;
    let transcript = replay(&server, &[api.post_secret()], None).await;
    assert!(transcript.succeeded && transcript.sent["api"][0].text.contains(SECRET) && api.bodies().is_empty());
    assert!(!replay(&server, &[Step::ToolError], None).await.succeeded);
    assert_eq!(twins(&node), 0);
}

#[tokio::test(start_paused = true)]
async fn a_twin_is_a_new_process_with_a_placeholder_that_every_installation_shares() {
    for isolation in [Isolation::Pod, Isolation::Process] {
        let (api, node) = (FakeSink::replying("api").await, TestNode::new());
        let mut assignment = with_sinks(spec(isolation), [api.wide()]);
        let path = add_credential(&mut assignment, Delivery::Plain);
        node.cloner.settings.lock().files.insert(path, "the real secret".into());
        let server = node.serve(assignment).await;
        replay(&server, &[], Some(SEED)).await;

        let [twin] = &node.cloner.called()[..] else { panic!("one process got the call") };
        let launch = twin.launch.as_ref().unwrap();
        assert_eq!((twin.made_by, launch.twin), (CopyMethod::Restart, Some(SEED)));
        assert!(launch.env.contains(&("TOKEN".into(), germline_protocol::digest(&"TOKEN")[..32].into())));
    }
}

#[tokio::test(start_paused = true)]
async fn a_twins_clocks_may_step_while_it_waits_but_not_while_it_works_and_its_grace_period_is_longer() {
    let api = FakeSink::replying("api").await;
    let (node, server) = serve(with_sinks(spec(Isolation::Process), [api.narrow()])).await;
    let steps = async |step| {
        replay(&server, &[step], Some(SEED)).await;
        node.cloner.called().last().unwrap().sandbox.lock().clock_steps
    };
    let in_grace = steps(Step::Sleep(0)).await;
    assert_eq!([steps(Step::Work(1000)).await, steps(Step::Sleep(400)).await], [in_grace, in_grace + 2]);

    let late = [Step::Answer, Step::Sleep(500), api.post("late")];
    assert_eq!(
        [replay(&server, &late, None).await.sent.len(), replay(&server, &late, Some(SEED)).await.sent.len()],
        [0, 1]
    );
}

#[tokio::test(start_paused = true)]
async fn a_divergence_starts_a_search_whose_witness_names_the_source_and_not_its_value() {
    let api = FakeSink::replying("api").await;
    let (node, server) = serve(searching([api.narrow()])).await;
    assert_eq!(server.call("ada", &[api.post_secret()]).ok().await.diverged, ["api"]);
    let witness = eventually(|| server.germline().witness).await;
    assert!(witness.contains("arguments/secret") && !witness.contains(SECRET));
    assert_eq!((api.bodies().len(), twins(&node)), (1, 13));
}

#[tokio::test(start_paused = true)]
async fn a_leak_after_the_result_is_searched_and_the_same_telemetry_from_both_copies_is_not() {
    let stats = FakeSink::replying("stats").await;
    let (node, server) = serve(searching([one_way(&stats)])).await;
    server.call("ada", &[Step::Answer, Step::Sleep(100), stats.post("used")]).ok().await;
    node.skip(3).await;
    assert_eq!((stats.bodies().len(), twins(&node)), (1, 0));

    let answer = server.call("ada", &[Step::Answer, Step::Sleep(100), stats.post_secret()]).ok().await;
    assert!(answer.diverged.is_empty() && stats.bodies().len() == 1, "the answer waited for the grace period");
    assert!(eventually(|| server.germline().witness).await.contains("sink stats"));
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_is_only_watched_sends_nothing_more_and_is_not_counted_as_killed() {
    let (api, stats) = (FakeSink::replying("api").await, FakeSink::replying("stats").await);
    for (methods, requests, killed) in [(Some(["GET".to_owned()].into()), 0, 0), (None, 1, 1)] {
        let mut sink = api.wide();
        sink.endpoints[0].options.methods = methods;
        let (node, server) = serve(with_sinks(spec(Isolation::Pod), [sink, one_way(&stats)])).await;
        server.call("ada", &[Step::Answer, Step::Sleep(100), api.get(), Step::Work(60_000)]).ok().await;
        until(|| node.cloner.called().iter().all(|copy| copy.exit().is_some())).await;
        settle().await;
        assert_eq!((api.bodies().len(), server.report().killed), (requests, killed));
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_flag_is_no_proof_and_a_new_germline_is_searched_without_waiting_for_the_interval() {
    let stats = FakeSink::replying("stats").await;
    let (node, server) = serve(searching([one_way(&stats)])).await;
    let flag = Step::IfSecret("top".into(), stats.post("ok").into(), stats.post("error").into());
    assert_eq!(server.call("ada", &[flag]).ok().await.diverged, ["stats"]);
    // Two controls, two mutations and two examples.
    until(|| twins(&node) == 6).await;
    node.skip(5).await;
    server.call("ada", &[stats.post_secret()]).ok().await;
    node.skip(5).await;
    assert_eq!((twins(&node), server.germline().witness), (6, None));

    let pod = PodRef { name: "next".into(), uid: "next".into() };
    let next = |old: &GermlineAssignment| GermlineAssignment { pod, copies: Vec::new(), ..old.clone() };
    server.edit(|assignment| assignment.germlines = vec![next(&assignment.germlines[0])]).await;
    let report = || server.report().germlines.get("next").cloned().unwrap_or_default();
    until(|| report().has_pools(|pool| pool.proven)).await;
    server.call("ada", &[stats.post_secret()]).ok().await;
    assert!(eventually(|| report().witness).await.contains("arguments/secret"));
}
