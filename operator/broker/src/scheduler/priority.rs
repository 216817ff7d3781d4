//! Tracks which of a server's copies want to run, and freezes the wider ones when a narrower one does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use germline_flow::Rank;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::cloner::Freezer;

/// The most time that waiting for narrower copies can add to a call's timeout.
const MAX_DELAY: Duration = Duration::from_secs(60);
/// How long a narrower copy waits for a wider one to freeze. A copy can be stuck in the kernel, as on a lost volume.
const FREEZE_TIMEOUT: Duration = Duration::from_secs(1);

/// One for each server on the node.
pub struct Scheduler {
    pub(super) copies: Mutex<BTreeMap<u64, ScheduledCopy>>,
    /// Notified when a copy that was blocked may be able to run, or a running one has been frozen.
    pub(super) changed: Notify,
    /// Periods are counted from here.
    pub(super) epoch: Instant,
}

pub(super) struct ScheduledCopy {
    pub rank: Rank,
    pub freezer: Arc<dyn Freezer>,
    pub wants_to_run: bool,
    pub state: FreezerState,
    pub delay: BlockedTime,
}

/// Each instant is when the state began.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FreezerState {
    Running(Instant),
    Freezing(Instant),
    Frozen,
}

/// Why a copy cannot run yet.
pub(super) enum BlockedBy {
    NarrowerCopy,
    UnfinishedFreeze,
}

/// How long narrower copies have kept a copy from running during its call.
#[derive(Default)]
pub(super) struct BlockedTime {
    since: Option<Instant>,
    total: Duration,
    /// The part of `total` that `take` has already returned.
    taken: Duration,
}

impl BlockedTime {
    pub fn set_blocked(&mut self, is_blocked: bool) {
        let began = std::mem::replace(&mut self.since, is_blocked.then(Instant::now));
        self.total = MAX_DELAY.min(self.total + began.map_or(Duration::ZERO, |began| began.elapsed()));
    }

    pub fn take(&mut self) -> Duration {
        self.set_blocked(self.since.is_some());
        self.total - std::mem::replace(&mut self.taken, self.total)
    }
}

impl ScheduledCopy {
    pub fn freeze(&mut self) {
        if let FreezerState::Running(_) = self.state {
            self.freezer.set(true);
            self.state = FreezerState::Freezing(Instant::now());
        }
    }
}

impl Default for Scheduler {
    fn default() -> Self {
        Self { copies: Mutex::default(), changed: Notify::new(), epoch: Instant::now() }
    }
}

impl Scheduler {
    /// Freezes a new copy and returns its id.
    pub(super) fn add(&self, rank: Rank, freezer: Arc<dyn Freezer>) -> u64 {
        freezer.set(true);
        let (id, delay) = (rand::random(), BlockedTime::default());
        let copy = ScheduledCopy { rank, freezer, wants_to_run: false, state: FreezerState::Frozen, delay };
        self.copies.lock().insert(id, copy);
        id
    }

    /// Marks a copy as wanting to run, and freezes the copies that must give way to it. With `thaw`, it also thaws the
    /// copy unless it is blocked.
    pub(super) fn request_cpu(&self, id: u64, thaw: bool) -> Option<BlockedBy> {
        let mut copies = self.copies.lock();
        let (mut own, mut blocked_by) = (copies.remove(&id)?, None);
        let wanted_before = std::mem::replace(&mut own.wants_to_run, true);
        let is_running = matches!(own.state, FreezerState::Running(_));
        let competes =
            |other: &&mut ScheduledCopy| !is_running && (other.wants_to_run || other.state != FreezerState::Frozen);
        for other in copies.values_mut().filter(competes) {
            if other.wants_to_run && other.rank.goes_before(&own.rank) {
                blocked_by = Some(BlockedBy::NarrowerCopy);
            } else if own.rank.goes_before(&other.rank) {
                other.freeze();
                match other.state {
                    FreezerState::Freezing(since) if since.elapsed() < FREEZE_TIMEOUT && !other.freezer.is_frozen() => {
                        blocked_by.get_or_insert(BlockedBy::UnfinishedFreeze);
                    }
                    _ => other.state = FreezerState::Frozen,
                }
            }
        }
        own.delay.set_blocked(matches!(blocked_by, Some(BlockedBy::NarrowerCopy)));
        if thaw && !is_running && blocked_by.is_none() {
            own.freezer.set(false);
            own.state = FreezerState::Running(Instant::now());
        }
        let affects_others = !wanted_before && own.rank.is_narrow();
        copies.insert(id, own);
        if affects_others {
            self.changed.notify_waiters();
        }
        blocked_by
    }
}
