//! What the controller tells each broker, and what it hears back.
//!
//! The controller pushes the pods and the resolved addresses to the brokers. A node therefore needs no API credentials,
//! and its broker dials exactly the addresses that the NetworkPolicy allows.

use std::sync::Arc;

use germline_api::{GermlineTool, duration, labels};
use germline_protocol::node::{Assignment, CopyPod, GermlineAssignment, NetworkAccess, PodRef, ProcessSpec, ServerId};
use germline_rpc::client::{BrokerClient, BrokerClients};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::error::ControllerError;
use crate::nodes::observed::{NodeReports, ObservedGermline};
use crate::nodes::plan::ServerPlan;
use crate::pod_info::{annotation, label, uid};

pub fn reports(brokers: &[Arc<BrokerClient>], server: &ServerId) -> NodeReports {
    brokers.iter().map(|broker| (broker.node.clone(), broker.report(server).unwrap_or_default())).collect()
}

/// Sends each connected broker its assignment, unless its report shows that it already has exactly that one.
pub async fn assign(brokers: &BrokerClients, for_node: impl Fn(&str) -> Assignment) -> Result<(), ControllerError> {
    let brokers = brokers.connected();
    let requests = brokers.iter().map(|broker| {
        let assignment = for_node(&broker.node);
        async move {
            match broker.report(&assignment.server) {
                None if assignment.germlines.is_empty() => Ok(()),
                Some(report) if report.assignment == germline_protocol::digest(&assignment) => Ok(()),
                _ => broker
                    .assign(&assignment)
                    .await
                    .map_err(|source| ControllerError::Assign { node: broker.node.clone(), source }),
            }
        }
    });
    futures::future::join_all(requests).await.into_iter().collect()
}

/// One node's part of the plan.
pub fn assignment(server: &GermlineTool, plan: &ServerPlan<'_>, node: &str, access: &NetworkAccess) -> Assignment {
    let pod_ref = |pod: &Pod| PodRef { name: pod.name_any(), uid: uid(pod).into() };
    let cap = plan.refill.caps.get(node).copied().unwrap_or(u32::MAX);
    let assign = |germline: &ObservedGermline<'_>| {
        let copy = |pod: &&Pod| CopyPod {
            pod: pod_ref(pod),
            pool: label(pod, labels::SINK).into(),
            start_id: annotation(pod, labels::START_ID).into(),
            outdated: germline.is_outdated(pod) || cap == 0,
        };
        GermlineAssignment {
            pod: pod_ref(germline.pod),
            revision: germline.revision.into(),
            desired_state: germline.desired_state,
            process: ProcessSpec {
                pin: germline.pinned_catalog.clone(),
                ..germline.spec.process(server.metadata.uid.as_deref().unwrap_or_default())
            },
            policy: germline.policy.clone(),
            // Spent pods stay in the list until they are gone, so that the broker remembers not to use them again.
            copies: germline.copies.iter().map(copy).collect(),
        }
    };
    let no_capacity = plan.refill.fault.as_ref().filter(|_| cap == 0);
    // The budget counts pods, so it does not limit copies that share a pod. Nor may it lower `max` where callers keep
    // their copies, because those hold state.
    let cap = if server.spec.shares_pods() { u32::MAX } else { cap };
    let max = if server.spec.keep().is_some() { plan.sizes.max } else { plan.sizes.max.min(cap) };
    let search = server.spec.witness.as_ref().filter(|witness| witness.search && plan.may_search);
    Assignment {
        server: server.id(),
        timeout: duration(&server.spec.timeout),
        warm: plan.sizes.warm.min(cap),
        max,
        no_capacity: no_capacity.map(|fault| format!("{}: {}", fault.reason, fault.message)),
        is_single_replica: plan.sizes.replicas <= 1,
        has_served: plan.has_served,
        keep: server.spec.keep().unwrap_or_default(),
        network: access.clone(),
        is_primary: plan.primary_node == Some(node),
        search_interval: search.map(|witness| duration(&witness.interval)),
        germlines: plan.germlines.iter().filter(|germline| germline.node == Some(node)).map(assign).collect(),
    }
}
