//! Pools fill, follow demand, and replace what has been used.

use std::collections::BTreeSet;

use germline_protocol::call::{Outcome, Refusal};
use germline_protocol::cloner::Exit;
use germline_protocol::copying::Isolation;
use germline_protocol::node::{CopyPod, PodRef, WarmUpCall};

use super::fake_server::Step;
use super::harness::{QUEUE_TIMEOUT, serve, settle, sized, spec, until};

const POOLED: [Isolation; 2] = [Isolation::Pod, Isolation::Process];

#[tokio::test(start_paused = true)]
async fn a_pool_keeps_its_warm_copies_frozen_and_without_data() {
    for (isolation, pods) in [(Isolation::Pod, 3), (Isolation::Process, 1)] {
        let (node, server) = serve(sized(isolation, 3, 3)).await;
        assert_eq!((server.counts(), server.pods().len(), node.cloner.living().len()), ([3, 0, 0], pods, 3));
        assert!(node.cloner.living().iter().all(|copy| copy.is_frozen() && copy.calls().is_empty()));
    }
}

#[tokio::test(start_paused = true)]
async fn each_copy_runs_one_call_and_is_then_killed_and_replaced() {
    for (isolation, distinct_pods) in [(Isolation::Pod, 5), (Isolation::Process, 1)] {
        let ((node, server), mut pods) = (serve(spec(isolation)).await, BTreeSet::new());
        for _ in 0..5 {
            pods.insert(server.call("ada", &[]).ok().await.copies.remove(0).pod);
        }
        settle().await;
        let used: Vec<_> = node.cloner.called().iter().map(|copy| (copy.calls().len(), copy.exit())).collect();
        assert_eq!((used, pods.len()), (vec![(1, Some(Exit::Killed)); 5], distinct_pods));
        assert!(matches!(server.counts(), [(1..), 0, 0]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_is_spent_only_when_its_copy_is_dead() {
    let (node, server) = serve(spec(Isolation::Pod)).await;
    server.stop_replacing_pods();
    let call = server.call("ada", &[Step::Sleep(2000)]);
    settle().await;
    assert!(server.germline().spent.is_empty());
    let pod = call.ok().await.copies.remove(0).pod;
    until(|| server.germline().spent.contains(&pod)).await;
    assert!(node.cloner.living().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_pool_grows_from_nothing_to_its_maximum_and_shrinks_again() {
    for isolation in POOLED {
        let (node, server) = serve(sized(isolation, 0, 4)).await;
        node.skip(31).await;
        assert_eq!((server.counts(), node.cloner.living().len()), ([0, 0, 0], 0));

        let calls = ["a", "b", "c", "d", "e", "f"].map(|account| server.call(account, &[Step::Sleep(2000)]));
        settle().await;
        assert_eq!((server.counts(), node.cloner.living().len()), ([0, 4, 2], 4));
        for call in calls {
            call.ok().await;
        }
        node.skip(32).await;
        assert_eq!((server.counts(), node.cloner.living().len()), ([0, 0, 0], 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_stays_as_large_as_a_burst_for_some_minutes() {
    for isolation in POOLED {
        let (node, server) = serve(spec(isolation)).await;
        for call in ["a", "b", "c"].map(|account| server.call(account, &[])) {
            call.ok().await;
        }
        node.skip(280).await;
        assert_eq!(server.counts(), [3, 0, 0]);
        node.skip(30).await;
        assert_eq!((server.counts(), node.cloner.living().len()), ([1, 0, 0], 1));
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_pool_of_forks_is_ready_for_ten_calls_unless_it_is_to_be_small() {
    for (isolation, warm, ready) in [(Isolation::Process, 2, 10), (Isolation::Process, 1, 1), (Isolation::Pod, 2, 2)] {
        let mut assignment = sized(isolation, warm, 16);
        assignment.germlines[0].process.max_copies = 16;
        let (node, server) = serve(assignment).await;
        node.skip(400).await;
        assert_eq!(server.counts(), [ready, 0, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_next_few_forks_are_warmed_up_and_a_call_takes_one_of_those() {
    let mut assignment = sized(Isolation::Process, 12, 12);
    assignment.germlines[0].process.max_copies = 12;
    let (node, server) = serve(assignment).await;
    let warmed = || node.cloner.living().iter().filter(|copy| copy.was_pinged()).count();
    let ready = node.cloner.living();
    assert_eq!((warmed(), ready.len()), (10, 12));
    server.call("ada", &[]).ok().await;
    settle().await;
    assert!(ready.iter().any(|copy| copy.was_pinged() && copy.calls().len() == 1));
    assert_eq!((warmed(), node.cloner.living().len()), (10, 12));
}

#[tokio::test(start_paused = true)]
async fn every_copy_makes_the_declared_calls_once_even_if_its_call_waits() {
    for isolation in POOLED {
        let mut assignment = sized(isolation, 0, 4);
        let arguments = [("steps".to_owned(), "[]".into())].into_iter().collect();
        assignment.germlines[0].process.warm_up = vec![WarmUpCall { tool: "run".into(), arguments }];
        let (node, server) = serve(assignment).await;
        for _ in 0..2 {
            server.call("ada", &[]).ok().await;
            assert_eq!(node.cloner.processes().last().unwrap().calls().len(), 2);
            settle().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_needs_a_pod_is_told_if_no_controller_makes_one() {
    let (mut node, server) = serve(spec(Isolation::Pod)).await;
    server.stop_replacing_pods();
    server.call("ada", &[]).ok().await;
    assert_eq!(server.call("ada", &[]).outcome().await, Err(Refusal::QueueTimeout(QUEUE_TIMEOUT)));
    node.controller = None;
    // The first waits in case a controller comes back, and the second does not.
    for _ in 0..2 {
        assert_eq!(server.call("ada", &[]).outcome().await, Err(Refusal::NoController(QUEUE_TIMEOUT)));
    }
}

#[tokio::test(start_paused = true)]
async fn surplus_copies_stay_for_a_while_after_a_burst() {
    for isolation in POOLED {
        let (node, server) = serve(sized(isolation, 3, 3)).await;
        server.edit(|assignment| assignment.warm = 1).await;
        node.skip(20).await;
        assert_eq!(server.counts(), [3, 0, 0]);
        node.skip(11).await;
        assert_eq!(server.counts(), [1, 0, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lowered_maximum_removes_idle_copies_and_spares_running_calls() {
    for isolation in POOLED {
        let (node, server) = serve(sized(isolation, 4, 4)).await;
        let calls = ["ada", "bob"].map(|account| server.call(account, &[Step::Sleep(2000)]));
        server.edit(|assignment| assignment.max = 1).await;
        settle().await;
        assert_eq!((server.counts(), node.cloner.living().len()), ([0, 2, 0], 2));
        for call in calls {
            call.ok().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_shared_pod_never_holds_more_copies_than_it_was_sized_for() {
    let (_, server) = serve(sized(Isolation::Process, 9, 9)).await;
    assert_eq!(server.counts(), [4, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_call_takes_the_oldest_pod_but_the_newest_fork() {
    for (isolation, expected) in [(Isolation::Pod, 0), (Isolation::Process, 3)] {
        let (node, server) = serve(spec(isolation)).await;
        server.edit(|assignment| assignment.warm = 2).await;
        settle().await;
        let ready = node.cloner.living();
        server.call("ada", &[]).ok().await;
        assert_eq!(ready.iter().position(|copy| !copy.calls().is_empty()), Some(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn an_outdated_pod_is_replaced_and_takes_no_call() {
    for isolation in POOLED {
        let (node, server) = serve(spec(isolation)).await;
        let (old_pod, old_copy) = (server.pods().remove(0), node.cloner.living().remove(0));
        server.edit(|assignment| assignment.germlines[0].copies[0].outdated = true).await;
        assert_ne!(server.call("ada", &[]).ok().await.copies[0].pod, old_pod);
        assert!(old_copy.exit().is_some() && !server.pods().contains(&old_pod));
    }
}

#[tokio::test(start_paused = true)]
async fn an_outdated_shared_pod_drains_while_its_replacement_serves() {
    let (_, server) = serve(spec(Isolation::Process)).await;
    let (old_pod, running) = (server.pods().remove(0), server.call("ada", &[Step::Sleep(3000)]).begun().await);
    server.edit(|assignment| assignment.germlines[0].copies[0].outdated = true).await;
    assert_ne!(server.call("bob", &[]).ok().await.copies[0].pod, old_pod);
    assert_eq!((server.germline().draining, server.germline().spent), ([old_pod.clone()].into(), [].into()));
    assert_eq!(running.outcome().await, Ok(Outcome::Ok));
    until(|| !server.pods().contains(&old_pod)).await;
}

#[tokio::test(start_paused = true)]
async fn a_pod_made_for_an_earlier_start_of_the_germline_gets_no_copy() {
    let (node, server) = serve(spec(Isolation::Pod)).await;
    server.stop_replacing_pods();
    let pod = PodRef { name: "stale".into(), uid: "stale".into() };
    let stale = CopyPod { pod, pool: String::new(), start_id: "earlier".into(), outdated: false };
    server.edit(|assignment| assignment.germlines[0].copies.push(stale)).await;
    settle().await;
    assert_eq!(server.germline().spent, ["stale".to_owned()].into());
    assert!(node.cloner.processes().iter().all(|process| process.pod != "stale"));
}
