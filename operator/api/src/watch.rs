//! Kubernetes watches that both the controller and the gateway use.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::net::IpAddr;

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::reflector::{self, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;

/// Watches the objects that match `selector`. Returns a cache of them, and the stream of events that fills it. The
/// stream must be polled. It yields each event after the cache has been updated, and it logs errors and retries, so it
/// never ends.
pub fn cache<K>(api: Api<K>, selector: &str) -> (Store<K>, impl Stream<Item = watcher::Event<K>> + Send + use<K>)
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let (store, writer) = reflector::store();
    let events = watcher(api, watcher::Config::default().labels(selector))
        .default_backoff()
        .modify(|object| object.meta_mut().managed_fields = None)
        .reflect(writer)
        .filter_map(|event| {
            let event = event.inspect_err(|error| tracing::warn!(kind = %K::kind(&()), %error, "a watch failed"));
            std::future::ready(event.ok())
        });
    (store, events)
}

/// Yields the address of each node's broker, by node name, whenever that may have changed.
pub fn brokers(client: Client, namespace: &str) -> impl Stream<Item = BTreeMap<String, IpAddr>> + Send + use<> {
    let selector = "app.kubernetes.io/name=germline,app.kubernetes.io/component=node";
    let (store, events) = cache(Api::<Pod>::namespaced(client, namespace), selector);
    events.map(move |_| {
        let mut pods = store.state();
        // If a node has two pods, prefer the one that is not being deleted, and then the newer. The last entry wins.
        pods.sort_by_key(|pod| (pod.metadata.deletion_timestamp.is_none(), pod.metadata.creation_timestamp.clone()));
        let address = |pod: &Pod| {
            Some((pod.spec.as_ref()?.node_name.clone()?, pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?))
        };
        pods.iter().filter_map(|pod| address(pod)).collect()
    })
}
