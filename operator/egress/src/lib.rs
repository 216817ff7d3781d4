//! A copy's whole network.
//!
//! A copy's network namespace has only loopback, and the broker holds sockets inside it. Once the copy has a call, or
//! needs its network to start, an [`Egress`] serves them, as a function of the copy's [`View`]:
//!
//! 1. `dns` gives fixed addresses for the view's host names, and says that no other name exists.
//! 2. `authority` answers TLS with a certificate that the copy's CA bundle trusts.
//! 3. `accept` tells TLS, HTTP and plain TCP apart, and `proxy` finds the sink of each HTTP request.
//! 4. If that is the copy's own, `send` has `credential` swap the placeholder, `upstream` send it once from the pod's
//!    network namespace, `redirect` follow it if the policy says so, and `token` and `scrub` take secrets out of the
//!    reply. `tunnel` carries TCP and WebSockets.
//! 5. Otherwise it goes nowhere. Its reply is fixed, or comes from the `ledger` of what that sink's own copy got.
//!
//! Copies share no connection, TLS session or cache. Those of one call share its [`Ledger`].

mod accept;
mod authority;
mod credential;
mod dns;
mod escape;
mod fields;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod grant;
mod ledger;
mod proxy;
mod record;
mod redirect;
mod request;
mod scrub;
mod send;
mod token;
mod tunnel;
mod upstream;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::BoxFuture;
use germline_flow::{Host, KeyRef, Origin, Scheme, View};
use germline_protocol::call::DenialReason;
use germline_protocol::node::NetworkAccess;
use parking_lot::{Mutex, MutexGuard};
use tokio::net::{TcpListener, TcpSocket, UdpSocket};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use crate::authority::Authority;
pub use crate::credential::{Secret, SecretError, is_distinct};
pub use crate::ledger::{Ledger, Stage};
pub use crate::record::Record;
pub use crate::request::{Difference, Fingerprint};
pub use crate::upstream::Trust;

/// Where a copy's resolver asks.
pub const DNS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 53);

/// What a host name of the view resolves to. It is public, so that it passes servers' own checks against private
/// addresses, and it exists only on the copy's loopback.
const STAND_IN: Ipv4Addr = Ipv4Addr::new(11, 11, 11, 11);

/// How many connections of one copy are served at once. More wait for their turn.
const MAX_CONNECTIONS: usize = 64;
/// They are refused once none of those has ended for this long.
const CONNECTION_PATIENCE: std::time::Duration = std::time::Duration::from_secs(5);
/// A copy that has used its network within this time may be about to make a request.
const QUIET: std::time::Duration = std::time::Duration::from_millis(50);
/// How many of its forms are in memory at once.
const MAX_FORMS: usize = 16;

/// Makes unconnected sockets in the pod's network namespace.
pub trait Dial: Send + Sync {
    fn socket(&self, ipv6: bool) -> BoxFuture<'_, io::Result<TcpSocket>>;
}

/// A host's address inside a copy that has these origins. Plain TCP names no host, so each host of it has its own.
fn address_of<'a>(host: &Host, mut origins: impl Iterator<Item = &'a Origin>) -> IpAddr {
    match host {
        Host::Address(address) => *address,
        Host::Name(name) if origins.any(|origin| origin.scheme == Scheme::Tcp && origin.host == *host) => {
            let digest = <sha2::Sha256 as sha2::Digest>::digest(name);
            Ipv4Addr::new(11, digest[0] | 0x10, digest[1], digest[2].clamp(1, 254)).into()
        }
        Host::Name(_) | Host::Wildcard(_) => STAND_IN.into(),
    }
}

/// The addresses inside a copy on which these origins appear.
pub fn addresses<'a>(origins: impl Iterator<Item = &'a Origin>) -> BTreeSet<SocketAddr> {
    let origins: Vec<_> = origins.collect();
    let places = |origin: &&Origin| {
        // A wildcard also covers the hosts that have addresses of their own.
        let covered = origins.iter().map(|other| &other.host).filter(|host| origin.host.covers(host));
        covered.map(|host| SocketAddr::new(address_of(host, origins.iter().copied()), origin.port)).collect::<Vec<_>>()
    };
    origins.iter().flat_map(places).collect()
}

/// What a sink's pod holds for it.
#[derive(Default)]
pub struct Materials {
    pub secrets: BTreeMap<KeyRef, Secret>,
    pub ca_bundles: BTreeMap<KeyRef, Trust>,
}

pub struct Config {
    pub view: View,
    pub world: World,
}

pub enum World {
    Real(Real),
    /// Nothing leaves, and each request gets a fixed failure that ends its connection. The server still runs its code
    /// for DNS, TLS and HTTP.
    Closed,
    /// Nothing leaves. Each sink answers with its text here, or with an empty JSON object. The placeholders are kept
    /// out of the record, because they differ between installations.
    Staged {
        replies: BTreeMap<String, String>,
        placeholders: Vec<String>,
    },
}

pub struct Real {
    /// It follows the controller's look-ups, since a copy may outlast an address.
    pub reach: watch::Receiver<NetworkAccess>,
    pub materials: Materials,
    pub dial: Arc<dyn Dial>,
    pub ledger: Arc<Ledger>,
}

/// Serves one process. Dropping it cuts every connection.
pub struct Egress {
    network: Arc<Network>,
    listening: BTreeSet<SocketAddr>,
    _stop: DropGuard,
}

/// A look at the record of one call, which outlives the egress.
#[derive(Clone)]
pub struct Watch(Arc<Shared>);

/// What lasts as long as the process.
struct Network {
    authority: Arc<Authority>,
    places: Arc<Semaphore>,
    vault: Arc<credential::Vault>,
    /// Nothing is accepted or answered until there is one.
    current: watch::Sender<Option<Arc<Shared>>>,
    stop: CancellationToken,
}

/// What belongs to one call, or to the start of a process.
struct Shared {
    config: Config,
    record: Mutex<Record>,
    sealed: AtomicBool,
    forms: Arc<Semaphore>,
    vault: Arc<credential::Vault>,
    stop: CancellationToken,
}

impl Egress {
    pub fn new(authority: Arc<Authority>, dns: UdpSocket) -> Self {
        let (stop, places) = (CancellationToken::new(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        let (vault, current) = Default::default();
        let network = Arc::new(Network { authority, places, vault, current, stop: stop.clone() });
        spawn(&stop, dns::serve(network.clone(), dns));
        Self { network, listening: BTreeSet::new(), _stop: stop.drop_guard() }
    }

    pub fn listens_on(&self, address: SocketAddr) -> bool {
        self.listening.contains(&address)
    }

    pub fn listen(&mut self, address: SocketAddr, listener: TcpListener) {
        self.listening.insert(address);
        spawn(&self.network.stop, accept::accept(self.network.clone(), listener));
    }

    /// Serves what comes from now on under this configuration, and with a new record. Open connections stay.
    pub fn begin(&self, config: Config) -> Watch {
        let (vault, stop) = (self.network.vault.clone(), self.network.stop.clone());
        if let Some(sink) = config.view.sink().filter(|sink| !sink.credentials.is_empty()) {
            config.view.arguments().values().for_each(|argument| vault.mark_those_in(argument, &sink.credentials));
        }
        let forms = Arc::new(Semaphore::new(MAX_FORMS));
        let shared =
            Arc::new(Shared { config, forms, record: Mutex::default(), sealed: AtomicBool::new(false), vault, stop });
        self.network.current.send_replace(Some(shared.clone()));
        Watch(shared)
    }
}

impl Watch {
    pub fn view(&self) -> &View {
        &self.0.config.view
    }

    /// Whether this text has a placeholder that the copy got in place of a real value.
    pub fn has_replaced(&self, text: &str) -> bool {
        self.0.vault.has_marks() && self.0.vault.is_written_back(text.as_bytes())
    }

    /// Lets no new request leave. Those under way go on.
    pub fn seal(&self) {
        self.0.sealed.store(true, Ordering::SeqCst);
    }

    /// Whether the copy has no request under way, and has not lately begun one.
    pub fn is_quiet(&self) -> bool {
        let is_open = matches!(&self.0.config.world, World::Real(real) if real.ledger.is_open(self.view().pool()));
        !is_open && self.record().active.is_none_or(|active| active.elapsed() >= QUIET)
    }

    /// Once the egress has been dropped, no further request leaves, so the record's count of them is final.
    pub fn record(&self) -> MutexGuard<'_, Record> {
        self.0.record.lock()
    }
}

impl Network {
    /// The call that the copy has. Asking for it counts as activity of the copy.
    async fn current(&self) -> Arc<Shared> {
        let mut current = self.current.subscribe();
        let current = current.wait_for(Option::is_some).await.expect("this holds the sender");
        let shared = current.clone().expect("it was waited for");
        shared.record.lock().active = Some(tokio::time::Instant::now());
        shared
    }
}

fn spawn(stop: &CancellationToken, task: impl Future<Output: Send> + Send + 'static) {
    tokio::spawn(stop.clone().run_until_cancelled_owned(task));
}

impl Shared {
    /// Changes the record if the egress is still open, and says whether it is.
    fn note(&self, change: impl FnOnce(&mut Record)) -> bool {
        let mut record = self.record.lock();
        (!self.stop.is_cancelled()).then(|| change(&mut record)).is_some()
    }

    /// Whether the call may send this many more bytes.
    fn has_room(&self, more: u64) -> bool {
        let World::Real(real) = &self.config.world else { return true };
        let limit = real.reach.borrow().max_sent;
        limit.is_none_or(|limit| self.record.lock().bytes.saturating_add(more) <= limit)
    }

    /// Counts bytes from the sink, and fails once the call has had too many.
    fn receive(&self, more: usize, host: &str) -> io::Result<()> {
        let World::Real(real) = &self.config.world else { return Ok(()) };
        let (limit, mut total) = (real.reach.borrow().max_received, 0);
        self.note(|record| {
            record.received += more as u64;
            total = record.received;
        });
        if limit.is_some_and(|limit| total > limit) {
            self.note(|record| record.lost_a_reply = true);
            self.deny(DenialReason::Received, host, None);
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, DenialReason::Received));
        }
        Ok(())
    }

    fn deny(&self, reason: DenialReason, host: &str, request: Option<(&str, &str)>) {
        self.note(|record| record.deny(self.config.view.sink(), reason, host, request));
    }
}
