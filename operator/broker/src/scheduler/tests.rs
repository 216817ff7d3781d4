//! Tests of the scheduler, with copies that only record when they ran.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use germline_flow::{Policy, Receives, Sink, Source};
use germline_protocol::cloner::Activity;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::{CopySchedule, Scheduler};
use crate::cloner::Freezer;

/// A copy that records when it ran, in milliseconds.
struct RecordingFreezer {
    epoch: Instant,
    is_busy: bool,
    runs: Mutex<Vec<Range<u128>>>,
}

impl Freezer for RecordingFreezer {
    fn set(&self, is_frozen: bool) {
        let (now, mut runs) = (self.epoch.elapsed().as_millis(), self.runs.lock());
        match runs.last_mut() {
            Some(run) if is_frozen => run.end = run.end.min(now),
            _ if is_frozen => {}
            _ => runs.push(now..u128::MAX),
        }
    }

    fn is_frozen(&self) -> bool {
        true
    }

    fn oom_kills(&self) -> Option<u64> {
        None
    }

    fn activity(&self) -> BoxFuture<'_, Activity> {
        Box::pin(async { if self.is_busy { Activity::Busy } else { Activity::Idle { used: 0 } } })
    }
}

fn policy() -> Policy {
    let sink = |name: &str, one_way: bool| {
        let receives = Receives { all_arguments: !one_way, sources: [Source::Sink(name.into())].into() };
        Sink { name: name.into(), one_way, receives, ..Sink::default() }
    };
    Policy { sinks: vec![sink("stats", true), sink("a", false), sink("b", false)], ..Policy::default() }
}

/// Returns when each copy ran. A copy is given as its pool, whether it is busy, and the time of its call.
async fn runs(copies: &[(&str, bool, Range<u64>)]) -> Vec<Vec<Range<u128>>> {
    let (scheduler, policy) = (Arc::new(Scheduler::default()), policy());
    let call = async |(pool, is_busy, time): &(&str, bool, Range<u64>)| {
        let fake = Arc::new(RecordingFreezer { epoch: scheduler.epoch, is_busy: *is_busy, runs: Mutex::default() });
        let (schedule, at) = (CopySchedule::new(&scheduler, policy.rank(pool), fake.clone()), |ms| {
            scheduler.epoch + Duration::from_millis(ms)
        });
        sleep_until(at(time.start)).await;
        schedule.run_during(sleep_until(at(time.end))).await;
        drop(schedule);
        fake.runs.lock().clone()
    };
    futures::future::join_all(copies.iter().map(call)).await
}

fn total(runs: &[Range<u128>]) -> u128 {
    runs.iter().map(|run| run.end - run.start).sum()
}

#[tokio::test(start_paused = true)]
async fn copies_of_one_view_run_side_by_side_and_only_during_their_calls() {
    let runs = runs(&[("", true, 5..500), ("", false, 100..300)]).await;
    assert_eq!(
        (runs[0].as_slice(), runs[1].as_slice()),
        (std::slice::from_ref(&(5..500)), std::slice::from_ref(&(100..300)))
    );
}

#[tokio::test(start_paused = true)]
async fn different_views_never_overlap_and_each_runs_as_it_would_without_those_that_are_not_narrower() {
    for seed in 0..64_u64 {
        let copy = |(index, pool): (usize, &'static str)| {
            let start = (seed * 37 + index as u64 * 53) % 97;
            (pool, seed >> index & 1 == 1, start..start + 900)
        };
        let copies: Vec<_> = ["stats", "a", "b", ""].into_iter().enumerate().map(copy).collect();
        let all = runs(&copies).await;
        let mut sorted: Vec<_> = all.iter().flatten().filter(|run| !run.is_empty()).collect();
        sorted.sort_by_key(|run| run.start);
        assert!(sorted.windows(2).all(|pair| pair[0].end <= pair[1].start), "{copies:?}: {all:?}");
        assert_eq!(runs(&copies[..1]).await[0], all[0], "{copies:?}");
        for own in [1, 2] {
            assert_eq!(runs(&[copies[0].clone(), copies[own].clone()]).await[1], all[own], "{copies:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_a_narrower_copy_is_counted_once() {
    let (scheduler, policy) = (Arc::new(Scheduler::default()), policy());
    let schedule = |pool| {
        CopySchedule::new(
            &scheduler,
            policy.rank(pool),
            Arc::new(RecordingFreezer { epoch: scheduler.epoch, is_busy: true, runs: Mutex::default() }),
        )
    };
    let (narrow, wide, ms) = (schedule("stats"), schedule(""), Duration::from_millis);
    tokio::join!(async { (narrow.run_during(sleep(ms(70))).await, narrow.freeze()) }, wide.run_during(sleep(ms(200))));
    assert_eq!([narrow.take_delay(), wide.take_delay(), wide.take_delay()], [ms(0), ms(70), ms(0)]);
}

#[tokio::test(start_paused = true)]
async fn narrow_copies_that_wait_or_spin_leave_time_for_a_wider_one() {
    let mut waiting: Vec<_> = (0..16).map(|number| ("stats", false, number * 7..3000)).collect();
    waiting.push(("", true, 1000..2000));
    assert!(total(&runs(&waiting).await[16]) > 700);
    assert!(total(&runs(&[("stats", true, 0..3000), ("", true, 1000..2000)]).await[1]) > 100);
}
