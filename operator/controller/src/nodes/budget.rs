//! Shares each node's copy pods among the servers. A node has at most `--pod-budget`, and no more than its kubelet takes.
//!
//! Pods are allotted in three rounds: every pool's first pod, the pods for calls that run or wait, and spare pods. In each
//! round the namespaces get equal shares, and what one does not need goes to the others. Within a namespace, running
//! servers get their first pods before new servers do, and the remaining pods are shared equally.
//!
//! A kubelet starts all its new pods side by side, so each slows the others. Spare pods are therefore started a few at a
//! time, and a pod that a call waits for is never behind many of them.

use std::collections::BTreeMap;

use germline_protocol::node::ServerId;
use parking_lot::Mutex;

/// Spare pods leave this many of the kubelet's places to new germlines and other workloads.
const HEADROOM: u32 = 5;
/// A spare pod is started only while fewer pods are starting than this many for each of the node's CPUs.
const STARTS_PER_CPU: u32 = 2;
const MIN_STARTS: u32 = 4;

pub struct PodBudget {
    pods: u32,
    nodes: Mutex<BTreeMap<String, NodeDemand>>,
}

#[derive(Clone, Copy, Default)]
pub struct NodeCapacity {
    /// How many pods the kubelet takes, apart from those of other workloads.
    pub pods: Option<u32>,
    pub cpus: u32,
}

#[derive(Default)]
struct NodeDemand {
    capacity: NodeCapacity,
    servers: BTreeMap<ServerId, PodDemand>,
}

/// One server's pods on one node. Only `germlines` counts pods that are not for copies.
#[derive(Clone, Copy, Debug, Default)]
pub struct PodDemand {
    pub germlines: u32,
    /// The pods that exist or have just been allowed, including spent ones.
    pub have: u32,
    /// The part of `have` that has no ready copy yet.
    pub starting: u32,
    pub want: u32,
    /// The part of `want` that is not spare. It includes `minimum`.
    pub needed: u32,
    /// The part of `want` without which it cannot serve.
    pub minimum: u32,
    pub is_running: bool,
}

impl PodBudget {
    pub fn new(pods: u32) -> Self {
        Self { pods, nodes: Mutex::default() }
    }

    pub fn set_capacity(&self, node: &str, capacity: NodeCapacity) {
        self.nodes.lock().entry(node.into()).or_default().capacity = capacity;
    }

    /// Replaces a server's demands on all nodes. Returns its share of each node where that is less than it wants.
    pub fn declare<'a>(&self, server: &ServerId, demands: &BTreeMap<&'a str, PodDemand>) -> BTreeMap<&'a str, u32> {
        let mut all = self.nodes.lock();
        all.values_mut().for_each(|node| _ = node.servers.remove(server));
        let short = |(name, demand): (&&'a str, &PodDemand)| {
            let node = all.entry(name.to_string()).or_default();
            node.servers.insert(server.clone(), *demand);
            Some((*name, node.share(self.pods, server))).filter(|(_, share)| *share < demand.want)
        };
        demands.iter().filter_map(short).collect()
    }

    /// Reserves room on the node for up to `needed` more pods and then `spare` more. Returns how many may be made now.
    pub fn take(&self, server: &ServerId, node: &str, needed: u32, spare: u32) -> u32 {
        let mut all = self.nodes.lock();
        let node = all.entry(node.into()).or_default();
        let starts = (node.capacity.cpus * STARTS_PER_CPU).max(MIN_STARTS);
        // Another namespace's calls must not keep this one's pools empty.
        let is_idle = node.servers.iter().all(|(id, demand)| id.namespace != server.namespace || demand.starting == 0);
        let least = u32::from(is_idle && needed == 0);
        let spare = spare.min(starts.saturating_sub(node.total(|demand| demand.starting) + needed).max(least));
        let room = (needed + spare).min(node.limit(self.pods, 0).saturating_sub(node.total(|demand| demand.have)));
        let own = node.servers.entry(server.clone()).or_default();
        (own.have, own.starting) = (own.have + room, own.starting + room);
        room
    }

    /// The servers that have more of the node's pods than their share.
    pub fn over_share(&self, node: &str) -> Vec<ServerId> {
        let all = self.nodes.lock();
        let Some(node) = all.get(node) else { return Vec::new() };
        let over = node.servers.iter().filter(|(id, demand)| demand.have > node.share(self.pods, id));
        over.map(|(id, _)| id.clone()).collect()
    }

    /// What limits the copy pods on a node, for a message.
    pub fn describe(&self, name: &str) -> String {
        match self.nodes.lock().get(name).filter(|node| node.limit(self.pods, HEADROOM) < self.pods) {
            Some(node) => format!(
                "the room for {} pods that the kubelet's maxPods leaves on the node {name}",
                node.limit(self.pods, 0)
            ),
            None => format!("the budget of {} pods on the node {name} (the chart's node.podBudget)", self.pods),
        }
    }

    /// Counts a pod that was there before its server's first reconcile.
    pub fn count_existing(&self, server: ServerId, node: String) {
        self.nodes.lock().entry(node).or_default().servers.entry(server).or_default().have += 1;
    }
}

impl NodeDemand {
    fn total(&self, part: impl Fn(&PodDemand) -> u32) -> u32 {
        self.servers.values().map(part).sum()
    }

    /// The most copy pods, if `headroom` of the kubelet's places stay free.
    fn limit(&self, budget: u32, headroom: u32) -> u32 {
        let taken = self.total(|demand| demand.germlines) + headroom;
        self.capacity.pods.map_or(budget, |pods| budget.min(pods.saturating_sub(taken)))
    }

    fn share(&self, budget: u32, server: &ServerId) -> u32 {
        let (pods, own) = (self.limit(budget, 0), self.servers[server]);
        if own.want == 0 || self.total(|demand| demand.want) <= self.limit(budget, HEADROOM) {
            return own.want;
        }
        let by_namespace = |part: fn(&PodDemand) -> u32| {
            let mut sums = BTreeMap::<&str, u32>::new();
            self.servers.iter().for_each(|(id, demand)| *sums.entry(&id.namespace).or_default() += part(demand));
            sums.into_values()
        };
        let mut siblings: Vec<_> = self.servers.iter().filter(|(id, _)| id.namespace == server.namespace).collect();
        siblings.sort_by_key(|(_, demand)| !demand.is_running);
        let mut left = fair_share(pods, by_namespace(|demand| demand.minimum)).max(1);
        for (id, demand) in &siblings {
            match left.checked_sub(demand.minimum) {
                Some(rest) => left = rest,
                None if *id == server => return 0,
                None => {}
            }
        }
        let round = |left: u32, part: fn(&PodDemand) -> u32| {
            let for_namespace = fair_share(left, by_namespace(part));
            fair_share(for_namespace, siblings.iter().map(|(_, demand)| part(demand))).min(part(&own))
        };
        let for_calls = pods.saturating_sub(self.total(|demand| demand.minimum));
        let for_spares = self.limit(budget, HEADROOM).saturating_sub(self.total(|demand| demand.needed));
        own.minimum
            + round(for_calls, |demand| demand.needed - demand.minimum)
            + round(for_spares, |demand| demand.want - demand.needed)
    }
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

    fn declare_with(budget: &PodBudget, server: &str, have: u32, want: u32, needed: u32) -> Option<u32> {
        let demand = PodDemand { germlines: 1, have, starting: 0, want, needed, minimum: 1, is_running: have > 0 };
        budget.declare(&id(server), &[("node", demand)].into()).remove("node")
    }

    fn declare(budget: &PodBudget, server: &str, have: u32, want: u32) -> Option<u32> {
        declare_with(budget, server, have, want, 1)
    }

    #[test]
    fn namespaces_get_equal_parts_of_what_is_spare_and_a_node_never_more_than_its_budget() {
        let budget = PodBudget::new(15);
        let take = |server, pods| budget.take(&id(server), "node", pods, 0);
        assert_eq!((declare(&budget, "many/a", 0, 10), take("many/a", 10)), (None, 10));
        assert_eq!((declare(&budget, "many/b", 0, 10), take("many/b", 7)), (Some(7), 5));
        assert_eq!((declare(&budget, "one/a", 0, 10), take("one/a", 7)), (Some(7), 0));
        assert_eq!((declare(&budget, "many/a", 4, 10), take("one/a", 7)), (Some(4), 6));
        assert_eq!((declare(&budget, "one/a", 1, 1), declare(&budget, "many/a", 4, 10)), (None, Some(7)));
    }

    #[test]
    fn a_new_server_takes_no_pod_from_its_own_namespace_but_does_from_one_that_has_them_all() {
        let budget = PodBudget::new(2);
        assert_eq!(["many/b", "many/c"].map(|server| declare(&budget, server, 1, 1)), [None; 2]);
        assert_eq!([declare(&budget, "many/a", 0, 1), declare(&budget, "one/a", 0, 1)], [Some(0), None]);
        assert_eq!(["many/b", "many/c"].map(|server| declare(&budget, server, 1, 1)), [None, Some(0)]);
    }

    #[test]
    fn waiting_calls_get_the_pods_that_other_servers_keep_spare() {
        let budget = PodBudget::new(10);
        assert_eq!(declare(&budget, "idle/a", 10, 10), None);
        assert_eq!(declare_with(&budget, "busy/a", 0, 8, 8), None);
        assert_eq!((budget.over_share("node"), declare(&budget, "idle/a", 10, 10)), (vec![id("idle/a")], Some(2)));
    }

    #[test]
    fn germlines_and_other_workloads_leave_fewer_pods_than_the_budget() {
        let budget = PodBudget::new(80);
        budget.set_capacity("node", NodeCapacity { pods: Some(100), cpus: 2 });
        let servers: Vec<_> = (0..30).map(|number| format!("team/s{number}")).collect();
        servers.iter().for_each(|server| _ = declare(&budget, server, 0, 3));
        assert!(servers.iter().all(|server| declare(&budget, server, 0, 3) == Some(2)));
        assert_eq!(budget.take(&id(&servers[0]), "node", 80, 0), 70);
        assert!(budget.describe("node").contains("room for 70 pods"));
    }

    #[test]
    fn spare_pods_start_a_few_at_a_time_and_needed_ones_at_once() {
        let budget = PodBudget::new(80);
        let take = |server, needed, spare| budget.take(&id(server), "node", needed, spare);
        assert_eq!([take("team/a", 1, 9), take("team/b", 0, 9), take("team/b", 6, 9)], [4, 0, 6]);
        assert_eq!([take("other/a", 0, 9), take("other/b", 0, 9)], [1, 0]);
    }
}
