//! Germline's own keys: the certificates for mutual TLS between its components, and the key that signs receipts.

pub mod certificates;
pub mod receipt_key;
