//! A germline's checkpoint, the restoring of it, and the public calls that make a process like it ready.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use germline_egress::{Authority, Config, Egress, World};
use germline_flow::View;
use germline_wire::cloner::Checkpoint;
use germline_wire::node;

use crate::lease::Lease;
use crate::process::{Memory, Process};
use crate::{mcp, start};

/// How long a restored or forked process may take over its first answers.
const WAKE_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Saved {
    pub checkpoint: Checkpoint,
    pub memory: Memory,
    pub spec: node::Process,
    pub authority: Arc<Authority>,
    /// The view of the public calls.
    pub public: View,
}

impl Saved {
    /// Makes a data-free process like the germline, with a network from which nothing leaves yet.
    pub async fn wake(&self, lease: &Lease) -> io::Result<(Process, Egress)> {
        let stdio = lease.restore(&self.checkpoint).await?;
        let mut process = Process::new(stdio, lease, self.spec.http.as_ref(), self.memory.clone())?;
        if self.spec.warm_up.is_empty() {
            self.rehearse(&mut process, "restored").await?;
        }
        let egress = self.prepare(lease, &mut process, "restored").await?;
        Ok((process, egress))
    }

    /// Gives a new process its network, and makes the public calls in it. A first call is slow even with all its pages
    /// in memory: the runtime compiles, seeds its generators and opens files.
    pub async fn prepare(&self, lease: &Lease, process: &mut Process, made: &str) -> io::Result<Egress> {
        let egress = start::network(lease, &self.authority, self.public.origins()).await?;
        if !self.spec.warm_up.is_empty() {
            egress.begin(Config { view: self.public.clone(), world: World::Closed });
            self.rehearse(process, made).await?;
        }
        Ok(egress)
    }

    /// Shows that a process which was made in this way works, and brings the pages of a call into its memory.
    pub async fn rehearse(&self, process: &mut Process, made: &str) -> io::Result<()> {
        let what = match tokio::time::timeout(WAKE_TIMEOUT, mcp::exercise(process, &self.spec.warm_up)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("did not answer within {WAKE_TIMEOUT:?}"),
        };
        Err(io::Error::other(format!("the {made} server {what}{}", process.stderr().suffix())))
    }
}
