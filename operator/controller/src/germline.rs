//! What is known of one germline: its pod, its copies' pods and its broker's report. It does no I/O.

use std::sync::Arc;

use germline_api::{GermlineToolSpec, labels};
use germline_flow::{Policy, Sink};
use germline_protocol::node::{DesiredState, GermlinePhase, GermlineReport, ReadyGermline};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::ceiling::Sizes;
use crate::fleet::Observed;
use crate::pods::{self, Parent};
use crate::refill::Need;

pub struct Germline<'a> {
    pub pod: &'a Pod,
    pub revision: &'a str,
    pub node: Option<&'a str>,
    pub connected: bool,
    pub report: Option<&'a GermlineReport>,
    pub policy: Policy,
    /// The policy of its own spec, while an edit has narrowed that and a call that began before may still run.
    pub earlier: Option<Policy>,
    pub duty: DesiredState,
    pub copies: Vec<&'a Pod>,
    pub is_barred: bool,
    pub pin: Option<String>,
    pub spec: GermlineToolSpec,
}

pub fn uid(pod: &Pod) -> &str {
    pod.metadata.uid.as_deref().unwrap_or_default()
}

pub fn node_of(pod: &Pod) -> Option<&String> {
    pod.spec.as_ref()?.node_name.as_ref()
}

pub fn label<'a>(pod: &'a Pod, key: &str) -> &'a str {
    pod.labels().get(key).map_or("", String::as_str)
}

pub fn annotation<'a>(pod: &'a Pod, key: &str) -> &'a str {
    pod.annotations().get(key).map_or("", String::as_str)
}

fn pool_name(sink: Option<&Sink>) -> &str {
    sink.map_or("", |sink| &sink.name)
}

impl<'a> Germline<'a> {
    pub fn observe(observed: &Observed<'a>, pod: &'a Pod, revision: &str) -> Option<Self> {
        let spec = pods::spec_of(pod)?;
        let own = spec.policy(observed.server.metadata.uid.as_deref()?).ok()?;
        let current = label(pod, labels::REVISION) == revision;
        let node = pod.spec.as_ref()?.node_name.as_deref();
        let report = node.and_then(|node| observed.reports.get(node));
        let connected = report.is_some();
        let report = report.and_then(|report| report.germlines.get(uid(pod)));
        let policy = if current { own.clone() } else { own.narrowed_to(observed.policy.unwrap_or(&Policy::default())) };
        let is_other = |digest: &String| !current && *digest != germline_protocol::node::policy_digest(&policy);
        Some(Self {
            earlier: report.is_some_and(|report| report.policies.iter().any(is_other)).then_some(own),
            pod,
            revision: label(pod, labels::REVISION),
            node,
            connected,
            report,
            policy,
            duty: DesiredState::Retire,
            pin: observed.approval.pins.get(uid(pod)).cloned(),
            is_barred: observed.approval.barred.contains(uid(pod)),
            copies: observed
                .pods
                .iter()
                .map(Arc::as_ref)
                .filter(|copy| annotation(copy, labels::PARENT) == uid(pod))
                .collect(),
            spec,
        })
    }

    pub fn seed(&self) -> Option<&'a ReadyGermline> {
        match &self.report?.stage {
            GermlinePhase::Up(seed) if !pods::has_ended(self.pod) => Some(seed),
            _ => None,
        }
    }

    /// The digest of its catalog and the one that it is pinned to, if they differ.
    pub fn broken_pin(&self) -> Option<(&'a str, String)> {
        Some((self.seed()?.catalog_digest.as_deref()?, self.pin.clone()?)).filter(|(found, pin)| found != pin)
    }

    /// It is up and approved, its policy fits its tools, and it has made a copy in each of its pools.
    pub fn is_ready(&self) -> bool {
        self.seed().is_some()
            && !self.is_barred
            && self.broken_pin().is_none()
            && self
                .report
                .is_some_and(|report| report.review.refusals.is_empty() && report.has_pools(|pool| pool.proven))
    }

    /// The sinks of the pools that the broker finds a use for.
    fn pools(&self) -> impl Iterator<Item = Option<&Sink>> {
        let names = self.report.into_iter().flat_map(|report| report.pools.keys());
        names.filter_map(|name| if name.is_empty() { Some(None) } else { self.policy.sink(name).map(Some) })
    }

    pub fn is_outdated(&self, copy: &Pod) -> bool {
        let sink = self.pools().find(|sink| pool_name(*sink) == label(copy, labels::SINK));
        sink.is_none_or(|sink| {
            annotation(copy, labels::VOLUME) != crate::mounts::digest(sink, &self.policy.files_of(sink))
        })
    }

    pub fn is_spent(&self, copy: &Pod) -> bool {
        self.report.is_some_and(|report| report.spent.contains(uid(copy)))
    }

    /// What its pools have and want. They want nothing before the germline's pod has passed the cloner's check of the
    /// placeholder, because their pods may mount a Secret.
    pub fn needs(&self, sizes: Sizes) -> Option<Vec<Need<'_>>> {
        let (node, image, seed, report) = (self.node?, pods::image_id(self.pod)?, &self.seed()?.id, self.report?);
        let (spec, policy, hold) = (&self.spec, &self.policy, pods::hold_of(self.pod)?);
        let parent = Parent { spec, policy, uid: uid(self.pod), node, image, seed, hold };
        let need = |sink| {
            let pool = report.pools.get(pool_name(sink))?;
            let warm = if pool.dormant { 0 } else { sizes.warm.max(pool.needs_proof().into()) };
            let want = match self.spec.shares_pods() {
                true => u32::from(!pool.dormant),
                false => (warm + pool.busy + pool.queued).min(sizes.max),
            };
            let all = self.copies.iter().filter(|copy| label(copy, labels::SINK) == pool_name(sink));
            let have = all.filter(|copy| !self.is_spent(copy) && !report.draining.contains(uid(copy))).count() as u32;
            Some(Need { parent, sink, have, want, prepares: self.duty == DesiredState::Prepare })
        };
        self.pools().map(need).collect()
    }
}
