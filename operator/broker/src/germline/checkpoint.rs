//! Restores a germline's checkpoint, and warms up each restored or forked process before it gets a call.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use germline_egress::{Egress, EgressCa, EgressConfig, EgressMode};
use germline_flow::View;
use germline_protocol::cloner::Checkpoint;
use germline_protocol::node::ProcessSpec;

use super::network;
use crate::cloner::PodLease;
use crate::mcp::{SavedSession, ServerProcess};
use crate::scheduler::CopySchedule;

/// How long a restored or forked process may take to answer its warm-up calls.
const WARM_UP_TIMEOUT: Duration = Duration::from_secs(20);

pub struct CheckpointedServer {
    pub checkpoint: Checkpoint,
    /// The state of the MCP session when the checkpoint was taken.
    pub session: SavedSession,
    pub spec: ProcessSpec,
    pub ca: Arc<EgressCa>,
    /// The view for warm-up calls, which has no data.
    pub view: View,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum MadeBy {
    Restore,
    Fork,
}

impl CheckpointedServer {
    /// Returns a frozen process with no data, and a network from which nothing can leave yet.
    pub async fn restore(&self, lease: &PodLease, schedule: &CopySchedule) -> io::Result<(ServerProcess, Egress)> {
        let stdio = lease.restore(&self.checkpoint).await?;
        let mut process = ServerProcess::new(stdio, lease, self.spec.http.as_ref(), self.session.clone())?;
        let egress = self.prepare(lease, schedule, &mut process, MadeBy::Restore).await?;
        Ok((process, egress))
    }

    /// Reseeds a new process, creates its network, warms it up, and freezes it.
    ///
    /// A process's first call is slow even when all its pages are in memory, because the runtime compiles code, seeds
    /// generators and opens files. The warm-up calls take that cost. If the spec has none, a restored process lists its
    /// tools to show that it works.
    pub(super) async fn prepare(
        &self,
        lease: &PodLease,
        schedule: &CopySchedule,
        process: &mut ServerProcess,
        made_by: MadeBy,
    ) -> io::Result<Egress> {
        let has_warm_up_calls = !self.spec.warm_up.is_empty();
        let steps = async {
            lease.reseed().await?;
            // This comes before the network exists, because a proxy that has not begun leaves requests waiting.
            if made_by == MadeBy::Restore && !has_warm_up_calls {
                self.warm_up(process, made_by).await?;
            }
            let egress = network::create(lease, &self.ca, self.view.origins()).await?;
            if has_warm_up_calls {
                egress.begin(EgressConfig { view: self.view.clone(), mode: EgressMode::WarmUp });
                self.warm_up(process, made_by).await?;
            }
            Ok::<_, io::Error>(egress)
        };
        let egress = schedule.run_during(steps).await?;
        schedule.freeze_when_idle().await;
        Ok(egress)
    }

    /// Makes the warm-up calls once, or lists the tools if there are none.
    pub(super) async fn warm_up(&self, process: &mut ServerProcess, made_by: MadeBy) -> io::Result<()> {
        let what = match tokio::time::timeout(WARM_UP_TIMEOUT, process.warm_up(&self.spec.warm_up)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("did not answer within {WARM_UP_TIMEOUT:?}"),
        };
        let made = if made_by == MadeBy::Fork { "forked" } else { "restored" };
        Err(io::Error::other(format!("the {made} server {what}{}", process.stderr().suffix())))
    }
}
