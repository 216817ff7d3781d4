//! Signs and verifies receipts. A receipt records which copies ran a call and what each was given.
//!
//! It is a compact JWS (RFC 7515) with a [`Receipt`] as its payload, signed with Ed25519 (RFC 8037). Its `kid` is the
//! key's thumbprint (RFC 7638), which a verifier looks up in [`Keys`], a JWK Set. A receipt holds no call data, only
//! salted [`digest`]s of it. The caller gets the salt separately.

pub mod digest;
mod keys;
mod payload;

pub use crate::keys::{KeyError, Keys, ReceiptError, Signer};
pub use crate::payload::{Receipt, VERSION};

/// The keys of a result's `_meta`.
pub const RECEIPT_KEY: &str = "germline.dev/receipt";
pub const SALT_KEY: &str = "germline.dev/salt";

/// The Secret with the key that signs, in Germline's namespace, and the entry in it.
pub const SECRET: (&str, &str) = ("germline-receipt-key", "key.pem");
/// The ConfigMap with the public keys, likewise.
pub const CONFIG_MAP: (&str, &str) = ("germline-receipt-keys", "jwks.json");
