//! The pods that a server's pools lack, within each node's budget. It does no I/O.

use std::collections::BTreeMap;

use germline_flow::Sink;
use germline_wire::node::{Duty, Fault};
use k8s_openapi::api::core::v1::Pod;

use crate::budget::Demand;
use crate::fleet::{Germline, Observed};
use crate::pods::{self, Parent};

/// One pool of a germline.
pub struct Need<'a> {
    pub parent: Parent<'a>,
    pub sink: Option<&'a Sink>,
    /// The pods that can still be used.
    pub have: u32,
    pub want: u32,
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

impl Refill {
    pub fn decide(observed: &Observed<'_>, germlines: &[Germline<'_>]) -> Self {
        let active =
            germlines.iter().filter(|germline| germline.duty != Duty::Retire && germline.broken_pin().is_none());
        let needs: Vec<_> = active.filter_map(|germline| germline.needs(observed.sizes)).flatten().collect();
        let mut demands = BTreeMap::<&str, Demand>::new();
        for (node, germline) in germlines.iter().filter_map(|germline| Some((germline.node?, germline))) {
            let demand = demands.entry(node).or_default();
            demand.have += germline.copies.len() as u32;
            demand.is_running |= !germline.copies.is_empty();
        }
        for need in &needs {
            let demand = demands.entry(need.parent.node).or_default();
            (demand.want, demand.least) = (demand.want + need.want, demand.least + need.want.min(1));
        }

        let (mut refill, id) = (Self::default(), observed.server.id());
        let shares = observed.budget.declare(&id, &demands);
        for (node, demand) in demands {
            let pools: Vec<_> = needs.iter().filter(|need| need.parent.node == node && need.want > 0).collect();
            let cap = shares.get(node).map(|share| share / demand.least);
            let missing = pools.iter().flat_map(|need| {
                (need.have..need.want.min(cap.unwrap_or(u32::MAX))).map(move |number| (number, *need))
            });
            // Every pool gets its first pod before any gets its second.
            let mut missing: Vec<_> = missing.collect();
            missing.sort_by_key(|(number, _)| *number);
            let put_off = missing.split_off(observed.budget.take(&id, node, missing.len() as u32) as usize);
            refill
                .create
                .extend(missing.iter().map(|(_, need)| pods::copy_pod(observed.server, &need.parent, need.sink)));

            let budget =
                format!("the budget of {} pods on the node {node} (the chart's node.podBudget)", observed.budget.pods);
            if cap == Some(0) {
                refill.fault = Some(Fault::new("NodeFull", format!("{budget} is used up")));
            } else if let Some(cap) =
                cap.filter(|cap| *cap < observed.sizes.warm && !observed.server.spec.shares_pods())
            {
                refill.problems.push(format!("{budget} lowers pool.warm to {cap}"));
            }
            refill.waits |= !put_off.is_empty();
            refill.caps.extend(cap.map(|cap| (node.into(), cap)));
        }
        refill
    }
}
