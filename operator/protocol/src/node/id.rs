//! The names of a server and of its pools.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The name of a pool's sink, or the empty string for copies with no sink.
pub type PoolName = String;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ServerId {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for ServerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
