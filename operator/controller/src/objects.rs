//! One server's pods, NetworkPolicies and ConfigMaps in the API.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use germline_api::GermlineTool;
use germline_flow::Policy;
use germline_protocol::node::ServerId;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::resolve::Resolved;
use crate::{Context, Error, MANAGER, network, pods};

/// How long a write is believed over a cache that does not show it.
const CACHE_LAG: Duration = Duration::from_secs(10);
const PARALLEL_WRITES: usize = 8;

/// A kind of object that the controller makes for servers.
pub trait Owned:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Serialize + DeserializeOwned + 'static
{
}

impl<K> Owned for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
        + 'static
{
}

pub struct Objects {
    context: Arc<Context>,
    id: ServerId,
    created: Vec<(Arc<Pod>, Instant)>,
    deleted: BTreeMap<String, Instant>,
}

impl Objects {
    pub fn new(context: Arc<Context>, id: ServerId) -> Self {
        Self { context, id, created: Vec::new(), deleted: BTreeMap::new() }
    }

    pub async fn remove(&mut self) -> Result<(), Error> {
        for pod in self.pods() {
            self.delete(&*pod).await?;
        }
        self.sync(self.context.policies.of(&self.id), Vec::new(), |_, _| true).await?;
        self.sync(self.context.config_maps.of(&self.id), Vec::new(), |_, _| true).await
    }

    pub fn api<K: Owned>(&self) -> Api<K> {
        Api::namespaced(self.context.client.clone(), &self.id.namespace)
    }

    /// The server's pods that are not being deleted, as they are after this task's own writes, sorted by name.
    pub fn pods(&mut self) -> Vec<Arc<Pod>> {
        let mut pods = self.context.pods.of(&self.id);
        self.created.retain(|(new, when)| {
            when.elapsed() < CACHE_LAG && !pods.iter().any(|pod| pod.metadata.uid == new.metadata.uid)
        });
        self.deleted.retain(|_, when| when.elapsed() < CACHE_LAG);
        pods.extend(self.created.iter().map(|(pod, _)| pod.clone()));
        pods.retain(|pod| {
            pod.metadata.deletion_timestamp.is_none() && pod.uid().is_some_and(|uid| !self.deleted.contains_key(&uid))
        });
        pods.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        pods
    }

    /// The NetworkPolicies and the placeholder's ConfigMap.
    pub async fn prepare(
        &self,
        server: &GermlineTool,
        policy: Option<&Policy>,
        resolved: &Resolved,
        pods: &[Arc<Pod>],
    ) -> Result<(), Error> {
        let policies = network::policies(server, policy.unwrap_or(&Policy::default()), resolved);
        self.sync(self.context.policies.of(&self.id), policies, |a, b| a.spec == b.spec).await?;
        // The placeholder of an earlier release stays for as long as a pod has it.
        let (hold, mut found) = (self.context.hold.config_map(server), self.context.config_maps.of(&self.id));
        let is_used = |name: Option<&str>| pods.iter().any(|pod| pods::hold_of(pod) == name);
        found.retain(|map| map.metadata.name == hold.metadata.name || !is_used(map.metadata.name.as_deref()));
        self.sync(found, vec![hold], |a, b| a.binary_data == b.binary_data).await
    }

    /// Replaces `found` with `wanted`, and writes nothing if they are the same.
    async fn sync<K: Owned>(
        &self,
        found: Vec<Arc<K>>,
        wanted: Vec<K>,
        same: impl Fn(&K, &K) -> bool,
    ) -> Result<(), Error> {
        for object in &wanted {
            let is_it = |other: &Arc<K>| {
                other.meta().name == object.meta().name && other.owner_references() == object.owner_references()
            };
            if !found.iter().any(|other| is_it(other) && same(other, object)) {
                self.api::<K>()
                    .patch(&object.name_any(), &PatchParams::apply(MANAGER).force(), &Patch::Apply(object))
                    .await?;
            }
        }
        for object in found.iter().filter(|other| !wanted.iter().any(|object| object.meta().name == other.meta().name))
        {
            self.delete(&**object).await?;
        }
        Ok(())
    }

    pub async fn create(&mut self, pods: Vec<Pod>) -> Result<(), Error> {
        let (api, params) = (self.api::<Pod>(), Default::default());
        for batch in pods.chunks(PARALLEL_WRITES) {
            let mut result = Ok(());
            for made in futures::future::join_all(batch.iter().map(|pod| api.create(&params, pod))).await {
                result = made.map(|pod| self.created.push((Arc::new(pod), Instant::now()))).and(result);
            }
            result?;
        }
        Ok(())
    }

    pub async fn delete_pods(&mut self, pods: Vec<&Pod>) -> Result<(), Error> {
        let deletions: Vec<_> = pods.iter().map(|pod| self.delete(*pod)).collect();
        let results: Vec<_> = futures::stream::iter(deletions).buffered(PARALLEL_WRITES).collect().await;
        for (pod, result) in pods.into_iter().zip(results) {
            result?;
            self.deleted.insert(pod.uid().unwrap_or_default(), Instant::now());
        }
        Ok(())
    }

    /// A pod holds only the placeholder by now, so it needs no grace.
    async fn delete<K: Owned>(&self, object: &K) -> Result<(), Error> {
        let params = DeleteParams::default()
            .grace_period(0)
            .preconditions(Preconditions { uid: object.uid(), resource_version: None });
        match self.api::<K>().delete(&object.name_any(), &params).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
            other => Ok(other.map(drop)?),
        }
    }
}
