//! The controller: Germline's only writer to the Kubernetes API.
//!
//! Each server has one task that reconciles it whenever its GermlineTool, its objects or a broker's report change.
//!
//! | Module | Job |
//! |---|---|
//! | `index`, `reconcile`, `objects` | the caches, the task, and its writes of what it makes |
//! | `germline`, `fleet` | pure: what is known of each germline; which pods to make and delete, and what each broker is told |
//! | `refill`, `budget`, `lead` | pure: the pools' pods within each node's budget, and the node that admits limited calls |
//! | `welcome` | when a new broker has all that a rollout waits for |
//! | `silence` | pure: which pods have been without a broker for too long |
//! | `pods`, `mounts`, `memory`, `network`, `status`, `events` | pure: the desired objects |
//! | `resolve`, `forbidden` | what an endpoint's host stands for, and what it may not |
//! | `approval`, `ceiling`, `image` | which revisions may run: the GermlinePolicies, and each image's digest and signers |
//! | `pin` | how a catalog differs from the approved one |
//! | `claims`, `tenancy` | whether a server's claims can serve its pools, and which server may use each |
//! | `certificates`, `keys` | the components' certificates, and the keys of receipts |
//! | `election`, `sweep` | which controller acts; what goes when no controller runs a server any more |

mod approval;
mod budget;
mod ceiling;
mod certificates;
mod claims;
mod election;
mod events;
mod fleet;
mod forbidden;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod germline;
mod image;
mod index;
mod keys;
mod lead;
mod memory;
mod metrics;
mod mounts;
mod network;
mod objects;
mod pin;
mod pods;
mod reconcile;
mod refill;
mod resolve;
mod silence;
mod status;
mod sweep;
mod tenancy;
mod welcome;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use germline_api::{GermlinePolicy, GermlineTool, labels, watch};
use germline_protocol::node::ServerId;
use germline_protocol::proxy::Proxy;
use germline_rpc::client::BrokerClients;
use germline_rpc::identity::Component;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::{ConfigMap, LimitRange, Namespace, Pod};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::runtime::events::Recorder;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::{Client, ResourceExt};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::budget::Budget;
use crate::election::{Election, Mandate};
use crate::forbidden::Forbidden;
use crate::index::Index;
use crate::pods::Hold;
use crate::reconcile::Reconciler;
pub use crate::sweep::sweep;
use crate::tenancy::Tenancy;

/// The field manager, and the reporter of events.
const MANAGER: &str = "germline-controller";

#[derive(clap::Args)]
pub struct Options {
    /// The gateway's URL without a path, for each server's status.
    #[arg(long)]
    gateway_url: String,
    /// This controller's Deployment, which owns the certificates' Secrets and starts their names.
    #[arg(long)]
    deployment: String,
    /// This controller's pod. With it, the controllers of the Deployment elect one that acts.
    #[arg(long, value_name = "POD")]
    elect_as: Option<String>,
    /// A namespace whose GermlineTools are run. All are if none is named.
    #[arg(long = "watch-namespace")]
    namespaces: Vec<String>,
    /// How many pods for copies a node may have.
    #[arg(long, default_value_t = 80)]
    pod_budget: u32,
    /// How many MiB a copy may send its sink in one call.
    #[arg(long, default_value_t = 4096)]
    max_sent_mib: u32,
    /// How many MiB a copy may get from its sink in one call.
    #[arg(long, default_value_t = 16384)]
    max_received_mib: u32,
    /// The cluster's DNS domain.
    #[arg(long, default_value = "cluster.local")]
    cluster_domain: String,
    /// Addresses that endpoints may use although they are loopback, link-local, a node's, the API server's or
    /// Germline's own.
    #[arg(long = "allow-cidr")]
    allowed: Vec<IpNet>,
    /// An HTTP proxy, through which hosts that are no Service are reached.
    #[arg(long, value_parser = germline_protocol::proxy::parse)]
    proxy: Option<germline_flow::Origin>,
    /// A name, with all under it, or a CIDR that is reached without the proxy.
    #[arg(long)]
    no_proxy: Vec<String>,
    /// A registry, as HOST or HOST:PORT, whose signatures are read over plain HTTP.
    #[arg(long = "plain-http-registry")]
    plain_registries: Vec<String>,
    /// A Docker configuration with passwords for reading signatures.
    #[arg(long)]
    registry_credentials: Option<PathBuf>,
    /// A label, as KEY=VALUE, of the nodes that have a broker. Germlines are placed only there.
    #[arg(long = "node-label", value_parser = label)]
    nodes: Vec<(String, String)>,
    /// The placeholder that servers' pods run.
    #[arg(long, default_value = "/usr/local/bin/germline-pause")]
    hold: PathBuf,
}

impl Options {
    fn watches(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|watched| watched == namespace)
    }

    /// That a copy may send, and receive.
    fn max_bytes(&self) -> [Option<u64>; 2] {
        [self.max_sent_mib, self.max_received_mib].map(|mib| Some(u64::from(mib) << 20))
    }

    fn proxy(&self) -> Option<Proxy> {
        self.proxy.clone().map(|origin| Proxy { origin, except: self.no_proxy.clone() })
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("a label is KEY=VALUE")
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the placeholder: {0}")]
    Hold(std::io::Error),
    #[error(transparent)]
    Api(#[from] kube::Error),
    #[error("cannot issue a certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("{name} is unusable: {source}")]
    Key { name: &'static str, source: germline_receipt::KeyError },
    #[error("another controller has taken over, or may have")]
    Deposed,
    #[error("cannot assign work to the node {node}: {source}")]
    Assign { node: String, source: germline_rpc::client::RpcError },
}

struct Context {
    options: Options,
    client: Client,
    mandate: Mandate,
    budget: Budget,
    tenancy: Tenancy,
    events: Recorder,
    hold: Hold,
    forbidden: Forbidden,
    brokers: Arc<BrokerClients>,
    servers: Store<GermlineTool>,
    ceilings: Store<GermlinePolicy>,
    namespaces: Store<Namespace>,
    limit_ranges: Index<LimitRange>,
    pods: Index<Pod>,
    policies: Index<NetworkPolicy>,
    config_maps: Index<ConfigMap>,
}

impl Context {
    /// None is in a namespace that is not watched.
    fn server(&self, id: &ServerId) -> Option<Arc<GermlineTool>> {
        let server = self.servers.get(&ObjectRef::new(&id.name).within(&id.namespace));
        server.filter(|_| self.options.watches(&id.namespace))
    }
}

/// Runs until `shutdown`. It cancels `ready` when it has begun to reconcile, or finds that another controller leads.
pub async fn run(options: Options, ready: CancellationToken, shutdown: CancellationToken) -> Result<(), Error> {
    let client = Client::try_default().await?;
    let Some(pod) = options.elect_as.clone() else {
        return shutdown
            .run_until_cancelled(control(options, client, Mandate::default(), &ready))
            .await
            .unwrap_or(Ok(()));
    };
    let election = Election::new(client.clone(), options.deployment.clone(), pod);
    let result = tokio::select! {
        deposed = election.run(&ready) => return Err(deposed),
        failed = control(options, client, election.mandate(), &ready) => failed,
        () = shutdown.cancelled() => Ok(()),
    };
    election.resign().await;
    result
}

async fn control(options: Options, client: Client, mandate: Mandate, ready: &CancellationToken) -> Result<(), Error> {
    let hold = Hold::new(std::fs::read(&options.hold).map_err(Error::Hold)?, options.nodes.iter().cloned().collect());
    mandate.held().await;
    let identity = certificates::start(client.clone(), options.deployment.clone()).await?;

    tokio::spawn(keys::keep(client.clone(), options.deployment.clone()));

    let (trigger, mut triggered) = mpsc::unbounded_channel();
    let from_brokers = trigger.clone();
    let brokers =
        BrokerClients::new(Component::Controller, identity, move |server| _ = from_brokers.send(server.clone()));
    tokio::spawn(brokers.clone().follow(watch::brokers(client.clone(), client.default_namespace())));
    let (ceilings, namespaces, limit_ranges, servers, pods, policies, config_maps, forbidden) = tokio::join!(
        Index::follow(&client, "", &trigger, |_| ServerId::default()),
        Index::follow(&client, "", &trigger, |namespace: &Namespace| whole(&namespace.name_any())),
        Index::follow(&client, "", &trigger, |range: &LimitRange| whole(&range.namespace().unwrap_or_default())),
        Index::follow(&client, "", &trigger, GermlineTool::id),
        Index::<Pod>::follow(&client, labels::SERVER, &trigger, server_of),
        Index::follow(&client, labels::SERVER, &trigger, server_of),
        Index::follow(&client, labels::SERVER, &trigger, server_of),
        Forbidden::watch(&client, options.allowed.clone()),
    );
    // Without the brokers' reports, every server would look down for a moment.
    brokers.settle().await;
    let budget = Budget::new(options.pod_budget);
    for pod in
        pods.store.state().iter().filter(|pod| pod.labels().get(labels::ROLE).is_some_and(|role| role == labels::COPY))
    {
        pod.spec.iter().flat_map(|spec| &spec.node_name).for_each(|node| budget.count(server_of(&**pod), node.clone()));
    }
    let events = Recorder::new(client.clone(), MANAGER.into());
    let context = Arc::new(Context {
        budget,
        tenancy: Tenancy::restore(servers.store.state(), &pods.store.state()),
        options,
        client,
        mandate,
        events,
        hold,
        forbidden,
        brokers,
        servers: servers.store,
        ceilings: ceilings.store,
        namespaces: namespaces.store,
        limit_ranges,
        pods,
        policies,
        config_maps,
    });
    tokio::spawn(welcome::run(context.clone()));
    ready.cancel();

    let (mut wakers, mut tasks) = (BTreeMap::<ServerId, Arc<Notify>>::new(), JoinSet::new());
    loop {
        let id = tokio::select! {
            Some(id) = triggered.recv() => id,
            Some(ended) = tasks.join_next() => {
                let id = ended.expect("a reconciler panicked");
                // It may have been woken as it ended.
                match wakers.remove(&id).and_then(|waker| futures::FutureExt::now_or_never(waker.notified())) {
                    Some(()) => id,
                    None => continue,
                }
            }
        };
        if id.name.is_empty() {
            let concerned =
                wakers.iter().filter(|(server, _)| id.namespace.is_empty() || server.namespace == id.namespace);
            concerned.for_each(|(_, waker)| waker.notify_one());
            continue;
        }
        let spawn = |id: &ServerId| {
            let waker = Arc::new(Notify::new());
            tasks.spawn(Reconciler::new(context.clone(), id.clone(), waker.clone()).run());
            waker
        };
        wakers.entry(id).or_insert_with_key(spawn).notify_one();
    }
}

/// Stands for all the servers of a namespace.
fn whole(namespace: &str) -> ServerId {
    ServerId { namespace: namespace.into(), name: String::new() }
}

fn server_of(object: &impl ResourceExt) -> ServerId {
    let name = object.labels().get(labels::SERVER).cloned().unwrap_or_default();
    ServerId { namespace: object.namespace().unwrap_or_default(), name }
}
