//! What a copy may reach, as pure functions of its view.

pub mod addresses;
pub mod request;
