//! One server's reconcile: observe its pods and the brokers' reports, plan, apply the plan, and write the status.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use germline_api::{GermlineTool, GermlineToolStatus, READY};
use germline_flow::Policy;
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::node::{Assignment, BlockedAddresses, ServerId};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::reflector::ObjectRef;
use tokio::time::Instant;

use crate::admission::access_modes::AccessModeCheck;
use crate::admission::image::ImageVerifier;
use crate::admission::loaded_images::correct_image_id;
use crate::admission::policy::NamespacePolicies;
use crate::admission::revisions::{Admission, RevisionChecker};
use crate::context::ReconcileContext;
use crate::desired::pods::PodFactory;
use crate::endpoints::cache::EndpointCache;
use crate::error::ControllerError;
use crate::nodes::brokers;
use crate::nodes::observed::{NodeReports, ObservedServer, parent_has_calls};
use crate::nodes::plan::ServerPlan;
use crate::nodes::primary::PrimaryNode;
use crate::nodes::scheduling::{has_labels, is_schedulable};
use crate::nodes::spread::{self, ReplicaSpread};
use crate::nodes::unreachable::{self, UnreachableNodes};
use crate::objects::OwnedObjects;
use crate::runtime::queue::{Affected, NextReconcile, RETRY_AFTER_ERROR, Reconcile};
use crate::status::catalog::CatalogMismatch;
use crate::status::fields::{self, StatusInputs};
use crate::status::metrics::METRICS;
use crate::status::writer::StatusWriter;

/// The longest that a server goes without a reconcile.
const RESYNC: Duration = Duration::from_secs(10);
/// How often to look again while waiting for room in a node's pod budget, or for a deleted server's calls to end.
const POLL: Duration = Duration::from_millis(500);

/// What the controller remembers about one server. All of it can be rebuilt from the API server and the brokers, as
/// happens after a restart or a panic.
pub struct ServerReconciler {
    context: Arc<ReconcileContext>,
    id: ServerId,
    objects: OwnedObjects,
    /// The last write that the API server refused, such as a pod over a quota.
    refused_write: Option<(Fault, Instant)>,
    endpoints: EndpointCache,
    access_modes: AccessModeCheck,
    /// With the UID of the GermlineTool, because one that is created again starts afresh.
    revisions: Option<(Option<String>, RevisionChecker)>,
    catalog_mismatch: CatalogMismatch,
    primary_node: PrimaryNode,
    unreachable: UnreachableNodes,
    spread: ReplicaSpread,
    /// At the last reconcile, each replica had one germline, and it was ready.
    all_serve: bool,
    status: StatusWriter,
}

/// A server's pods that are not being deleted.
struct SortedPods {
    kept: Vec<Arc<Pod>>,
    /// Pods of a deleted server with the same name, pods on nodes that have been given up, and a replica that moves.
    abandoned: Vec<Arc<Pod>>,
}

impl Reconcile for ServerReconciler {
    async fn reconcile(&mut self) -> Result<NextReconcile, ControllerError> {
        self.context.leadership.wait().await;
        let Some(server) = self.context.server(&self.id).filter(|server| server.metadata.deletion_timestamp.is_none())
        else {
            return self.clean_up().await;
        };
        let (began, result) = (Instant::now(), self.converge(&server).await);
        METRICS.reconciles.of(&self.id, &[]).observe(began.elapsed().as_secs_f64());
        result.map(NextReconcile::After)
    }
}

impl ServerReconciler {
    pub fn new(context: Arc<ReconcileContext>, id: ServerId) -> Self {
        Self {
            objects: OwnedObjects::new(context.clone(), id.clone()),
            refused_write: None,
            endpoints: EndpointCache::new(context.resolver.clone(), context.waker.clone(), id.clone()),
            access_modes: AccessModeCheck::default(),
            revisions: None,
            catalog_mismatch: CatalogMismatch::default(),
            primary_node: PrimaryNode::default(),
            unreachable: UnreachableNodes::default(),
            spread: ReplicaSpread::default(),
            all_serve: false,
            status: StatusWriter::new(context.status.clone()),
            context,
            id,
        }
    }

    /// Removes a deleted server's objects once its calls have ended. Until then, the calls keep their pods and network.
    ///
    /// There is no finalizer. Owner references remove the pods and ConfigMaps if no controller runs, but this does not
    /// wait for them: the garbage collector learns of a new CRD late, and knows nothing of brokers.
    async fn clean_up(&mut self) -> Result<NextReconcile, ControllerError> {
        let (context, id) = (&self.context, &self.id);
        brokers::assign(&context.brokers, |_| Assignment { server: id.clone(), ..Assignment::default() }).await?;
        let reports = brokers::reports(&context.brokers.connected(), id);
        if reports.values().flat_map(|report| report.germlines.values()).any(|germline| !germline.drained) {
            return Ok(NextReconcile::After(POLL));
        }
        METRICS.forget(id);
        context.budget.declare(id, &BTreeMap::new());
        // The controller may not write in other namespaces. `sweep` cleans up there.
        if context.options.watches(&id.namespace) {
            self.objects.delete_all().await?;
        }
        context.claims.release(id);
        Ok(NextReconcile::Never)
    }

    /// Returns how long to wait if nothing changes.
    async fn converge(&mut self, server: &GermlineTool) -> Result<Duration, ControllerError> {
        let context = self.context.clone();
        let policy = server.spec.policy(server.metadata.uid.as_deref().unwrap_or_default());
        let invalid_spec = policy.as_ref().err().map(|error| Fault::new(Reason::InvalidSpec, error));
        let policy = policy.ok();
        let unusable_claim = self.access_modes.fault(self.objects.api(), server).await;
        let policies = context.policies(&self.id.namespace);
        let (mut sizes, lowered_sizes) = policies.sizes(&server.spec);
        if unusable_claim.is_some() {
            sizes.replicas = sizes.replicas.min(1);
        }
        let previous = self.status.latest(server);

        let connected = context.brokers.connected();
        let reports = brokers::reports(&connected, &self.id);
        self.status.report_killed_copies(server, &reports).await;
        let pod_factory = context.pod_factory(&self.id, &server.spec);
        let pods = self.sort_pods(server, pod_factory, &reports, &previous);
        let admission = self.admit(server, pod_factory, &pods, &reports, &policies, &previous);
        let observed = ObservedServer {
            server,
            policy: policy.as_ref(),
            sizes,
            admission: &admission,
            pod_factory,
            fallback_pod_factory: admission
                .fallback
                .as_ref()
                .map(|earlier| context.pod_factory(&self.id, &earlier.spec)),
            budget: &context.budget,
            memory: &context.memory_defaults(&self.id.namespace),
            served_revision: previous.revision.as_deref(),
            pods: &pods.kept,
            reports: &reports,
            now: Timestamp::now(),
        };
        let mut plan = ServerPlan::decide(&observed, &mut self.primary_node);
        self.all_serve = plan.germlines.len() == plan.sizes.replicas as usize
            && plan.germlines.iter().all(|germline| germline.is_ready() && germline.revision == plan.revision);
        for other in plan.refill.must_shrink.iter().filter(|other| **other != self.id) {
            context.waker.wake(Affected::Server(other.clone()));
        }

        let Some(endpoint_problems) = self.apply(server, &mut plan, &pods, &policies).await? else {
            return Ok(Duration::ZERO);
        };

        let changed_catalog = self.catalog_mismatch.fault(&self.id, &plan, &connected).await;
        let refused_write = self.refused_write.as_ref().map(|(fault, _)| fault.clone());
        let status = fields::compute(StatusInputs {
            server,
            plan: &plan,
            previous: &previous,
            admission: &admission,
            fault: invalid_spec.or(admission.refusal().cloned()).or(changed_catalog).or(unusable_claim),
            refused_write,
            problems: [endpoint_problems, lowered_sizes, plan.refill.problems.clone()].concat(),
            gateway_url: &context.options.gateway_url,
        });
        METRICS.ready.of(&self.id, &[]).set((status.holds(READY) || server.spec.replicas == 0).into());
        METRICS.quarantined.of(&self.id, &[]).set((admission.quarantine.is_some() || status.fallback.is_some()).into());
        let method = fields::described_germline(&plan).map(|(_, started)| &started.method_reason);
        let status_due = self.status.write(server, &previous, status, method).await?;

        let is_blocked = self.refused_write.is_some() || admission.refusal().is_some() || !admission.denied.is_empty();
        let waits = [status_due, plan.refill.waits_for_room.then_some(POLL), is_blocked.then_some(RETRY_AFTER_ERROR)];
        Ok(waits.into_iter().flatten().fold(RESYNC, Duration::min))
    }

    fn sort_pods(
        &mut self,
        server: &GermlineTool,
        factory: &PodFactory,
        reports: &NodeReports,
        previous: &GermlineToolStatus,
    ) -> SortedPods {
        let is_owned = |pod: &Arc<Pod>| {
            pod.owner_references().iter().any(|owner| Some(&owner.uid) == server.metadata.uid.as_ref())
        };
        let (mut kept, mut abandoned): (Vec<_>, Vec<_>) = self.objects.pods().into_iter().partition(is_owned);
        abandoned.retain(|pod| !parent_has_calls(pod, reports));
        let revision = factory.revision(&server.spec);
        match unreachable::failover_delay(&server.spec, &revision, previous) {
            Some(wait) => abandoned.extend(self.unreachable.take_stranded(&mut kept, reports, wait, Timestamp::now())),
            None => self.unreachable = UnreachableNodes::default(),
        }
        if spread::may_move(&server.spec) {
            let selector = factory.node_selector(&server.spec);
            let could_run_on = |name: &str| {
                let node = self.context.forbidden.nodes.get(&ObjectRef::new(name));
                node.is_some_and(|node| has_labels(&node, &selector) && is_schedulable(&server.spec, &node))
            };
            let staying = reports.iter().filter(|(_, report)| !report.leaving).map(|(node, _)| node.as_str());
            let nodes = Vec::from_iter(staying.filter(|node| could_run_on(node)));
            let all_serve = self.all_serve && previous.revision == Some(revision);
            abandoned.extend(self.spread.take_crowded(&mut kept, &nodes, all_serve, Timestamp::now()));
        }
        kept.iter_mut().for_each(|pod| correct_image_id(pod, reports));
        SortedPods { kept, abandoned }
    }

    fn admit(
        &mut self,
        server: &GermlineTool,
        factory: &PodFactory,
        pods: &SortedPods,
        reports: &NodeReports,
        policies: &NamespacePolicies,
        previous: &GermlineToolStatus,
    ) -> Admission {
        let (context, id) = (&self.context, &self.id);
        // The cache also has the pods that are being deleted, whose calls may still run.
        let cached = context.pods.of(id);
        let all_pods = pods.kept.iter().chain(&pods.abandoned).chain(&cached);
        let denied_claims = context.claims.request(id, &server.spec, all_pods, || context.servers.state());

        self.revisions.take_if(|(uid, _)| *uid != server.metadata.uid);
        let (_, revisions) = self.revisions.get_or_insert_with(|| {
            let images =
                ImageVerifier::new(context.registries.clone(), context.waker.clone(), id.clone(), &previous.images);
            (server.uid(), RevisionChecker::new(images, previous))
        });
        revisions.observe(&pods.kept, reports);
        revisions.decide(server, &factory.revision(&server.spec), previous, &pods.kept, policies, &denied_claims)
    }

    /// Writes the plan to the API server and the brokers. Returns the problems that do not stop the server, or `None`
    /// if it stopped because this controller may no longer be the leader.
    async fn apply(
        &mut self,
        server: &GermlineTool,
        plan: &mut ServerPlan<'_>,
        pods: &SortedPods,
        policies: &NamespacePolicies,
    ) -> Result<Option<Vec<String>>, ControllerError> {
        let context = self.context.clone();
        let ranges = policies.ranges();
        let endpoints = self.endpoints.resolve(&plan.reachable).await.restricted_to(&ranges);

        // NetworkPolicies come before the pods, and before a broker dials an address that only they allow. If they
        // cannot be written, no pod is made, but the brokers are still told: the edit may have narrowed the policy.
        let mut written = None;
        if self.refused_write.as_ref().is_none_or(|(_, when)| when.elapsed() >= RETRY_AFTER_ERROR) {
            written = Some(self.objects.apply_prerequisites(server, plan, &endpoints, &pods.kept).await);
        }

        let blocked = match has_unnamed_hosts(&plan.reachable) {
            true => BlockedAddresses { policy_ranges: ranges, ..context.forbidden.for_brokers() },
            false => BlockedAddresses::all(),
        };
        let access = endpoints.network_access(blocked, context.options.max_bytes());
        if !context.leadership.is_leader() {
            // Another controller may have told the brokers something newer.
            return Ok(None);
        }
        let assigned = brokers::assign(&context.brokers, |node| brokers::assignment(server, plan, node, &access)).await;
        let budget = self.objects.apply_disruption_budget(server, plan.min_available()).await;
        let no_budget =
            budget.err().map(|error| format!("it has no PodDisruptionBudget: {}", write_refused(&error).message));
        if let Some(Ok(())) = written {
            written = Some(self.objects.create_pods(std::mem::take(&mut plan.create)).await);
        }
        let unwanted = plan.delete.iter().copied().chain(pods.abandoned.iter().map(Arc::as_ref));
        self.objects.delete_pods(unwanted.collect()).await?;
        if let Some(result) = written {
            self.refused_write = result.err().map(|error| (write_refused(&error), Instant::now()));
        }
        // The status must not be written after a failure: `observedGeneration` says that the brokers enforce the edit.
        assigned?;
        Ok(Some(endpoints.problems().chain(no_budget).collect()))
    }
}

/// Whether a copy can reach a host that the spec does not name, through a wildcard, an argument or a redirect.
fn has_unnamed_hosts(policy: &Policy) -> bool {
    policy.destinations().any(|sink| sink.open_endpoints().next().is_some())
}

fn write_refused(error: &kube::Error) -> Fault {
    match error {
        kube::Error::Api(status) => Fault::new(Reason::WriteRefused, &status.message),
        other => Fault::new(Reason::WriteRefused, other),
    }
}

#[cfg(test)]
mod tests;
