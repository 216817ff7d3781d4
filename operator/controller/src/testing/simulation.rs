//! One server on a cluster of one node, for testing the pure steps of a reconcile. Every pod starts at once, and the
//! test plays the broker by editing its report.

use std::sync::Arc;
use std::time::Duration;

use germline_api::{GermlinePolicy, GermlineTool, GermlineToolStatus, labels};
use germline_flow::Policy;
use germline_protocol::copying::{CopyMethod, MethodReason};
use germline_protocol::node::{
    Assignment, DesiredState, GermlinePhase, GermlineReport, NetworkAccess, PoolReport, ReadyGermline, Report,
};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::events::Event;
use serde_json::{Value, json};

use crate::admission::claim_sharing::ClaimRegistry;
use crate::admission::image::ImageVerifier;
use crate::admission::policy::NamespacePolicies;
use crate::admission::revisions::RevisionChecker;
use crate::desired::memory::MemoryDefaults;
use crate::desired::pods::PodFactory;
use crate::nodes::brokers;
use crate::nodes::budget::PodBudget;
use crate::nodes::observed::{NodeReports, ObservedServer};
use crate::nodes::plan::ServerPlan;
use crate::nodes::primary::PrimaryNode;
use crate::pod_info::{exact_image, uid};
use crate::runtime::queue::ReconcileQueue;
use crate::status::events;
use crate::status::fields::{self, StatusInputs};
use crate::testing::{pod_factory, registry_settings, server};

pub struct Simulation {
    pub server: GermlineTool,
    /// In the order of their creation.
    pub pods: Vec<Arc<Pod>>,
    pub report: Report,
    pub is_broker_connected: bool,
    /// Each step takes a second.
    pub now: Timestamp,
    /// The image that a tag resolves to.
    pub tagged_image: &'static str,
    pub pod_factory: PodFactory,
    policies: NamespacePolicies,
    revisions: RevisionChecker,

    // The results of the last step.
    pub assignment: Assignment,
    pub reachable: Policy,
    pub min_available: Option<usize>,
    pub status: GermlineToolStatus,
    pub events: Vec<Event>,
}

fn revision_checker(server: &GermlineTool, status: &GermlineToolStatus) -> RevisionChecker {
    let images = ImageVerifier::new(registry_settings(), ReconcileQueue::new().waker(), server.id(), &status.images);
    RevisionChecker::new(images, status)
}

impl Simulation {
    pub fn new(spec: Value) -> Self {
        let server = server(spec);
        Self {
            revisions: revision_checker(&server, &GermlineToolStatus::default()),
            server,
            pods: Vec::new(),
            report: Report::default(),
            is_broker_connected: true,
            now: Timestamp::UNIX_EPOCH,
            tagged_image: "sha256:1",
            pod_factory: pod_factory(),
            policies: NamespacePolicies::default(),
            assignment: Assignment::default(),
            reachable: Policy::default(),
            min_available: None,
            status: GermlineToolStatus::default(),
            events: Vec::new(),
        }
    }

    /// A ready server. Pod 0 is its germline, and pods 1 and 2 are copy pods with no sink.
    pub fn serving(spec: Value) -> Self {
        let mut cluster = Self::new(spec);
        cluster.step();
        cluster.pool(0).proven = true;
        cluster.step();
        cluster
    }

    /// Reconciles once. Returns the germlines' desired states, and how many pods were created and deleted.
    pub fn step(&mut self) -> (Vec<DesiredState>, usize, usize) {
        let (server, policy, pods) = (&self.server, self.server.spec.policy("u").ok(), self.pods.clone());
        let reports: NodeReports =
            self.is_broker_connected.then(|| ("node".into(), Arc::new(self.report.clone()))).into_iter().collect();
        let claims = ClaimRegistry::default().request(&server.id(), &server.spec, pods.iter(), Vec::new);
        self.revisions.observe(&pods, &reports);
        let (revision, previous) = (self.pod_factory.revision(&server.spec), self.status.clone());
        let admission = self.revisions.decide(server, &revision, &previous, &pods, &self.policies, &claims);
        let observed = ObservedServer {
            server,
            policy: policy.as_ref(),
            sizes: self.policies.sizes(&server.spec).0,
            admission: &admission,
            pod_factory: &self.pod_factory,
            fallback_pod_factory: Some(&self.pod_factory),
            budget: &PodBudget::new(100),
            memory: &MemoryDefaults::default(),
            served_revision: previous.revision.as_deref(),
            pods: &pods,
            reports: &reports,
            now: self.now,
        };
        let plan = ServerPlan::decide(&observed, &mut PrimaryNode::default());

        self.assignment = brokers::assignment(server, &plan, "node", &NetworkAccess::default());
        (self.reachable, self.min_available) = (plan.reachable.clone(), plan.min_available());
        self.status = fields::compute(StatusInputs {
            server,
            plan: &plan,
            previous: &previous,
            fault: admission.refusal().cloned(),
            admission: &admission,
            refused_write: None,
            problems: Vec::new(),
            gateway_url: "http://gateway/",
        });
        let method = fields::described_germline(&plan).map(|(_, started)| &started.method_reason);
        self.events = events::for_status_change(&previous, &self.status, method);

        self.pods.retain(|pod| !plan.delete.contains(&pod.as_ref()));
        for mut pod in plan.create.clone() {
            (pod.metadata.uid, pod.metadata.creation_timestamp) = (Some(pod.name_any()), Some(Time(self.now)));
            pod.spec.as_mut().unwrap().node_name = Some("node".into());
            let image = exact_image(&pod).unwrap_or(self.tagged_image);
            let container = json!({"name": "server", "image": "", "imageID": image, "ready": true, "restartCount": 0});
            pod.status = serde_json::from_value(json!({"containerStatuses": [container]})).unwrap();
            self.pods.push(pod.into());
        }
        self.now += Duration::from_secs(1);
        (plan.germlines.iter().map(|germline| germline.desired_state).collect(), plan.create.len(), plan.delete.len())
    }

    /// The broker's report on the germline in this pod. If there is none yet, the germline starts.
    pub fn germline(&mut self, pod: usize) -> &mut GermlineReport {
        let started = ReadyGermline {
            image_id: "sha256:1".into(),
            id: String::new(),
            method: CopyMethod::Restore,
            method_reason: MethodReason::RestoreWorks,
            checkpoint_digest: None,
            catalog_digest: Some("sha256:catalog".into()),
        };
        let pools = [("".into(), PoolReport::default())].into();
        let report = GermlineReport { phase: GermlinePhase::Up(started), pools, ..Default::default() };
        self.report.germlines.entry(uid(&self.pods[pod]).into()).or_insert(report)
    }

    pub fn pool(&mut self, pod: usize) -> &mut PoolReport {
        self.germline(pod).pools.get_mut("").unwrap()
    }

    /// The controller keeps only what the status has.
    pub fn restart_controller(&mut self) {
        self.status = serde_json::from_value(json!(self.status)).unwrap();
        self.revisions = revision_checker(&self.server, &self.status);
    }

    /// Sets the annotation that releases this entry of `status.leaks`.
    pub fn release(&mut self, leak: usize) {
        self.server.annotations_mut().insert(labels::RELEASE.into(), self.status.leaks[leak].id.clone());
    }

    pub fn set_pod_status(&mut self, pod: usize, status: Value) {
        Arc::make_mut(&mut self.pods[pod]).status = serde_json::from_value(status).unwrap();
    }

    pub fn set_policy(&mut self, spec: Value) {
        let policy = GermlinePolicy::new("policy", serde_json::from_value(spec).unwrap());
        self.policies = NamespacePolicies::of(vec![Arc::new(policy)], "n", None);
    }
}
