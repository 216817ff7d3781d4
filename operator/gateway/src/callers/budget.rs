//! How many reviews each caller may cause at the API server. Each has a budget of its own, so a flood uses up only
//! its sender's.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use governor::{DefaultKeyedRateLimiter, Quota};

use super::Error;

/// After this many reviews, the callers who have been quiet are forgotten.
const TIDY_EVERY: usize = 4096;

#[derive(Clone, Copy)]
pub struct Size {
    pub per_second: u32,
    pub at_once: u32,
}

/// For the tokens, names and users that an account has not had accepted lately.
pub const NEW: Size = Size { per_second: 50, at_once: 200 };
/// For reviews whose subjects the caller does not choose freely.
pub const ROUTINE: Size = Size { per_second: 200, at_once: 1000 };
/// For the tokens from one address that only a review can tell from junk.
pub const UNVERIFIED: Size = Size { per_second: 10, at_once: 50 };

pub struct Budget {
    callers: DefaultKeyedRateLimiter<String>,
    asked: AtomicUsize,
}

impl Budget {
    pub fn new(size: Size) -> Self {
        let positive = |number| NonZeroU32::new(number).expect("the sizes are constants");
        let quota = Quota::per_second(positive(size.per_second)).allow_burst(positive(size.at_once));
        Self { callers: DefaultKeyedRateLimiter::keyed(quota), asked: 0.into() }
    }

    pub fn spend(&self, caller: &str) -> Result<(), Error> {
        if self.asked.fetch_add(1, Relaxed).is_multiple_of(TIDY_EVERY) {
            self.callers.retain_recent();
        }
        self.callers.check_key(&caller.to_owned()).map_err(|_| Error::OverBudget)
    }
}
