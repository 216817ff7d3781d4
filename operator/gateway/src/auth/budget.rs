//! Limits how many TokenReviews and SubjectAccessReviews one caller can cause at the API server.

use std::num::NonZeroU32;

use super::error::AuthError;
use crate::rate_limit::KeyedRateLimit;

#[derive(Clone, Copy)]
pub struct BudgetSize {
    pub per_second: u32,
    pub burst: u32,
}

/// For tokens, server names and users that were not recently accepted from this account.
pub const NEW: BudgetSize = BudgetSize { per_second: 50, burst: 200 };
/// For reviews whose subject the caller cannot choose freely, such as the renewal of a cached permission.
pub const ROUTINE: BudgetSize = BudgetSize { per_second: 200, burst: 1000 };
/// For tokens whose signature the gateway cannot check. They are charged to the source address.
pub const UNVERIFIED: BudgetSize = BudgetSize { per_second: 10, burst: 50 };

pub struct ReviewBudget(KeyedRateLimit);

impl ReviewBudget {
    pub fn new(size: BudgetSize) -> Self {
        let positive = |number| NonZeroU32::new(number).expect("the sizes are constants");
        Self(KeyedRateLimit::new(positive(size.per_second), positive(size.burst)))
    }

    pub fn spend(&self, caller: &str) -> Result<(), AuthError> {
        self.0.try_acquire(caller).then_some(()).ok_or(AuthError::OverBudget)
    }
}
