//! Keeps real secrets out of a copy.
//!
//! A copy has only placeholders. On the way out, `swap` puts in the `secret`. On the way back, `decompress` and `scrub`
//! replace any echo of it, however it is `escape`d.
//!
//! A secret can also be exchanged for an OAuth token. `oauth_request` recognises such a request, `oauth_fields` finds
//! the tokens in the reply, and `oauth_reply` moves them into the `vault` and gives the copy new placeholders.

pub mod decompress;
pub mod escape;
mod oauth_fields;
pub mod oauth_reply;
pub mod oauth_request;
pub mod scrub;
pub mod secret;
pub mod swap;
pub mod vault;
