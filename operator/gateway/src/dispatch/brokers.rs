//! What the gateway needs from the brokers. The real implementation is `germline_rpc`, and tests supply their own.

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use germline_protocol::call::{Call, CallEvent, Control};
use germline_protocol::catalog::Catalog;
use germline_protocol::node::{Report, ServerId};
use germline_rpc::client::{BrokerClient, BrokerClients, CallEvents, RpcError};

/// A call's events. Dropping the stream cancels the call, unless the call is waiting to be resumed.
pub type CallEventStream = BoxStream<'static, Result<CallEvent, RpcError>>;

pub trait BrokerLinks: Send + Sync {
    fn connected(&self) -> Vec<Arc<dyn BrokerLink>>;
}

/// The connection to one node's broker.
pub trait BrokerLink: Send + Sync {
    fn node(&self) -> &str;

    /// The broker's latest report on the server's pools.
    fn report(&self, server: &ServerId) -> Option<Arc<Report>>;

    /// The server's catalog, if this node serves the server.
    fn catalog(&self, server: &ServerId) -> Option<Arc<Catalog>>;

    fn call<'a>(&'a self, call: &'a Call) -> BoxFuture<'a, Result<CallEventStream, RpcError>>;

    /// Returns whether the broker found the call that the message is about.
    fn control<'a>(&'a self, control: &'a Control) -> BoxFuture<'a, bool>;
}

impl BrokerLinks for BrokerClients {
    fn connected(&self) -> Vec<Arc<dyn BrokerLink>> {
        BrokerClients::connected(self).into_iter().map(|broker| broker as _).collect()
    }
}

impl BrokerLink for BrokerClient {
    fn node(&self) -> &str {
        &self.node
    }

    fn report(&self, server: &ServerId) -> Option<Arc<Report>> {
        BrokerClient::report(self, server)
    }

    fn catalog(&self, server: &ServerId) -> Option<Arc<Catalog>> {
        BrokerClient::served_catalog(self, server)
    }

    fn call<'a>(&'a self, call: &'a Call) -> BoxFuture<'a, Result<CallEventStream, RpcError>> {
        let into_stream = |events| {
            futures::stream::unfold(events, async |mut events| Some((CallEvents::next(&mut events).await, events)))
        };
        BrokerClient::call(self, call).map(move |events| Ok(into_stream(events?).boxed())).boxed()
    }

    fn control<'a>(&'a self, control: &'a Control) -> BoxFuture<'a, bool> {
        BrokerClient::control(self, control).boxed()
    }
}
