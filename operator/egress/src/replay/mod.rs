//! Replays one copy's replies to the other copies of the same call.
//!
//! Only a sink's own copy talks to that sink. Another copy runs the same code and makes the same requests, which are
//! never sent. If its view includes the sink, it gets the replies that the sink's own copy got.

pub mod fingerprint;
pub mod log;
