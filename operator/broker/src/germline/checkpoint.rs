//! Restores a germline's checkpoint, and prepares each restored or forked process for its call.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use germline_egress::{Egress, EgressCa, EgressConfig, EgressMode, TrafficMonitor};
use germline_flow::View;
use germline_protocol::cloner::Checkpoint;
use germline_protocol::node::{ProcessSpec, WarmUpCall};

use super::network;
use super::warm_up::{Rounds, WarmUp};
use crate::cloner::{PodLease, StdioFds};
use crate::mcp::{SavedSession, ServerProcess, TransportError};
use crate::scheduler::CopySchedule;

/// How long the server gets to close its connections, which a checkpoint or a fork cannot include.
pub(super) const CLOSE_CONNECTIONS: Duration = Duration::from_millis(300);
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
    pub warm_up: WarmUp,
    /// They show a trial fork which pages to pre-fault.
    pub calls_for_pages: Vec<WarmUpCall>,
}

/// A frozen process with no data, and a network from which nothing can leave yet.
pub struct FreshProcess {
    pub process: ServerProcess,
    pub egress: Egress,
    /// What it has tried to reach.
    pub(super) traffic: TrafficMonitor,
}

impl CheckpointedServer {
    pub async fn restore(
        &self,
        lease: &PodLease,
        schedule: &CopySchedule,
        warm_up: &WarmUp,
        rounds: Rounds,
    ) -> io::Result<FreshProcess> {
        let mut fresh = self.connect(lease, lease.restore(&self.checkpoint).await?, self.session.clone()).await?;
        let steps = async {
            lease.reseed().await?;
            let (stderr, process) = (fresh.process.stderr(), &mut fresh.process);
            let requests = async {
                if !warm_up.is_declared() {
                    process.list_tools().await?;
                }
                warm_up.run(process, rounds).await
            };
            answered("restored", requests, || stderr.suffix()).await
        };
        schedule.run_during(steps).await?;
        schedule.freeze_when_idle().await;
        Ok(fresh)
    }

    /// Gives a new process its MCP client and its network.
    pub(super) async fn connect(
        &self,
        lease: &PodLease,
        stdio: StdioFds,
        session: SavedSession,
    ) -> io::Result<FreshProcess> {
        let process = ServerProcess::new(stdio, lease, self.spec.http.as_ref(), session)?;
        let egress = network::create(lease, &self.ca, self.view.origins()).await?;
        let traffic = egress.begin(EgressConfig { view: self.view.clone(), mode: EgressMode::WarmUp });
        Ok(FreshProcess { process, egress, traffic })
    }
}

/// Waits for a new process's first requests. `made` is `restored` or `forked`.
pub(super) async fn answered<T>(
    made: &str,
    requests: impl Future<Output = Result<T, TransportError>>,
    stderr: impl FnOnce() -> String,
) -> io::Result<()> {
    let what = match tokio::time::timeout(WARM_UP_TIMEOUT, requests).await {
        // The real call will begin a new session.
        Ok(Ok(_) | Err(TransportError::SessionEnded)) => return Ok(()),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("did not answer within {WARM_UP_TIMEOUT:?}"),
    };
    Err(io::Error::other(format!("the {made} server {what}{}", stderr())))
}
