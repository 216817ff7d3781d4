//! The steps from an empty pod to a [`Germline`].

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use germline_egress::{EgressCa, EgressConfig, EgressMode};
use germline_flow::View;
use germline_protocol::catalog::Catalog;
use germline_protocol::cloner::{Attach, Launch};
use germline_protocol::copying::{CopyMethod, Isolation};
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::node::{GermlineAssignment, GermlinePhase, NetworkAccess, ReadyGermline, ServerId};
use tokio::sync::{OnceCell, watch};
use tokio::time::Instant;

use super::catalog::IndexedCatalog;
use super::checkpoint::{CLOSE_CONNECTIONS, CheckpointedServer};
use super::startup::StartingServer;
use super::template::Germline;
use super::trials::CheckpointTrials;
use super::warm_up::{WarmUp, search};
use super::{launch, method, network, secrets};
use crate::cloner::{ClonerClient, PodLease, pod_fault};
use crate::mcp::ServerProcess;
use crate::metrics::METRICS;

pub enum BuildProgress {
    Phase(GermlinePhase),
    Done(Arc<Germline>),
}

/// Tries until the germline is built, with exponential backoff. A germline has no data, so its pod can be reused.
pub async fn build_with_retries(
    cloner: Arc<dyn ClonerClient>,
    server: ServerId,
    assigned: GermlineAssignment,
    access: watch::Receiver<NetworkAccess>,
    report: impl Fn(BuildProgress),
) {
    for failures in 0.. {
        // Once the status shows a fault, a slow retry must not replace it.
        let report_slow = |note| {
            if failures == 0 {
                report(BuildProgress::Phase(GermlinePhase::Slow(note)));
            }
        };
        match build(&*cloner, &server, &assigned, access.clone(), report_slow).await {
            Ok(germline) => {
                let (method, reason) = (germline.status.method.to_string(), &germline.status.method_reason);
                tracing::info!(%server, pod = assigned.pod.name, method, %reason, "the germline is up");
                return report(BuildProgress::Done(Arc::new(germline)));
            }
            Err(fault) => {
                tracing::warn!(%server, pod = assigned.pod.name, reason = %fault.reason, detail = fault.message, "the germline failed");
                report(BuildProgress::Phase(GermlinePhase::Failed(fault)));
                tokio::time::sleep(Duration::from_secs(10 << failures.min(5))).await;
            }
        }
    }
}

async fn build(
    cloner: &dyn ClonerClient,
    server: &ServerId,
    assigned: &GermlineAssignment,
    access: watch::Receiver<NetworkAccess>,
    report_slow: impl Fn(String),
) -> Result<Germline, Fault> {
    let (spec, policy) = (&assigned.process, &assigned.policy);
    let attach = Attach {
        pod_uid: assigned.pod.uid.clone(),
        layout: spec.layout.clone(),
        germline: true,
        shares: None,
        files: Vec::new(),
        volumes: Vec::new(),
    };
    let (lease, image) = PodLease::attach(cloner, attach.clone()).await?;
    let ca = Arc::new(EgressCa::generate());
    let launch = launch::for_germline(spec, &image, network::ca_bundle(&ca, policy))
        .map_err(|error| Fault::new(Reason::CommandFailed, error))?;

    let (process, catalog) = start_and_warm_up(&lease, assigned, &launch, &ca, access, report_slow).await?;
    let stderr = process.stderr().text();
    if !stderr.is_empty() {
        tracing::info!(%server, stderr, "the germline wrote to stderr");
    }
    if policy.startup.is_some() || spec.http.is_some() || !spec.warm_up.is_empty() {
        tokio::time::sleep(CLOSE_CONNECTIONS).await;
    }

    let (began, session) = (Instant::now(), process.saved_session());
    let forced = if spec.needs_sink { Some(CopyMethod::Restart) } else { spec.method };
    let checkpoint = lease.checkpoint(forced).await.map_err(|error| Fault::new(Reason::CheckpointFailed, error))?;
    let (checkpoint_id, mut digest) = (checkpoint.id, checkpoint.digest.clone());
    let mut checkpointed = CheckpointedServer {
        checkpoint,
        session,
        spec: spec.clone(),
        ca: ca.clone(),
        view: View::public(policy),
        warm_up: if spec.warm_up.is_empty() { WarmUp::Nothing } else { WarmUp::Declared(spec.warm_up.clone()) },
        calls_for_pages: catalog.iter().flat_map(|catalog| search::calls_for_pages(catalog, policy)).collect(),
    };

    let mut forked = None;
    if digest.is_ok() {
        METRICS.phase(server, "checkpoint", began);
        let mut trials = CheckpointTrials::new(server, &lease).await?;
        if let Err(error) = trials.restore(&mut checkpointed, catalog.as_ref(), policy).await {
            digest = Err(error.to_string());
        } else if spec.isolation == Isolation::Process && forced != Some(CopyMethod::Restore) {
            let result = trials.fork(&mut checkpointed, cloner, Attach { shares: Some(1), ..attach }).await?;
            forked = Some(result.map_err(|error| error.to_string()));
        }
    }

    let (method, reason) = method::choose(spec, digest.clone().map(drop), forked)?;
    let (status_method, method_reason) = method::for_status(policy, method, reason);
    Ok(Germline {
        server: server.clone(),
        catalog: catalog.map_or_else(OnceLock::new, |catalog| IndexedCatalog::new(catalog).into()),
        ca,
        spec: spec.clone(),
        image_id: image.id,
        launch: launch::for_copies(launch, checkpoint_id, policy.startup.is_some()),
        stderr_without_sink: match spec.needs_sink && !stderr.is_empty() {
            true => format!("; without its sink it wrote:\n{stderr}"),
            false => String::new(),
        },
        checkpoint: digest.is_ok().then_some(checkpointed),
        method,
        exit_trigger: OnceCell::new(),
        status: ReadyGermline {
            id: format!("{:016x}", rand::random::<u64>()),
            method: status_method,
            method_reason,
            checkpoint_digest: digest.ok(),
            catalog_digest: None,
        },
        _lease: lease,
    })
}

/// Starts the server with access to `spec.startup.endpoints`, and closes that network before it returns. There is no
/// catalog if the server needs its sink to start.
async fn start_and_warm_up(
    lease: &PodLease,
    assigned: &GermlineAssignment,
    launch: &Launch,
    ca: &Arc<EgressCa>,
    access: watch::Receiver<NetworkAccess>,
    report_slow: impl Fn(String),
) -> Result<(ServerProcess, Option<Catalog>), Fault> {
    let (spec, policy) = (&assigned.process, &assigned.policy);
    // With no startup endpoints, the network only records what the server tries to reach, for error messages.
    let startup = policy.startup.clone().unwrap_or_default();
    let origins = startup.endpoints.iter().map(|endpoint| &endpoint.origin);
    let mut egress = network::create(lease, ca, origins).await.map_err(pod_fault)?;
    let (secrets, _) = secrets::read(lease, Some(&startup)).await?;
    let traffic = network::open_for_startup(&egress, lease, &startup, secrets, access);

    let mut server = StartingServer::start(lease, spec, launch, Some(traffic.clone())).await?;
    let listed = match spec.needs_sink {
        true if policy.startup.is_none() => Ok(None),
        true => server.download_packages(policy, &traffic, report_slow).await.map(|()| None),
        false => server.list_catalog(&policy.input, report_slow).await.map(Some),
    };
    let catalog = match listed {
        Ok(catalog) => catalog,
        Err(error) => return Err(server.stop_with_fault(error, false).await),
    };

    if let Some(catalog) = &catalog
        && !spec.warm_up.is_empty()
        && spec.method != Some(CopyMethod::Restart)
    {
        // Warm-up calls get a real TLS handshake and a fixed 424. With no network at all, each copy would load and
        // compile its HTTP client during its real call.
        let view = View::public(policy);
        egress.begin(EgressConfig { view: view.clone(), mode: EgressMode::WarmUp });
        network::add_listeners(&mut egress, lease, view.origins()).await.map_err(pod_fault)?;
        server.warm_up(catalog).await?;
    }
    Ok((server.process, catalog))
}
