//! The inputs of a plan: a server's spec and pods, joined with what the brokers report.

use std::collections::BTreeMap;
use std::sync::Arc;

use germline_api::{GermlineTool, GermlineToolSpec, labels};
use germline_flow::{Policy, Sink};
use germline_protocol::node::{DesiredState, GermlinePhase, GermlineReport, ReadyGermline, Report, policy_digest};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;

use crate::admission::policy::ServerSizes;
use crate::admission::revisions::Admission;
use crate::desired::memory::MemoryDefaults;
use crate::desired::pods::PodFactory;
use crate::desired::volumes;
use crate::nodes::budget::PodBudget;
use crate::pod_info::{annotation, has_ended, label, spec_of, uid};

/// One server's reports by node name. Every connected broker has an entry, even if it knows nothing of the server.
pub type NodeReports = BTreeMap<String, Arc<Report>>;

pub struct ObservedServer<'a> {
    pub server: &'a GermlineTool,
    /// `None` if the spec is invalid. Nothing is served then, because the edit may have been meant to narrow the policy.
    pub policy: Option<&'a Policy>,
    /// The spec's sizes, unless a claim or a GermlinePolicy allows less.
    pub sizes: ServerSizes,
    pub admission: &'a Admission,
    /// For the architecture that the server runs on.
    pub pod_factory: &'a PodFactory,
    /// For that of the admission's fallback, if it has one.
    pub fallback_pod_factory: Option<&'a PodFactory>,
    pub budget: &'a PodBudget,
    pub memory: &'a MemoryDefaults,
    /// The revision that last served calls.
    pub served_revision: Option<&'a str>,
    /// The server's pods that are not being deleted.
    pub pods: &'a [Arc<Pod>],
    pub reports: &'a NodeReports,
    pub now: Timestamp,
}

/// One germline: its pod, its copies' pods, and its broker's report.
pub struct ObservedGermline<'a> {
    pub pod: &'a Pod,
    pub copies: Vec<&'a Pod>,
    pub revision: &'a str,
    /// The spec that its pod was made from.
    pub spec: GermlineToolSpec,
    pub node: Option<&'a str>,
    pub is_broker_connected: bool,
    pub report: Option<&'a GermlineReport>,
    /// What it must enforce. An older revision loses what an edit removed, and gains nothing that the edit added.
    pub policy: Policy,
    /// The policy of its own spec, for as long as a call that began before such an edit may still run.
    pub policy_before_edit: Option<Policy>,
    pub desired_state: DesiredState,
    /// Admission no longer lets it take calls.
    pub is_denied: bool,
    /// The digest of the only catalog that it may serve.
    pub pinned_catalog: Option<String>,
}

/// Whether a broker still runs calls for the germline that this copy pod belongs to.
pub fn parent_has_calls(copy: &Pod, reports: &NodeReports) -> bool {
    let mut parents = reports.values().filter_map(|report| report.germlines.get(annotation(copy, labels::PARENT)));
    parents.any(|parent| !parent.drained)
}

/// A pool is named after its sink. The pool of copies with no sink has the empty name.
pub fn pool_name(sink: Option<&Sink>) -> &str {
    sink.map_or("", |sink| &sink.name)
}

impl<'a> ObservedGermline<'a> {
    pub fn new(observed: &ObservedServer<'a>, pod: &'a Pod, current_revision: &str) -> Option<Self> {
        let spec = spec_of(pod)?;
        let own = spec.policy(observed.server.metadata.uid.as_deref()?).ok()?;
        let revision = label(pod, labels::REVISION);
        let is_current = revision == current_revision;
        let node = pod.spec.as_ref()?.node_name.as_deref();
        let node_report = node.and_then(|node| observed.reports.get(node));
        let report = node_report.and_then(|report| report.germlines.get(uid(pod)));
        let policy =
            if is_current { own.clone() } else { own.narrowed_to(observed.policy.unwrap_or(&Policy::default())) };
        let is_from_before_edit = |digest: &String| !is_current && *digest != policy_digest(&policy);
        let copies = observed.pods.iter().map(Arc::as_ref).filter(|copy| annotation(copy, labels::PARENT) == uid(pod));
        Some(Self {
            policy_before_edit: report
                .is_some_and(|report| report.policies.iter().any(is_from_before_edit))
                .then_some(own),
            pod,
            copies: copies.collect(),
            revision,
            spec,
            node,
            is_broker_connected: node_report.is_some(),
            report,
            policy,
            desired_state: DesiredState::Retire,
            is_denied: observed.admission.denied.contains(uid(pod)),
            pinned_catalog: observed.admission.pinned_catalogs.get(uid(pod)).cloned(),
        })
    }

    /// Set once the germline has started and copies can be made from it.
    pub fn started(&self) -> Option<&'a ReadyGermline> {
        match &self.report?.phase {
            GermlinePhase::Up(started) if !has_ended(self.pod) => Some(started),
            _ => None,
        }
    }

    /// The digest of its catalog and the pinned digest, if they differ.
    pub fn catalog_mismatch(&self) -> Option<(&'a str, String)> {
        let digests = (self.started()?.catalog_digest.as_deref()?, self.pinned_catalog.clone()?);
        Some(digests).filter(|(found, pinned)| found != pinned)
    }

    /// It has started and is admitted, its policy fits its tools, and it has made a copy in each of its pools.
    pub fn is_ready(&self) -> bool {
        self.started().is_some()
            && !self.is_denied
            && self.catalog_mismatch().is_none()
            && self
                .report
                .is_some_and(|report| report.review.refusals.is_empty() && report.has_pools(|pool| pool.proven))
    }

    /// The sink of each pool that the broker needs. `None` is the pool of copies with no sink.
    pub fn pools(&self) -> impl Iterator<Item = Option<&Sink>> {
        let names = self.report.into_iter().flat_map(|report| report.pools.keys());
        names.filter_map(|name| if name.is_empty() { Some(None) } else { self.policy.sink(name).map(Some) })
    }

    /// Whether the copy pod's pool is gone, or the pod mounts other things than the policy now names.
    pub fn is_outdated(&self, copy: &Pod) -> bool {
        let sink = self.pools().find(|sink| pool_name(*sink) == label(copy, labels::SINK));
        sink.is_none_or(|sink| annotation(copy, labels::VOLUME) != volumes::digest(sink, &self.policy.files_of(sink)))
    }

    /// Whether the broker has finished with the copy pod.
    pub fn is_spent(&self, copy: &Pod) -> bool {
        self.report.is_some_and(|report| report.spent.contains(uid(copy)))
    }
}
