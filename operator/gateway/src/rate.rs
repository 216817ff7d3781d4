//! Limits how many calls each caller makes.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use governor::{DefaultKeyedRateLimiter, Quota};
use http::StatusCode;
use rmcp::model::ErrorCode;

use crate::callers::Caller;
use crate::rpc::Error;

/// After this many calls, the callers who have been quiet are forgotten.
const TIDY_EVERY: usize = 4096;

pub struct Rate {
    per_second: NonZeroU32,
    callers: DefaultKeyedRateLimiter<String>,
    calls: AtomicUsize,
}

impl Rate {
    /// A caller may make a second's calls at once.
    pub fn new(per_second: NonZeroU32) -> Self {
        Self { per_second, callers: DefaultKeyedRateLimiter::keyed(Quota::per_second(per_second)), calls: 0.into() }
    }

    /// It goes by the account, which can choose the users for whom it acts.
    pub fn admit(&self, caller: &Caller) -> Result<(), Error> {
        if self.calls.fetch_add(1, Relaxed).is_multiple_of(TIDY_EVERY) {
            self.callers.retain_recent();
        }
        self.callers.check_key(&caller.account).map_err(|_| {
            let why =
                format!("{} may make {} calls a second; this one was not run", caller.account_name(), self.per_second);
            Error::new(StatusCode::TOO_MANY_REQUESTS, ErrorCode::INVALID_REQUEST, why)
        })
    }
}
