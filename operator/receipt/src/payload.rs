//! What a receipt says. Users store receipts, so this format is stable.

use germline_protocol::evidence::CopyRecord;
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;

/// A stored format: fields may be added, but none may go or change its meaning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub version: u32,
    /// Seconds since 1970.
    pub iat: u64,
    /// A call that asks its caller has a receipt for each round, all with this id.
    pub call: String,
    pub caller: String,
    /// The account that made the call for `caller`, if that is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    /// `NAMESPACE/NAME`, or what the route named if the request found no server.
    pub server: String,
    pub method: Option<String>,
    pub tool: Option<String>,
    pub arguments: Option<String>,
    /// The digests have the exact values of numbers. Without it they have the nearest doubles.
    #[serde(default)]
    pub exact: bool,
    pub revision: Option<String>,
    pub image: Option<String>,
    pub checkpoint: Option<String>,
    pub catalog: Option<String>,
    pub policy: Option<String>,
    /// Not set if the call was sent to a node that never said whether it began.
    pub copies: Option<Vec<CopyRecord>>,
    pub outcome: String,
}
