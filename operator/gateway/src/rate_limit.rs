//! A rate limit with a separate allowance for each key, so that a flood uses up only its sender's.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::state::keyed::HashMapStateStore;
use governor::{Quota, RateLimiter};

/// After this many checks, idle keys are forgotten.
const PRUNE_EVERY: usize = 4096;

pub struct KeyedRateLimit {
    limiter: RateLimiter<String, HashMapStateStore<String>, TokioClock, NoOpMiddleware<std::time::Instant>>,
    checks: AtomicUsize,
}

impl KeyedRateLimit {
    /// An idle key may use `burst` at once.
    pub fn new(per_second: NonZeroU32, burst: NonZeroU32) -> Self {
        let quota = Quota::per_second(per_second).allow_burst(burst);
        Self { limiter: RateLimiter::hashmap_with_clock(quota, TokioClock), checks: 0.into() }
    }

    /// Takes one from the key's allowance, and returns false if nothing is left.
    pub fn try_acquire(&self, key: &str) -> bool {
        if self.checks.fetch_add(1, Relaxed).is_multiple_of(PRUNE_EVERY) {
            self.limiter.retain_recent();
        }
        self.limiter.check_key(&key.to_owned()).is_ok()
    }
}

/// Tests can pause this clock.
struct TokioClock;

impl Clock for TokioClock {
    type Instant = std::time::Instant;

    fn now(&self) -> Self::Instant {
        tokio::time::Instant::now().into_std()
    }
}
