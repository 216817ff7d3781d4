//! A reference to one key of a Secret or ConfigMap.

use serde::{Deserialize, Serialize};

/// One key of a Secret or ConfigMap in the server's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KeyRef {
    pub name: String,
    pub key: String,
}
