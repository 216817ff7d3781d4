//! Waits for a GermlineTool that a command has just created or changed.

use std::time::{Duration, Instant};

use anyhow::Result;
use germline_api::{GermlineTool, GermlineToolStatus, READY, STALLED};
use kube::{Api, ResourceExt};

/// How long the server's pods may take to be scheduled and to pull their image.
const POD_TIMEOUT: Duration = Duration::from_secs(300);
pub const POLL: Duration = Duration::from_millis(250);

/// Returns the status once the server is ready or stalled, or the time is up.
pub async fn wait(api: &Api<GermlineTool>, mut server: GermlineTool) -> Result<GermlineToolStatus> {
    let deadline = Instant::now() + POD_TIMEOUT + server.spec.process("").startup_timeout;
    loop {
        let status = server.status.take().filter(|status| status.observed_generation == server.metadata.generation);
        let status = status.unwrap_or_default();
        if status.holds(READY) || status.holds(STALLED) || Instant::now() > deadline {
            return Ok(status);
        }
        tokio::time::sleep(POLL).await;
        server = api.get(&server.name_any()).await?;
    }
}

/// Why a server is not ready.
pub fn why(status: &GermlineToolStatus) -> String {
    let why = status.condition(READY).map(|ready| format!("{}: {}", ready.reason, ready.message));
    why.unwrap_or("the controller did not answer".into())
}
