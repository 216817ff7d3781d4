//! Decides when each copy of a server runs on this node. A copy that does not run is frozen.
//!
//! Copies of different views never run at once, and the narrower has priority. So that it cannot learn anything from the
//! time at which it runs, nothing here makes it wait for a wider copy, other than for that one to be frozen.
//!
//! A narrow copy that only waits must not hold up the others. It is frozen, and woken at fixed times to see whether it has
//! work, whether or not another copy wants to run.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use germline_flow::Rank;
use germline_protocol::cloner::Activity;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

/// Waiting copies are woken together, at multiples of this. It is also the length of a slot.
pub const PERIOD: Duration = Duration::from_millis(20);
/// Wider copies are frozen this long before such a time, so that how long that takes does not show.
const LEAD: Duration = Duration::from_millis(2);
/// How long narrow copies run before they all take a break of one period, and how long one waits at most to be woken.
const STRETCH: Duration = Duration::from_millis(100);
/// How often a narrow copy is checked for being idle. One that stays busy is checked less often, down to the second.
const POLL: Duration = Duration::from_millis(1);
const SLOW_POLL: Duration = Duration::from_millis(10);
/// How much waiting for narrower copies is added to a call's timeout, at most.
const MAX_DELAY: Duration = Duration::from_secs(60);
/// How long a copy that is stuck in the kernel, as on a lost volume, may hold up a narrower one.
const FREEZE_PATIENCE: Duration = Duration::from_secs(1);

/// The processes of one copy.
pub trait Freezer: Send + Sync {
    /// Once this has asked for a freeze they run none of their own code, but may finish a system call.
    fn set(&self, is_frozen: bool);
    fn is_frozen(&self) -> bool;
    /// How many the kernel has killed for lack of memory.
    fn oom_kills(&self) -> Option<u64>;
    fn activity(&self) -> BoxFuture<'_, Activity>;
}

pub struct Scheduler {
    seats: Mutex<BTreeMap<u64, Entry>>,
    changed: Notify,
    epoch: Instant,
}

struct Entry {
    rank: Rank,
    freezer: Arc<dyn Freezer>,
    wants: bool,
    state: State,
    delay: Delay,
}

/// The time for which narrower copies have kept a copy from running, during its call.
#[derive(Default)]
struct Delay {
    since: Option<Instant>,
    total: Duration,
    taken: Duration,
}

impl Delay {
    fn set(&mut self, is_delayed: bool) {
        let began = std::mem::replace(&mut self.since, is_delayed.then(Instant::now));
        self.total = MAX_DELAY.min(self.total + began.map_or(Duration::ZERO, |began| began.elapsed()));
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Each holds since this instant.
    Running(Instant),
    Freezing(Instant),
    Frozen,
}

/// What keeps a copy from running.
enum Obstacle {
    Narrower,
    NotYetFrozen,
}

/// One copy's place. It runs from [`CopySchedule::during`] until [`CopySchedule::pause`], except while a narrower copy does.
pub struct CopySchedule {
    turns: Arc<Scheduler>,
    id: u64,
    freezer: Arc<dyn Freezer>,
}

impl Default for Scheduler {
    fn default() -> Self {
        Self { seats: Mutex::default(), changed: Notify::new(), epoch: Instant::now() }
    }
}

impl Scheduler {
    /// Freezes the copy.
    pub fn seat(self: &Arc<Self>, rank: Rank, freezer: Arc<dyn Freezer>) -> CopySchedule {
        freezer.set(true);
        let id = rand::random();
        let entry =
            Entry { rank, freezer: freezer.clone(), wants: false, state: State::Frozen, delay: Delay::default() };
        self.seats.lock().insert(id, entry);
        CopySchedule { turns: self.clone(), id, freezer }
    }
}

impl Entry {
    fn freeze(&mut self) {
        if let State::Running(_) = self.state {
            self.freezer.set(true);
            self.state = State::Freezing(Instant::now());
        }
    }
}

impl CopySchedule {
    fn with<T>(&self, change: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        self.turns.seats.lock().get_mut(&self.id).map(change)
    }

    fn rank(&self) -> Rank {
        self.with(|entry| entry.rank.clone()).unwrap_or_default()
    }

    /// For a copy that is about to be given its call.
    pub fn set_rank(&self, rank: Rank) {
        self.with(|entry| (entry.rank, entry.delay) = (rank, Delay::default()));
        self.turns.changed.notify_waiters();
    }

    /// How long narrower copies have held this one up, since its call began or this was last asked.
    pub fn take_delay(&self) -> Duration {
        let take = |Entry { delay, .. }: &mut Entry| {
            delay.set(delay.since.is_some());
            delay.total - std::mem::replace(&mut delay.taken, delay.total)
        };
        self.with(take).unwrap_or_default()
    }

    pub fn oom_kills(&self) -> Option<u64> {
        self.freezer.oom_kills()
    }

    pub fn pause(&self) {
        self.with(|entry| (entry.freeze(), entry.wants = false, entry.delay.set(false)));
        self.turns.changed.notify_waiters();
    }

    /// Thaws processes that will never again run the server's code, and leaves them so.
    pub fn leave(self) {
        self.turns.seats.lock().remove(&self.id);
        self.freezer.set(false);
    }

    /// Asks for the turn, and freezes the copies that must give way. With `thaws`, it runs unless there is an obstacle.
    fn claim(&self, thaws: bool) -> Option<Obstacle> {
        let mut seats = self.turns.seats.lock();
        let (mut own, mut obstacle) = (seats.remove(&self.id)?, None);
        let (was_wanted, is_running) =
            (std::mem::replace(&mut own.wants, true), matches!(own.state, State::Running(_)));
        for other in seats.values_mut().filter(|other| !is_running && (other.wants || other.state != State::Frozen)) {
            if other.wants && other.rank.goes_before(&own.rank) {
                obstacle = Some(Obstacle::Narrower);
            } else if own.rank.goes_before(&other.rank) {
                other.freeze();
                match other.state {
                    State::Freezing(since) if since.elapsed() < FREEZE_PATIENCE && !other.freezer.is_frozen() => {
                        obstacle.get_or_insert(Obstacle::NotYetFrozen);
                    }
                    _ => other.state = State::Frozen,
                }
            }
        }
        own.delay.set(matches!(obstacle, Some(Obstacle::Narrower)));
        if thaws && !is_running && obstacle.is_none() {
            own.freezer.set(false);
            own.state = State::Running(Instant::now());
        }
        let is_news = !was_wanted && own.rank.is_narrow();
        seats.insert(self.id, own);
        is_news.then(|| self.turns.changed.notify_waiters());
        obstacle
    }

    /// Waits until the copy runs.
    async fn run(&self) {
        loop {
            let changed = self.turns.changed.notified();
            match self.claim(true) {
                None => return,
                Some(Obstacle::Narrower) => changed.await,
                Some(Obstacle::NotYetFrozen) => sleep(Duration::ZERO).await,
            }
        }
    }

    /// The first time, from this one on, in which the copy may run without a break.
    fn window(&self, rank: &Rank, from: Instant) -> (Instant, Instant) {
        let (epoch, is_now) = (self.turns.epoch, from <= Instant::now());
        let from = from.max(Instant::now());
        let start_of = |period: u128| epoch + Duration::from_nanos((period * PERIOD.as_nanos()) as u64);
        let present = (from - epoch).as_nanos() / PERIOD.as_nanos();
        let first = if is_now || start_of(present) == from { present } else { present + 1 };
        let Some(slot) = rank.slot else {
            let (start, cycle) = (from.max(start_of(first)), STRETCH.as_nanos() / PERIOD.as_nanos() + 1);
            let mut breaks = (first..).filter(|period| period % cycle == cycle - 1).map(start_of);
            return (start, breaks.find(|end| start + PERIOD / 2 <= *end).expect("periods do not run out"));
        };
        let own = (first..).filter(|period| period % u128::from(slot.of) == slot.index.into());
        let mut windows = own.map(|period| (from.max(start_of(period)), start_of(period + 1) - LEAD));
        windows.find(|(start, end)| *start + LEAD < *end).expect("periods do not run out")
    }

    /// Runs the copy in its first window from this time on, until it is idle or the window ends.
    async fn stretch(&self, from: Instant) -> Activity {
        let (start, end) = self.window(&self.rank(), from);
        // A copy that has just been given something may be waiting for the broker.
        let mut patience = 2;
        if start > Instant::now() {
            self.pause();
            sleep_until(start - LEAD).await;
            self.claim(false);
            sleep_until(start).await;
            patience = 1;
        }
        let until_idle = async {
            let (mut last, mut unchanged, mut busy) = (None, 0, 0);
            loop {
                self.run().await;
                sleep((POLL * busy / 2).clamp(POLL, SLOW_POLL)).await;
                let now = (self.freezer.activity().await, self.with(|entry| entry.state));
                busy = if now.0 == Activity::Busy { busy + 1 } else { 0 };
                match now {
                    (Activity::Ended, _) => return Activity::Ended,
                    (Activity::Idle { .. }, Some(State::Running(_))) if last == Some(now) => unchanged += 1,
                    _ => (unchanged, patience) = (0, if last.is_some() { 2 } else { patience }),
                }
                if unchanged == patience {
                    return now.0;
                }
                last = Some(now);
            }
        };
        timeout_at(end, until_idle).await.unwrap_or(Activity::Busy)
    }

    async fn pace(&self) -> Infallible {
        let (began, mut from) = (Instant::now(), Instant::now());
        while self.rank().is_narrow() {
            let is_busy = self.stretch(from).await == Activity::Busy;
            from =
                Instant::now() + if is_busy { self.rest() } else { (began.elapsed() / 16).clamp(PERIOD / 2, STRETCH) };
        }
        loop {
            let changed = self.turns.changed.notified();
            self.run().await;
            changed.await;
        }
    }

    /// The least break after a window that was used to its end.
    fn rest(&self) -> Duration {
        match self.rank() {
            rank if !rank.is_narrow() => Duration::ZERO,
            rank if rank.slot.is_some() => POLL,
            _ => PERIOD / 2,
        }
    }

    /// Lets the copy have its turns until `work` is done. It may then be running.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            biased;
            never = self.pace() => match never {},
            done = work => done,
        }
    }

    /// Lets a copy that has the widest view run until this time. A narrow one is frozen until then.
    pub async fn wait(&self, until: Instant) {
        if self.rank().is_narrow() {
            self.pause();
            sleep_until(until - LEAD * 2).await;
        } else {
            self.during(sleep_until(until)).await;
        }
    }

    /// Lets the copy run from a time on, until it is idle or the limit has passed, and says which. It may then be running.
    /// The limit moves by the time for which narrower copies hold it up.
    pub async fn settle(&self, mut from: Instant, limit: &mut Instant) -> Activity {
        self.take_delay();
        self.wait(from).await;
        loop {
            let activity = self.stretch(from).await;
            *limit += self.take_delay();
            match activity {
                Activity::Busy if Instant::now() < *limit => from = Instant::now() + self.rest(),
                other => return other,
            }
        }
    }

    /// Freezes a new copy, once it has done what it would otherwise do during its call.
    pub async fn make_ready(&self) {
        self.settle(Instant::now(), &mut (Instant::now() + STRETCH)).await;
        self.pause();
    }
}

impl Drop for CopySchedule {
    fn drop(&mut self) {
        self.turns.seats.lock().remove(&self.id).iter_mut().for_each(Entry::freeze);
        self.turns.changed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use germline_flow::{Policy, Receives, Sink, Source};

    use super::*;

    /// A copy that records when it ran, in milliseconds.
    struct Fake {
        epoch: Instant,
        is_busy: bool,
        runs: Mutex<Vec<Range<u128>>>,
    }

    impl Freezer for Fake {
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

    /// When each of these copies ran. Each is in a pool, is busy or waits, and has a call in this time.
    async fn runs(copies: &[(&str, bool, Range<u64>)]) -> Vec<Vec<Range<u128>>> {
        let (turns, policy) = (Arc::new(Scheduler::default()), policy());
        let call = async |(pool, is_busy, time): &(&str, bool, Range<u64>)| {
            let fake = Arc::new(Fake { epoch: turns.epoch, is_busy: *is_busy, runs: Mutex::default() });
            let (schedule, at) =
                (turns.seat(policy.rank(pool), fake.clone()), |ms| turns.epoch + Duration::from_millis(ms));
            sleep_until(at(time.start)).await;
            schedule.during(sleep_until(at(time.end))).await;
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
        let (turns, policy) = (Arc::new(Scheduler::default()), policy());
        let schedule = |pool| {
            turns.seat(policy.rank(pool), Arc::new(Fake { epoch: turns.epoch, is_busy: true, runs: Mutex::default() }))
        };
        let (narrow, wide, ms) = (schedule("stats"), schedule(""), Duration::from_millis);
        tokio::join!(async { (narrow.during(sleep(ms(70))).await, narrow.pause()) }, wide.during(sleep(ms(200))));
        assert_eq!([narrow.take_delay(), wide.take_delay(), wide.take_delay()], [ms(0), ms(70), ms(0)]);
    }

    #[tokio::test(start_paused = true)]
    async fn narrow_copies_that_wait_or_spin_leave_time_for_a_wider_one() {
        let mut waiting: Vec<_> = (0..16).map(|number| ("stats", false, number * 7..3000)).collect();
        waiting.push(("", true, 1000..2000));
        assert!(total(&runs(&waiting).await[16]) > 700);
        assert!(total(&runs(&[("stats", true, 0..3000), ("", true, 1000..2000)]).await[1]) > 100);
    }
}
