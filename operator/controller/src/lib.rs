//! The controller: Germline's only writer to the Kubernetes API.
//!
//! Each server has one task that reconciles it whenever its GermlineTool, its objects or a broker's report change.
//!
//! | Module | Job |
//! |---|---|
//! | `reconcile` | the task, and all its writes |
//! | `fleet` | pure: which pods to make and delete, and what each broker is told |
//! | `pods`, `mounts`, `network`, `status` | pure: the desired objects |
//! | `resolve`, `forbidden` | what an endpoint's host stands for, and what it may not |
//! | `approval`, `ceiling`, `image` | which revisions may run: the GermlinePolicies, and each image's digest and signers |
//! | `pin` | how a catalog differs from the approved one |
//! | `claims` | whether a server's claims can serve its pools |
//! | `certificates`, `keys` | the components' certificates, and the keys of receipts |

mod approval;
mod ceiling;
mod certificates;
mod claims;
mod fleet;
mod forbidden;
mod image;
mod keys;
mod mounts;
mod network;
mod pin;
mod pods;
mod reconcile;
mod resolve;
mod status;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;

use futures::StreamExt;
use germline_api::{GermlinePolicy, GermlineTool, labels, watch};
use germline_wire::link::Brokers;
use germline_wire::node::ServerId;
use germline_wire::proxy::Proxy;
use germline_wire::tls::Role;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::runtime::events::Recorder;
use kube::runtime::reflector::Store;
use kube::runtime::watcher::Event;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::forbidden::Forbidden;
use crate::pods::Hold;
use crate::reconcile::Reconciler;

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
    /// The cluster's DNS domain.
    #[arg(long, default_value = "cluster.local")]
    cluster_domain: String,
    /// Addresses that endpoints may use although they are loopback, link-local, a node's, the API server's or
    /// Germline's own.
    #[arg(long = "allow-cidr")]
    allowed: Vec<IpNet>,
    /// An HTTP proxy, through which hosts that are no Service are reached.
    #[arg(long, value_parser = germline_wire::proxy::parse)]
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
    #[arg(long, default_value = "/usr/local/bin/germline-hold")]
    hold: PathBuf,
}

impl Options {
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
    #[error("cannot assign work to the node {node}: {source}")]
    Assign { node: String, source: germline_wire::link::Error },
}

struct Context {
    options: Options,
    client: Client,
    events: Recorder,
    hold: Hold,
    forbidden: Forbidden,
    brokers: Arc<Brokers>,
    servers: Store<GermlineTool>,
    ceilings: Store<GermlinePolicy>,
    namespaces: Store<Namespace>,
    pods: Store<Pod>,
    policies: Store<NetworkPolicy>,
    config_maps: Store<ConfigMap>,
}

/// Names a server to reconcile. With no name it stands for all of its namespace, and the default id for all.
type Trigger = mpsc::UnboundedSender<ServerId>;

/// Runs until `shutdown`. It cancels `ready` when it has begun to reconcile.
pub async fn run(options: Options, ready: CancellationToken, shutdown: CancellationToken) -> Result<(), Error> {
    shutdown.run_until_cancelled(control(options, ready)).await.unwrap_or(Ok(()))
}

async fn control(options: Options, ready: CancellationToken) -> Result<(), Error> {
    let client = Client::try_default().await?;
    let hold = Hold::new(std::fs::read(&options.hold).map_err(Error::Hold)?, options.nodes.iter().cloned().collect());
    let identity = certificates::start(client.clone(), options.deployment.clone()).await?;

    tokio::spawn(keys::keep(client.clone(), options.deployment.clone()));

    let (trigger, mut triggered) = mpsc::unbounded_channel();
    let from_brokers = trigger.clone();
    let brokers = Brokers::new(Role::Controller, identity, move |server| _ = from_brokers.send(server.clone()));
    tokio::spawn(brokers.clone().follow(watch::brokers(client.clone(), client.default_namespace())));
    let (ceilings, namespaces, servers, pods, policies, config_maps, forbidden) = tokio::join!(
        follow(&client, "", &trigger, |_| ServerId::default()),
        follow(&client, "", &trigger, |namespace: &Namespace| ServerId {
            namespace: namespace.name_any(),
            name: String::new()
        }),
        follow(&client, "", &trigger, GermlineTool::id),
        follow(&client, labels::SERVER, &trigger, server_of),
        follow(&client, labels::SERVER, &trigger, server_of),
        follow(&client, labels::SERVER, &trigger, server_of),
        Forbidden::watch(&client, options.allowed.clone()),
    );
    // Without the brokers' reports, every server would look down for a moment.
    brokers.settle().await;
    let events = Recorder::new(client.clone(), MANAGER.into());
    let context = Arc::new(Context {
        options,
        client,
        events,
        hold,
        forbidden,
        brokers,
        servers,
        ceilings,
        namespaces,
        pods,
        policies,
        config_maps,
    });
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

/// A filled cache, whose every change triggers the server that the object belongs to.
async fn follow<K>(client: &Client, selector: &str, trigger: &Trigger, server: fn(&K) -> ServerId) -> Store<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let (store, events) = watch::cache(Api::<K>::all(client.clone()), selector);
    let (trigger, cache) = (trigger.clone(), store.clone());
    tokio::spawn(events.for_each(move |event| {
        let changed = match event {
            Event::Apply(object) | Event::Delete(object) => vec![server(&object)],
            // A fresh list hides what was deleted in the meantime.
            Event::InitDone => cache.state().iter().map(|object| server(object)).chain([ServerId::default()]).collect(),
            Event::Init | Event::InitApply(_) => Vec::new(),
        };
        changed.into_iter().for_each(|server| _ = trigger.send(server));
        std::future::ready(())
    }));
    store.wait_until_ready().await.expect("the watch never ends");
    store
}

fn server_of(object: &impl ResourceExt) -> ServerId {
    let name = object.labels().get(labels::SERVER).cloned().unwrap_or_default();
    ServerId { namespace: object.namespace().unwrap_or_default(), name }
}
