//! Starts a server with no data and no network, reads its catalog, and checkpoints it.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use germline_egress::Authority;
use germline_flow::Tool;
use germline_wire::cloner::{Attach, Checkpoint, Launch};
use germline_wire::node::{self, Fault, Method, Offer, Seed, ServerId, Stage};

use crate::lease::Lease;
use crate::mcp::{self, Era};
use crate::metrics::METRICS;
use crate::process::{self, Process};

/// How long a start may be silent before the status says so.
const SLOW: Duration = Duration::from_secs(5);
/// How long a restored process may take over its first answer.
const WAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a process that closed its pipes may take to exit by itself, so that its own exit code is reported.
pub const EXIT_GRACE: Duration = Duration::from_millis(500);

/// All that is needed to make copies.
pub struct Germline {
    pub server: ServerId,
    pub seed: Seed,
    pub catalog: Offer,
    pub tools: BTreeMap<String, Tool>,
    pub era: Era,
    pub authority: Arc<Authority>,
    start: Start,
    pub image_id: String,
    pub mount_points: Vec<String>,
    /// With the id of the last request that the process had answered.
    checkpoint: Option<(Checkpoint, u64)>,
    /// The checkpoint lasts as long as this does.
    _lease: Lease,
}

struct Start {
    launch: Launch,
    timeout: Duration,
}

pub enum Progress {
    Stage(Stage),
    Up(Arc<Germline>),
}

/// Tries until the germline is up, with growing pauses. It holds no data, so its pod can be used again.
pub async fn raise(cloner: PathBuf, server: ServerId, assigned: node::Germline, tell: impl Fn(Progress)) {
    for failures in 0.. {
        // Once there is a fault to show, a slow retry must not hide it.
        let slow = |note| _ = (failures == 0).then(|| tell(Progress::Stage(Stage::Slow(note))));
        match Germline::raise(&cloner, &server, &assigned, slow).await {
            Ok(germline) => {
                let (method, reason) = (germline.seed.method.name(), &germline.seed.method_reason);
                tracing::info!(%server, pod = assigned.pod.name, method, reason, "the germline is up");
                return tell(Progress::Up(Arc::new(germline)));
            }
            Err(fault) => {
                tracing::warn!(%server, pod = assigned.pod.name, reason = fault.reason, detail = fault.message, "the germline failed");
                tell(Progress::Stage(Stage::Failed(fault)));
                tokio::time::sleep(Duration::from_secs(10 << failures.min(5))).await;
            }
        }
    }
}

impl Germline {
    async fn raise(
        cloner: &std::path::Path,
        server: &ServerId,
        assigned: &node::Germline,
        slow: impl Fn(String),
    ) -> Result<Self, Fault> {
        let mount_points = assigned.process.mount_points.clone();
        let attach =
            Attach { pod_uid: assigned.pod.uid.clone(), mount_points: mount_points.clone(), files: Vec::new() };
        let attached = Lease::attach(cloner, attach).await;
        let (lease, image) = attached.map_err(|error| Fault::new("PodUnusable", error))?;
        let authority = Arc::new(Authority::generate());
        let launch = crate::launch::launch(&assigned.process, &image, authority.pem())
            .map_err(|error| Fault::new("CommandFailed", error))?;
        let start = Start { launch, timeout: assigned.process.startup_timeout };

        let (process, era, catalog) = start.run(&lease, slow).await?;
        if let stderr = process.stderr().text()
            && !stderr.is_empty()
        {
            tracing::info!(%server, stderr, "the germline wrote to stderr");
        }
        let checkpoint = checkpoint(server, &lease, process, era).await;
        let seed = Seed {
            id: format!("{:016x}", rand::random::<u64>()),
            method: if checkpoint.is_ok() { Method::Restore } else { Method::Restart },
            method_reason: match &checkpoint {
                Ok(_) => "the server was checkpointed, and a trial restore answered".into(),
                Err(error) => format!("the server cannot be checkpointed: {error}"),
            },
            checkpoint_digest: checkpoint.as_ref().ok().map(|(checkpoint, _)| checkpoint.digest.clone()),
            catalog_digest: catalog_digest(&catalog),
        };
        let tools = catalog.tools.iter().map(|tool| Tool::new(mcp::tool_name(tool), &tool["inputSchema"]));
        let tools = tools.map(|tool| (tool.name.clone(), tool)).collect();
        let (server, checkpoint) = (server.clone(), checkpoint.ok());
        Ok(Self {
            server,
            seed,
            catalog,
            tools,
            era,
            mount_points,
            authority,
            start,
            image_id: image.id,
            checkpoint,
            _lease: lease,
        })
    }

    /// Makes a data-free process like this one in another pod.
    pub async fn reproduce(&self, lease: &Lease, image_id: &str) -> Result<Process, Fault> {
        if image_id != self.image_id {
            return Err(Fault::new("PodUnusable", "a copy's pod does not run the germline's image"));
        }
        match &self.checkpoint {
            Some((checkpoint, last_id)) => {
                wake(lease, checkpoint, *last_id, self.era).await.map_err(|error| Fault::new("RestoreFailed", error))
            }
            None => Ok(self.start.run(lease, drop).await?.0),
        }
    }
}

impl Start {
    async fn run(&self, lease: &Lease, slow: impl Fn(String)) -> Result<(Process, Era, Offer), Fault> {
        let started = async { Process::new(lease.start(&self.launch).await?, 0) };
        let mut process = started.await.map_err(|error| Fault::new("CommandFailed", error))?;
        let stderr = process.stderr();
        let silence = async {
            tokio::time::sleep(SLOW.min(self.timeout)).await;
            slow(format!("the server has not answered on stdout yet{}", stderr.suffix()));
            tokio::time::sleep(self.timeout.saturating_sub(SLOW)).await;
        };
        let failure = tokio::select! {
            opened = mcp::open(&mut process) => match opened {
                Ok((era, catalog)) => return Ok((process, era, catalog)),
                Err(error) => Some(error),
            },
            () = silence => None,
        };

        let closed = matches!(failure, Some(mcp::Error::Process(process::Error::Closed)));
        let exit = lease.stop(if closed { EXIT_GRACE } else { Duration::ZERO }).await;
        let (reason, what) = match (failure, exit) {
            (Some(_), Ok(exit)) if closed => ("ServerExited", format!("{exit} before it had listed its tools")),
            (Some(error), _) => ("ProtocolError", error.to_string()),
            (None, _) => {
                let advice = "it must speak MCP on stdin and stdout, and start with no network";
                ("StartupTimeout", format!("did not answer within {:?} (spec.startup.timeout); {advice}", self.timeout))
            }
        };
        Err(Fault::new(reason, format!("the server {what}{}", process.last_words().await.suffix())))
    }
}

/// Checkpoints the process, and proves the checkpoint with a trial restore. Either way the process is gone.
async fn checkpoint(server: &ServerId, lease: &Lease, process: Process, era: Era) -> io::Result<(Checkpoint, u64)> {
    let began = Instant::now();
    let checkpoint = lease.checkpoint().await?;
    METRICS.phase(server, "checkpoint", began);
    let trial = wake(lease, &checkpoint, process.last_id, era).await;
    let _ = lease.stop(Duration::ZERO).await;
    trial.map(|_| (checkpoint, process.last_id))
}

async fn wake(lease: &Lease, checkpoint: &Checkpoint, last_id: u64, era: Era) -> io::Result<Process> {
    let mut process = Process::new(lease.restore(checkpoint).await?, last_id)?;
    let what = match tokio::time::timeout(WAKE_TIMEOUT, era.exercise(&mut process)).await {
        Ok(Ok(())) => return Ok(process),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "did not answer".into(),
    };
    Err(io::Error::other(format!("the restored server {what}{}", process.stderr().suffix())))
}

/// The same for the same tools and instructions, whatever their order or that of their keys.
fn catalog_digest(catalog: &Offer) -> String {
    let mut tools = catalog.tools.clone();
    tools.sort_by(|a, b| mcp::tool_name(a).cmp(mcp::tool_name(b)));
    tools.iter_mut().for_each(serde_json::Value::sort_all_objects);
    format!("sha256:{}", germline_wire::digest(&(tools, &catalog.instructions)))
}
