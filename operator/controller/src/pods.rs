//! A server's pods, and the ConfigMap with the placeholder that they run.

use std::collections::BTreeMap;

use germline_api::{GermlineTool, GermlineToolSpec, duration, labels};
use germline_flow::{Policy, Sink};
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::pod::{CONTAINER, PAUSE, VOLUME};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::*;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use rand::seq::IndexedRandom;

use crate::memory::{self, Memory};
use crate::mounts::{self, item, projections};
use crate::network::selector;

const HOLD_KEY: &str = "hold";
/// What a copy may take beyond `spec.timeout`, in seconds.
const TEARDOWN: i64 = 5;
pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "germline");

pub struct Hold {
    program: Vec<u8>,
    digest: String,
    /// The labels of the nodes that have a broker.
    nodes: BTreeMap<String, String>,
}

/// What a copy's pod takes from its germline.
#[derive(Clone, Copy)]
pub struct Parent<'a> {
    pub spec: &'a GermlineToolSpec,
    pub policy: &'a Policy,
    pub uid: &'a str,
    pub node: &'a str,
    pub image: &'a str,
    pub seed: &'a str,
    /// The ConfigMap of its placeholder, which its node accepts even if that has not been upgraded yet.
    pub hold: &'a str,
}

impl Hold {
    pub fn new(program: Vec<u8>, nodes: BTreeMap<String, String>) -> Self {
        Self { digest: germline_protocol::sha256(&program)[..10].into(), program, nodes }
    }

    /// A new placeholder takes new pods, just as a new spec does.
    pub fn revision(&self, spec: &GermlineToolSpec) -> String {
        germline_protocol::digest(&(spec.revision(), &self.digest))[..10].into()
    }

    fn name(&self, server: &GermlineTool) -> String {
        format!("germline-{}.hold-{}", server.name_any(), self.digest)
    }

    pub fn config_map(&self, server: &GermlineTool) -> ConfigMap {
        ConfigMap {
            metadata: metadata(server, self.name(server)),
            binary_data: Some([(HOLD_KEY.into(), ByteString(self.program.clone()))].into()),
            immutable: Some(true),
            data: None,
        }
    }

    /// `startup` is what the germline may reach, and `resolved` what the spec's image stands for, if that is known.
    pub fn germline_pod(
        &self,
        server: &GermlineTool,
        startup: Option<&Sink>,
        resolved: Option<&str>,
        memory: &Memory,
    ) -> Pod {
        let (spec, revision) = (&server.spec, self.revision(&server.spec));
        let mut pod = pod(server, spec, &self.name(server), (labels::GERMLINE, labels::GERMLINE), startup, memory);
        pod.labels_mut().insert(labels::REVISION.into(), revision);
        pod.annotations_mut().insert(labels::SPEC.into(), serde_json::to_string(spec).expect("a spec is JSON"));

        let siblings = pod.labels().iter().filter(|(key, _)| key.starts_with("germline.dev/"));
        let spread = TopologySpreadConstraint {
            max_skew: 1,
            topology_key: "kubernetes.io/hostname".into(),
            when_unsatisfiable: "ScheduleAnyway".into(),
            label_selector: Some(selector(siblings.map(|(key, value)| (key.clone(), value.clone())).collect())),
            ..Default::default()
        };
        let pod_spec = pod.spec.as_mut().expect("it was just made");
        pod_spec.topology_spread_constraints = Some(vec![spread]);
        pod_spec.node_selector = Some(self.nodes.clone().into_iter().chain(spec.node_selector.clone()).collect());
        pod_spec.affinity.clone_from(&spec.affinity);
        if spec.replicas == 1 && !crate::claims::names(spec).is_empty() {
            // Beside the germline that it replaces, since a claim may attach to only one node.
            let label_selector = Some(selector([(labels::SERVER.into(), server.name_any())].into()));
            let pod_affinity_term =
                PodAffinityTerm { label_selector, topology_key: "kubernetes.io/hostname".into(), ..Default::default() };
            let affinity = pod_spec.affinity.get_or_insert_default().pod_affinity.get_or_insert_default();
            let preferred = affinity.preferred_during_scheduling_ignored_during_execution.get_or_insert_default();
            preferred.push(WeightedPodAffinityTerm { weight: 100, pod_affinity_term });
        }
        mounts::add_config(pod_spec, &spec.config);
        mounts::list_claims(pod_spec, spec);
        pod_spec.containers[0].image = Some(resolved.unwrap_or(&spec.image).into());
        // The id of an image that was loaded onto the nodes cannot be pulled.
        let may_pull_anew = |policy: &String| policy != "Always" || resolved.is_none_or(|image| image.contains('@'));
        pod_spec.containers[0].image_pull_policy = spec.image_pull_policy.clone().filter(may_pull_anew);
        pod
    }
}

pub fn copy_pod(server: &GermlineTool, parent: &Parent<'_>, sink: Option<&Sink>, memory: &Memory) -> Pod {
    let (infix, files) = (sink.map_or(labels::COPY, |sink| &sink.name), &parent.policy.files_of(sink));
    let mut pod = pod(server, parent.spec, parent.hold, (labels::COPY, infix), sink, memory);
    pod.labels_mut().extend(sink.map(|sink| (labels::SINK.into(), sink.name.clone())));
    let annotations =
        [(labels::PARENT, parent.uid), (labels::SEED, parent.seed), (labels::VOLUME, &mounts::digest(sink, files))];
    pod.annotations_mut().extend(annotations.map(|(key, value)| (key.into(), value.into())));

    // Affinity, not `nodeName`, so that the scheduler still checks for room.
    let node = NodeSelectorRequirement {
        key: "metadata.name".into(),
        operator: "In".into(),
        values: Some(vec![parent.node.into()]),
    };
    let node_selector_terms = vec![NodeSelectorTerm { match_fields: Some(vec![node]), match_expressions: None }];
    let required_during_scheduling_ignored_during_execution = Some(NodeSelector { node_selector_terms });
    let node_affinity =
        Some(NodeAffinity { required_during_scheduling_ignored_during_execution, ..Default::default() });
    let pod_spec = pod.spec.as_mut().expect("it was just made");
    pod_spec.affinity = Some(Affinity { node_affinity, ..Default::default() });
    // A germline on a cordoned node serves until it is evicted.
    let cordon = Toleration {
        key: Some("node.kubernetes.io/unschedulable".into()),
        operator: Some("Exists".into()),
        effect: Some("NoSchedule".into()),
        ..Default::default()
    };
    pod_spec.tolerations.get_or_insert_default().push(cordon);
    // The placeholder of an evicted pod waits for its calls, whose copies run one after another.
    let longest = duration(&server.spec.timeout).as_secs() as i64 * (server.spec.sinks.len() as i64 + 1);
    pod_spec.termination_grace_period_seconds = Some(longest + TEARDOWN);
    mounts::add_data(pod_spec, sink, files);
    if let Some((resources, shares)) = pod_spec.containers[0].resources.as_mut().zip(parent.spec.process("").shares()) {
        memory::multiply(resources, shares);
    }
    pod_spec.containers[0].image = Some(parent.image.into());
    pod_spec.containers[0].image_pull_policy = Some("IfNotPresent".into());
    pod
}

/// What both kinds of pod have in common. It passes the `restricted` Pod Security level.
fn pod(
    server: &GermlineTool,
    spec: &GermlineToolSpec,
    hold: &str,
    (role, infix): (&str, &str),
    sink: Option<&Sink>,
    memory: &Memory,
) -> Pod {
    let suffix: String = (0..8)
        .filter_map(|_| b"bcdfghjklmnpqrstvwxz2456789".choose(&mut rand::rng()).map(|c| char::from(*c)))
        .collect();
    let mut metadata = metadata(server, format!("{}-{infix}-{suffix}", server.name_any()));
    let extra = spec.pod_metadata.clone().unwrap_or_default();
    metadata
        .labels
        .get_or_insert_default()
        .extend(extra.labels.into_iter().chain([(labels::ROLE.into(), role.into())]));
    metadata.annotations = Some(extra.annotations);

    let container = Container {
        name: CONTAINER.into(),
        command: Some(vec![format!("{VOLUME}/{PAUSE}")]),
        working_dir: Some("/".into()),
        resources: Some(memory.resources(spec)),
        volume_mounts: Some(vec![VolumeMount {
            name: "germline".into(),
            mount_path: VOLUME.into(),
            read_only: Some(true),
            ..Default::default()
        }]),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            read_only_root_filesystem: Some(true),
            capabilities: Some(Capabilities { drop: Some(vec!["ALL".into()]), add: None }),
            ..Default::default()
        }),
        ..Default::default()
    };
    let placeholder =
        ConfigMapProjection { name: hold.into(), items: item(HOLD_KEY, PAUSE.into(), 0o555), optional: None };
    let placeholder = VolumeProjection { config_map: Some(placeholder), ..Default::default() };
    let sources = Some([placeholder].into_iter().chain(projections(sink)).collect());
    let user = &spec.security_context;
    let spec = PodSpec {
        containers: vec![container],
        volumes: Some(vec![Volume {
            name: "germline".into(),
            projected: Some(ProjectedVolumeSource { sources, ..Default::default() }),
            ..Default::default()
        }]),
        restart_policy: Some("Never".into()),
        termination_grace_period_seconds: Some(1),
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        security_context: Some(PodSecurityContext {
            run_as_non_root: Some(true),
            run_as_user: Some(user.run_as_user.into()),
            run_as_group: Some(user.run_as_group.into()),
            fs_group: user.fs_group.map(Into::into),
            seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
            ..Default::default()
        }),
        image_pull_secrets: Some(spec.image_pull_secrets.clone()),
        tolerations: Some(spec.tolerations.clone()),
        priority_class_name: spec.priority_class_name.clone(),
        ..Default::default()
    };
    Pod { metadata, spec: Some(spec), status: None }
}

/// The metadata of anything that is made for a server.
pub fn metadata(server: &GermlineTool, name: String) -> ObjectMeta {
    ObjectMeta {
        name: Some(name),
        namespace: server.namespace(),
        labels: Some(BTreeMap::from([
            (labels::SERVER.into(), server.name_any()),
            (MANAGED_BY.0.into(), MANAGED_BY.1.into()),
        ])),
        owner_references: Some(server.controller_owner_ref(&()).into_iter().collect()),
        ..Default::default()
    }
}

/// A reference to exactly the image that the pod runs, once the kubelet has said.
pub fn image_id(pod: &Pod) -> Option<&str> {
    let id = &pod.status.as_ref()?.container_statuses.as_ref()?.first()?.image_id;
    Some(id.rsplit("://").next()?).filter(|id| !id.is_empty())
}

/// Likewise, but as the pod names it if it does so exactly: a kubelet may know one image under several names.
pub fn exact_image(pod: &Pod) -> Option<&str> {
    let named = pod.spec.as_ref()?.containers.first()?.image.as_deref();
    named.filter(|image| image.contains("@sha256:") || image.starts_with("sha256:")).or_else(|| image_id(pod))
}

/// The ConfigMap from which a pod has its placeholder.
pub fn hold_of(pod: &Pod) -> Option<&str> {
    let sources =
        pod.spec.as_ref()?.volumes.as_ref()?.iter().find_map(|volume| volume.projected.as_ref()?.sources.as_ref())?;
    Some(&sources.first()?.config_map.as_ref()?.name)
}

/// The spec from which a germline's pod was made.
pub fn spec_of(pod: &Pod) -> Option<GermlineToolSpec> {
    serde_json::from_str(pod.annotations().get(labels::SPEC)?).ok()
}

pub fn has_ended(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Failed" | "Succeeded"))
}

/// Why the pod does not run, if that is more than a matter of time.
pub fn fault(pod: &Pod) -> Option<Fault> {
    let status = pod.status.as_ref()?;
    let state = status.container_statuses.iter().flatten().next().and_then(|container| container.state.as_ref());
    let waiting = state
        .and_then(|state| state.waiting.as_ref())
        .filter(|waiting| waiting.reason.as_deref() != Some("ContainerCreating"));
    let unscheduled = status
        .conditions
        .iter()
        .flatten()
        .find(|condition| condition.type_ == "PodScheduled" && condition.status == "False");
    let (reason, own_reason, message) = if let Some(waiting) = waiting {
        let image = waiting.reason.as_deref().is_some_and(|reason| reason.contains("Image"));
        (if image { Reason::ImageUnavailable } else { Reason::PodFailed }, &waiting.reason, &waiting.message)
    } else if let Some(ended) = state.and_then(|state| state.terminated.as_ref()).filter(|_| status.reason.is_none()) {
        (Reason::PodFailed, &ended.reason, &ended.message)
    } else if has_ended(pod) {
        (Reason::PodFailed, &status.reason, &status.message)
    } else {
        (Reason::Unschedulable, &unscheduled?.reason, &unscheduled?.message)
    };
    let image = pod.spec.as_ref().and_then(|spec| spec.containers.first()?.image.as_deref()).unwrap_or_default();
    let detail: Vec<&str> = [own_reason, message].into_iter().flatten().map(String::as_str).collect();
    Some(Fault::new(
        reason,
        format!("the pod {} of the image {image} does not run: {}", pod.name_any(), detail.join(": ")),
    ))
}
