//! A copy's whole network.
//!
//! A copy's network namespace has only loopback, and the broker holds [`Listeners`] inside it. For the length of one
//! call an [`Egress`] serves them, as a function of the copy's [`View`]:
//!
//! 1. `dns` gives one fixed address for the view's host names, and says that no other name exists.
//! 2. `authority` answers TLS with a certificate that the copy's CA bundle trusts.
//! 3. `proxy` finds the sink of each HTTP request.
//! 4. If that is the copy's own, `send` has `credential` swap the placeholder, `upstream` send it once from the pod's
//!    network namespace, `redirect` follow it if the policy says so, and `scrub` take the secret out of the reply.
//! 5. Otherwise it goes nowhere. Its reply is fixed, or comes from the `ledger` of what that sink's own copy got.
//!
//! Copies share no connection, TLS session or cache. Those of one call share its [`Ledger`].

mod authority;
mod credential;
mod dns;
mod ledger;
mod proxy;
mod record;
mod redirect;
mod request;
mod scrub;
mod send;
mod upstream;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::BoxFuture;
use germline_flow::{Host, KeyRef, Origin, View};
use germline_wire::node::{Barred, Routes};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket, UdpSocket};
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use crate::authority::Authority;
pub use crate::credential::{Secret, SecretError};
pub use crate::ledger::{Ledger, Stage};
pub use crate::record::Record;
pub use crate::request::{Difference, Fingerprint};
pub use crate::upstream::Trust;

/// Where a copy's resolver asks.
pub const DNS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 53);

/// What every host name of the view resolves to. It is public, so that it passes servers' own checks against private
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

/// The addresses inside a copy on which these origins appear.
pub fn addresses<'a>(origins: impl Iterator<Item = &'a Origin>) -> BTreeSet<SocketAddr> {
    let address = |host: &Host| match host {
        Host::Name(_) | Host::Wildcard(_) => STAND_IN.into(),
        Host::Address(address) => *address,
    };
    origins.map(|origin| SocketAddr::new(address(&origin.host), origin.port)).collect()
}

/// What a sink's pod holds for it.
#[derive(Default)]
pub struct Materials {
    pub secrets: BTreeMap<KeyRef, Secret>,
    pub ca_bundles: BTreeMap<KeyRef, Trust>,
}

pub struct Config {
    pub view: View,
    pub authority: Arc<Authority>,
    pub world: World,
}

pub enum World {
    Real(Real),
    /// Nothing leaves. Each sink answers with its text here, or with an empty JSON object. The placeholders are kept
    /// out of the record, because they differ between installations.
    Staged {
        replies: BTreeMap<String, String>,
        placeholders: Vec<String>,
    },
}

pub struct Real {
    pub routes: Routes,
    pub barred: Barred,
    pub materials: Materials,
    pub dial: Arc<dyn Dial>,
    pub ledger: Arc<Ledger>,
}

/// Serves one copy. Dropping it cuts every connection.
pub struct Egress {
    shared: Arc<Shared>,
    _stop: DropGuard,
}

/// A look at an egress's record, which outlives it.
pub struct Watch(Arc<Shared>);

struct Shared {
    config: Config,
    record: Mutex<Record>,
    sealed: AtomicBool,
    stop: CancellationToken,
}

impl Egress {
    pub fn start(listeners: Listeners, config: Config) -> Self {
        let stop = CancellationToken::new();
        let shared =
            Arc::new(Shared { config, record: Mutex::default(), sealed: AtomicBool::new(false), stop: stop.clone() });
        shared.spawn(dns::serve(shared.clone(), listeners.dns));
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        for listener in listeners.tcp.into_values() {
            shared.spawn(proxy::accept(shared.clone(), listener, places.clone()));
        }
        Self { shared, _stop: stop.drop_guard() }
    }

    /// Lets no new request leave. Those under way go on.
    pub fn seal(&self) {
        self.shared.sealed.store(true, Ordering::SeqCst);
    }

    pub fn watch(&self) -> Watch {
        Watch(self.shared.clone())
    }
}

impl Watch {
    pub fn view(&self) -> &View {
        &self.0.config.view
    }

    /// Once the egress has been dropped, no further request leaves, so the record's count of them is final.
    pub fn record(&self) -> Record {
        self.0.record.lock().clone()
    }
}

impl Shared {
    fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    /// Changes the record if the egress is still open, and says whether it is.
    fn note(&self, change: impl FnOnce(&mut Record)) -> bool {
        let mut record = self.record.lock();
        (!self.stop.is_cancelled()).then(|| change(&mut record)).is_some()
    }

    fn deny(&self, reason: record::Reason, host: &str, request: Option<(&str, &str)>) {
        self.note(|record| record.deny(self.config.view.sink(), reason, host, request));
    }
}
