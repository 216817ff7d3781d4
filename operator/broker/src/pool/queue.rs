//! One server's queue of calls that wait for copies.
//!
//! - A call takes all its copies at once or none, so calls cannot deadlock.
//! - Copies that a waiting call could use are reserved for it, so later calls cannot starve it.
//! - One account never gets all copies of a pool or all places in the queue.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use germline_protocol::call::Refusal;
use germline_protocol::node::{Assignment, PoolName};
use germline_rpc::wait_slots::{WaitSlot, WaitSlots, share};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::assigned_germline::AssignedGermline;
use super::copy::ServerCopy;
use super::slot::SlotCall;
use crate::caller::CallUpdate;
use crate::grants::AcceptedCall;

/// A shorter time without a controller is not why a call was refused.
const MIN_OUTAGE: Duration = Duration::from_secs(5);

/// The limits that all queues on the node share.
pub struct QueueLimits {
    pub per_server: usize,
    pub per_namespace: usize,
    pub timeout_seconds: u64,
    /// Counts the waiting calls of each namespace.
    pub namespace_slots: WaitSlots,
}

pub struct QueuedCall {
    pub call: AcceptedCall,
    /// The call is cancelled when this is closed.
    pub updates: mpsc::Sender<CallUpdate>,
    pub arrived: Instant,
    /// Makes the broker's shutdown wait for the call.
    pub in_flight: TaskTrackerToken,
    /// Held while the call waits.
    pub namespace_slot: Option<WaitSlot>,
}

pub struct AdmittedCall {
    pub queued: QueuedCall,
    /// The UID of the germline's pod.
    pub germline: String,
    /// Each copy with the key of its slot.
    pub copies: Vec<(String, Box<ServerCopy>)>,
}

#[derive(Default)]
pub struct CallQueue {
    calls: VecDeque<QueuedCall>,
    /// By germline and pool.
    demand: BTreeMap<(String, PoolName), PoolDemand>,
}

#[derive(Clone, Copy, Default)]
struct PoolDemand {
    waiting: u32,
    /// How many of the waiting calls have the next copies reserved.
    reserved: u32,
}

/// Where a call would run, and whether it has to wait.
struct CallPlacement {
    germline: String,
    pools: Vec<PoolName>,
    /// How many copies the emptiest pool lacks, plus one for each limit that is reached. At 0 the call can start.
    shortfall: u32,
    /// The caller has a copy of their own there.
    has_own_copy: bool,
    /// The account already uses its share of a pool. The call waits for that account's calls, and reserves no copy.
    is_at_share: bool,
}

impl CallQueue {
    pub fn push(&mut self, call: QueuedCall) {
        self.calls.push_back(call);
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// How many calls wait for a copy from this pool.
    pub fn waiting(&self, germline: &str, pool: &str) -> u32 {
        self.demand(germline, pool).waiting
    }

    fn demand(&self, germline: &str, pool: &str) -> PoolDemand {
        self.demand.get(&(germline.into(), pool.into())).copied().unwrap_or_default()
    }

    /// Goes through the queue in order. Each call gets its copies, keeps waiting, or is refused.
    ///
    /// `without_controller` is how long no controller has been connected, if none is.
    pub fn dispatch(
        &mut self,
        germlines: &mut BTreeMap<String, AssignedGermline>,
        assignment: &Assignment,
        limits: &QueueLimits,
        without_controller: Option<Duration>,
    ) -> Vec<AdmittedCall> {
        let mut admitted = Vec::new();
        self.demand.clear();
        for mut queued in std::mem::take(&mut self.calls).into_iter().filter(|queued| !queued.updates.is_closed()) {
            let placement = match self.place(germlines, assignment, &queued.call) {
                Ok(placement) => placement,
                Err(refusal) => {
                    let _ = queued.updates.try_send(refusal.into());
                    continue;
                }
            };
            let assigned = germlines.get_mut(&placement.germline).expect("the call was placed there");
            placement.pools.iter().for_each(|pool| assigned.pools.mark_needed(pool));
            let needs_a_pod = || placement.pools.iter().any(|pool| assigned.pools.needs_a_pod(pool));
            let outage =
                without_controller.filter(|time| *time >= MIN_OUTAGE && !placement.has_own_copy && needs_a_pod());
            if placement.shortfall == 0 {
                queued.namespace_slot = None;
                let (account, policy) = (queued.call.caller.account.clone(), assigned.revision.policy.clone());
                let (owner, call) =
                    (assigned.owner(&queued.call), SlotCall { account, policy, timeout: assignment.timeout });
                let copies =
                    placement.pools.iter().map(|pool| assigned.pools.take(pool, owner, call.clone())).collect();
                admitted.push(AdmittedCall { queued, germline: placement.germline, copies });
            } else if let Err(refusal) = self.check_may_wait(&mut queued, assignment, limits, outage) {
                let _ = queued.updates.try_send(refusal.into());
            } else {
                for pool in placement.pools.into_iter().filter(|_| !placement.has_own_copy) {
                    let demand = self.demand.entry((placement.germline.clone(), pool.clone())).or_default();
                    demand.waiting += 1;
                    assigned.pools.note_waiting(&pool, demand.waiting);
                    demand.reserved += u32::from(!placement.is_at_share);
                }
                self.calls.push_back(queued);
            }
        }
        admitted
    }

    /// Checks the limits on waiting, and takes a slot of the call's namespace. `self.calls` has the calls ahead of it.
    /// `outage` is set if the call waits for a pod that no controller is there to make.
    fn check_may_wait(
        &self,
        queued: &mut QueuedCall,
        assignment: &Assignment,
        limits: &QueueLimits,
        outage: Option<Duration>,
    ) -> Result<(), Refusal> {
        let (namespace, account) = (&queued.call.server.namespace, &queued.call.caller.account);
        let or_outage = |refusal| outage.map_or(refusal, |time| Refusal::NoController(time.as_secs()));
        if let Some(why) = &assignment.no_capacity {
            return Err(Refusal::Broken(why.clone()));
        }
        // A full queue still takes one call from each account that has none in it.
        if self.calls.len() >= limits.per_server
            && (self.calls.is_empty() || self.calls.iter().any(|ahead| ahead.call.caller.account == *account))
        {
            return Err(or_outage(Refusal::QueueFull(limits.per_server)));
        }
        if queued.namespace_slot.is_none() {
            let slot = limits.namespace_slots.take_share(namespace, account, limits.per_namespace);
            queued.namespace_slot = Some(slot.ok_or(Refusal::NamespaceQueueFull(limits.per_namespace))?);
        }
        if queued.arrived.elapsed().max(outage.unwrap_or_default()).as_secs() >= limits.timeout_seconds {
            return Err(or_outage(Refusal::QueueTimeout(limits.timeout_seconds)));
        }
        Ok(())
    }

    /// Picks the germline that has the caller's own copy, or else the one with the shortest wait.
    fn place(
        &self,
        germlines: &BTreeMap<String, AssignedGermline>,
        assignment: &Assignment,
        call: &AcceptedCall,
    ) -> Result<CallPlacement, Refusal> {
        let place_at = |(uid, assigned): (&String, &AssignedGermline)| {
            let pools = assigned.pools_for(call)?;
            let own_copy = assigned.owner(call).and_then(|owner| assigned.pools.is_own_copy_free(owner));
            let missing = |pool: &PoolName| match own_copy {
                Some(is_free) => u32::from(!is_free),
                None => (self.demand(uid, pool).reserved + 1).saturating_sub(assigned.pools.available(pool)),
            };
            let mut empty_pools = pools.iter().filter(|pool| own_copy.is_none() && missing(pool) > 0);
            if let Some(fault) = empty_pools.find_map(|pool| assigned.pools.fault(pool)) {
                return Err(Refusal::Broken(fault.for_caller()));
            }

            let account_share = share(assignment.max as usize);
            let is_at_share = own_copy.is_none()
                && pools
                    .iter()
                    .any(|pool| assigned.pools.held_by(pool, &call.caller.account) as usize >= account_share);
            let mut shortfall = pools.iter().map(missing).max().unwrap_or_default() + u32::from(is_at_share);
            for (pool, limit) in assigned.concurrency_limits().filter(|(pool, _)| pools.contains(pool)) {
                // One node runs all calls of a sink with `maxConcurrent`, so it can count them by itself.
                if !assignment.is_primary {
                    return Err(Refusal::NotServing);
                }
                // The calls of a germline that is being replaced count too.
                shortfall += u32::from(germlines.values().map(|any| any.pools.busy(pool)).sum::<u32>() >= limit);
            }
            Ok(CallPlacement { germline: uid.clone(), pools, shortfall, has_own_copy: own_copy.is_some(), is_at_share })
        };
        let preference = |placement: &Result<CallPlacement, Refusal>| match placement {
            Ok(placement) => (u32::from(!placement.has_own_copy), placement.shortfall),
            Err(refusal) => (2, u32::from(*refusal == Refusal::NotServing)),
        };
        germlines.iter().map(place_at).min_by_key(preference).unwrap_or(Err(Refusal::NotServing))
    }
}
