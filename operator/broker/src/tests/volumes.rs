//! A copy with a writable volume gets the volume only with its call, and gets time to finish writing.

use std::time::Duration;

use germline_flow::{Sink, SinkVolume};
use germline_protocol::call::Outcome;
use germline_protocol::cloner::Exit;
use germline_protocol::copying::Isolation;
use germline_protocol::node::Assignment;

use super::fake_server::{Behaviour, Step};
use super::fake_sink::FakeSink;
use super::harness::{TestNode, eventually, serve, settle, spec, until, with_sinks};

async fn with_volume(isolation: Isolation) -> Assignment {
    let volume = SinkVolume { mount_path: "/state".into(), claim: "state".into(), sub_path: None, read_only: false };
    let sink = Sink { volumes: vec![volume], endpoints: Vec::new(), ..FakeSink::replying("store").await.wide() };
    with_sinks(Assignment { timeout: Duration::from_secs(4), ..spec(isolation) }, [sink])
}

#[tokio::test(start_paused = true)]
async fn the_volume_is_mounted_only_when_the_copy_has_a_call() {
    let (node, server) = serve(with_volume(Isolation::Pod).await).await;
    assert!(node.cloner.mounts().is_empty());
    server.call("ada", &[]).ok().await;
    assert_eq!(Vec::from_iter(node.cloner.mounts().iter().map(|mount| mount.volumes)), [true]);
}

#[tokio::test(start_paused = true)]
async fn a_copy_finishes_writing_after_its_result_and_is_ended_in_the_way_that_it_responds_to() {
    for (behaviour, exit) in [(Behaviour::Normal, Exit::Code(0)), (Behaviour::ExitsOnlyOnSigterm, Exit::Signal(15))] {
        let node = TestNode::new();
        node.cloner.settings.lock().behaviour = behaviour;
        let server = node.serve(with_volume(Isolation::Pod).await).await;
        server.call("ada", &[Step::Answer, Step::Work(1500)]).ok().await;
        let copy = node.cloner.called().remove(0);
        assert_eq!(eventually(|| copy.exit()).await, exit);
        settle().await;
        assert_eq!((copy.sandbox.lock().is_busy, server.report().killed), (false, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_times_out_gets_sigterm_and_the_call_is_indeterminate() {
    let (node, server) = serve(with_volume(Isolation::Pod).await).await;
    assert_eq!(server.call("ada", &[Step::Hang]).outcome().await, Ok(Outcome::Indeterminate));
    assert_eq!(node.cloner.called()[0].exit(), Some(Exit::Signal(15)));
}

#[tokio::test(start_paused = true)]
async fn an_expired_kept_copy_exits_by_itself_before_its_pod_is_spent() {
    let (node, server) = serve(with_volume(Isolation::Caller).await).await;
    let pod = server.call("ada", &[]).ok().await.copies.remove(0).pod;
    node.skip(9).await;
    until(|| !server.pods().contains(&pod)).await;
    assert_eq!(node.cloner.called()[0].exit(), Some(Exit::Code(0)));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_copy_is_not_kept_because_it_could_go_on_writing() {
    let (node, server) = serve(with_volume(Isolation::Caller).await).await;
    let call = server.call("ada", &[Step::Work(1500)]);
    settle().await;
    drop(call);
    server.call("ada", &[]).ok().await;
    let copies = node.cloner.called();
    assert!(copies.len() == 2 && copies[0].exit().is_some());
}
