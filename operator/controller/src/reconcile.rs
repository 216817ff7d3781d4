//! The task that reconciles one server.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use germline_api::{GermlineTool, GermlineToolStatus, READY, labels};
use germline_flow::{Origin, Policy};
use germline_protocol::copying::MethodReason;
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::node::{Assignment, BlockedAddresses, Report, ServerId};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::runtime::events::Event;
use kube::runtime::reflector::ObjectRef;
use kube::{Resource, ResourceExt};
use serde_json::json;
use tokio::sync::{Notify, oneshot};

use crate::approval::Approver;
use crate::ceiling::Ceiling;
use crate::events::{events, killed};
use crate::fleet::{Fleet, Observed};
use crate::germline::annotation;
use crate::image::Verdict;
use crate::lead::Lead;
use crate::memory::Memory;
use crate::metrics::METRICS;
use crate::objects::Objects;
use crate::pin::Differences;
use crate::resolve::Resolved;
use crate::silence::{self, Silence};
use crate::tenancy::Tenant;
use crate::{Context, Error, MANAGER, status, whole};

/// How often endpoints are looked up, and how long a server goes without a reconcile.
const REFRESH: Duration = Duration::from_secs(10);
/// The pause after a refused or failed write.
const BACK_OFF: Duration = Duration::from_secs(3);
/// The least time between two status writes that change only the pools' counts.
const COUNTS_EVERY: Duration = Duration::from_secs(1);
/// How often a server that waits for room in a node's budget looks again.
const ROOM_EVERY: Duration = Duration::from_millis(500);

pub struct Reconciler {
    context: Arc<Context>,
    id: ServerId,
    waker: Arc<Notify>,
    objects: Objects,
    /// The last write that the API server refused, such as a pod over a quota.
    refused: Option<(Fault, Instant)>,
    resolved: (Resolved, Instant),
    resolving: Option<oneshot::Receiver<Resolved>>,
    /// What is wrong with the claims, for which generation, and when that was found.
    claims: Option<(Option<Fault>, Option<i64>, Instant)>,
    tenant: Tenant,
    /// With the UID of the object that it is for.
    approver: Option<(Option<String>, Approver)>,
    differences: Differences,
    lead: Lead,
    silence: Silence,
    /// By node, the count of killed copies that has had its event.
    killed: BTreeMap<String, u64>,
    /// The status last written, with the UID of the object that it was written to.
    written: Option<(Option<String>, GermlineToolStatus, Instant)>,
}

impl Reconciler {
    pub fn new(context: Arc<Context>, id: ServerId, waker: Arc<Notify>) -> Self {
        let (objects, resolved) = (Objects::new(context.clone(), id.clone()), (Resolved::default(), Instant::now()));
        Self {
            tenant: context.tenancy.tenant(id.clone()),
            context,
            id,
            waker,
            objects,
            refused: None,
            resolved,
            resolving: None,
            claims: None,
            approver: None,
            differences: Differences::default(),
            lead: Lead::default(),
            silence: Silence::default(),
            killed: BTreeMap::new(),
            written: None,
        }
    }

    /// Ends when nothing is left of the server.
    pub async fn run(mut self) -> ServerId {
        let mut pause = Duration::ZERO;
        loop {
            let _ = tokio::time::timeout(pause, self.waker.notified()).await;
            self.context.mandate.held().await;
            let result =
                match self.context.server(&self.id).filter(|server| server.metadata.deletion_timestamp.is_none()) {
                    Some(server) => {
                        let (began, result) = (Instant::now(), self.reconcile(&server).await);
                        METRICS.reconciles.of(&self.id, &[]).observe(began.elapsed().as_secs_f64());
                        result
                    }
                    None => match self.remove().await {
                        Ok(true) => return self.id,
                        Ok(false) => Ok(ROOM_EVERY),
                        Err(error) => Err(error),
                    },
                };
            pause = result.unwrap_or_else(|error| {
                tracing::warn!(server = %self.id, %error, "cannot reconcile");
                BACK_OFF
            });
        }
    }

    /// Does not wait for the garbage collector, which learns of a new CRD late and knows nothing of brokers. Says whether it
    /// is done: calls that run keep their pods and their network.
    async fn remove(&mut self) -> Result<bool, Error> {
        self.assign(|_| Assignment { server: self.id.clone(), ..Assignment::default() }).await?;
        let reports = self.context.brokers.connected().into_iter().filter_map(|broker| broker.report(&self.id));
        if reports.into_iter().any(|report| report.germlines.values().any(|germline| !germline.drained)) {
            return Ok(false);
        }
        METRICS.forget(&self.id);
        self.context.budget.declare(&self.id, &BTreeMap::new());
        if !self.context.options.watches(&self.id.namespace) {
            return Ok(true);
        }
        self.objects.remove().await.map(|()| true)
    }

    /// Says how long to wait if nothing changes.
    async fn reconcile(&mut self, server: &GermlineTool) -> Result<Duration, Error> {
        let context = self.context.clone();
        let policy = server.spec.policy(server.metadata.uid.as_deref().unwrap_or_default());
        let invalid = policy.as_ref().err().map(|error| Fault::new(Reason::InvalidSpec, error));
        let policy = policy.ok();
        let claim = self.check_claims(server).await;
        let namespace = context.namespaces.get(&ObjectRef::new(&self.id.namespace));
        let ceiling =
            Ceiling::of(context.ceilings.state(), &self.id.namespace, namespace.as_deref().map(ResourceExt::labels));
        let (mut sizes, lowered) = ceiling.sizes(&server.spec);
        sizes.replicas = if claim.is_some() { sizes.replicas.min(1) } else { sizes.replicas };
        let previous = match &self.written {
            Some((uid, status, _)) if *uid == server.metadata.uid => status.clone(),
            _ => server.status.clone().unwrap_or_default(),
        };

        let owned = |pod: &Arc<Pod>| {
            pod.owner_references().iter().any(|owner| Some(&owner.uid) == server.metadata.uid.as_ref())
        };
        let (mut pods, mut strays): (Vec<_>, Vec<_>) = self.objects.pods().into_iter().partition(owned);
        let brokers = context.brokers.connected();
        let reports: BTreeMap<_, Arc<Report>> =
            brokers.iter().map(|broker| (broker.node.clone(), broker.report(&self.id).unwrap_or_default())).collect();
        // Those of a deleted server of this name stay until its calls have ended.
        let has_calls = |pod: &Pod| {
            let mut parents =
                reports.values().filter_map(|report| report.germlines.get(annotation(pod, labels::PARENT)));
            parents.any(|parent| !parent.drained)
        };
        strays.retain(|pod| !has_calls(pod));
        self.report_kills(server, &reports).await;
        match silence::patience(&server.spec, &context.hold.revision(&server.spec), &previous) {
            Some(patience) => strays.extend(self.silence.stranded(&mut pods, &reports, patience, Timestamp::now())),
            None => self.silence = Silence::default(),
        }
        // The cache also has the pods that are being deleted, whose calls may still run.
        let cached = context.pods.of(&self.id);
        let withheld =
            self.tenant.ask(&server.spec, pods.iter().chain(&strays).chain(&cached), || context.servers.state());
        self.approver.take_if(|(uid, _)| *uid != server.metadata.uid);
        let (_, approver) = self.approver.get_or_insert_with(|| (server.uid(), Approver::new(&previous.images)));
        approver.observe(&pods, &reports);
        let (approval, images) =
            (approver.decide(server, &pods, &ceiling, &withheld, &context, &self.waker), approver.images());
        let (served, now) = (previous.revision.as_deref(), Timestamp::now());
        let observed = Observed {
            server,
            policy: policy.as_ref(),
            sizes,
            approval: &approval,
            budget: &context.budget,
            memory: &Memory::of(context.limit_ranges.of(&whole(&self.id.namespace)).iter().map(Arc::as_ref)),
            served,
            pods: &pods,
            reports: &reports,
            now,
        };
        let mut fleet = Fleet::decide(&observed, &context.hold, &mut self.lead);

        // A spec that is refused opens nothing, not even in a NetworkPolicy.
        let in_force = match approval.refusal() {
            Some(_) => fleet.serving().next().map(|germline| germline.policy.clone()),
            None => policy.clone(),
        };
        let in_force = Some(fleet.with_running_calls(in_force.as_ref()));
        self.resolve(in_force.as_ref()).await;
        let ranges = ceiling.ranges();
        let resolved = self.resolved.0.clone().within(&ranges);

        // The policies come before the pods, and before a broker dials an address that only they admit. But a narrowed
        // policy reaches the brokers even if they cannot be written.
        let may_write = self.refused.as_ref().is_none_or(|(_, when)| when.elapsed() >= BACK_OFF);
        let mut writes = if may_write {
            Some(self.objects.prepare(server, in_force.as_ref(), &resolved, &pods).await)
        } else {
            None
        };

        let is_open = in_force.iter().flat_map(Policy::destinations).any(|sink| sink.open_terms().next().is_some());
        let barred = if is_open {
            BlockedAddresses { ceiling: ranges, ..context.forbidden.barred() }
        } else {
            BlockedAddresses::all()
        };
        let reach = resolved.reach(barred, context.options.max_bytes());
        if !context.mandate.is_held() {
            // Another controller may have told the brokers something newer.
            return Ok(Duration::ZERO);
        }
        let assigned = self.assign(|node| fleet.assignment(server, node, &reach)).await;
        if let Some(Ok(())) = writes {
            writes = Some(self.objects.create(std::mem::take(&mut fleet.create)).await);
        }
        self.objects.delete_pods(fleet.delete.iter().copied().chain(strays.iter().map(Arc::as_ref)).collect()).await?;
        if let Some(result) = writes {
            self.refused = result.err().map(|error| (refusal(&error), Instant::now()));
        }
        // `observedGeneration` promises that the brokers enforce the edit.
        assigned?;

        let changed = self.differences.fault(&self.id, &fleet, &brokers).await;
        let refused = self.refused.as_ref().map(|(fault, _)| fault.clone());
        let fault =
            invalid.or(approval.refusal().cloned()).or(changed).or(claim).or(refused).or(fleet.refill.fault.clone());
        let (problems, gateway_url) = (
            resolved.problems().chain(lowered).chain(fleet.refill.problems.clone()).collect(),
            &context.options.gateway_url,
        );
        let is_verifying = matches!(approval.verdict, Verdict::Pending);
        let status = status::status(status::Inputs {
            server,
            fleet: &fleet,
            previous: &previous,
            fault,
            is_verifying,
            images,
            problems,
            gateway_url,
        });
        let is_ready = status.holds(READY) || server.spec.replicas == 0;
        METRICS.ready.of(&self.id, &[]).set(is_ready.into());
        let method = status::described(&fleet).map(|(_, ready)| &ready.method_reason);
        let pause = self.write_status(server, &previous, status, method).await?;
        Ok(if fleet.refill.waits {
            pause.min(ROOM_EVERY)
        } else if self.refused.is_some() || approval.refusal().is_some() || !approval.barred.is_empty() {
            pause.min(BACK_OFF)
        } else {
            pause
        })
    }

    /// If the API server does not answer, what was last known stands.
    async fn check_claims(&mut self, server: &GermlineTool) -> Option<Fault> {
        let generation = server.metadata.generation;
        if self.claims.as_ref().is_none_or(|(_, checked, when)| *checked != generation || when.elapsed() >= REFRESH)
            && let Ok(fault) = crate::claims::check(self.objects.api(), &server.spec).await
        {
            self.claims = Some((fault, generation, Instant::now()));
        }
        self.claims.as_ref()?.0.clone()
    }

    /// Waits for a new endpoint's look-up, and repeats the others in the background, so that slow DNS delays no refill.
    async fn resolve(&mut self, policy: Option<&Policy>) {
        let endpoints = policy.iter().flat_map(|policy| policy.destinations()).flat_map(|sink| &sink.endpoints);
        let named = endpoints.map(|endpoint| endpoint.origin.clone()).filter(|origin| !origin.host.is_wildcard());
        let proxy = self
            .context
            .options
            .proxy
            .clone()
            .filter(|_| policy.is_some_and(|policy| policy.destinations().next().is_some()));
        let origins: BTreeSet<Origin> = named.chain(proxy).collect();
        if let Some(result) = self.resolving.as_mut().and_then(FutureExt::now_or_never) {
            self.resolving = None;
            self.resolved = (result.unwrap_or_default(), Instant::now());
        }
        let (old, age) = (&self.resolved.0, self.resolved.1.elapsed());
        if !old.covers(&origins) {
            self.resolved = (old.refreshed(&self.context, &self.id.namespace, &origins).await, Instant::now());
            self.resolving = None;
        } else if age >= REFRESH && self.resolving.is_none() && !origins.is_empty() {
            let (old, context, namespace, waker) =
                (old.clone(), self.context.clone(), self.id.namespace.clone(), self.waker.clone());
            let (done, result) = oneshot::channel();
            self.resolving = Some(result);
            tokio::spawn(async move {
                let _ = done.send(old.refreshed(&context, &namespace, &origins).await);
                waker.notify_one();
            });
        }
    }

    /// Tells each broker its part, unless its report shows that it has just that.
    async fn assign(&self, part: impl Fn(&str) -> Assignment) -> Result<(), Error> {
        let brokers = self.context.brokers.connected();
        let told = brokers.iter().map(|broker| {
            let assignment = part(&broker.node);
            async move {
                match broker.report(&assignment.server) {
                    None if assignment.germlines.is_empty() => Ok(()),
                    Some(report) if report.assignment == germline_protocol::digest(&assignment) => Ok(()),
                    _ => broker
                        .assign(&assignment)
                        .await
                        .map_err(|source| Error::Assign { node: broker.node.clone(), source }),
                }
            }
        });
        futures::future::join_all(told).await.into_iter().collect()
    }

    async fn report_kills(&mut self, server: &GermlineTool, reports: &BTreeMap<String, Arc<Report>>) {
        for (node, report) in reports {
            let more =
                report.killed.saturating_sub(self.killed.insert(node.clone(), report.killed).unwrap_or_default());
            if more > 0 {
                self.publish(server, &killed(node, more)).await;
            }
        }
    }

    async fn publish(&self, server: &GermlineTool, event: &Event) {
        if let Err(error) = self.context.events.publish(event, &server.object_ref(&())).await {
            tracing::warn!(server = %self.id, %error, "cannot publish an event");
        }
    }

    async fn write_status(
        &mut self,
        server: &GermlineTool,
        old: &GermlineToolStatus,
        new: GermlineToolStatus,
        method: Option<&MethodReason>,
    ) -> Result<Duration, Error> {
        let age = self.written.as_ref().map_or(Duration::MAX, |(_, _, when)| when.elapsed());
        if new == *old {
            return Ok(REFRESH);
        } else if age < COUNTS_EVERY
            && *old == (GermlineToolStatus { pools: old.pools.clone(), ready_copies: old.ready_copies, ..new.clone() })
        {
            return Ok(COUNTS_EVERY - age);
        }
        let patch = json!({
            "apiVersion": GermlineTool::api_version(&()),
            "kind": GermlineTool::kind(&()),
            "metadata": {"uid": server.metadata.uid},
            "status": new,
        });
        self.objects
            .api::<GermlineTool>()
            .patch_status(&self.id.name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(patch))
            .await?;
        for event in events(old, &new, method) {
            tracing::info!(server = %self.id, reason = event.reason, detail = event.note, "the status changed");
            self.publish(server, &event).await;
        }
        self.written = Some((server.metadata.uid.clone(), new, Instant::now()));
        Ok(REFRESH)
    }
}

fn refusal(error: &Error) -> Fault {
    match error {
        Error::Api(kube::Error::Api(status)) => Fault::new(Reason::WriteRefused, &status.message),
        other => Fault::new(Reason::WriteRefused, other),
    }
}
