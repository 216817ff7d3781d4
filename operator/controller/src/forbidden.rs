//! Addresses that no endpoint may stand for, unless the administrator allows them.

use std::fmt::Debug;
use std::net::IpAddr;

use futures::StreamExt;
use germline_api::watch;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Node, Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::runtime::reflector::Store;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;

pub struct Forbidden {
    allowed: Vec<IpNet>,
    nodes: Store<Node>,
    api_service: Store<Service>,
    api_servers: Store<EndpointSlice>,
    own_pods: Store<Pod>,
    own_services: Store<Service>,
}

impl Forbidden {
    pub async fn watch(client: &Client, allowed: Vec<IpNet>) -> Self {
        let own = "app.kubernetes.io/name=germline";
        let (nodes, api_service, api_servers, own_pods, own_services) = tokio::join!(
            filled(Api::all(client.clone()), ""),
            filled(Api::namespaced(client.clone(), "default"), "component=apiserver,provider=kubernetes"),
            filled(Api::namespaced(client.clone(), "default"), "kubernetes.io/service-name=kubernetes"),
            filled(Api::default_namespaced(client.clone()), own),
            filled(Api::default_namespaced(client.clone()), own),
        );
        Self { allowed, nodes, api_service, api_servers, own_pods, own_services }
    }

    /// What the address is, if it is forbidden.
    pub fn check(&self, address: IpAddr) -> Option<&'static str> {
        let address = address.to_canonical();
        let is = |text: &String| text.parse() == Ok(address);
        let node = |node: &Node| {
            node.status.iter().flat_map(|status| status.addresses.iter().flatten()).any(|a| is(&a.address))
        };
        let service =
            |service: &Service| service.spec.iter().flat_map(|spec| spec.cluster_ips.iter().flatten()).any(is);
        let slice = |slice: &EndpointSlice| crate::resolve::addresses(slice).any(|other| other == address);
        let pod = |pod: &Pod| pod.status.iter().flat_map(|status| status.pod_ips.iter().flatten()).any(|ip| is(&ip.ip));

        if self.allowed.iter().any(|allowed| allowed.contains(&address)) {
            None
        } else if self.api_service.find(service).is_some() || self.api_servers.find(slice).is_some() {
            Some("the API server's address")
        } else if self.nodes.find(node).is_some() {
            Some("a node's address")
        } else if self.own_services.find(service).is_some() || self.own_pods.find(pod).is_some() {
            Some("Germline's own address")
        } else {
            germline_flow::address::reserved(address)
        }
    }
}

async fn filled<K>(api: Api<K>, selector: &str) -> Store<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let (store, events) = watch::cache(api, selector);
    tokio::spawn(events.count());
    store.wait_until_ready().await.expect("the watch never ends");
    store
}
