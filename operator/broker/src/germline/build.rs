//! Starts a server with no data, reads its catalog, and checkpoints it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::time::Instant;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use germline_egress::{EgressCa, EgressConfig, EgressMode, TrafficMonitor};
use germline_flow::{Host, Policy, Rank, Sink, View};
use germline_protocol::catalog::Catalog;
use germline_protocol::cloner::{Attach, Launch};
use germline_protocol::copying::CopyMethod;
use germline_protocol::copying::{Isolation, MethodReason};
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::node::{self, GermlinePhase, NetworkAccess, ReadyGermline, ServerId};
use tokio::sync::{OnceCell, watch};

use crate::cloner::PodLease;
use crate::germline::catalog::IndexedCatalog;
use crate::germline::checkpoint::Saved;
use crate::germline::launch;
use crate::germline::secrets as materials;
use crate::germline::startup::{self as start, Start, unusable};
use crate::metrics::METRICS;
use crate::pool::shared_pod::Stem;
use crate::pool::shutdown::Exits;
use crate::scheduler::Scheduler;

/// How long a process gets to close its ends of connections, which a checkpoint cannot hold.
const SETTLE: Duration = Duration::from_millis(300);

/// All that is needed to make copies.
pub struct Germline {
    pub server: ServerId,
    pub seed: ReadyGermline,
    /// If the server needs its sink to start, the first copy supplies it.
    pub catalog: OnceLock<IndexedCatalog>,
    pub authority: Arc<EgressCa>,
    pub spec: node::ProcessSpec,
    pub image_id: String,
    /// How a copy starts afresh.
    pub launch: Launch,
    /// What a germline that could not start without its sink said, as the end of a message.
    pub remark: String,
    /// Present if the checkpoint can be restored.
    pub saved: Option<Saved>,
    /// Known once a copy has been made for a sink with a writable volume.
    pub exits: OnceCell<Exits>,
    /// How the copies of sinks with no `Plain` credential are made.
    method: CopyMethod,
    /// The checkpoint lasts as long as this does.
    _lease: PodLease,
}

pub enum Progress {
    Stage(GermlinePhase),
    Up(Arc<Germline>),
}

/// Tries until the germline is up, with growing pauses. It holds no data, so its pod can be used again.
pub async fn raise(
    cloner: PathBuf,
    server: ServerId,
    assigned: node::GermlineAssignment,
    reach: watch::Receiver<NetworkAccess>,
    tell: impl Fn(Progress),
) {
    for failures in 0.. {
        // Once there is a fault to show, a slow retry must not hide it.
        let slow = |note| _ = (failures == 0).then(|| tell(Progress::Stage(GermlinePhase::Slow(note))));
        match Germline::raise(&cloner, &server, &assigned, reach.clone(), slow).await {
            Ok(germline) => {
                let (method, reason) = (germline.seed.method.to_string(), &germline.seed.method_reason);
                tracing::info!(%server, pod = assigned.pod.name, method, %reason, "the germline is up");
                return tell(Progress::Up(Arc::new(germline)));
            }
            Err(fault) => {
                tracing::warn!(%server, pod = assigned.pod.name, reason = %fault.reason, detail = fault.message, "the germline failed");
                tell(Progress::Stage(GermlinePhase::Failed(fault)));
                tokio::time::sleep(Duration::from_secs(10 << failures.min(5))).await;
            }
        }
    }
}

impl Germline {
    async fn raise(
        cloner: &Path,
        server: &ServerId,
        assigned: &node::GermlineAssignment,
        reach: watch::Receiver<NetworkAccess>,
        slow: impl Fn(String),
    ) -> Result<Self, Fault> {
        let (spec, policy, (files, volumes)) = (&assigned.process, &assigned.policy, Default::default());
        let attach = Attach {
            pod_uid: assigned.pod.uid.clone(),
            layout: spec.layout.clone(),
            germline: true,
            shares: None,
            files,
            volumes,
        };
        let (lease, image) = PodLease::attach(cloner, attach.clone()).await.map_err(unusable)?;
        let authority = Arc::new(EgressCa::generate());
        let launch = launch::launch(spec, &image, trust(&authority, policy))
            .map_err(|error| Fault::new(Reason::CommandFailed, error))?;

        // With no endpoints, this only notes what the server tries to reach.
        let startup = policy.startup.clone().unwrap_or_default();
        let origins = startup.endpoints.iter().map(|endpoint| &endpoint.origin);
        let mut egress = start::network(&lease, &authority, origins).await.map_err(unusable)?;
        let watch = start::connect(&egress, &lease, &startup, materials::read(&lease, Some(&startup)).await?.0, reach);
        let mut start = Start::new(&lease, spec, &launch, Some(watch.clone())).await?;
        let offer = match spec.needs_sink {
            true if policy.startup.is_none() => Ok(None),
            true => download(&mut start, policy, &watch, slow).await.map(|()| None),
            false => start.greet(&policy.input, slow).await.map(Some),
        };
        let offer: Option<Catalog> = match offer {
            Ok(offer) => offer,
            Err(failure) => return Err(start.explain(failure, false).await),
        };
        let public = View::public(policy);
        if let Some(offer) =
            offer.as_ref().filter(|_| !spec.warm_up.is_empty() && spec.method != Some(CopyMethod::Restart))
        {
            egress.begin(EgressConfig { view: public.clone(), mode: EgressMode::WarmUp });
            start::widen(&mut egress, &lease, public.origins()).await.map_err(unusable)?;
            start.warm_up(offer).await?;
        }
        drop(egress);
        let stderr = start.process.stderr().text();
        if !stderr.is_empty() {
            tracing::info!(%server, stderr, "the germline wrote to stderr");
        }
        if policy.startup.is_some() || spec.http.is_some() || !spec.warm_up.is_empty() {
            tokio::time::sleep(SETTLE).await;
        }

        let (began, memory) = (Instant::now(), start.process.saved_session());
        let method = if spec.needs_sink { Some(CopyMethod::Restart) } else { spec.method };
        let checkpoint = lease.checkpoint(method).await.map_err(|error| Fault::new(Reason::CheckpointFailed, error))?;
        let saved = Saved { checkpoint, memory, spec: spec.clone(), authority: authority.clone(), public };
        // No trial process ever has a call, so it waits for no copy.
        let (turns, rank) = (Arc::<Scheduler>::default(), Rank::default());
        let mut digest = saved.checkpoint.digest.clone();
        if digest.is_ok() {
            METRICS.phase(server, "checkpoint", began);
            let schedule = turns.seat(rank.clone(), lease.freezer().await.map_err(unusable)?);
            digest = saved.wake(&lease, &schedule).await.map_err(|error| error.to_string()).and(digest);
            let _ = lease.stop(Duration::ZERO).await;
        }
        let mut forked = None;
        if digest.is_ok() && spec.isolation == Isolation::Process && method != Some(CopyMethod::Restore) {
            let (lease, _) = PodLease::attach(cloner, Attach { shares: Some(1), ..attach }).await.map_err(unusable)?;
            forked = Some(Stem::grow(lease, &saved, &turns, &rank).await.map(drop).map_err(|error| error.to_string()));
        }
        let (method, reason) = choose(spec, digest.as_ref().err(), forked)?;
        let (shown, method_reason) = match policy.sinks.iter().find(|sink| sink.plain().next().is_some()) {
            Some(sink) if method != CopyMethod::Restart => {
                (CopyMethod::Restart, MethodReason::PlainCredential { sink: sink.name.clone() })
            }
            _ => (method, reason),
        };
        let (id, checkpoint_digest) = (format!("{:016x}", rand::random::<u64>()), digest.ok());
        Ok(Self {
            server: server.clone(),
            catalog: offer.map_or_else(OnceLock::new, |offer| IndexedCatalog::new(offer).into()),
            authority,
            spec: spec.clone(),
            image_id: image.id,
            launch: launch::for_copies(launch, saved.checkpoint.id, policy.startup.is_some()),
            remark: if spec.needs_sink && !stderr.is_empty() {
                format!("; without its sink it wrote:\n{stderr}")
            } else {
                String::new()
            },
            saved: checkpoint_digest.is_some().then_some(saved),
            method,
            exits: OnceCell::new(),
            seed: ReadyGermline { id, method: shown, method_reason, checkpoint_digest, catalog_digest: None },
            _lease: lease,
        })
    }

    /// The catalog of a germline that serves.
    pub fn catalog(&self) -> &IndexedCatalog {
        self.catalog.get().expect("only a germline with a catalog serves")
    }

    pub fn method(&self, sink: Option<&Sink>) -> CopyMethod {
        let is_plain = sink.is_some_and(|sink| sink.plain().next().is_some());
        if is_plain { CopyMethod::Restart } else { self.method }
    }
}

/// The fastest method that the spec allows and that has worked, with the reason. `forked` is the outcome of the trial.
fn choose(
    spec: &node::ProcessSpec,
    unsaved: Option<&String>,
    forked: Option<Result<(), String>>,
) -> Result<(CopyMethod, MethodReason), Fault> {
    // With `Auto`, a failed trial selects the next method. A method that the spec forces has no fallback.
    let fall_back = |method, fault, reason: MethodReason| match spec.method {
        Some(_) => Err(Fault::new(fault, reason)),
        None => Ok((method, reason)),
    };
    match (unsaved.cloned(), forked) {
        _ if spec.needs_sink => Ok((CopyMethod::Restart, MethodReason::NeedsSink)),
        _ if spec.method == Some(CopyMethod::Restart) => Ok((CopyMethod::Restart, MethodReason::Requested)),
        (Some(cause), _) => {
            fall_back(CopyMethod::Restart, Reason::CheckpointFailed, MethodReason::CheckpointFailed { cause })
        }
        (None, Some(Err(cause))) => {
            fall_back(CopyMethod::Restore, Reason::ForkFailed, MethodReason::ForkFailed { cause })
        }
        (None, Some(Ok(()))) => Ok((CopyMethod::Fork, MethodReason::ForkWorks)),
        (None, None) => Ok((CopyMethod::Restore, MethodReason::RestoreWorks)),
    }
}

/// The CAs that the server trusts. TLS over plain TCP ends at the sink, so it needs the public ones.
fn trust(authority: &EgressCa, policy: &Policy) -> String {
    let public = if policy.sinks.iter().any(Sink::has_tcp) { &germline_net::web::PUBLIC_CAS[..] } else { &[] };
    public.iter().fold(authority.pem(), |pem, certificate| {
        let lines: Vec<_> = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
        format!("{pem}-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
    })
}

/// Runs a server that needs its sink for as long as it gets on without, which is long enough to fetch its packages.
async fn download(
    start: &mut Start<'_>,
    policy: &Policy,
    watch: &TrafficMonitor,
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
