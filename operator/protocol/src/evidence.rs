//! The facts about a call that a broker gives the gateway for its receipt. They include no call data.

use serde::{Deserialize, Serialize};

use crate::copying::CopyMethod;

/// What a germline runs, and under which policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub name: String,
    pub image: String,
    /// `private` if a copy listed it.
    pub catalog: String,
    pub policy: String,
}

/// A call whose copies are about to get it.
#[derive(Clone, Serialize, Deserialize)]
pub struct CallStarted {
    /// These three are the grant's. A request that resumes the call has another.
    pub call: String,
    pub salt: String,
    pub arguments: String,
    pub revision: Revision,
    #[serde(deserialize_with = "Option::deserialize")]
    pub checkpoint: Option<String>,
    pub copies: Vec<CopyRecord>,
    /// How long the call was on the node before this.
    pub queued: std::time::Duration,
}

/// Part of a receipt, and so a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CopyRecord {
    #[serde(deserialize_with = "Option::deserialize")]
    pub sink: Option<String>,
    pub pod: String,
    pub method: CopyMethod,
    /// The call's sources that it had, and the others. Its own sink's replies are in neither.
    pub given: Vec<String>,
    pub withheld: Vec<String>,
    /// A salted digest of the arguments that it got, stand-ins included.
    pub arguments: String,
    /// One of what it had sent its sink when the call was answered.
    #[serde(deserialize_with = "Option::deserialize")]
    pub sent: Option<String>,
    /// It may go on sending after that. This follows from the spec, and not from what the copy did.
    pub lingers: bool,
    /// The rules that had allowed its requests when the call was answered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
    /// The reasons for which requests of it had been refused by then.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub denied: Vec<String>,
}

/// The fields of a [`CopyRecord`] that are known only once the call is answered.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CopyTraffic {
    #[serde(deserialize_with = "Option::deserialize")]
    pub sent: Option<String>,
    pub rules: Vec<String>,
    pub denied: Vec<String>,
}
