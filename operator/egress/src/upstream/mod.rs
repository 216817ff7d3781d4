//! The sink's side of the proxy.

pub mod connect;
pub mod pool;
mod redirect;
pub mod send;
