//! Decides which germlines serve during a rollout, and which pods to create and delete.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use germline_api::{duration, labels};
use germline_flow::Policy;
use germline_protocol::node::{DesiredState, GermlinePhase};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::ResourceExt;

use crate::admission::image::AdmissionVerdict;
use crate::admission::policy::ServerSizes;
use crate::admission::revisions::FallbackSpec;
use crate::desired::pods::PodFactory;
use crate::nodes::observed::{ObservedGermline, ObservedServer, parent_has_calls};
use crate::nodes::primary::PrimaryNode;
use crate::nodes::refill::Refill;
use crate::pod_info::{annotation, container_status, has_ended, label, uid};

/// A pod that has ended or is denied is kept until it is this old. Otherwise a pod that fails at once would be replaced
/// in a tight loop.
const MIN_POD_AGE: Duration = Duration::from_secs(10);

pub struct ServerPlan<'a> {
    /// The revision of the current spec.
    pub revision: String,
    /// What serves in place of a quarantined spec, until the current revision is ready to.
    pub fallback: Option<PlannedFallback<'a>>,
    pub sizes: ServerSizes,
    /// The germlines that stay, of any revision. The ready ones come first.
    pub germlines: Vec<ObservedGermline<'a>>,
    /// The pause binaries that new pods mount.
    pub pause_config_maps: Vec<ConfigMap>,
    pub create: Vec<Pod>,
    pub delete: Vec<&'a Pod>,
    /// Its pods have been moved to `create`.
    pub refill: Refill,
    /// Every destination that the NetworkPolicies must allow. A sink appears twice while calls from before an edit run.
    pub reachable: Policy,
    /// The node that runs the calls of sinks with `maxConcurrent`.
    pub primary_node: Option<&'a str>,
    /// Some revision of the server has served calls.
    pub has_served: bool,
    /// A proof against any germline that serves would count.
    pub may_search: bool,
}

pub struct PlannedFallback<'a> {
    pub earlier: &'a FallbackSpec,
    pub revision: String,
    /// Its own policy, less what the current spec has removed.
    policy: Policy,
    pod_factory: &'a PodFactory,
}

impl<'a> PlannedFallback<'a> {
    fn new(observed: &ObservedServer<'a>) -> Option<Self> {
        let (earlier, pod_factory) = observed.admission.fallback.as_ref().zip(observed.fallback_pod_factory)?;
        let own = earlier.spec.policy(observed.server.metadata.uid.as_deref()?).ok()?;
        let policy = own.narrowed_to(observed.policy.unwrap_or(&Policy::default()));
        Some(Self { earlier, revision: pod_factory.revision(&earlier.spec), policy, pod_factory })
    }
}

impl<'a> ServerPlan<'a> {
    pub fn decide(observed: &ObservedServer<'a>, primary: &mut PrimaryNode) -> Self {
        let (server, revision) = (observed.server, observed.pod_factory.revision(&observed.server.spec));
        let replicas = if observed.policy.is_some() { observed.sizes.replicas as usize } else { 0 };
        let mut germlines: Vec<_> = (observed.pods.iter())
            .filter(|pod| label(pod, labels::ROLE) == labels::GERMLINE && !is_finished(observed, pod))
            .filter_map(|pod| ObservedGermline::new(observed, pod, &revision))
            .collect();
        germlines.sort_by_key(|germline| {
            (Reverse(germline.is_ready()), germline.pod.creation_timestamp(), uid(germline.pod))
        });
        let served = observed.served_revision;
        let fallback =
            PlannedFallback::new(observed).filter(|_| !can_take_over(&germlines, &revision, served, replicas));
        if let Some(fallback) = &fallback {
            roll_out(&mut germlines, &fallback.revision, served, replicas);
            set_state(&mut germlines, &revision, replicas, DesiredState::Prepare);
        } else {
            roll_out(&mut germlines, &revision, served, replicas);
        }

        let existing = |revision: &str| germlines.iter().filter(|germline| germline.revision == revision).count();
        let startup = observed.policy.and_then(|policy| policy.startup.as_ref());
        let image = observed.admission.image.as_deref();
        let wanted = match (&observed.admission.verdict, image) {
            (AdmissionVerdict::Admitted, Some(_)) => replicas,
            // The first pod resolves the tag, so that all replicas run the same image.
            (AdmissionVerdict::Admitted, None) => replicas.min(1),
            (AdmissionVerdict::Pending | AdmissionVerdict::Refused(_), _) => 0,
        };
        let pod = |_| observed.pod_factory.germline_pod(server, &server.spec, startup, image, observed.memory);
        let mut create: Vec<_> = (existing(&revision)..wanted).map(pod).collect();
        if let Some(PlannedFallback { earlier, revision, policy, pod_factory }) = &fallback
            && !earlier.is_verifying
        {
            let (startup, image) = (policy.startup.as_ref(), Some(earlier.resolved.image.as_str()));
            let pod = |_| pod_factory.germline_pod(server, &earlier.spec, startup, image, observed.memory);
            create.extend((existing(revision)..replicas).map(pod));
        }
        let factories = fallback.iter().map(|fallback| fallback.pod_factory).chain([observed.pod_factory]);
        let mut pause_config_maps = Vec::from_iter(factories.map(|factory| factory.pause_config_map(server)));
        pause_config_maps.dedup();
        let mut refill = Refill::decide(observed, &germlines);
        create.append(&mut refill.create);

        germlines.retain(|germline| {
            germline.desired_state != DesiredState::Retire
                || (germline.is_denied && is_young(observed, germline.pod))
                || germline.report.is_some_and(|report| !report.drained)
        });
        let is_exempt = |germline: &ObservedGermline<'_>| {
            germline.desired_state == DesiredState::Serve
                && observed.admission.exempt_from_search.contains(uid(germline.pod))
        };
        Self {
            revision,
            sizes: observed.sizes,
            pause_config_maps,
            create,
            delete: observed.pods.iter().map(Arc::as_ref).filter(|pod| !is_kept(observed, &germlines, pod)).collect(),
            refill,
            reachable: reachable(observed, &germlines, fallback.as_ref()),
            primary_node: primary.choose(&germlines, observed.reports, duration(&server.spec.timeout)),
            has_served: served.is_some() || fallback.is_some(),
            may_search: !germlines.iter().any(is_exempt),
            fallback,
            germlines,
        }
    }

    pub fn serving(&self) -> impl Iterator<Item = &ObservedGermline<'a>> {
        self.germlines.iter().filter(|germline| germline.desired_state == DesiredState::Serve)
    }

    /// How many germline pods a drain must leave, if the server needs a PodDisruptionBudget.
    ///
    /// Kubernetes counts a pod as available as soon as it runs, which is before its germline serves. So each germline
    /// that is still starting raises the number. An edit whose pods do not run raises nothing, since that may last.
    pub fn min_available(&self) -> Option<usize> {
        let served = self.serving().find(|germline| germline.is_ready())?.revision;
        let is_starting = |germline: &&ObservedGermline<'_>| {
            let runs = container_status(germline.pod).is_some_and(|container| container.ready);
            let has_failed = germline.report.is_some_and(|report| matches!(report.phase, GermlinePhase::Failed(_)));
            (runs || germline.revision == served) && !germline.is_ready() && !has_failed
        };
        let starting = self.current().filter(is_starting).count();
        let new = self.create.iter().filter(|pod| label(pod, labels::REVISION) == served).count();
        let replicas = self.sizes.replicas as usize;
        (replicas > 1).then(|| replicas - 1 + starting + new)
    }

    /// The germlines of the current revision that serve or prepare to.
    pub fn current(&self) -> impl Iterator<Item = &ObservedGermline<'a>> {
        self.active(&self.revision)
    }

    /// The germlines of this revision that serve or prepare to.
    pub fn active(&self, revision: &str) -> impl Iterator<Item = &ObservedGermline<'a>> {
        let active = self.germlines.iter().filter(|germline| germline.desired_state != DesiredState::Retire);
        active.filter(move |germline| germline.revision == revision)
    }
}

/// Sets each germline's desired state. The revision that last served goes on serving until `next` can take over.
fn roll_out(germlines: &mut [ObservedGermline<'_>], next: &str, served: Option<&str>, replicas: usize) {
    let is_admitted = |revision| germlines.iter().any(|germline| germline.revision == revision && !germline.is_denied);
    let previous = served
        .filter(|served| *served != next && is_admitted(*served))
        .filter(|_| !can_take_over(germlines, next, served, replicas));
    if let Some(previous) = previous {
        set_state(germlines, previous, replicas, DesiredState::Serve);
    }
    set_state(germlines, next, replicas, if previous.is_some() { DesiredState::Prepare } else { DesiredState::Serve });
}

/// Whether `next` has a ready germline, and as many as the revision that last served.
fn can_take_over(germlines: &[ObservedGermline<'_>], next: &str, served: Option<&str>, replicas: usize) -> bool {
    let ready = |revision| germlines.iter().filter(|one| one.revision == revision && one.is_ready()).count();
    ready(next) >= served.map_or(0, ready).min(replicas).max(1)
}

fn set_state(germlines: &mut [ObservedGermline<'_>], revision: &str, replicas: usize, state: DesiredState) {
    let admitted = germlines.iter_mut().filter(|germline| germline.revision == revision && !germline.is_denied);
    admitted.take(replicas).for_each(|germline| germline.desired_state = state);
}

fn is_kept(observed: &ObservedServer<'_>, germlines: &[ObservedGermline<'_>], pod: &Pod) -> bool {
    let parent = annotation(pod, labels::PARENT);
    let find = |pod_uid: &str| germlines.iter().find(|germline| uid(germline.pod) == pod_uid);
    let is_in_use = match find(parent) {
        Some(germline) => !germline.is_spent(pod) && !is_finished(observed, pod),
        // It is a germline's pod, or a copy whose germline's pod has gone. A call outlives its germline's pod.
        None => find(uid(pod)).is_some() || parent_has_calls(pod, observed.reports),
    };
    is_in_use && !observed.admission.overdue.contains(parent)
}

fn reachable(
    observed: &ObservedServer<'_>,
    germlines: &[ObservedGermline<'_>],
    fallback: Option<&PlannedFallback<'_>>,
) -> Policy {
    // A spec that is refused opens nothing, not even in a NetworkPolicy. A fallback needs its network before its pod.
    let serving = germlines.iter().find(|one| one.desired_state == DesiredState::Serve).map(|one| &one.policy);
    let in_force = match observed.admission.refusal() {
        Some(_) => fallback.map(|fallback| &fallback.policy).or(serving),
        None => observed.policy,
    };
    let mut reachable = in_force.cloned().unwrap_or_default();
    if observed.admission.refusal().is_some() && serving != in_force {
        // One fallback serves while another starts.
        reachable.sinks.extend(serving.into_iter().flat_map(|policy| policy.sinks.clone()));
    }
    let of_running_calls = germlines.iter().filter_map(|germline| germline.policy_before_edit.as_ref());
    reachable.sinks.extend(of_running_calls.flat_map(|policy| policy.sinks.clone()));
    reachable
}

fn is_young(observed: &ObservedServer<'_>, pod: &Pod) -> bool {
    pod.creation_timestamp().is_some_and(|created| created.0 + MIN_POD_AGE >= observed.now)
}

fn is_finished(observed: &ObservedServer<'_>, pod: &Pod) -> bool {
    has_ended(pod) && !is_young(observed, pod)
}

#[cfg(test)]
mod tests {
    use germline_protocol::node::DesiredState::{Prepare, Retire, Serve};
    use germline_protocol::node::policy_digest;
    use serde_json::json;

    use super::*;
    use crate::testing::simulation::Simulation;
    use crate::testing::{sink, spec};

    fn reachable_sinks(cluster: &Simulation) -> Vec<&str> {
        cluster.reachable.sinks.iter().map(|sink| &*sink.name).collect()
    }

    #[test]
    fn copies_wait_for_the_germline_and_follow_demand_up_to_the_maximum() {
        let mut cluster = Simulation::new(json!({"pool": {"max": 5}}));
        assert_eq!((cluster.step().1, cluster.step().1), (1, 0));
        cluster.germline(0);
        assert_eq!((cluster.step().1, cluster.step().1), (2, 0));
        assert_eq!(cluster.pods[1].spec.as_ref().unwrap().containers[0].image.as_deref(), Some("sha256:1"));
        (cluster.pool(0).busy, cluster.pool(0).queued) = (2, 40);
        assert_eq!(cluster.step(), (vec![Serve], 3, 0));
        let spent = uid(&cluster.pods[1]).into();
        cluster.germline(0).spent.insert(spent);
        assert_eq!(cluster.step(), (vec![Serve], 1, 1));
    }

    #[test]
    fn the_old_germline_serves_until_the_new_one_is_ready_and_goes_once_it_is_drained() {
        let mut cluster = Simulation::serving(json!({}));
        cluster.server.spec.image = "two".into();
        cluster.step();
        cluster.germline(3);
        assert_eq!(cluster.step(), (vec![Serve, Prepare], 2, 0));
        cluster.pool(3).proven = true;
        assert_eq!(cluster.step(), (vec![Retire, Serve], 0, 0));
        cluster.germline(0).drained = true;
        assert_eq!(cluster.step(), (vec![Serve], 0, 3));
    }

    #[test]
    fn the_first_pod_resolves_the_tag_for_the_other_replicas() {
        let mut cluster = Simulation::new(json!({"replicas": 3}));
        assert_eq!((cluster.step().1, cluster.step().1), (1, 2));
        let images: Vec<_> = cluster.pods.iter().map(|pod| json!(pod.spec)["containers"][0]["image"].clone()).collect();
        assert_eq!(images, ["one", "sha256:1", "sha256:1"]);
    }

    #[test]
    fn a_drain_may_take_one_replica_and_none_while_another_starts() {
        let mut cluster = Simulation::new(json!({"replicas": 2, "pool": {"warm": 0}}));
        let min_available = |cluster: &mut Simulation| (cluster.step(), cluster.min_available).1;
        assert_eq!([min_available(&mut cluster), min_available(&mut cluster)], [None, None]);
        cluster.pool(0).proven = true;
        assert_eq!(min_available(&mut cluster), Some(2));
        cluster.pool(1).proven = true;
        assert_eq!(min_available(&mut cluster), Some(1));
        cluster.pods.remove(1);
        assert_eq!([min_available(&mut cluster), min_available(&mut cluster)], [Some(2), Some(2)]);
        let replacement = cluster.pods.iter().rposition(|pod| label(pod, labels::ROLE) == labels::GERMLINE).unwrap();
        cluster.pool(replacement).proven = true;
        cluster.step();
        cluster.server.spec.image = "missing".into();
        assert_eq!(min_available(&mut cluster), Some(1));
        let edit = cluster.pods.iter().rposition(|pod| label(pod, labels::ROLE) == labels::GERMLINE).unwrap();
        cluster.set_pod_status(edit, json!({"phase": "Pending"}));
        assert_eq!(min_available(&mut cluster), Some(1));
        cluster.server.spec.replicas = 1;
        assert_eq!(min_available(&mut cluster), None);
    }

    #[test]
    fn resizing_makes_no_new_revision() {
        let mut cluster = Simulation::serving(json!({}));
        cluster.server.spec = spec(json!({"pool": {"warm": 3}, "timeout": "5m"}));
        assert_eq!(cluster.step(), (vec![Serve], 1, 0));
    }

    #[test]
    fn an_edit_narrows_the_old_germline_at_once_but_its_running_calls_keep_their_network() {
        let mut cluster = Simulation::serving(json!({"sinks": [sink("kept"), sink("removed")]}));
        let before = policy_digest(&cluster.assignment.germlines[0].policy);
        cluster.germline(0).policies.insert(before);
        cluster.server.spec = spec(json!({"sinks": [sink("kept"), sink("added")]}));
        cluster.step();
        let hosts = json!(cluster.assignment.germlines[0].policy).to_string();
        assert_eq!(
            ["kept", "removed", "added"].map(|name| hosts.contains(&format!("{name}.example"))),
            [true, false, false]
        );
        assert_eq!(reachable_sinks(&cluster), ["kept", "added", "kept", "removed"]);

        cluster.germline(0).policies.clear();
        cluster.step();
        assert_eq!(reachable_sinks(&cluster), ["kept", "added"]);
    }

    #[test]
    fn a_denied_edit_gets_no_pod_and_no_network_and_the_old_germline_serves() {
        let mut cluster = Simulation::serving(json!({"sinks": [sink("kept")]}));
        cluster.set_policy(json!({"hosts": ["kept.example"]}));
        cluster.server.spec = spec(json!({"sinks": [sink("kept"), sink("added")]}));
        assert_eq!(cluster.step(), (vec![Serve], 0, 0));
        assert_eq!(reachable_sinks(&cluster), ["kept"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_denied_germline_retires_and_its_calls_are_cut_off_after_a_grace_period() {
        let mut cluster = Simulation::serving(json!({}));
        cluster.set_policy(json!({"images": ["registry.example/*"]}));
        assert_eq!(cluster.step(), (vec![Retire], 0, 0));
        tokio::time::advance(Duration::from_secs(21)).await;
        assert_eq!(cluster.step(), (vec![Retire], 0, 2));
    }

    #[test]
    fn an_invalid_edit_stops_the_old_germline() {
        let mut cluster = Simulation::serving(json!({}));
        let invalid = json!({"name": "a", "receives": ["all"], "endpoints": [{"url": "https://a.example:99999"}]});
        cluster.server.spec = spec(json!({"sinks": [invalid]}));
        assert_eq!(cluster.step(), (vec![Retire], 0, 0));
    }

    #[test]
    fn copy_pods_outlive_their_germlines_pod_until_their_calls_end() {
        let mut cluster = Simulation::serving(json!({}));
        let evicted = cluster.pods.remove(0);
        assert_eq!(cluster.step(), (vec![], 1, 0));
        cluster.report.germlines.get_mut(uid(&evicted)).unwrap().drained = true;
        assert_eq!(cluster.step(), (vec![Serve], 0, 2));
    }

    #[test]
    fn a_failed_pod_is_replaced_only_after_a_pause() {
        let mut cluster = Simulation::new(json!({}));
        cluster.step();
        cluster.set_pod_status(0, json!({"phase": "Failed"}));
        assert_eq!(cluster.step(), (vec![Serve], 0, 0));
        cluster.now += MIN_POD_AGE;
        assert_eq!(cluster.step(), (vec![], 1, 1));
    }

    #[test]
    fn a_germline_with_another_catalog_than_the_pinned_one_gets_no_copy_pods() {
        let mut cluster = Simulation::new(json!({"catalogDigest": "sha256:other"}));
        cluster.step();
        cluster.germline(0);
        assert_eq!(cluster.step(), (vec![Serve], 0, 0));
    }
}
