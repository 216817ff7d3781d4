//! Starts a server with no data, reads its catalog, and checkpoints it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use germline_egress::{Authority, Watch};
use germline_flow::{Host, Policy, Sink};
use germline_wire::catalog::Offer;
use germline_wire::cloner::{Attach, Checkpoint, Launch};
use germline_wire::node::{self, Fault, Method, NO_CHECKPOINT, Reach, Seed, ServerId, Stage};
use tokio::sync::watch;

use crate::catalog::Catalog;
use crate::lease::Lease;
use crate::metrics::METRICS;
use crate::process::{Memory, Process};
use crate::start::{self, Start, unusable};
use crate::{launch, materials, mcp};

/// How long a restored process may take over its first answer.
const WAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a process gets to close its ends of connections, which a checkpoint cannot hold.
const SETTLE: Duration = Duration::from_millis(300);

/// All that is needed to make copies.
pub struct Germline {
    pub server: ServerId,
    pub seed: Seed,
    /// If the server needs its sink to start, the first copy supplies it.
    pub catalog: OnceLock<Catalog>,
    pub authority: Arc<Authority>,
    pub spec: node::Process,
    pub image_id: String,
    /// How a copy starts afresh.
    pub launch: Launch,
    /// What a germline that could not start without its sink said, as the end of a message.
    pub remark: String,
    /// Present if the checkpoint can be restored.
    restorable: Option<(Checkpoint, Memory)>,
    /// The checkpoint lasts as long as this does.
    _lease: Lease,
}

pub enum Progress {
    Stage(Stage),
    Up(Arc<Germline>),
}

/// Tries until the germline is up, with growing pauses. It holds no data, so its pod can be used again.
pub async fn raise(
    cloner: PathBuf,
    server: ServerId,
    assigned: node::Germline,
    reach: watch::Receiver<Reach>,
    tell: impl Fn(Progress),
) {
    for failures in 0.. {
        // Once there is a fault to show, a slow retry must not hide it.
        let slow = |note| _ = (failures == 0).then(|| tell(Progress::Stage(Stage::Slow(note))));
        match Germline::raise(&cloner, &server, &assigned, reach.clone(), slow).await {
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
        cloner: &Path,
        server: &ServerId,
        assigned: &node::Germline,
        reach: watch::Receiver<Reach>,
        slow: impl Fn(String),
    ) -> Result<Self, Fault> {
        let (spec, policy, (files, volumes)) = (&assigned.process, &assigned.policy, Default::default());
        let attach =
            Attach { pod_uid: assigned.pod.uid.clone(), layout: spec.layout.clone(), germline: true, files, volumes };
        let (lease, image) = Lease::attach(cloner, attach).await.map_err(unusable)?;
        let authority = Arc::new(Authority::generate());
        let launch = launch::launch(spec, &image, trust(&authority, policy))
            .map_err(|error| Fault::new("CommandFailed", error))?;

        // With no endpoints, this only notes what the server tries to reach.
        let startup = policy.startup.clone().unwrap_or_default();
        let egress =
            start::network(&lease, &authority, startup.endpoints.iter().map(|endpoint| &endpoint.origin)).await?;
        let watch = start::connect(&egress, &lease, &startup, materials::read(&lease, Some(&startup)).await?.0, reach);
        let mut start = Start::new(&lease, spec, &launch, Some(watch.clone())).await?;
        let offer = match spec.needs_sink {
            true if policy.startup.is_none() => Ok(None),
            true => download(&mut start, policy, &watch, slow).await.map(|()| None),
            false => start.greet(&policy.input, slow).await.map(Some),
        };
        let offer: Option<Offer> = match offer {
            Ok(offer) => offer,
            Err(failure) => return Err(start.explain(failure, false).await),
        };
        drop(egress);
        let stderr = start.process.stderr().text();
        if !stderr.is_empty() {
            tracing::info!(%server, stderr, "the germline wrote to stderr");
        }
        if policy.startup.is_some() || spec.http.is_some() {
            tokio::time::sleep(SETTLE).await;
        }

        let (began, memory) = (Instant::now(), start.process.memory());
        let method = if spec.needs_sink { Some(Method::Restart) } else { spec.method };
        let checkpoint = lease.checkpoint(method).await.map_err(|error| Fault::new("CheckpointFailed", error))?;
        let mut digest = checkpoint.digest.clone();
        if digest.is_ok() {
            METRICS.phase(server, "checkpoint", began);
            digest = wake(&lease, spec, &checkpoint, &memory).await.map_err(|error| error.to_string()).and(digest);
            let _ = lease.stop(Duration::ZERO).await;
        }
        let plain = policy.sinks.iter().find(|sink| sink.plain().next().is_some());
        let (method, method_reason) = match (&digest, method, plain) {
            (Err(why), Some(Method::Restore), _) => {
                return Err(Fault::new("CheckpointFailed", format!("{NO_CHECKPOINT}: {why}")));
            }
            _ if spec.needs_sink => (Method::Restart, "the server needs its sink to start (spec.startup.sink)".into()),
            (_, Some(Method::Restart), _) => (Method::Restart, "spec.copyMethod asks for it".into()),
            (Err(why), ..) => (Method::Restart, format!("{NO_CHECKPOINT}: {why}")),
            (_, _, Some(sink)) => {
                (Method::Restart, format!("the copies of the sink {} start with a Plain credential", sink.name))
            }
            _ => (Method::Restore, "the server was checkpointed, and a trial restore answered".into()),
        };
        let (id, checkpoint_digest) = (format!("{:016x}", rand::random::<u64>()), digest.ok());
        Ok(Self {
            server: server.clone(),
            catalog: offer.map_or_else(OnceLock::new, |offer| Catalog::new(offer).into()),
            authority,
            spec: spec.clone(),
            image_id: image.id,
            launch: launch::for_copies(launch, checkpoint.id, policy.startup.is_some()),
            remark: if spec.needs_sink && !stderr.is_empty() {
                format!("; without its sink it wrote:\n{stderr}")
            } else {
                String::new()
            },
            restorable: checkpoint_digest.is_some().then_some((checkpoint, memory)),
            seed: Seed { id, method, method_reason, checkpoint_digest, catalog_digest: None },
            _lease: lease,
        })
    }

    /// The catalog of a germline that serves.
    pub fn catalog(&self) -> &Catalog {
        self.catalog.get().expect("only a germline with a catalog serves")
    }

    pub fn method(&self, sink: Option<&Sink>) -> Method {
        let is_plain = sink.is_some_and(|sink| sink.plain().next().is_some());
        if self.restorable.is_some() && !is_plain { Method::Restore } else { Method::Restart }
    }

    /// Makes a data-free process like the germline in another pod, if [`Self::method`] is `Restore`.
    pub async fn restore(&self, lease: &Lease) -> Result<Process, Fault> {
        let (checkpoint, memory) = self.restorable.as_ref().expect("the method is Restore");
        wake(lease, &self.spec, checkpoint, memory).await.map_err(|error| Fault::new("RestoreFailed", error))
    }
}

/// The CAs that the server trusts. TLS over plain TCP ends at the sink, so it needs the public ones.
fn trust(authority: &Authority, policy: &Policy) -> String {
    let public = if policy.sinks.iter().any(Sink::has_tcp) { &germline_wire::web::PUBLIC_CAS[..] } else { &[] };
    public.iter().fold(authority.pem(), |pem, certificate| {
        let lines: Vec<_> = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
        format!("{pem}-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
    })
}

/// Runs a server that needs its sink for as long as it gets on without, which is long enough to fetch its packages.
async fn download(
    start: &mut Start<'_>,
    policy: &Policy,
    watch: &Watch,
    slow: impl Fn(String),
) -> Result<(), start::Failure> {
    let is_sinks = |host: &str| {
        let mut hosts = policy.sinks.iter().flat_map(|sink| &sink.endpoints).map(|endpoint| &endpoint.origin.host);
        Host::parse(host).is_ok_and(|host| hosts.any(|own| own.covers(&host)))
    };
    let asks_for_its_sink = async {
        while !watch.record().denied.iter().any(|denied| is_sinks(&denied.host)) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let greeted = tokio::select! {
        greeted = start.greet(&policy.input, slow) => greeted.map(drop),
        () = asks_for_its_sink => Ok(()),
    };
    let record = watch.record();
    let has_fetched =
        record.replies > 0 && !record.lost_a_reply && record.denied.iter().all(|denied| is_sinks(&denied.host));
    greeted.or_else(|failure| if has_fetched && failure.is_some() { Ok(()) } else { Err(failure) })
}

async fn wake(lease: &Lease, spec: &node::Process, checkpoint: &Checkpoint, memory: &Memory) -> io::Result<Process> {
    let mut process = Process::new(lease.restore(checkpoint).await?, lease, spec.http.as_ref(), memory.clone())?;
    let what = match tokio::time::timeout(WAKE_TIMEOUT, mcp::exercise(&mut process)).await {
        Ok(Ok(())) => return Ok(process),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "did not answer".into(),
    };
    Err(io::Error::other(format!("the restored server {what}{}", process.stderr().suffix())))
}
