//! Builds a server's pods, and the ConfigMap with the pause binary.
//!
//! A pod has the server's image, but its command is the pause binary. The cloner starts the server's processes in it.

use std::collections::BTreeMap;

use germline_api::{GermlineTool, GermlineToolSpec, duration, labels};
use germline_flow::{Policy, Sink};
use germline_protocol::pod::{CONTAINER, PAUSE, VOLUME};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::*;
use kube::ResourceExt;
use rand::seq::IndexedRandom;

use crate::desired::memory::{self, MemoryDefaults};
use crate::desired::metadata::{metadata, selector};
use crate::desired::volumes::{self, item, projections};
use crate::pod_info::PAUSE_VOLUME;

/// The key of the pause binary in its ConfigMap. Running pods refer to this key and to the ConfigMap's name, so both
/// keep the word `hold`.
const PAUSE_KEY: &str = "hold";
/// The time that a copy gets to shut down, on top of `spec.timeout`.
const TEARDOWN_SECONDS: i64 = 5;
/// A service mesh's proxy would outlive the pod's calls, and would intercept the connections that the broker makes.
const NO_MESH_LABELS: [(&str, &str); 3] = [
    ("sidecar.istio.io/inject", "false"),
    ("istio.io/dataplane-mode", "none"),
    ("kuma.io/sidecar-injection", "disabled"),
];
const NO_MESH_ANNOTATIONS: [(&str, &str); 2] =
    [("linkerd.io/inject", "disabled"), ("consul.hashicorp.com/connect-inject", "false")];

pub struct PodFactory {
    pause_binary: Vec<u8>,
    pause_digest: String,
    /// The labels of the nodes that have a broker and can run this binary.
    node_labels: BTreeMap<String, String>,
}

/// What a copy's pod takes from its germline.
#[derive(Clone, Copy)]
pub struct ParentGermline<'a> {
    pub spec: &'a GermlineToolSpec,
    pub policy: &'a Policy,
    pub uid: &'a str,
    pub node: &'a str,
    pub image: &'a str,
    /// Which start of the germline the pod is for. A restarted broker knows no earlier start, so it never reuses a pod
    /// and needs no state on disk.
    pub start_id: &'a str,
    /// The germline's own pause binary. During an upgrade, the node may not accept the new one yet.
    pub pause_config_map: &'a str,
}

impl PodFactory {
    pub fn new(pause_binary: Vec<u8>, node_labels: BTreeMap<String, String>) -> Self {
        Self { pause_digest: germline_protocol::sha256(&pause_binary)[..10].into(), pause_binary, node_labels }
    }

    /// A new pause binary needs new pods, so it makes a new revision just as a new spec does.
    pub fn revision(&self, spec: &GermlineToolSpec) -> String {
        germline_protocol::digest(&(spec.revision(), &self.pause_digest))[..10].into()
    }

    pub fn node_selector(&self, spec: &GermlineToolSpec) -> BTreeMap<String, String> {
        self.node_labels.clone().into_iter().chain(spec.node_selector.clone()).collect()
    }

    fn pause_config_map_name(&self, server: &GermlineTool) -> String {
        format!("germline-{}.hold-{}", server.name_any(), self.pause_digest)
    }

    pub fn pause_config_map(&self, server: &GermlineTool) -> ConfigMap {
        ConfigMap {
            metadata: metadata(server, self.pause_config_map_name(server)),
            binary_data: Some([(PAUSE_KEY.into(), ByteString(self.pause_binary.clone()))].into()),
            immutable: Some(true),
            data: None,
        }
    }

    /// `spec` is the server's current spec or its fallback. `startup` is what the germline may reach while it starts.
    /// `resolved_image` is the spec's image by digest, if that is known yet.
    pub fn germline_pod(
        &self,
        server: &GermlineTool,
        spec: &GermlineToolSpec,
        startup: Option<&Sink>,
        resolved_image: Option<&str>,
        memory: &MemoryDefaults,
    ) -> Pod {
        let revision = self.revision(spec);
        let mut pod = base_pod(
            server,
            spec,
            &self.pause_config_map_name(server),
            (labels::GERMLINE, labels::GERMLINE),
            startup,
            memory,
        );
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
        pod_spec.node_selector = Some(self.node_selector(spec));
        pod_spec.affinity.clone_from(&spec.affinity);
        if server.spec.replicas == 1 && !volumes::claim_names(&server.spec).is_empty() {
            // Prefer the node of the germline that this one replaces, because a claim may attach to only one node.
            let label_selector = Some(selector([(labels::SERVER.into(), server.name_any())].into()));
            let pod_affinity_term =
                PodAffinityTerm { label_selector, topology_key: "kubernetes.io/hostname".into(), ..Default::default() };
            let affinity = pod_spec.affinity.get_or_insert_default().pod_affinity.get_or_insert_default();
            let preferred = affinity.preferred_during_scheduling_ignored_during_execution.get_or_insert_default();
            preferred.push(WeightedPodAffinityTerm { weight: 100, pod_affinity_term });
        }
        volumes::add_config(pod_spec, &spec.config);
        // A fallback's copies get only claims that the current spec has, and its other claims may have been deleted.
        volumes::list_claims(pod_spec, &server.spec);
        pod_spec.containers[0].image = Some(resolved_image.unwrap_or(&spec.image).into());
        // An image that was loaded onto the nodes resolves to a bare image ID, which cannot be pulled.
        let may_pull_anew =
            |policy: &String| policy != "Always" || resolved_image.is_none_or(|image| image.contains('@'));
        pod_spec.containers[0].image_pull_policy = spec.image_pull_policy.clone().filter(may_pull_anew);
        pod
    }
}

pub fn copy_pod(
    server: &GermlineTool,
    parent: &ParentGermline<'_>,
    sink: Option<&Sink>,
    memory: &MemoryDefaults,
) -> Pod {
    let (infix, files) = (sink.map_or(labels::COPY, |sink| &sink.name), &parent.policy.files_of(sink));
    let mut pod = base_pod(server, parent.spec, parent.pause_config_map, (labels::COPY, infix), sink, memory);
    pod.labels_mut().extend(sink.map(|sink| (labels::SINK.into(), sink.name.clone())));
    let annotations = [
        (labels::PARENT, parent.uid),
        (labels::START_ID, parent.start_id),
        (labels::VOLUME, &volumes::digest(sink, files)),
    ];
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
    // On eviction the pause process waits for the pod's calls, and a call's copies run one after another. A
    // PodDisruptionBudget is not used for this, because it would block the cluster autoscaler.
    let longest = duration(&server.spec.timeout).as_secs() as i64 * (server.spec.sinks.len() as i64 + 1);
    pod_spec.termination_grace_period_seconds = Some(longest + TEARDOWN_SECONDS);
    volumes::add_data(pod_spec, sink, files);
    if let Some((resources, shares)) = pod_spec.containers[0].resources.as_mut().zip(parent.spec.process("").shares()) {
        memory::multiply(resources, shares);
    }
    pod_spec.containers[0].image = Some(parent.image.into());
    pod_spec.containers[0].image_pull_policy = Some("IfNotPresent".into());
    pod
}

/// What germline pods and copy pods have in common. It meets the `restricted` Pod Security Standard.
fn base_pod(
    server: &GermlineTool,
    spec: &GermlineToolSpec,
    pause_config_map: &str,
    (role, infix): (&str, &str),
    sink: Option<&Sink>,
    memory: &MemoryDefaults,
) -> Pod {
    let suffix: String = (0..8)
        .filter_map(|_| b"bcdfghjklmnpqrstvwxz2456789".choose(&mut rand::rng()).map(|c| char::from(*c)))
        .collect();
    let mut metadata = metadata(server, format!("{}-{infix}-{suffix}", server.name_any()));
    let extra = spec.pod_metadata.clone().unwrap_or_default();
    let owned = |(key, value): (&str, &str)| (key.to_owned(), value.to_owned());
    let own_labels = NO_MESH_LABELS.map(owned).into_iter().chain(extra.labels).chain([owned((labels::ROLE, role))]);
    metadata.labels.get_or_insert_default().extend(own_labels);
    let service_account_name = sink.and_then(Sink::aws_role).map(|role| role.service_account.clone());
    // EKS would add a mount of its own for the role's token.
    let no_webhook =
        service_account_name.iter().map(|_| ("eks.amazonaws.com/skip-containers".into(), CONTAINER.into()));
    metadata.annotations =
        Some(NO_MESH_ANNOTATIONS.map(owned).into_iter().chain(extra.annotations).chain(no_webhook).collect());

    let container = Container {
        name: CONTAINER.into(),
        command: Some(vec![format!("{VOLUME}/{PAUSE}")]),
        working_dir: Some("/".into()),
        resources: Some(memory.resources(spec)),
        volume_mounts: Some(vec![VolumeMount {
            name: PAUSE_VOLUME.into(),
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
    let pause = ConfigMapProjection {
        name: pause_config_map.into(),
        items: item(PAUSE_KEY, PAUSE.into(), 0o555),
        optional: None,
    };
    let pause = VolumeProjection { config_map: Some(pause), ..Default::default() };
    // One volume holds both the pause binary and the sink's Secrets, so all pods have the same mounts. The cloner's
    // check of the germline's pod then also holds for the pods that mount a Secret.
    let sources = Some([pause].into_iter().chain(projections(sink)).collect());
    let user = &spec.security_context;
    let spec = PodSpec {
        containers: vec![container],
        volumes: Some(vec![Volume {
            name: PAUSE_VOLUME.into(),
            projected: Some(ProjectedVolumeSource { sources, ..Default::default() }),
            ..Default::default()
        }]),
        restart_policy: Some("Never".into()),
        termination_grace_period_seconds: Some(1),
        service_account_name,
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{copy_pod_of, pod_factory, server, sink};

    fn germline_pod(server: &GermlineTool, image: Option<&str>) -> Value {
        json!(pod_factory().germline_pod(server, &server.spec, None, image, &MemoryDefaults::default()))
    }

    /// If these change, an upgrade replaces every running pod.
    #[test]
    fn names_labels_and_revisions_are_stable() {
        let server = server(json!({"sinks": [sink("api")]}));
        let (germline, copy) = (germline_pod(&server, None), json!(copy_pod_of(&server, Some("api"))));
        let pause = json!(pod_factory().pause_config_map(&server));
        assert_eq!(pause["metadata"]["name"], "germline-s.hold-e3b0c44298");
        assert_eq!(pause["binaryData"], json!({"hold": ""}));
        let with = |role, key: &str, value| {
            let own = [
                ("app.kubernetes.io/managed-by", "germline"),
                ("germline.dev/server", "s"),
                ("germline.dev/role", role),
                (key, value),
            ];
            Value::from_iter(own.into_iter().chain(NO_MESH_LABELS))
        };
        assert_eq!(germline["metadata"]["labels"], with("germline", "germline.dev/revision", "7f3fd97918"));
        assert_eq!(copy["metadata"]["labels"], with("copy", "germline.dev/sink", "api"));
    }

    #[test]
    fn every_pod_is_restricted_and_has_no_api_token() {
        let server = server(json!({"podMetadata": {"labels": {"team": "a"}}}));
        for pod in [germline_pod(&server, None), json!(copy_pod_of(&server, None))] {
            let (spec, container) = (&pod["spec"], &pod["spec"]["containers"][0]);
            assert_eq!(
                spec["securityContext"],
                json!({"runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532, "seccompProfile": {"type": "RuntimeDefault"}})
            );
            assert_eq!(
                container["securityContext"],
                json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}})
            );
            assert_eq!([&spec["automountServiceAccountToken"], &spec["enableServiceLinks"]], [false, false]);
            assert_eq!(container["command"], json!([format!("{VOLUME}/{PAUSE}")]));
            assert_eq!([&pod["metadata"]["labels"]["team"], &pod["metadata"]["ownerReferences"][0]["uid"]], ["a", "u"]);
        }
    }

    #[test]
    fn only_the_pods_of_a_sink_mount_its_secret() {
        let mut api = sink("api");
        api["credentials"] = json!([{"secretKeyRef": {"name": "api-token", "key": "k"}, "env": "TOKEN"}]);
        let server = server(json!({"sinks": [api, sink("other")]}));
        let copies = [Some("api"), Some("other"), None].map(|sink| json!(copy_pod_of(&server, sink)));
        let mounts_it = |pod: &Value| pod["spec"].to_string().contains("api-token");
        assert_eq!(copies.each_ref().map(mounts_it), [true, false, false]);
        assert!(!mounts_it(&germline_pod(&server, None)));
    }

    #[test]
    fn a_copy_pod_is_bound_to_its_germlines_node_and_image_and_outlasts_its_calls() {
        let server = server(json!({"timeout": "10s", "sinks": [sink("a"), sink("b")]}));
        let spec = json!(copy_pod_of(&server, Some("a")).spec);
        let required = &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        assert_eq!(required["nodeSelectorTerms"][0]["matchFields"][0]["values"], json!(["node"]));
        assert_eq!(spec["containers"][0]["image"], "sha256:1");
        assert_eq!(spec["terminationGracePeriodSeconds"], 35);
    }

    #[test]
    fn a_germlines_pod_lists_a_claim_that_only_copy_pods_mount() {
        let volume = json!({"mountPath": "/state", "persistentVolumeClaim": {"claimName": "state"}});
        let server = server(json!({"sinks": [{"name": "store", "receives": ["all"], "volumes": [volume]}]}));
        for (pod, mounts) in [(germline_pod(&server, None), 1), (json!(copy_pod_of(&server, Some("store"))), 2)] {
            assert_eq!(pod["spec"]["volumes"][1]["persistentVolumeClaim"]["claimName"], "state");
            assert_eq!(pod["spec"]["containers"][0]["volumeMounts"].as_array().unwrap().len(), mounts);
        }
    }

    #[test]
    fn an_image_id_that_cannot_be_pulled_drops_the_pull_policy_always() {
        let server = server(json!({"imagePullPolicy": "Always"}));
        let policy = |image| germline_pod(&server, image)["spec"]["containers"][0]["imagePullPolicy"].take();
        assert_eq!(
            [None, Some("one@sha256:1"), Some("sha256:1")].map(policy),
            [json!("Always"), json!("Always"), json!(null)]
        );
    }
}
