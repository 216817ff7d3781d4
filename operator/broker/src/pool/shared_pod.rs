//! A pod that holds many copies (`isolation: Process`), and the frozen process from which they are forked.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use germline_egress::Egress;
use germline_flow::Rank;
use germline_protocol::copying::CopyMethod;
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::node::PodRef;

use crate::cloner::PodLease;
use crate::germline::checkpoint::Saved;
use crate::mcp::{SavedSession, ServerProcess};
use crate::pool::copy::Recipe;
use crate::scheduler::{CopySchedule, Scheduler};

pub struct Site {
    pub pod: PodRef,
    /// With another method than `Fork`, each copy has a lease of its own on the pod.
    pub stem: Option<Stem>,
}

/// Dropping it kills all its forks.
pub struct Stem {
    lease: PodLease,
    memory: SavedSession,
}

impl Site {
    pub async fn open(cloner: &Path, pod: PodRef, recipe: Recipe) -> Result<Self, Fault> {
        let Some(saved) = recipe.germline.saved.as_ref().filter(|_| recipe.method() == CopyMethod::Fork) else {
            return Ok(Self { pod, stem: None });
        };
        let stem = Stem::grow(recipe.attach(cloner, &pod).await?, saved, &recipe.turns, &recipe.rank()).await;
        Ok(Self { pod, stem: Some(stem.map_err(|error| Fault::new(Reason::ForkFailed, error))?) })
    }
}

impl Stem {
    /// Restores the germline and freezes it. A first fork, which gets only the public calls, shows that forks work and
    /// which pages they will need.
    pub async fn grow(lease: PodLease, saved: &Saved, turns: &Arc<Scheduler>, rank: &Rank) -> io::Result<Self> {
        let schedule = turns.seat(rank.clone(), lease.freezer().await?);
        let (process, egress) = saved.wake(&lease, &schedule).await?;
        drop(egress);
        schedule.during(lease.make_stem()).await?;
        schedule.leave();
        let stem = Self { lease, memory: process.saved_session() };
        let (lease, schedule, (mut first, egress)) = stem.fork(saved, turns, rank).await?;
        // Without public calls its network would hold every request.
        let _kept = Some(egress).filter(|_| !saved.spec.warm_up.is_empty());
        // This stands in for its call.
        schedule.during(saved.rehearse(&mut first, "forked")).await?;
        schedule.pause();
        lease.teach().await?;
        lease.stop(Duration::ZERO).await.map(|_| stem)
    }

    pub async fn fork(
        &self,
        saved: &Saved,
        turns: &Arc<Scheduler>,
        rank: &Rank,
    ) -> io::Result<(PodLease, CopySchedule, (ServerProcess, Egress))> {
        let (lease, stdio) = self.lease.fork().await?;
        let schedule = turns.seat(rank.clone(), lease.freezer().await?);
        let mut process = ServerProcess::new(stdio, &lease, saved.spec.http.as_ref(), self.memory.clone())?;
        let egress = saved.prepare(&lease, &schedule, &mut process, "forked", false).await?;
        Ok((lease, schedule, (process, egress)))
    }
}
