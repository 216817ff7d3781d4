//! Finds the nodes that run a server, and sends each call to the broker on one of them.
//!
//! | Module | Job |
//! |---|---|
//! | `brokers` | The interface to the brokers, and its implementation over mutual TLS |
//! | `directory` | Looks up servers and their catalogs, and waits for a server that is starting |
//! | `dispatcher` | Picks a node for a call, and tries another when that is safe |

mod brokers;
mod directory;
mod dispatcher;

#[cfg(test)]
pub use self::brokers::{BrokerLink, BrokerLinks, CallEventStream};
pub use self::directory::ServerDirectory;
pub use self::dispatcher::{DispatchError, dispatch, failure};
