//! Decides which of a server's pods to make and to delete, and what each broker is told. It does no I/O.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use germline_api::{GermlineTool, duration, labels};
use germline_flow::Policy;
use germline_protocol::node::{self, Assignment, CopyPod, DesiredState, NetworkAccess, Report};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use crate::approval::Approval;
use crate::budget::Budget;
use crate::ceiling::Sizes;
use crate::germline::{Germline, annotation, label, uid};
use crate::image::Verdict;
use crate::lead::Lead;
use crate::memory::Memory;
use crate::pods::{self, Hold};
use crate::refill::Refill;

/// A pod that has ended or is barred is kept until it is this old, so that pods that fail at once are not replaced in a tight loop.
const FAILED_POD_PAUSE: Duration = Duration::from_secs(10);

pub struct Observed<'a> {
    pub server: &'a GermlineTool,
    /// `None` if the spec is invalid. Nothing is served then: the edit may have been meant to narrow the policy.
    pub policy: Option<&'a Policy>,
    /// The spec's, unless a claim or the ceiling allows less.
    pub sizes: Sizes,
    pub approval: &'a Approval,
    pub budget: &'a Budget,
    pub memory: &'a Memory,
    /// The revision that last served.
    pub served: Option<&'a str>,
    /// The server's pods that are not being deleted.
    pub pods: &'a [Arc<Pod>],
    /// By node, for each broker that is connected.
    pub reports: &'a BTreeMap<String, Arc<Report>>,
    pub now: Timestamp,
}

pub struct Fleet<'a> {
    pub revision: String,
    pub sizes: Sizes,
    pub germlines: Vec<Germline<'a>>,
    pub create: Vec<Pod>,
    pub delete: Vec<&'a Pod>,
    /// Its pods have been moved to `create`.
    pub refill: Refill,
    /// The node that runs the calls of sinks with `maxConcurrent`.
    leader: Option<&'a str>,
    has_served: bool,
}

impl<'a> Fleet<'a> {
    pub fn decide(observed: &Observed<'a>, hold: &Hold, lead: &mut Lead) -> Self {
        let (server, revision) = (observed.server, hold.revision(&observed.server.spec));
        let replicas = if observed.policy.is_some() { observed.sizes.replicas as usize } else { 0 };
        let is_young =
            |pod: &Pod| pod.creation_timestamp().is_some_and(|made| made.0 + FAILED_POD_PAUSE >= observed.now);
        let is_over = |pod: &Pod| pods::has_ended(pod) && !is_young(pod);
        let mut germlines: Vec<_> = (observed.pods.iter())
            .filter(|pod| label(pod, labels::ROLE) == labels::GERMLINE && !is_over(pod))
            .filter_map(|pod| Germline::observe(observed, pod, &revision))
            .collect();
        germlines.sort_by_key(|germline| {
            (Reverse(germline.is_ready()), germline.pod.creation_timestamp(), uid(germline.pod))
        });

        // The revision that served goes on serving until the new one can take as much.
        let old = observed
            .served
            .filter(|served| *served != revision && germlines.iter().any(|g| g.revision == *served && !g.is_barred));
        let ready =
            |of: &str| germlines.iter().filter(|germline| germline.revision == of && germline.is_ready()).count();
        let old = old.filter(|old| ready(&revision) < ready(old).min(replicas).max(1));
        let duties = [
            (Some(revision.as_str()), if old.is_some() { DesiredState::Prepare } else { DesiredState::Serve }),
            (old, DesiredState::Serve),
        ];
        for (of, duty) in duties {
            germlines
                .iter_mut()
                .filter(|germline| Some(germline.revision) == of && !germline.is_barred)
                .take(replicas)
                .for_each(|g| g.duty = duty);
        }

        let current = germlines.iter().filter(|germline| germline.revision == revision).count();
        let startup = observed.policy.and_then(|policy| policy.startup.as_ref());
        let image = observed.approval.image.as_deref();
        let wanted = match (&observed.approval.verdict, image) {
            (Verdict::Admitted, Some(_)) => replicas,
            // One pod resolves the tag for all.
            (Verdict::Admitted, None) => replicas.min(1),
            (Verdict::Pending | Verdict::Refused(_), _) => 0,
        };
        let mut create: Vec<_> =
            (current..wanted).map(|_| hold.germline_pod(server, startup, image, observed.memory)).collect();
        let mut refill = Refill::decide(observed, &germlines);
        create.append(&mut refill.create);

        germlines.retain(|germline| {
            germline.duty != DesiredState::Retire
                || (germline.is_barred && is_young(germline.pod))
                || germline.report.is_some_and(|report| !report.drained)
        });
        // Spent pods stay assigned until they are gone, so that the broker remembers them.
        let is_kept =
            |pod: &Pod| match germlines.iter().find(|germline| uid(germline.pod) == annotation(pod, labels::PARENT)) {
                Some(germline) => !germline.is_spent(pod) && !is_over(pod),
                // A call outlives its germline's pod.
                None => {
                    let mut parents = observed
                        .reports
                        .values()
                        .filter_map(|report| report.germlines.get(annotation(pod, labels::PARENT)));
                    parents.any(|parent| !parent.drained)
                        || germlines.iter().any(|germline| uid(germline.pod) == uid(pod))
                }
            };
        let is_overdue = |pod: &Pod| observed.approval.overdue.contains(annotation(pod, labels::PARENT));
        let delete = observed.pods.iter().map(Arc::as_ref).filter(|pod| !is_kept(pod) || is_overdue(pod)).collect();
        Self {
            revision,
            sizes: observed.sizes,
            leader: lead.choose(&germlines, observed.reports, duration(&server.spec.timeout)),
            has_served: observed.served.is_some(),
            refill,
            germlines,
            create,
            delete,
        }
    }

    pub fn serving(&self) -> impl Iterator<Item = &Germline<'a>> {
        self.germlines.iter().filter(|germline| germline.duty == DesiredState::Serve)
    }

    /// The policy with every destination that must be reachable: its own, and those with which calls that still run began.
    pub fn with_running_calls(&self, policy: Option<&Policy>) -> Policy {
        let mut all = policy.cloned().unwrap_or_default();
        all.sinks.extend(
            self.germlines.iter().filter_map(|germline| germline.earlier.as_ref()).flat_map(|own| own.sinks.clone()),
        );
        all
    }

    pub fn assignment(&self, server: &GermlineTool, node: &str, reach: &NetworkAccess) -> Assignment {
        let reference = |pod: &Pod| node::PodRef { name: pod.name_any(), uid: uid(pod).into() };
        let cap = self.refill.caps.get(node).copied().unwrap_or(u32::MAX);
        let assign = |germline: &Germline<'_>| {
            let copy = |pod: &&Pod| CopyPod {
                pod: reference(pod),
                pool: label(pod, labels::SINK).into(),
                seed: annotation(pod, labels::SEED).into(),
                outdated: germline.is_outdated(pod) || cap == 0,
            };
            node::GermlineAssignment {
                pod: reference(germline.pod),
                revision: germline.revision.into(),
                duty: germline.duty,
                process: node::ProcessSpec {
                    pin: germline.pin.clone(),
                    ..germline.spec.process(server.metadata.uid.as_deref().unwrap_or_default())
                },
                policy: germline.policy.clone(),
                copies: germline.copies.iter().map(copy).collect(),
            }
        };
        let no_room = self.refill.fault.as_ref().filter(|_| cap == 0);
        // Copies that share a pod cost none, and a caller's copy holds state.
        let cap = if server.spec.shares_pods() { u32::MAX } else { cap };
        let max = if server.spec.keep().is_some() { self.sizes.max } else { self.sizes.max.min(cap) };
        Assignment {
            server: server.id(),
            timeout: duration(&server.spec.timeout),
            warm: self.sizes.warm.min(cap),
            max: Some(max),
            no_room: no_room.map(|fault| format!("{}: {}", fault.reason, fault.message)),
            is_alone: self.sizes.replicas <= 1,
            has_served: self.has_served,
            keep: server.spec.keep().unwrap_or_default(),
            reach: reach.clone(),
            leads: self.leader == Some(node),
            search_interval: server
                .spec
                .witness
                .as_ref()
                .filter(|witness| witness.search)
                .map(|witness| duration(&witness.interval)),
            germlines: self.germlines.iter().filter(|germline| germline.node == Some(node)).map(assign).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use germline_protocol::copying::CopyMethod;
    use germline_protocol::node::{GermlinePhase, GermlineReport, PoolReport, ReadyGermline};
    use serde_json::json;

    use super::*;

    /// A cluster of one node in which every pod starts at once.
    struct World {
        server: GermlineTool,
        served: Option<String>,
        pods: Vec<Arc<Pod>>,
        report: Report,
    }

    impl World {
        fn new() -> Self {
            let server = json!({"metadata": {"name": "s", "namespace": "n", "uid": "u"}, "spec": {"image": "one", "pool": {"max": 5}}});
            Self {
                server: serde_json::from_value(server).unwrap(),
                served: None,
                pods: vec![],
                report: Report::default(),
            }
        }

        /// Reconciles once, and gives the germlines' duties and how many pods were made and deleted.
        fn step(&mut self) -> (Vec<DesiredState>, usize, usize) {
            let (policy, pods) = (self.server.spec.policy("u").unwrap(), self.pods.clone());
            let reports = [("node".into(), Arc::new(self.report.clone()))].into();
            let (server, served, now) = (&self.server, self.served.as_deref(), Timestamp::now());
            let observed = Observed {
                server,
                policy: Some(&policy),
                sizes: crate::ceiling::Ceiling::default().sizes(&server.spec).0,
                approval: &Approval::default(),
                budget: &Budget::new(100),
                memory: &Memory::default(),
                served,
                pods: &pods,
                reports: &reports,
                now,
            };
            let fleet = Fleet::decide(&observed, &Hold::new(vec![], BTreeMap::new()), &mut Lead::default());
            self.pods.retain(|pod| !fleet.delete.contains(&pod.as_ref()));
            for mut pod in fleet.create.clone() {
                pod.metadata.uid = Some(format!("{:03}{}", self.pods.len(), pod.name_any()));
                pod.spec.as_mut().unwrap().node_name = Some("node".into());
                let container =
                    json!({"name": "server", "image": "", "imageID": "sha256:1", "ready": true, "restartCount": 0});
                pod.status = serde_json::from_value(json!({"containerStatuses": [container]})).unwrap();
                self.pods.push(pod.into());
            }
            (fleet.germlines.iter().map(|germline| germline.duty).collect(), fleet.create.len(), fleet.delete.len())
        }

        /// The broker's report on the germline in this pod, which is up.
        fn germline(&mut self, pod: usize) -> &mut GermlineReport {
            let (id, catalog_digest) = Default::default();
            let method_reason = germline_protocol::copying::MethodReason::RestoreWorks;
            let seed = ReadyGermline {
                id,
                method: CopyMethod::Restore,
                method_reason,
                checkpoint_digest: None,
                catalog_digest,
            };
            let up = GermlineReport {
                stage: GermlinePhase::Up(seed),
                pools: [("".into(), PoolReport::default())].into(),
                ..Default::default()
            };
            self.report.germlines.entry(uid(&self.pods[pod]).into()).or_insert(up)
        }

        fn pool(&mut self, pod: usize) -> &mut PoolReport {
            self.germline(pod).pools.get_mut("").unwrap()
        }
    }

    #[test]
    fn copies_wait_for_the_germline_and_follow_demand_up_to_the_maximum() {
        let mut world = World::new();
        assert_eq!((world.step().1, world.step().1), (1, 0));
        world.germline(0);
        assert_eq!((world.step().1, world.step().1), (2, 0));
        assert_eq!(world.pods[1].spec.as_ref().unwrap().containers[0].image.as_deref(), Some("sha256:1"));
        (world.pool(0).busy, world.pool(0).queued) = (2, 40);
        assert_eq!(world.step(), (vec![DesiredState::Serve], 3, 0));
        let spent = uid(&world.pods[1]).into();
        world.germline(0).spent.insert(spent);
        assert_eq!(world.step(), (vec![DesiredState::Serve], 1, 1));
    }

    #[test]
    fn the_old_germline_serves_until_the_new_one_is_ready_and_goes_once_it_is_drained() {
        let mut world = World::new();
        world.step();
        world.pool(0).proven = true;
        world.step();
        world.served = Some(label(&world.pods[0], labels::REVISION).into());

        world.server.spec.image = "two".into();
        world.step();
        world.germline(3);
        assert_eq!(world.step(), (vec![DesiredState::Serve, DesiredState::Prepare], 2, 0));
        world.pool(3).proven = true;
        assert_eq!(world.step(), (vec![DesiredState::Retire, DesiredState::Serve], 0, 0));
        world.germline(0).drained = true;
        assert_eq!(world.step(), (vec![DesiredState::Serve], 0, 3));
    }
}
