//! With `isolation: Caller`, each caller keeps a copy from call to call.

use germline_protocol::call::Outcome;
use germline_protocol::copying::Isolation;
use germline_protocol::node::Assignment;

use super::fake_server::Step;
use super::harness::{serve, settle, spec};

#[tokio::test(start_paused = true)]
async fn a_caller_gets_their_own_copy_again_and_nobody_else_does() {
    let (node, server) = serve(spec(Isolation::Caller)).await;
    let mut pods = Vec::new();
    for caller in ["ada", "bob", "ada", "bob"] {
        let mut answer = server.call(caller, &[]).ok().await;
        assert!(answer.notes.is_empty());
        pods.push(answer.copies.remove(0).pod);
    }
    assert!(pods[0] != pods[1] && pods[..2] == pods[2..], "{pods:?}");
    settle().await;
    assert_eq!(server.germline().callers, ["ada".to_owned(), "bob".into()].into());
    assert!(node.cloner.called().iter().all(|copy| copy.calls().len() == 2 && copy.is_frozen()));
}

#[tokio::test(start_paused = true)]
async fn one_callers_calls_run_one_after_another_although_other_copies_are_ready() {
    let (node, server) = serve(Assignment { warm: 2, ..spec(Isolation::Caller) }).await;
    let [first, second] = [(); 2].map(|()| server.call("ada", &[Step::Sleep(2000)]));
    settle().await;
    assert_eq!(server.counts(), [2, 1, 0]);
    tokio::join!(first.ok(), second.ok());
    assert_eq!(Vec::from_iter(node.cloner.called().iter().map(|copy| copy.calls().len())), [2]);
}

#[tokio::test(start_paused = true)]
async fn an_idle_copy_expires_and_its_caller_is_told_that_the_state_is_gone() {
    let (node, server) = serve(spec(Isolation::Caller)).await;
    let first = server.call("ada", &[]).ok().await;
    // Each call restarts the ten seconds.
    for _ in 0..2 {
        node.skip(8).await;
        assert_eq!(server.call("ada", &[]).ok().await.copies[0].pod, first.copies[0].pod);
    }
    node.skip(11).await;
    assert!(server.germline().callers.is_empty() && node.cloner.called()[0].exit().is_some());
    let later = server.call("ada", &[]).ok().await;
    assert!(later.copies[0].pod != first.copies[0].pod && later.notes.len() == 1);
}

#[tokio::test(start_paused = true)]
async fn a_caller_whose_copy_crashed_gets_a_new_one_and_is_told() {
    let (_, server) = serve(spec(Isolation::Caller)).await;
    assert_eq!(server.call("ada", &[Step::Exit(1)]).outcome().await, Ok(Outcome::Failed));
    assert_eq!(server.call("ada", &[]).ok().await.notes.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn every_new_copy_comes_with_a_note_if_the_caller_may_have_had_one_elsewhere() {
    let replicated = Assignment { is_single_replica: false, ..spec(Isolation::Caller) };
    let after_a_restart = Assignment { has_served: true, ..spec(Isolation::Caller) };
    for assignment in [replicated, after_a_restart] {
        let (_, server) = serve(assignment).await;
        assert_eq!(server.call("ada", &[]).ok().await.notes.len(), 1);
        assert_eq!(server.call("ada", &[]).ok().await.notes.len(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_policy_ends_the_kept_copies() {
    let (node, server) = serve(spec(Isolation::Caller)).await;
    server.call("ada", &[]).ok().await;
    server.edit(|assignment| assignment.germlines[0].policy.input = germline_flow::Input::ALL.into()).await;
    settle().await;
    assert!(server.germline().callers.is_empty() && node.cloner.called()[0].exit().is_some());
}
