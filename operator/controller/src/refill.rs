//! The pods that a server's pools lack, within each node's budget. It does no I/O.

use std::collections::BTreeMap;

use germline_flow::Sink;
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::node::DesiredState;
use k8s_openapi::api::core::v1::Pod;

use crate::budget::Demand;
use crate::fleet::Observed;
use crate::germline::Germline;
use crate::pods::{self, Parent};

/// One pool of a germline.
pub struct Need<'a> {
    pub parent: Parent<'a>,
    pub sink: Option<&'a Sink>,
    /// The pods that can still be used.
    pub have: u32,
    pub want: u32,
    /// Its germline is to replace another.
    pub prepares: bool,
}

#[derive(Default)]
pub struct Refill {
    pub create: Vec<Pod>,
    /// For each node whose budget is short, how many pods a pool may have there.
    pub caps: BTreeMap<String, u32>,
    /// A pod has been put off, and nothing will wake the server when there is room.
    pub waits: bool,
    /// A pool cannot have even one pod.
    pub fault: Option<Fault>,
    /// Pools that are kept below `pool.warm`.
    pub problems: Vec<String>,
}

/// The pools that want pods on one node.
struct Pools<'a> {
    own: Vec<&'a Need<'a>>,
    /// Those of a germline that is to replace the one of `own`.
    next: Vec<&'a Need<'a>>,
}

impl<'a> Pools<'a> {
    fn on(node: &str, needs: &'a [Need<'a>]) -> Self {
        let here = needs.iter().filter(|need| need.parent.node == node && need.want > 0);
        match here.partition::<Vec<_>, _>(|need| need.prepares) {
            (own, serving) if serving.is_empty() => Self { own, next: Vec::new() },
            (next, own) => Self { own, next },
        }
    }

    /// How many first pods of `next` are outside the budget, since they will take the places of those of `own`.
    fn surge(&self) -> u32 {
        self.next.len().min(self.own.len()) as u32
    }

    /// How many of those exist.
    fn surged(&self) -> u32 {
        (self.next.iter().filter(|need| need.have > 0).count() as u32).min(self.surge())
    }

    fn demand(&self, pods: u32, has_served: bool) -> Demand {
        Demand {
            have: pods - self.surged(),
            want: self.own.iter().chain(&self.next).map(|need| need.want).sum::<u32>() - self.surge(),
            least: self.own.len() as u32,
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

/// A pool for each pod that is missing. Every pool gets its first pod before any gets its second.
fn missing<'a>(pools: &[&'a Need<'a>], cap: u32) -> Vec<(u32, &'a Need<'a>)> {
    let numbered = pools.iter().flat_map(|need| (need.have..need.want.min(cap)).map(move |number| (number, *need)));
    let mut missing: Vec<_> = numbered.collect();
    missing.sort_by_key(|(number, _)| *number);
    missing
}

impl Refill {
    pub fn decide(observed: &Observed<'_>, germlines: &[Germline<'_>]) -> Self {
        let active = germlines
            .iter()
            .filter(|germline| germline.duty != DesiredState::Retire && germline.broken_pin().is_none());
        let needs: Vec<_> = active.filter_map(|germline| germline.needs(observed.sizes)).flatten().collect();
        let mut counts = BTreeMap::<&str, u32>::new();
        for (node, germline) in germlines.iter().filter_map(|germline| Some((germline.node?, germline))) {
            *counts.entry(node).or_default() += germline.copies.len() as u32;
        }
        // A server that keeps no copy warm gives up its place when it is idle.
        let has_served = |node| {
            observed.sizes.warm > 0
                && germlines.iter().any(|germline| germline.node == Some(node) && germline.is_ready())
        };
        let demand = |(&node, &pods)| (node, Pools::on(node, &needs).demand(pods, has_served(node)));
        let demands = counts.iter().map(demand).collect();

        let (mut refill, id) = (Self::default(), observed.server.id());
        let shares = observed.budget.declare(&id, &demands);
        for node in counts.into_keys() {
            let pools = Pools::on(node, &needs);
            let caps = shares.get(node).map(|share| pools.caps(*share));
            let [cap, next_cap] = caps.unwrap_or([u32::MAX; 2]);
            let (mut counted, mut free) = (missing(&pools.own, cap), missing(&pools.next, next_cap));
            counted.extend(free.split_off(free.len().min((pools.surge() - pools.surged()) as usize)));
            counted.sort_by_key(|(number, _)| *number);
            let put_off = counted.split_off(observed.budget.take(&id, node, counted.len() as u32) as usize);
            let pod = |(_, need): &(u32, &Need<'_>)| {
                pods::copy_pod(observed.server, &need.parent, need.sink, observed.memory)
            };
            refill.create.extend(counted.iter().chain(&free).map(pod));

            let budget =
                format!("the budget of {} pods on the node {node} (the chart's node.podBudget)", observed.budget.pods);
            if cap == 0 || next_cap == 0 {
                refill.fault = Some(Fault::new(Reason::NodeFull, format!("{budget} is used up")));
            } else if cap < observed.sizes.warm && !observed.server.spec.shares_pods() {
                refill.problems.push(format!("{budget} lowers pool.warm to {cap}"));
            }
            refill.waits |= !put_off.is_empty();
            refill.caps.extend(caps.map(|_| (node.into(), cap)));
        }
        refill
    }
}
