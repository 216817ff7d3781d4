//! Receipts: what Germline did with a call, signed. No network.
//!
//! A receipt is a JWS in compact form (RFC 7515) whose payload is a [`Receipt`], signed with Ed25519 (RFC 8037). Its
//! `kid` is the key's thumbprint (RFC 7638), by which a verifier finds it among [`Keys`], a JWK Set of every key that
//! has signed. What it says of a call's data is in [`digest`]s under a salt that it does not hold.

pub mod digest;
mod keys;

use germline_protocol::evidence::CopyRecord;
use serde::{Deserialize, Serialize};

pub use crate::keys::{Flaw, KeyError, Keys, Signer};

pub const VERSION: u32 = 1;

/// The keys of a result's `_meta`.
pub const RECEIPT_KEY: &str = "germline.dev/receipt";
pub const SALT_KEY: &str = "germline.dev/salt";

/// The Secret with the key that signs, in Germline's namespace, and the entry in it.
pub const SECRET: (&str, &str) = ("germline-receipt-key", "key.pem");
/// The ConfigMap with the public keys, likewise.
pub const CONFIG_MAP: (&str, &str) = ("germline-receipt-keys", "jwks.json");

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
