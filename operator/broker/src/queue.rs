//! Calls that wait for their copies.
//!
//! A call takes all its copies at once or none, so calls cannot deadlock. The copies that a waiting call could already
//! have are kept from later ones, so it cannot starve.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use germline_wire::call::{Call, Refusal, Reply};
use germline_wire::node::PoolName;
use tokio::sync::oneshot;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::Options;
use crate::copy::Copy;
use crate::line::Line;

pub struct Waiter {
    pub call: Call,
    pub reply: oneshot::Sender<Reply>,
    pub since: Instant,
    pub tracked: TaskTrackerToken,
}

/// A call with its copies, and the UID of their germline's pod.
pub type Admitted = (Waiter, String, Vec<Box<Copy>>);

#[derive(Default)]
pub struct Queue {
    waiters: VecDeque<Waiter>,
    /// How many calls wait for each germline's pools.
    demand: BTreeMap<(String, PoolName), u32>,
}

impl Queue {
    pub fn push(&mut self, waiter: Waiter) {
        self.waiters.push_back(waiter);
    }

    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub fn demand(&self, germline: &str, pool: &str) -> u32 {
        self.demand.get(&(germline.into(), pool.into())).copied().unwrap_or_default()
    }

    /// Gives waiting calls their copies, in order, and refuses those that cannot or may not wait.
    pub fn dispatch(&mut self, lines: &mut BTreeMap<String, Line>, options: &Options) -> Vec<Admitted> {
        let mut admitted = Vec::new();
        self.demand.clear();
        for waiter in std::mem::take(&mut self.waiters).into_iter().filter(|waiter| !waiter.reply.is_closed()) {
            let refusal = match self.choose(lines, &waiter.call) {
                Err(refusal) => refusal,
                Ok((uid, pools, 0)) => {
                    let line = lines.get_mut(&uid).expect("it was just chosen");
                    admitted.push((waiter, uid, pools.iter().map(|pool| line.pools.take(pool)).collect()));
                    continue;
                }
                Ok(_) if self.waiters.len() >= options.queue_length => Refusal::QueueFull(options.queue_length),
                Ok(_) if waiter.since.elapsed().as_secs() >= options.queue_timeout => {
                    Refusal::QueueTimeout(options.queue_timeout)
                }
                Ok((uid, pools, _)) => {
                    pools.into_iter().for_each(|pool| *self.demand.entry((uid.clone(), pool)).or_default() += 1);
                    self.waiters.push_back(waiter);
                    continue;
                }
            };
            let _ = waiter.reply.send(Reply::NotStarted(refusal));
        }
        admitted
    }

    /// The germline at which the call would wait least, its pools, and how many copies the emptiest of them lacks.
    fn choose(&self, lines: &BTreeMap<String, Line>, call: &Call) -> Result<(String, Vec<PoolName>, u32), Refusal> {
        let consider = |(uid, line): (&String, &Line)| {
            let pools = line.needs(call)?;
            let lacking = |pool: &PoolName| (self.demand(uid, pool) + 1).saturating_sub(line.pools.alive(pool));
            match pools.iter().filter(|pool| lacking(pool) > 0).find_map(|pool| line.pools.fault(pool)) {
                Some(fault) => Err(Refusal::Broken(fault.message.clone())),
                None => Ok((uid.clone(), pools.clone(), pools.iter().map(lacking).max().unwrap_or_default())),
            }
        };
        let rank = |choice: &Result<(_, _, u32), Refusal>| match choice {
            Ok((.., lacking)) => (0, *lacking),
            Err(refusal) => (1, u32::from(matches!(refusal, Refusal::NotServing))),
        };
        lines.iter().map(consider).min_by_key(rank).unwrap_or(Err(Refusal::NotServing))
    }
}
