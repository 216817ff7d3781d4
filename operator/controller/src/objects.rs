//! Creates, applies and deletes one server's pods, NetworkPolicies, ConfigMaps and PodDisruptionBudget.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use germline_api::GermlineTool;
use germline_protocol::node::ServerId;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::context::ReconcileContext;
use crate::desired::disruption_budget::disruption_budget;
use crate::desired::network_policies::network_policies;
use crate::endpoints::resolved::ResolvedEndpoints;
use crate::nodes::plan::ServerPlan;
use crate::pod_info::pause_config_map;
use crate::runtime::FIELD_MANAGER;

/// How long to trust our own write while the cache does not show it yet.
const CACHE_LAG: Duration = Duration::from_secs(10);
const PARALLEL_WRITES: usize = 8;

/// A kind of object that the controller makes for servers.
pub trait OwnedKind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Serialize + DeserializeOwned + 'static
{
}

impl<K> OwnedKind for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
        + 'static
{
}

pub struct OwnedObjects {
    context: Arc<ReconcileContext>,
    id: ServerId,
    created: Vec<(Arc<Pod>, Instant)>,
    deleted: BTreeMap<String, Instant>,
}

impl OwnedObjects {
    pub fn new(context: Arc<ReconcileContext>, id: ServerId) -> Self {
        Self { context, id, created: Vec::new(), deleted: BTreeMap::new() }
    }

    pub async fn delete_all(&mut self) -> kube::Result<()> {
        for pod in self.pods() {
            self.delete(&*pod).await?;
        }
        self.sync(self.context.disruption_budgets.of(&self.id), Vec::new(), |_, _| true).await?;
        self.sync(self.context.network_policies.of(&self.id), Vec::new(), |_, _| true).await?;
        self.sync(self.context.config_maps.of(&self.id), Vec::new(), |_, _| true).await
    }

    pub fn api<K: OwnedKind>(&self) -> Api<K> {
        Api::namespaced(self.context.client.clone(), &self.id.namespace)
    }

    /// The server's pods that are not being deleted, sorted by name. This includes our own recent writes, so that a
    /// lagging cache does not cause a pod to be created twice.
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

    /// Applies what must exist before a pod does: the NetworkPolicies and the ConfigMap with the pause binary.
    pub async fn apply_prerequisites(
        &self,
        server: &GermlineTool,
        plan: &ServerPlan<'_>,
        resolved: &ResolvedEndpoints,
        pods: &[Arc<Pod>],
    ) -> kube::Result<()> {
        let policies = network_policies(server, &plan.reachable, resolved);
        self.sync(self.context.network_policies.of(&self.id), policies, |a, b| a.spec == b.spec).await?;
        // After an upgrade, the previous pause binary stays for as long as a pod mounts it.
        let wanted = plan.pause_config_maps.clone();
        let is_wanted = |name: &Option<String>| wanted.iter().any(|map| map.metadata.name == *name);
        let is_used = |name: Option<&str>| pods.iter().any(|pod| pause_config_map(pod) == name);
        let mut found = self.context.config_maps.of(&self.id);
        found.retain(|map| is_wanted(&map.metadata.name) || !is_used(map.metadata.name.as_deref()));
        self.sync(found, wanted, |a, b| a.binary_data == b.binary_data).await
    }

    pub async fn apply_disruption_budget(
        &self,
        server: &GermlineTool,
        min_available: Option<usize>,
    ) -> kube::Result<()> {
        let min_available = min_available.filter(|_| !self.context.options.no_disruption_budgets);
        let wanted = Vec::from_iter(min_available.map(|count| disruption_budget(server, count)));
        self.sync(self.context.disruption_budgets.of(&self.id), wanted, |a, b| a.spec == b.spec).await
    }

    /// Replaces `found` with `wanted`, and writes nothing if they are the same.
    async fn sync<K: OwnedKind>(
        &self,
        found: Vec<Arc<K>>,
        wanted: Vec<K>,
        same: impl Fn(&K, &K) -> bool,
    ) -> kube::Result<()> {
        for object in &wanted {
            let is_it = |other: &Arc<K>| {
                other.meta().name == object.meta().name && other.owner_references() == object.owner_references()
            };
            if !found.iter().any(|other| is_it(other) && same(other, object)) {
                self.api::<K>()
                    .patch(&object.name_any(), &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(object))
                    .await?;
            }
        }
        for object in found.iter().filter(|other| !wanted.iter().any(|object| object.meta().name == other.meta().name))
        {
            self.delete(&**object).await?;
        }
        Ok(())
    }

    pub async fn create_pods(&mut self, pods: Vec<Pod>) -> kube::Result<()> {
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

    pub async fn delete_pods(&mut self, pods: Vec<&Pod>) -> kube::Result<()> {
        let deletions: Vec<_> = pods.iter().map(|pod| self.delete(*pod)).collect();
        let results: Vec<_> = futures::stream::iter(deletions).buffered(PARALLEL_WRITES).collect().await;
        for (pod, result) in pods.into_iter().zip(results) {
            result?;
            self.deleted.insert(pod.uid().unwrap_or_default(), Instant::now());
        }
        Ok(())
    }

    /// No grace period is needed, because only the pause process is left in a pod that we delete.
    async fn delete<K: OwnedKind>(&self, object: &K) -> kube::Result<()> {
        let params = DeleteParams::default()
            .grace_period(0)
            .preconditions(Preconditions { uid: object.uid(), resource_version: None });
        match self.api::<K>().delete(&object.name_any(), &params).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
            other => other.map(drop),
        }
    }
}
