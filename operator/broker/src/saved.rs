//! A germline's checkpoint, and the restoring of it.

use std::io;
use std::time::Duration;

use germline_wire::cloner::Checkpoint;
use germline_wire::node;

use crate::lease::Lease;
use crate::mcp;
use crate::process::{Memory, Process};

/// How long a restored or forked process may take over its first answers.
const WAKE_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Saved {
    pub checkpoint: Checkpoint,
    pub memory: Memory,
    pub spec: node::Process,
}

impl Saved {
    /// Makes a data-free process like the germline. It has no network yet.
    pub async fn wake(&self, lease: &Lease) -> io::Result<Process> {
        let stdio = lease.restore(&self.checkpoint).await?;
        let mut process = Process::new(stdio, lease, self.spec.http.as_ref(), self.memory.clone())?;
        rehearse(&mut process, &self.spec, "restored").await.map(|()| process)
    }
}

/// Shows that a process which was made in this way works, and brings the pages of a call into its memory.
pub async fn rehearse(process: &mut Process, spec: &node::Process, made: &str) -> io::Result<()> {
    let what = match tokio::time::timeout(WAKE_TIMEOUT, mcp::exercise(process, &spec.warm_up)).await {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("did not answer within {WAKE_TIMEOUT:?}"),
    };
    Err(io::Error::other(format!("the {made} server {what}{}", process.stderr().suffix())))
}
