//! When one copy asks to run. A copy with the widest view asks all the time. A narrow copy asks only in fixed time
//! windows, and only until it is idle.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use germline_flow::Rank;
use germline_protocol::cloner::Activity;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::priority::{BlockedBy, BlockedTime, FreezerState, ScheduledCopy, Scheduler};
use crate::cloner::Freezer;

/// Idle narrow copies are thawed together, at multiples of this. It is also the length of a time slot.
pub const PERIOD: Duration = Duration::from_millis(20);
/// Wider copies are frozen this long before a window starts, so that the narrow copy cannot measure the freeze.
const FREEZE_AHEAD: Duration = Duration::from_millis(2);
/// Narrow copies run for this long, and then all pause for one period so that wider copies make progress. It is also the
/// longest that an idle narrow copy stays frozen.
const MAX_WINDOW: Duration = Duration::from_millis(100);
/// How often a narrow copy is checked for being idle. The interval grows from the first to the second while it is busy.
const MIN_POLL: Duration = Duration::from_millis(1);
const MAX_POLL: Duration = Duration::from_millis(10);
/// How often [`CopySchedule::stayed_idle`] looks at a copy.
const IDLE_POLL: Duration = Duration::from_millis(17);

/// One copy's handle on the scheduler. The copy runs from [`Self::run_during`] until [`Self::freeze`], except while a
/// narrower copy runs. Dropping the handle freezes the copy.
pub struct CopySchedule {
    scheduler: Arc<Scheduler>,
    id: u64,
    freezer: Arc<dyn Freezer>,
}

impl CopySchedule {
    /// Adds a copy to the scheduler, and freezes it.
    pub fn new(scheduler: &Arc<Scheduler>, rank: Rank, freezer: Arc<dyn Freezer>) -> Self {
        Self { scheduler: scheduler.clone(), id: scheduler.add(rank, freezer.clone()), freezer }
    }

    /// Sets the rank for the call that the copy is about to get, and resets its delay.
    pub fn set_rank(&self, rank: Rank) {
        self.update(|copy| (copy.rank, copy.delay) = (rank, BlockedTime::default()));
        self.scheduler.changed.notify_waiters();
    }

    /// How long narrower copies have blocked this one, since its call began or since this method was last called.
    pub fn take_delay(&self) -> Duration {
        self.update(|copy| copy.delay.take()).unwrap_or_default()
    }

    pub fn oom_kills(&self) -> Option<u64> {
        self.freezer.oom_kills()
    }

    pub fn freeze(&self) {
        self.update(|copy| {
            copy.freeze();
            copy.wants_to_run = false;
            copy.delay.set_blocked(false);
        });
        self.scheduler.changed.notify_waiters();
    }

    /// Thaws the process and stops scheduling it. Only for a process that will never run the server's code again.
    pub fn thaw_for_good(self) {
        self.scheduler.copies.lock().remove(&self.id);
        self.freezer.set(false);
    }

    /// Lets the copy run, whenever it is its turn, until `work` completes. It may still be running afterwards.
    pub async fn run_during<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            biased;
            never = self.run_forever() => match never {},
            done = work => done,
        }
    }

    /// Waits until the given time. A copy with the widest view runs meanwhile, and a narrow copy is frozen.
    pub async fn wait_until(&self, until: Instant) {
        if self.rank().is_narrow() {
            self.freeze();
            sleep_until(until - FREEZE_AHEAD * 2).await;
        } else {
            self.run_during(sleep_until(until)).await;
        }
    }

    /// Lets the copy run, starting at `from`, until it is idle or `limit` has passed. Returns its activity at that time.
    /// It may still be running afterwards. `limit` is extended by the time for which narrower copies block it.
    pub async fn run_until_idle(&self, mut from: Instant, limit: &mut Instant) -> Activity {
        self.take_delay();
        self.wait_until(from).await;
        loop {
            let activity = self.run_one_window(from).await;
            *limit += self.take_delay();
            match activity {
                Activity::Busy if Instant::now() < *limit => from = Instant::now() + self.pause_after_window(),
                other => return other,
            }
        }
    }

    /// Lets a new copy finish its background work, which would otherwise slow down its call, and then freezes it.
    pub async fn freeze_when_idle(&self) {
        self.run_until_idle(Instant::now(), &mut (Instant::now() + MAX_WINDOW)).await;
        self.freeze();
    }

    /// Waits until the copy has had this long in which it could run and hardly did. It does not thaw the copy.
    ///
    /// The time is counted in polls, so a copy that waits for a stalled broker does not seem idle for any longer.
    pub async fn stayed_idle(&self, time: Duration) {
        let (mut idle, mut last_used, mut next) = (Duration::ZERO, None, Instant::now());
        while idle < time {
            next = (next + IDLE_POLL).max(Instant::now() + IDLE_POLL / 2);
            sleep_until(next).await;
            if !matches!(self.update(|copy| copy.state), Some(FreezerState::Running(_))) {
                continue;
            }
            let used = match self.freezer.activity().await {
                // It may only have woken for a short timer. Real work shows in the time that it has used.
                Activity::Busy => {
                    idle = idle.saturating_sub(IDLE_POLL);
                    continue;
                }
                Activity::Idle { used } => Duration::from_micros(used),
                Activity::Ended => Duration::ZERO,
            };
            let has_worked = used.saturating_sub(last_used.replace(used).unwrap_or(used)) >= IDLE_POLL / 4;
            idle = if has_worked { Duration::ZERO } else { idle + IDLE_POLL };
        }
    }

    fn update<T>(&self, change: impl FnOnce(&mut ScheduledCopy) -> T) -> Option<T> {
        self.scheduler.copies.lock().get_mut(&self.id).map(change)
    }

    fn rank(&self) -> Rank {
        self.update(|copy| copy.rank.clone()).unwrap_or_default()
    }

    /// Waits until nothing blocks the copy, and thaws it.
    async fn thaw(&self) {
        loop {
            let changed = self.scheduler.changed.notified();
            match self.scheduler.request_cpu(self.id, true) {
                None => return,
                Some(BlockedBy::NarrowerCopy) => changed.await,
                Some(BlockedBy::UnfinishedFreeze) => sleep(Duration::ZERO).await,
            }
        }
    }

    async fn run_forever(&self) -> Infallible {
        let (began, mut from) = (Instant::now(), Instant::now());
        while self.rank().is_narrow() {
            let pause = match self.run_one_window(from).await {
                Activity::Busy => self.pause_after_window(),
                _ => (began.elapsed() / 16).clamp(PERIOD / 2, MAX_WINDOW),
            };
            from = Instant::now() + pause;
        }
        loop {
            let changed = self.scheduler.changed.notified();
            self.thaw().await;
            changed.await;
        }
    }

    /// The start and end of the first window, at or after `from`, in which the copy may run without a break.
    ///
    /// If two views are not comparable, neither may wait for the other. Each then has a fixed slot, such as every second
    /// period.
    fn next_window(&self, rank: &Rank, from: Instant) -> (Instant, Instant) {
        let (epoch, is_due) = (self.scheduler.epoch, from <= Instant::now());
        let from = from.max(Instant::now());
        let start_of = |period: u128| epoch + Duration::from_nanos((period * PERIOD.as_nanos()) as u64);
        let current = (from - epoch).as_nanos() / PERIOD.as_nanos();
        let first = if is_due || start_of(current) == from { current } else { current + 1 };
        let Some(slot) = rank.slot else {
            let (start, cycle) = (from.max(start_of(first)), MAX_WINDOW.as_nanos() / PERIOD.as_nanos() + 1);
            let mut breaks = (first..).filter(|period| period % cycle == cycle - 1).map(start_of);
            return (start, breaks.find(|end| start + PERIOD / 2 <= *end).expect("periods do not run out"));
        };
        let own = (first..).filter(|period| period % u128::from(slot.of) == slot.index.into());
        let mut windows = own.map(|period| (from.max(start_of(period)), start_of(period + 1) - FREEZE_AHEAD));
        windows.find(|(start, end)| *start + FREEZE_AHEAD < *end).expect("periods do not run out")
    }

    /// Runs the copy in its next window, until it is idle or the window ends.
    async fn run_one_window(&self, from: Instant) -> Activity {
        let (start, end) = self.next_window(&self.rank(), from);
        // A copy counts as idle after this many polls with no change. If it has just been sent something, it may only be
        // waiting for the broker, so one poll is not enough.
        let mut polls_needed = 2;
        if start > Instant::now() {
            self.freeze();
            sleep_until(start - FREEZE_AHEAD).await;
            self.scheduler.request_cpu(self.id, false);
            sleep_until(start).await;
            polls_needed = 1;
        }
        let until_idle = async {
            let (mut last, mut unchanged_polls, mut busy_polls) = (None, 0, 0);
            loop {
                self.thaw().await;
                sleep((MIN_POLL * busy_polls / 2).clamp(MIN_POLL, MAX_POLL)).await;
                let now = (self.freezer.activity().await, self.update(|copy| copy.state));
                busy_polls = if now.0 == Activity::Busy { busy_polls + 1 } else { 0 };
                match now {
                    (Activity::Ended, _) => return Activity::Ended,
                    (Activity::Idle { .. }, Some(FreezerState::Running(_))) if last == Some(now) => {
                        unchanged_polls += 1
                    }
                    _ => (unchanged_polls, polls_needed) = (0, if last.is_some() { 2 } else { polls_needed }),
                }
                if unchanged_polls == polls_needed {
                    return now.0;
                }
                last = Some(now);
            }
        };
        timeout_at(end, until_idle).await.unwrap_or(Activity::Busy)
    }

    /// The shortest pause after a window that the copy used to its end.
    fn pause_after_window(&self) -> Duration {
        match self.rank() {
            rank if !rank.is_narrow() => Duration::ZERO,
            rank if rank.slot.is_some() => MIN_POLL,
            _ => PERIOD / 2,
        }
    }
}

impl Drop for CopySchedule {
    fn drop(&mut self) {
        self.scheduler.copies.lock().remove(&self.id).iter_mut().for_each(ScheduledCopy::freeze);
        self.scheduler.changed.notify_waiters();
    }
}
