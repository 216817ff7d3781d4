//! Makes copies with the method `Fork`. Their parent is the *zygote*: a restored process that never runs the server's code
//! again.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use germline_egress::Egress;
use germline_flow::Rank;

use super::checkpoint::{CheckpointedServer, MadeBy};
use crate::cloner::PodLease;
use crate::mcp::{SavedSession, ServerProcess};
use crate::scheduler::{CopySchedule, Scheduler};

/// Dropping it kills all its forks.
pub struct ZygoteLease {
    lease: PodLease,
    /// The state of the MCP session when the process was stopped.
    session: SavedSession,
}

impl ZygoteLease {
    /// Restores the checkpoint and stops the process. It then makes one trial fork, which gets only the warm-up calls.
    /// The trial shows that forks work, and which memory pages they will need.
    pub async fn new(
        lease: PodLease,
        checkpoint: &CheckpointedServer,
        scheduler: &Arc<Scheduler>,
        rank: &Rank,
    ) -> io::Result<Self> {
        let schedule = CopySchedule::new(scheduler, rank.clone(), lease.freezer().await?);
        let (process, egress) = checkpoint.restore(&lease, &schedule).await?;
        drop(egress);
        schedule.run_during(lease.make_zygote()).await?;
        schedule.thaw_for_good();
        let zygote = Self { lease, session: process.saved_session() };

        let (lease, schedule, (mut trial, egress)) = zygote.fork(checkpoint, scheduler, rank).await?;
        // With no warm-up calls the proxy has not begun, and would leave the trial's requests waiting.
        let _egress = Some(egress).filter(|_| !checkpoint.spec.warm_up.is_empty());
        // A second warm-up touches the pages that a real call would.
        schedule.run_during(checkpoint.warm_up(&mut trial, MadeBy::Fork)).await?;
        schedule.freeze();
        lease.record_used_pages().await?;
        lease.stop(Duration::ZERO).await.map(|_| zygote)
    }

    /// Returns a frozen process with no data, and a network from which nothing can leave yet.
    pub async fn fork(
        &self,
        checkpoint: &CheckpointedServer,
        scheduler: &Arc<Scheduler>,
        rank: &Rank,
    ) -> io::Result<(PodLease, CopySchedule, (ServerProcess, Egress))> {
        let (lease, stdio) = self.lease.fork().await?;
        let schedule = CopySchedule::new(scheduler, rank.clone(), lease.freezer().await?);
        let mut process = ServerProcess::new(stdio, &lease, checkpoint.spec.http.as_ref(), self.session.clone())?;
        let egress = checkpoint.prepare(&lease, &schedule, &mut process, MadeBy::Fork).await?;
        Ok((lease, schedule, (process, egress)))
    }
}
