//! A single-use token with which a gateway authorizes one call on one broker.
//!
//! It travels with the call over mutual TLS. It needs no signature, because a broker's certificate cannot open
//! connections: no broker can forward a grant or forge one.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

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

/// Seconds since 1970.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
