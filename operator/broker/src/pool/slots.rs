//! The copies of one germline, and their pods.
//!
//! A pod only ever moves forward: `Making`, `Ready`, `Busy`, `Spent`, or `Making`, `Failed`, `Spent`. So it holds at
//! most one copy in its life. With `isolation: Caller` it goes back and forth between `Busy` and `Kept`, for one caller.
//!
//! With `isolation: Process` a pod is a `Site` in place of `Ready`. Each copy in it has a slot of its own, which moves
//! forward in the same way and is then forgotten.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

use futures::FutureExt;
use germline_flow::Policy;
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::node::{CopyPod, PoolName, PoolReport};
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

use crate::pool::copy::Copy;
use crate::pool::shared_pod::Site;
use crate::pool::shutdown::Ending;

/// How long copies beyond `pool.warm` are kept after a burst.
const SURPLUS_IDLE: Duration = Duration::from_secs(30);
/// How long a pod is remembered after the controller stopped naming it, in case a stale view names it again.
const MEMORY: Duration = Duration::from_secs(600);
/// A copy that dies within this time of being made, with no call, counts as one that could not be made.
const INFANCY: Duration = Duration::from_secs(10);

/// How many copies that have answered may be in a site for each one that `pool.max` allows.
const LINGERING: u32 = 8;

#[derive(Default)]
pub struct Pools {
    /// By pod UID, or by a number for a copy in a site.
    slots: BTreeMap<String, Slot>,
    last_number: u64,
    health: BTreeMap<PoolName, Health>,
}

struct Slot {
    pool: PoolName,
    state: State,
    since: Instant,
    assigned: bool,
    /// The UID of the site that the copy is in.
    site: Option<String>,
    /// The identity of the caller whose state it holds.
    caller: Option<String>,
    /// Set once it has been taken.
    call: Option<Taker>,
    /// It is busy, but has answered.
    lingers: bool,
    /// It is busy with the last save of a copy that was kept.
    saving: Option<JoinHandle<Ending>>,
}

/// The call that has taken a copy.
#[derive(Clone)]
pub struct Taker {
    pub account: String,
    /// The digest of the policy under which it began.
    pub policy: String,
    pub timeout: Duration,
}

enum State {
    Making {
        _task: AbortOnDropHandle<()>,
    },
    Ready(Box<Copy>),
    Site(Arc<Site>),
    Busy,
    Kept(Box<Copy>),
    /// Held for this long, so that the controller does not replace failing pods in a tight loop.
    Failed(Duration),
    Spent,
}

pub enum Made {
    Copy(Box<Copy>),
    Site(Arc<Site>),
}

#[derive(Default)]
struct Health {
    /// A call has asked for the pool.
    wanted: bool,
    proven: bool,
    failures: u32,
    fault: Option<Fault>,
}

impl Slot {
    fn new(pool: &str, site: Option<String>, state: State) -> Self {
        Self {
            pool: pool.into(),
            state,
            since: Instant::now(),
            assigned: true,
            site,
            caller: None,
            call: None,
            lingers: false,
            saving: None,
        }
    }

    fn set(&mut self, state: State) -> State {
        self.since = Instant::now();
        std::mem::replace(&mut self.state, state)
    }

    /// A fork that has answered makes room for another, and a pod does not.
    fn counts_toward_max(&self) -> bool {
        !(self.lingers && self.site.is_some())
    }

    /// A call that runs is left to finish, and so is a kept copy that may have something to save.
    fn give_up(&mut self) {
        if !matches!(self.state, State::Busy | State::Spent)
            && let (State::Kept(copy), Some(call)) = (self.set(State::Spent), &self.call)
            && copy.recipe.saves()
        {
            (self.state, self.saving) = (State::Busy, Some(tokio::spawn(copy.retire(call.timeout))));
        }
    }
}

impl Pools {
    /// Follows the controller's list of pods. `make` starts to make a copy in a new one, or declines it.
    pub fn assign(&mut self, pods: &[CopyPod], mut make: impl FnMut(&CopyPod) -> Option<AbortOnDropHandle<()>>) {
        for (uid, slot) in &mut self.slots {
            let pod = pods.iter().find(|pod| pod.pod.uid == *slot.site.as_ref().unwrap_or(uid));
            if slot.assigned && pod.is_none() {
                slot.since = Instant::now();
            }
            slot.assigned = pod.is_some();
            if pod.is_none_or(|pod| pod.outdated) {
                slot.give_up();
            }
        }
        for pod in pods {
            self.slots.entry(pod.pod.uid.clone()).or_insert_with(|| {
                let task = if pod.outdated { None } else { make(pod) };
                Slot::new(&pod.pool, None, task.map_or(State::Spent, |_task| State::Making { _task }))
            });
        }
    }

    /// Does for sites what the controller does for pools of pods: it keeps `warm` copies, and one for each call that is
    /// `queued`, within `max`. `make` starts to make one, for the slot with this key. With `only`, other pools
    /// are left as they are.
    pub fn refill(
        &mut self,
        (warm, max): (u32, u32),
        only: Option<&str>,
        queued: impl Fn(&str) -> u32,
        make: impl Fn(&str, &str, &Arc<Site>) -> AbortOnDropHandle<()>,
    ) {
        let open = |(uid, slot): (&String, &Slot)| match &slot.state {
            State::Site(site) => Some((slot.pool.clone(), (uid.clone(), site.clone()))),
            _ => None,
        };
        let sites: BTreeMap<_, _> = self.slots.iter().filter_map(open).collect();
        self.slots.retain(|_, slot| match (&slot.site, &slot.state) {
            (None, _) | (_, State::Busy) => true,
            (_, State::Spent) => false,
            (Some(site), _) => sites.values().any(|(uid, _)| uid == site),
        });
        for (pool, (uid, site)) in sites.into_iter().filter(|(pool, _)| only.is_none_or(|only| only == pool)) {
            let warm = warm.max(self.report(&pool, false).needs_proof().into());
            let own = || self.slots.values().filter(|slot| slot.pool == pool && slot.site.is_some());
            let lingering = (own().filter(|slot| slot.lingers).count() as u32).min(max * LINGERING);
            for _ in own().count() as u32 - lingering..(warm + self.busy(&pool) - lingering + queued(&pool)).min(max) {
                self.last_number += 1;
                let key = self.last_number.to_string();
                let state = State::Making { _task: make(&key, &pool, &site) };
                self.slots.insert(key, Slot::new(&pool, Some(uid.clone()), state));
            }
        }
    }

    pub fn retire(&mut self) {
        self.slots.values_mut().for_each(Slot::give_up);
    }

    /// Gives up the copies that are kept for callers.
    pub fn retire_kept(&mut self) {
        self.slots.values_mut().filter(|slot| matches!(slot.state, State::Kept(_))).for_each(Slot::give_up);
    }

    pub fn pool_of(&self, key: &str) -> Option<PoolName> {
        Some(self.slots.get(key)?.pool.clone())
    }

    pub fn made(&mut self, key: &str, made: Result<Made, Fault>) {
        let Some(slot) = self.slots.get_mut(key).filter(|slot| matches!(slot.state, State::Making { .. })) else {
            return;
        };
        match made {
            Ok(Made::Copy(copy)) => {
                let health = self.health.entry(slot.pool.clone()).or_default();
                (health.proven, health.fault) = (true, None);
                slot.set(State::Ready(copy));
            }
            Ok(Made::Site(site)) => _ = slot.set(State::Site(site)),
            Err(fault) => self.fail(key, fault),
        }
    }

    /// A site is replaced with the first of its copies that fails, just as the pod of a single copy is.
    fn fail(&mut self, key: &str, fault: Fault) {
        let Some(slot) = self.slots.get_mut(key) else { return };
        slot.give_up();
        let (pod, is_own) = (slot.site.clone().unwrap_or_else(|| key.into()), slot.site.is_none());
        if let Some(pod) = self.slots.get_mut(&pod).filter(|pod| is_own || matches!(pod.state, State::Site(_))) {
            pod.set(self.health.entry(pod.pool.clone()).or_default().fail(fault));
        }
    }

    /// How many copies a call could take now.
    pub fn alive(&self, pool: &str) -> u32 {
        let ready = |slot: &&Slot| slot.pool == pool && matches!(&slot.state, State::Ready(copy) if copy.is_alive());
        self.slots.values().filter(ready).count() as u32
    }

    /// Takes a live copy, with its key, from a pool that [`Self::alive`] has just found one in: the one that has waited
    /// longest or, in a site, the newest, whose memory is still in the processor's caches.
    ///
    /// A `caller` who keeps copies gets their own, if it is free.
    pub fn take(&mut self, pool: &str, caller: Option<&str>, call: Taker) -> (String, Box<Copy>) {
        self.health.entry(pool.into()).or_default().failures = 0;
        let now = Instant::now();
        let turn =
            |slot: &Slot| if slot.site.is_some() { now - slot.since } else { Duration::MAX - (now - slot.since) };
        let rank = |slot: &Slot| match &slot.state {
            State::Kept(copy) if slot.caller.as_deref() == caller => Some((!copy.is_alive(), false, turn(slot))),
            State::Ready(copy) if slot.pool == pool => Some((!copy.is_alive(), true, turn(slot))),
            _ => None,
        };
        let ranked = self.slots.iter_mut().filter_map(|(key, slot)| Some((rank(slot)?, key, slot)));
        let (_, key, slot) = ranked.min_by_key(|(rank, ..)| *rank).expect("the pool has a ready copy");
        (slot.caller, slot.call) = (caller.map(Into::into), Some(call));
        let (State::Ready(copy) | State::Kept(copy)) = slot.set(State::Busy) else { unreachable!("it was ranked") };
        (key.clone(), copy)
    }

    /// Whether the caller's own copy is free, if they have one.
    pub fn own(&self, caller: &str) -> Option<bool> {
        self.slots.values().filter(|slot| slot.caller.as_deref() == Some(caller)).find_map(|slot| match &slot.state {
            State::Kept(copy) if copy.is_alive() => Some(true),
            State::Busy => Some(false),
            _ => None,
        })
    }

    pub fn callers(&self) -> BTreeSet<String> {
        let held = self.slots.values().filter(|slot| matches!(slot.state, State::Busy | State::Kept(_)));
        held.filter_map(|slot| slot.caller.clone()).collect()
    }

    pub fn busy(&self, pool: &str) -> u32 {
        self.slots.values().filter(|slot| slot.pool == pool && matches!(slot.state, State::Busy)).count() as u32
    }

    /// How many of a pool's copies work for this account, or are kept for it.
    pub fn held_by(&self, pool: &str, account: &str) -> u32 {
        let holds = |slot: &&Slot| {
            slot.pool == pool && slot.counts_toward_max() && matches!(slot.state, State::Busy | State::Kept(_))
        };
        self.slots.values().filter(holds).flat_map(|slot| &slot.call).filter(|call| call.account == account).count()
            as u32
    }

    /// The digests of the policies under which the running calls began.
    pub fn policies(&self) -> impl Iterator<Item = &String> {
        self.slots
            .values()
            .filter(|slot| matches!(slot.state, State::Busy))
            .flat_map(|slot| &slot.call)
            .map(|call| &call.policy)
    }

    pub fn linger(&mut self, key: &str) {
        self.slots.entry(key.into()).and_modify(|slot| slot.lingers = true);
    }

    /// Frees the slots of the kept copies that have finished saving, and says how many had to be killed.
    pub fn collect_saves(&mut self) -> u64 {
        let ended = self.slots.values_mut().filter_map(|slot| {
            let ending = slot.saving.take_if(|task| task.is_finished())?.now_or_never();
            slot.set(State::Spent);
            ending?.ok()
        });
        ended.filter(|ending| *ending == Ending::Killed).count() as u64
    }

    pub fn want(&mut self, pool: &str) {
        self.health.entry(pool.into()).or_default().wanted = true;
    }

    /// The call has ended, and the copy is dead unless it is `kept`. That one is given up unless it `may_stay`.
    pub fn release(&mut self, key: &str, kept: Option<Box<Copy>>, may_stay: bool) {
        if let Some(slot) = self.slots.get_mut(key) {
            slot.lingers = false;
            slot.set(kept.map_or(State::Spent, State::Kept));
            if !(may_stay && slot.assigned) {
                slot.give_up();
            }
        }
    }

    /// Gives up the idle copies that were made under another policy, for servers whose network is open between calls.
    pub fn hold_to(&mut self, policy: &Arc<Policy>) {
        let is_behind = |slot: &&mut Slot| matches!(&slot.state, State::Ready(copy) | State::Kept(copy) if !Arc::ptr_eq(&copy.recipe.policy, policy));
        self.slots.values_mut().filter(is_behind).for_each(Slot::give_up);
    }

    /// Why a call should not wait for this pool.
    pub fn fault(&self, pool: &str) -> Option<&Fault> {
        // One failure may be a pod that someone deleted.
        self.health.get(pool).filter(|health| health.failures > 1 || !health.proven)?.fault.as_ref()
    }

    /// Gives up the idle copies beyond a pool's maximum, which a GermlinePolicy has lowered. The oldest go first.
    pub fn trim(&mut self, max: u32) {
        let is_copy = |slot: &&mut Slot| {
            matches!(slot.state, State::Busy | State::Ready(_) | State::Kept(_)) && slot.counts_toward_max()
        };
        let (mut copies, mut counts) =
            (Vec::from_iter(self.slots.values_mut().filter(is_copy)), BTreeMap::<PoolName, u32>::new());
        copies.sort_by_key(|slot| (!matches!(slot.state, State::Busy), std::cmp::Reverse(slot.since)));
        for slot in copies {
            if *counts.entry(slot.pool.clone()).and_modify(|count| *count += 1).or_insert(1) > max {
                slot.give_up();
            }
        }
    }

    /// Applies what time alone changes.
    pub fn tick(&mut self, warm: u32, keep: Duration) {
        self.slots
            .retain(|_, slot| slot.assigned || matches!(slot.state, State::Busy) || slot.since.elapsed() < MEMORY);
        let (mut ready, mut stillborn) = (BTreeMap::<PoolName, u32>::new(), Vec::new());
        for (key, slot) in &mut self.slots {
            let age = slot.since.elapsed();
            match &slot.state {
                State::Ready(copy) if !copy.is_alive() && age < INFANCY => stillborn.push(key.clone()),
                State::Ready(copy) => {
                    let count = ready.entry(slot.pool.clone()).or_default();
                    if !copy.is_alive() || (*count >= warm && age > SURPLUS_IDLE) {
                        slot.give_up();
                    } else {
                        *count += 1;
                    }
                }
                State::Kept(copy) if age > keep || !copy.is_alive() => slot.give_up(),
                State::Failed(pause) if age > *pause => slot.give_up(),
                _ => {}
            }
        }
        for key in stillborn {
            self.fail(&key, Fault::new(Reason::ServerExited, "a copy ended by itself while it waited for a call"));
        }
    }

    /// A pool that `may_sleep` is dormant until a call wants it.
    pub fn report(&self, pool: &str, may_sleep: bool) -> PoolReport {
        let count = |wanted: fn(&State) -> bool| {
            self.slots.values().filter(|slot| slot.pool == pool && wanted(&slot.state)).count()
        };
        PoolReport {
            ready: count(|state| matches!(state, State::Ready(_))) as u32,
            busy: count(|state| matches!(state, State::Busy | State::Kept(_))) as u32,
            queued: 0,
            proven: self.health.get(pool).is_some_and(|health| health.proven),
            dormant: may_sleep && !self.health.get(pool).is_some_and(|health| health.wanted),
            fault: self.fault(pool).cloned(),
        }
    }

    /// The pods that have been given up: those that can be deleted, and the sites in which a call still runs.
    pub fn spent(&self) -> (BTreeSet<String>, BTreeSet<String>) {
        let is_spent = |slot: &Slot| slot.assigned && slot.site.is_none() && matches!(slot.state, State::Spent);
        let used: BTreeSet<_> =
            self.slots.values().filter(|slot| matches!(slot.state, State::Busy)).flat_map(|slot| &slot.site).collect();
        self.slots
            .iter()
            .filter(|(_, slot)| is_spent(slot))
            .map(|(uid, _)| uid.clone())
            .partition(|uid| !used.contains(uid))
    }

    pub fn is_idle(&self) -> bool {
        !self.slots.values().any(|slot| matches!(slot.state, State::Busy))
    }
}

impl Health {
    fn fail(&mut self, fault: Fault) -> State {
        self.failures += 1;
        self.fault = Some(fault);
        State::Failed(Duration::from_secs(1 << self.failures.min(5)))
    }
}

#[cfg(test)]
mod tests {
    use germline_protocol::node::PodRef;

    use super::*;

    #[tokio::test]
    async fn a_spent_pod_gets_no_second_copy_even_if_it_is_assigned_again() {
        let pod = PodRef { name: "p".into(), uid: "u".into() };
        let pods = [CopyPod { pod, pool: "api".into(), seed: "s".into(), outdated: false }];
        let (mut pools, mut made) = (Pools::default(), 0);
        let mut make = |_: &CopyPod| {
            made += 1;
            Some(AbortOnDropHandle::new(tokio::spawn(async {})))
        };
        pools.assign(&pods, &mut make);
        pools.release("u", None, true);
        pools.assign(&[], &mut make);
        pools.tick(1, Duration::ZERO);
        pools.assign(&pods, &mut make);
        assert_eq!((made, pools.spent().0), (1, ["u".to_owned()].into()));
    }
}
