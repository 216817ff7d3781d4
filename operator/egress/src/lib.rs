//! A copy's whole network.
//!
//! A copy's network namespace has only loopback, and the broker holds [`Listeners`] inside it. For the length of one
//! call an [`Egress`] serves them:
//!
//! 1. `dns` gives one fixed address for the sink's host names, and says that no other name exists.
//! 2. `authority` answers TLS with a certificate that the copy's CA bundle trusts.
//! 3. `proxy` checks each HTTP request against the sink, and `credential` swaps the placeholder.
//! 4. `upstream` sends it from the pod's network namespace, to an address that the NetworkPolicy admits, once.
//! 5. `scrub` takes the secret out of the reply.
//!
//! Nothing is shared between copies: no connection, no TLS session and no cache.

mod authority;
mod credential;
mod dns;
mod proxy;
mod record;
mod scrub;
mod upstream;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use futures::future::BoxFuture;
use germline_flow::{Host, KeyRef, Sink};
use germline_wire::node::Routes;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket, UdpSocket};
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use crate::authority::Authority;
pub use crate::credential::{Secret, SecretError};
pub use crate::record::Record;
pub use crate::upstream::Trust;

/// Where a copy's resolver asks.
pub const DNS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 53);

/// What every host name of the sink resolves to. It is public, so that it passes servers' own checks against private
/// addresses, and it exists only on the copy's loopback.
const STAND_IN: Ipv4Addr = Ipv4Addr::new(11, 11, 11, 11);

/// How many connections of one copy are served at once. More wait to be accepted.
const MAX_CONNECTIONS: usize = 64;

/// Makes unconnected sockets in the pod's network namespace.
pub trait Dial: Send + Sync {
    fn socket(&self, ipv6: bool) -> BoxFuture<'_, io::Result<TcpSocket>>;
}

pub struct Listeners {
    pub dns: UdpSocket,
    pub tcp: BTreeMap<SocketAddr, TcpListener>,
}

/// The addresses inside a copy on which its sink's endpoints appear.
pub fn addresses(sink: &Sink) -> BTreeSet<SocketAddr> {
    let address = |host: &Host| match host {
        Host::Name(_) => STAND_IN.into(),
        Host::Address(address) => *address,
    };
    sink.endpoints
        .iter()
        .map(|endpoint| SocketAddr::new(address(&endpoint.origin.host), endpoint.origin.port))
        .collect()
}

/// What a sink's pod holds for it.
#[derive(Default)]
pub struct Materials {
    pub secrets: BTreeMap<KeyRef, Secret>,
    pub ca_bundles: BTreeMap<KeyRef, Trust>,
}

pub struct Config {
    pub sink: Option<Sink>,
    pub routes: Routes,
    pub materials: Materials,
    pub authority: Arc<Authority>,
    pub dial: Arc<dyn Dial>,
}

/// Serves one copy. Dropping it cuts every connection.
pub struct Egress {
    shared: Arc<Shared>,
    _stop: DropGuard,
}

struct Shared {
    config: Config,
    /// `None` once the egress is closed, after which no request leaves.
    record: Mutex<Option<Record>>,
    stop: CancellationToken,
}

impl Egress {
    pub fn start(listeners: Listeners, config: Config) -> Self {
        let stop = CancellationToken::new();
        let shared = Arc::new(Shared { config, record: Mutex::new(Some(Record::default())), stop: stop.clone() });
        shared.spawn(dns::serve(shared.clone(), listeners.dns));
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        for listener in listeners.tcp.into_values() {
            shared.spawn(proxy::accept(shared.clone(), listener, places.clone()));
        }
        Self { shared, _stop: stop.drop_guard() }
    }

    /// Cuts every connection and says what the copy did.
    pub fn close(self) -> Record {
        self.shared.record.lock().take().unwrap_or_default()
    }
}

impl Shared {
    fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    fn endpoints(&self) -> impl Iterator<Item = &germline_flow::Endpoint> {
        self.config.sink.iter().flat_map(|sink| &sink.endpoints)
    }

    /// Changes the record, and says whether the egress is still open.
    fn note(&self, change: impl FnOnce(&mut Record)) -> bool {
        self.record.lock().as_mut().map(change).is_some()
    }

    fn deny(&self, reason: record::Reason, host: &str, request: Option<(&str, &str)>) {
        self.note(|record| record.deny(self.config.sink.as_ref(), reason, host, request));
    }
}
