//! The connections from the controller and the gateways to the brokers: HTTP/2 with mutual TLS.
//!
//! - [`client`] keeps a connection to every node's broker, and lists the routes.
//! - [`identity`] loads a component's certificate and tells which component a peer is.
//! - [`table`] streams a broker's state to its subscribers.
//! - [`wait_slots`] limits how many calls may wait at either end.

pub mod client;
pub mod identity;
pub mod table;
pub mod wait_slots;
