//! Decides how many copy pods each pool should have, and builds the missing ones within each node's budget.

use std::collections::BTreeMap;
use std::time::Duration;

use germline_api::labels;
use germline_flow::Sink;
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::node::{DesiredState, ServerId};
use germline_protocol::pool_size::wanted_copies;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::desired::pods::{self, ParentGermline};
use crate::nodes::budget::PodDemand;
use crate::nodes::observed::{ObservedGermline, ObservedServer, pool_name};
use crate::pod_info::{image_id, label, pause_config_map, uid};

/// A pod that is still not ready after this long is stuck, and no longer slows the start of others.
const MAX_START: Duration = Duration::from_secs(15);

/// One pool of a germline.
pub struct PoolNeed<'a> {
    pub parent: ParentGermline<'a>,
    pub sink: Option<&'a Sink>,
    /// The pods that can still be used.
    pub have: u32,
    /// Those of them that were made lately, and have no copy yet.
    pub starting: u32,
    pub want: u32,
    /// The part of `want` that is not spare: for calls that run or wait, or to show that the pool works.
    pub urgent: u32,
    /// Its germline is the new one in a rollout, and does not serve yet.
    pub prepares: bool,
}

#[derive(Default)]
pub struct Refill {
    pub create: Vec<Pod>,
    /// For each node whose budget is short, how many pods a pool may have there.
    pub caps: BTreeMap<String, u32>,
    /// A pod has to wait for room in the budget. Nothing wakes the server when there is room, so it must poll.
    pub waits_for_room: bool,
    /// The servers whose spare pods take up the room that a call of this server waits for.
    pub must_shrink: Vec<ServerId>,
    /// A pool cannot have even one pod.
    pub fault: Option<Fault>,
    /// A message for each node where the budget keeps pools below `pool.warm`.
    pub problems: Vec<String>,
}

/// How many pods each pool of a germline has and wants.
///
/// Copy pods may mount a Secret. So none is wanted until the germline has started, which shows that its pod passed the
/// cloner's check of the pause binary.
fn pool_needs<'a>(germline: &'a ObservedGermline<'_>, observed: &ObservedServer<'_>) -> Option<Vec<PoolNeed<'a>>> {
    let report = germline.report?;
    let parent = ParentGermline {
        spec: &germline.spec,
        policy: &germline.policy,
        uid: uid(germline.pod),
        node: germline.node?,
        image: image_id(germline.pod)?,
        start_id: &germline.started()?.id,
        pause_config_map: pause_config_map(germline.pod)?,
    };
    let need = |sink| {
        let pool = report.pools.get(pool_name(sink))?;
        let [want, urgent] = match germline.spec.shares_pods() {
            // The broker keeps the copies inside the one pod.
            true => [u32::from(!pool.dormant); 2],
            false => [observed.sizes.warm, 0].map(|warm| wanted_copies(pool, warm, observed.sizes.max)),
        };
        let all = germline.copies.iter().filter(|copy| label(copy, labels::SINK) == pool_name(sink));
        let usable: Vec<_> =
            all.filter(|copy| !germline.is_spent(copy) && !report.draining.contains(uid(copy))).collect();
        let is_new = |copy: &&&&Pod| copy.creation_timestamp().is_some_and(|made| made.0 + MAX_START > observed.now);
        let (have, new) = (usable.len() as u32, usable.iter().filter(is_new).count() as u32);
        let starting = have.saturating_sub(pool.ready + pool.busy).min(new);
        let prepares = germline.desired_state == DesiredState::Prepare;
        Some(PoolNeed { parent, sink, have, starting, want, urgent, prepares })
    };
    germline.pools().map(need).collect()
}

/// The pools that want pods on one node.
struct NodePools<'a> {
    own: Vec<&'a PoolNeed<'a>>,
    /// During a rollout, the pools of the germline that will replace the one with the pools in `own`.
    next: Vec<&'a PoolNeed<'a>>,
}

impl<'a> NodePools<'a> {
    fn on(node: &str, needs: &'a [PoolNeed<'a>]) -> Self {
        let here = needs.iter().filter(|need| need.parent.node == node && need.want > 0);
        match here.partition::<Vec<_>, _>(|need| need.prepares) {
            (own, serving) if serving.is_empty() => Self { own, next: Vec::new() },
            (next, own) => Self { own, next },
        }
    }

    /// How many first pods of `next` may exceed the budget, like a Deployment's `maxSurge`. They will take the place of
    /// pods of `own`.
    fn surge(&self) -> u32 {
        self.next.len().min(self.own.len()) as u32
    }

    /// How many of those exist.
    fn surged(&self) -> u32 {
        (self.next.iter().filter(|need| need.have > 0).count() as u32).min(self.surge())
    }

    fn demand(&self, germlines: u32, pods: u32, has_served: bool) -> PodDemand {
        let all = || self.own.iter().chain(&self.next);
        PodDemand {
            germlines,
            have: pods - self.surged(),
            starting: all().map(|need| need.starting).sum(),
            want: all().map(|need| need.want).sum::<u32>() - self.surge(),
            needed: all().map(|need| need.urgent.max(1)).sum::<u32>() - self.surge(),
            minimum: self.own.len() as u32,
            // On a full node a spent pod goes before the next can come.
            is_running: pods > 0 || has_served,
        }
    }

    /// How many pods each pool of `own`, and of `next`, may have within a share that is less than they want.
    fn caps(&self, share: u32) -> [u32; 2] {
        let (own, added) = (self.own.len() as u32, self.next.len() as u32 - self.surge());
        if share >= own + added { [(share - added) / own, 1] } else { [share / own, 0] }
    }
}

/// One entry for each missing pod: its number within its pool, and the pool. Every pool's first pod comes before any
/// second pod.
fn missing<'a>(pools: &[&'a PoolNeed<'a>], cap: u32) -> Vec<(u32, &'a PoolNeed<'a>)> {
    let numbered = pools.iter().flat_map(|need| (need.have..need.want.min(cap)).map(move |number| (number, *need)));
    let mut missing: Vec<_> = numbered.collect();
    missing.sort_by_key(|(number, _)| *number);
    missing
}

impl Refill {
    pub fn decide(observed: &ObservedServer<'_>, germlines: &[ObservedGermline<'_>]) -> Self {
        let active = germlines
            .iter()
            .filter(|germline| germline.desired_state != DesiredState::Retire && germline.catalog_mismatch().is_none());
        let needs: Vec<_> = active.filter_map(|germline| pool_needs(germline, observed)).flatten().collect();
        let mut counts = BTreeMap::<&str, u32>::new();
        for (node, germline) in germlines.iter().filter_map(|germline| Some((germline.node?, germline))) {
            *counts.entry(node).or_default() += germline.copies.len() as u32;
        }
        // A server that keeps no copy warm gives up its place when it is idle.
        let has_served = |node| {
            observed.sizes.warm > 0
                && germlines.iter().any(|germline| germline.node == Some(node) && germline.is_ready())
        };
        let own = |node| germlines.iter().filter(|germline| germline.node == Some(node)).count() as u32;
        let demand = |(&node, &pods)| (node, NodePools::on(node, &needs).demand(own(node), pods, has_served(node)));
        let demands = counts.iter().map(demand).collect();

        let (mut refill, id) = (Self::default(), observed.server.id());
        let shares = observed.budget.declare(&id, &demands);
        for node in counts.into_keys() {
            let pools = NodePools::on(node, &needs);
            let caps = shares.get(node).map(|share| pools.caps(*share));
            let [cap, next_cap] = caps.unwrap_or([u32::MAX; 2]);
            let (mut counted, mut free) = (missing(&pools.own, cap), missing(&pools.next, next_cap));
            counted.extend(free.split_off(free.len().min((pools.surge() - pools.surged()) as usize)));
            counted.sort_by_key(|(number, need)| (*number >= need.urgent, *number));
            let urgent = counted.iter().filter(|(number, need)| *number < need.urgent).count() as u32;
            let allowed = observed.budget.take(&id, node, urgent, counted.len() as u32 - urgent);
            let put_off = counted.split_off(allowed as usize);
            if allowed < urgent {
                refill.must_shrink.extend(observed.budget.over_share(node));
            }
            let pod = |(_, need): &(u32, &PoolNeed<'_>)| {
                pods::copy_pod(observed.server, &need.parent, need.sink, observed.memory)
            };
            refill.create.extend(counted.iter().chain(&free).map(pod));

            let budget = observed.budget.describe(node);
            if cap == 0 || next_cap == 0 {
                refill.fault = Some(Fault::new(Reason::NodeFull, format!("{budget} is used up")));
            } else if cap < observed.sizes.warm && !observed.server.spec.shares_pods() {
                refill.problems.push(format!("{budget} lowers pool.warm to {cap}"));
            }
            refill.waits_for_room |= !put_off.is_empty();
            refill.caps.extend(caps.map(|_| (node.into(), cap)));
        }
        refill
    }
}
