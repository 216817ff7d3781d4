//! A gateway's leave for one broker to run one call, once, under one policy.
//!
//! It travels with the call, over mutual TLS, and is not signed: a broker's certificate opens no connection, so no
//! broker can pass a grant on or make one.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::call::Call;

/// How long a grant may take to reach its broker. It is also how far the two nodes' clocks may differ.
pub const LIFE: Duration = Duration::from_secs(30);

/// It has no `Debug`, so that the salt cannot be logged.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Grant {
    pub id: u128,
    /// Seconds since 1970.
    pub expires: u64,
    /// The [`crate::node::Report::broker`] that may use it.
    pub broker: String,
    /// The name and the policy digest of the [`crate::evidence::Revision`] that may run it.
    pub revision: String,
    pub policy: String,
    /// The call's id and salt, which last over its grants to several nodes.
    pub call: String,
    pub salt: String,
    /// A salted digest of the arguments.
    pub arguments: String,
    /// The [`Grant::subject_of`] the call.
    pub subject: String,
}

impl Grant {
    /// A digest of who asks which server for what, and of what the copies may ask in turn.
    pub fn subject_of(call: &Call) -> String {
        crate::digest(&(&call.server, &call.subject, &call.asker.identity, &call.asker.capabilities, &call.replay))
    }
}

/// Seconds since 1970.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
