//! Calls that wait for their copies.
//!
//! A call takes all its copies at once or none, so calls cannot deadlock. The copies that a waiting call could already
//! have are kept from later ones, so it cannot starve. One account never gets all copies of a pool, or all of the queue.

use std::collections::{BTreeMap, VecDeque};
use tokio::time::Instant;

use germline_protocol::call::{Call, CallReply, Refusal};
use germline_protocol::node::{Assignment, PoolName};
use germline_rpc::wait_slots::{WaitSlot, share};
use tokio::sync::mpsc;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::Broker;
use crate::caller::CallUpdate;
use crate::pool::copy::Copy;
use crate::pool::revision::Line;
use crate::pool::slots::Taker;

pub struct Waiter {
    pub call: Call,
    pub reply: mpsc::Sender<CallUpdate>,
    pub since: Instant,
    pub tracked: TaskTrackerToken,
    /// One of its namespace's places, while it waits.
    pub place: Option<WaitSlot>,
}

/// A call, the UID of its germline's pod, and its copies with the keys of their slots.
pub type Admitted = (Waiter, String, Vec<(String, Box<Copy>)>);

#[derive(Default)]
pub struct Queue {
    waiters: VecDeque<Waiter>,
    /// By germline and pool.
    demand: BTreeMap<(String, PoolName), Demand>,
}

#[derive(Clone, Copy, Default)]
pub struct Demand {
    pub waiting: u32,
    /// Those of them that take the next copies.
    next: u32,
}

impl Queue {
    pub fn push(&mut self, waiter: Waiter) {
        self.waiters.push_back(waiter);
    }

    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub fn demand(&self, germline: &str, pool: &str) -> Demand {
        self.demand.get(&(germline.into(), pool.into())).copied().unwrap_or_default()
    }

    /// Gives waiting calls their copies, in order, and refuses those that cannot or may not wait.
    pub fn dispatch(
        &mut self,
        lines: &mut BTreeMap<String, Line>,
        assignment: &Assignment,
        broker: &Broker,
    ) -> Vec<Admitted> {
        let (mut admitted, options) = (Vec::new(), &broker.options);
        self.demand.clear();
        for mut waiter in std::mem::take(&mut self.waiters).into_iter().filter(|waiter| !waiter.reply.is_closed()) {
            let choice = self.choose(lines, assignment, &waiter.call);
            if let Ok(Choice { germline, pools, .. }) = &choice {
                lines.entry(germline.clone()).and_modify(|line| pools.iter().for_each(|pool| line.pools.want(pool)));
            }
            let waits = choice.as_ref().is_ok_and(|choice| choice.lacking > 0);
            let (namespace, places) = (&waiter.call.server.namespace, options.namespace_queue_length);
            let account = &waiter.call.asker.account;
            waiter.place = waits
                .then(|| waiter.place.take().or_else(|| broker.places.take_share(namespace, account, places)))
                .flatten();
            let refusal = match choice {
                Err(refusal) => refusal,
                Ok(Choice { germline, pools, lacking: 0, .. }) => {
                    let line = lines.get_mut(&germline).expect("it was just chosen");
                    let caller = line.keeper(&waiter.call);
                    let (account, policy) = (waiter.call.asker.account.clone(), line.revision.policy.clone());
                    let taker = Taker { account, policy, timeout: assignment.timeout };
                    let copies = pools.iter().map(|pool| line.pools.take(pool, caller, taker.clone())).collect();
                    admitted.push((waiter, germline, copies));
                    continue;
                }
                Ok(_) if let Some(why) = &assignment.no_room => Refusal::Broken(why.clone()),
                Ok(_) if self.waiters.len() >= options.queue_length && self.has_one_of(&waiter.call.asker.account) => {
                    Refusal::QueueFull(options.queue_length)
                }
                Ok(_) if waiter.place.is_none() => Refusal::NamespaceQueueFull(places),
                Ok(_) if waiter.since.elapsed().as_secs() >= options.queue_timeout => {
                    Refusal::QueueTimeout(options.queue_timeout)
                }
                Ok(Choice { germline, pools, is_own, has_its_share, .. }) => {
                    for pool in pools.into_iter().filter(|_| !is_own) {
                        let demand = self.demand.entry((germline.clone(), pool)).or_default();
                        demand.waiting += 1;
                        demand.next += u32::from(!has_its_share);
                    }
                    self.waiters.push_back(waiter);
                    continue;
                }
            };
            let _ = waiter.reply.try_send(CallUpdate::Reply(CallReply::NotStarted(refusal)));
        }
        admitted
    }

    fn has_one_of(&self, account: &str) -> bool {
        self.waiters.is_empty() || self.waiters.iter().any(|waiter| waiter.call.asker.account == account)
    }

    /// The germline that has the caller's own copy, or else the one at which the call would wait least.
    fn choose(&self, lines: &BTreeMap<String, Line>, assignment: &Assignment, call: &Call) -> Result<Choice, Refusal> {
        let consider = |(uid, line): (&String, &Line)| {
            let pools = line.needs(call)?;
            let own = line.keeper(call).and_then(|caller| line.pools.own(caller));
            let lacking = |pool: &PoolName| match own {
                Some(is_free) => u32::from(!is_free),
                None => (self.demand(uid, pool).next + 1).saturating_sub(line.pools.alive(pool)),
            };
            if let Some(fault) =
                pools.iter().filter(|pool| own.is_none() && lacking(pool) > 0).find_map(|pool| line.pools.fault(pool))
            {
                return Err(Refusal::Broken(fault.for_caller()));
            }
            let mut lacking = pools.iter().map(lacking).max().unwrap_or_default();
            let held = |pool: &PoolName| line.pools.held_by(pool, &call.asker.account);
            let has_its_share = own.is_none()
                && pools.iter().any(|pool| held(pool) as usize >= share(assignment.max.unwrap_or(u32::MAX) as usize));
            lacking += u32::from(has_its_share);
            for (pool, limit) in line.limits().filter(|(pool, _)| pools.contains(pool)) {
                assignment.leads.then_some(()).ok_or(Refusal::NotServing)?;
                // The calls of a germline that is being replaced count too.
                lacking += u32::from(lines.values().map(|line| line.pools.busy(pool)).sum::<u32>() >= limit);
            }
            Ok(Choice { germline: uid.clone(), pools, lacking, is_own: own.is_some(), has_its_share })
        };
        let rank = |choice: &Result<Choice, Refusal>| match choice {
            Ok(choice) => (u32::from(!choice.is_own), choice.lacking),
            Err(refusal) => (2, u32::from(matches!(refusal, Refusal::NotServing))),
        };
        lines.iter().map(consider).min_by_key(rank).unwrap_or(Err(Refusal::NotServing))
    }
}

struct Choice {
    germline: String,
    pools: Vec<PoolName>,
    /// How many copies the emptiest of the pools lacks, and one more for each limit that is reached.
    lacking: u32,
    /// The caller has a copy there.
    is_own: bool,
    /// The call waits for one of its own account, so no copy is held back for it.
    has_its_share: bool,
}
