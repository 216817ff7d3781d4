//! A germline's checkpoint, the restoring of it, and the public calls that make a process like it ready.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use germline_egress::{Egress, EgressCa, EgressConfig, EgressMode};
use germline_flow::View;
use germline_protocol::cloner::Checkpoint;
use germline_protocol::node;

use crate::cloner::PodLease;
use crate::germline::startup as start;
use crate::mcp::{SavedSession, ServerProcess};
use crate::scheduler::CopySchedule;

/// How long a restored or forked process may take over its first answers.
const WAKE_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Saved {
    pub checkpoint: Checkpoint,
    pub memory: SavedSession,
    pub spec: node::ProcessSpec,
    pub authority: Arc<EgressCa>,
    /// The view of the public calls.
    pub public: View,
}

impl Saved {
    /// Makes a data-free process like the germline, with a network from which nothing leaves yet. It is frozen.
    pub async fn wake(&self, lease: &PodLease, schedule: &CopySchedule) -> io::Result<(ServerProcess, Egress)> {
        let stdio = lease.restore(&self.checkpoint).await?;
        let mut process = ServerProcess::new(stdio, lease, self.spec.http.as_ref(), self.memory.clone())?;
        let egress = self.prepare(lease, schedule, &mut process, "restored", true).await?;
        Ok((process, egress))
    }

    /// Gives a new process its network, and makes the public calls in it. A first call is slow even with all its pages
    /// in memory: the runtime compiles, seeds its generators and opens files. If there are none, it lists the
    /// tools of a process that `must_answer`.
    pub async fn prepare(
        &self,
        lease: &PodLease,
        schedule: &CopySchedule,
        process: &mut ServerProcess,
        made: &str,
        must_answer: bool,
    ) -> io::Result<Egress> {
        let has_calls = !self.spec.warm_up.is_empty();
        let steps = async {
            lease.renew().await?;
            // Without public calls its network would hold every request.
            if must_answer && !has_calls {
                self.rehearse(process, made).await?;
            }
            let egress = start::network(lease, &self.authority, self.public.origins()).await?;
            if has_calls {
                egress.begin(EgressConfig { view: self.public.clone(), mode: EgressMode::WarmUp });
                self.rehearse(process, made).await?;
            }
            Ok::<_, io::Error>(egress)
        };
        let egress = schedule.during(steps).await?;
        schedule.make_ready().await;
        Ok(egress)
    }

    /// Shows that a process which was made in this way works, and brings the pages of a call into its memory.
    pub async fn rehearse(&self, process: &mut ServerProcess, made: &str) -> io::Result<()> {
        let what = match tokio::time::timeout(WAKE_TIMEOUT, process.warm_up(&self.spec.warm_up)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("did not answer within {WAKE_TIMEOUT:?}"),
        };
        Err(io::Error::other(format!("the {made} server {what}{}", process.stderr().suffix())))
    }
}
