//! Shares each node's budget of copy pods (`--pod-budget`) among the servers.
//!
//! Every pool's first pod is allotted before any pool's second. In both rounds the namespaces get equal shares, and
//! what one does not need goes to the others. Within a namespace, running servers get their first pods before new
//! servers do, and the remaining pods are shared equally.

use std::collections::BTreeMap;

use germline_protocol::node::ServerId;
use parking_lot::Mutex;

pub struct PodBudget {
    pub pods: u32,
    /// By node.
    demands: Mutex<BTreeMap<String, BTreeMap<ServerId, PodDemand>>>,
}

/// One server's pods on one node.
#[derive(Clone, Copy, Debug, Default)]
pub struct PodDemand {
    /// The pods that exist or have just been allowed, including spent ones.
    pub have: u32,
    pub want: u32,
    /// The part of `want` without which it cannot serve.
    pub minimum: u32,
    pub is_running: bool,
}

impl PodBudget {
    pub fn new(pods: u32) -> Self {
        Self { pods, demands: Mutex::default() }
    }

    /// Replaces a server's demands on all nodes. Returns its share of each node where that is less than it wants.
    pub fn declare<'a>(&self, server: &ServerId, demands: &BTreeMap<&'a str, PodDemand>) -> BTreeMap<&'a str, u32> {
        let mut all = self.demands.lock();
        all.retain(|_, servers| {
            servers.remove(server);
            !servers.is_empty()
        });
        let short = |(node, demand): (&&'a str, &PodDemand)| {
            let servers = all.entry(node.to_string()).or_default();
            servers.insert(server.clone(), *demand);
            let is_tight = demand.want > 0 && servers.values().map(|other| other.want).sum::<u32>() > self.pods;
            is_tight.then(|| (*node, share(self.pods, servers, server))).filter(|(_, share)| *share < demand.want)
        };
        demands.iter().filter_map(short).collect()
    }

    /// Reserves room for up to `pods` more pods on the node, and returns how many fit.
    pub fn take(&self, server: &ServerId, node: &str, pods: u32) -> u32 {
        let mut all = self.demands.lock();
        let servers = all.entry(node.into()).or_default();
        let room = if pods == 0 {
            0
        } else {
            pods.min(self.pods.saturating_sub(servers.values().map(|other| other.have).sum()))
        };
        servers.entry(server.clone()).or_default().have += room;
        room
    }

    /// Counts a pod that was there before its server's first reconcile.
    pub fn count_existing(&self, server: ServerId, node: String) {
        self.demands.lock().entry(node).or_default().entry(server).or_default().have += 1;
    }
}

fn share(pods: u32, servers: &BTreeMap<ServerId, PodDemand>, server: &ServerId) -> u32 {
    let by_namespace = |part: fn(&PodDemand) -> u32| {
        let mut sums = BTreeMap::<&str, u32>::new();
        servers.iter().for_each(|(id, demand)| *sums.entry(&id.namespace).or_default() += part(demand));
        sums.into_values()
    };
    let (minimum, more) = (|demand: &PodDemand| demand.minimum, |demand: &PodDemand| demand.want - demand.minimum);
    let mut siblings: Vec<_> = servers.iter().filter(|(id, _)| id.namespace == server.namespace).collect();
    siblings.sort_by_key(|(_, demand)| !demand.is_running);
    let mut left = fair_share(pods, by_namespace(minimum)).max(1);
    for (id, demand) in &siblings {
        match left.checked_sub(demand.minimum) {
            Some(rest) => left = rest,
            None if *id == server => return 0,
            None => {}
        }
    }
    let spare = fair_share(pods.saturating_sub(by_namespace(minimum).sum()), by_namespace(more));
    servers[server].minimum.saturating_add(fair_share(spare, siblings.iter().map(|(_, demand)| more(demand))))
}

/// Max-min fairness: the largest share that anyone gets when `total` is divided among these wants.
fn fair_share(mut total: u32, wants: impl Iterator<Item = u32>) -> u32 {
    let mut wants: Vec<_> = wants.collect();
    wants.sort_unstable();
    for (left, want) in (1..=wants.len() as u32).rev().zip(wants) {
        if want > total / left {
            return total / left;
        }
        total -= want;
    }
    u32::MAX
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(text: &str) -> ServerId {
        text.split_once('/')
            .map(|(namespace, name)| ServerId { namespace: namespace.into(), name: name.into() })
            .unwrap()
    }

    fn declare(budget: &PodBudget, server: &str, have: u32, want: u32) -> Option<u32> {
        budget
            .declare(&id(server), &[("node", PodDemand { have, want, minimum: 1, is_running: have > 0 })].into())
            .remove("node")
    }

    #[test]
    fn namespaces_get_equal_parts_of_what_is_spare_and_a_node_never_more_than_its_budget() {
        let budget = PodBudget::new(15);
        assert_eq!((declare(&budget, "many/a", 0, 10), budget.take(&id("many/a"), "node", 10)), (None, 10));
        assert_eq!((declare(&budget, "many/b", 0, 10), budget.take(&id("many/b"), "node", 7)), (Some(7), 5));
        assert_eq!((declare(&budget, "one/a", 0, 10), budget.take(&id("one/a"), "node", 7)), (Some(7), 0));
        assert_eq!((declare(&budget, "many/a", 4, 10), budget.take(&id("one/a"), "node", 7)), (Some(4), 6));
        assert_eq!((declare(&budget, "one/a", 1, 1), declare(&budget, "many/a", 4, 10)), (None, Some(7)));
    }

    #[test]
    fn a_new_server_takes_no_pod_from_its_own_namespace_but_does_from_one_that_has_them_all() {
        let budget = PodBudget::new(2);
        assert_eq!(["many/b", "many/c"].map(|server| declare(&budget, server, 1, 1)), [None; 2]);
        assert_eq!([declare(&budget, "many/a", 0, 1), declare(&budget, "one/a", 0, 1)], [Some(0), None]);
        assert_eq!(["many/b", "many/c"].map(|server| declare(&budget, server, 1, 1)), [None, Some(0)]);
    }
}
