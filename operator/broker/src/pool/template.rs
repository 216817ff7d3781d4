//! What the copies of one pool have in common, and how their processes are started.

use std::sync::Arc;

use germline_egress::Egress;
use germline_flow::{Policy, Rank, Sink};
use germline_protocol::catalog::Catalog;
use germline_protocol::cloner::{Attach, DataMounts, Launch};
use germline_protocol::copying::CopyMethod;
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::node::{NetworkAccess, PodRef, PoolName};
use germline_protocol::replay::TwinSeed;
use tokio::sync::watch;

use super::twin;
use crate::cloner::{ClonerClient, PodLease, pod_fault};
use crate::germline::secrets::{self, PlainSecrets};
use crate::germline::{FreshProcess, Germline, IndexedCatalog, Preparation, Rounds, StartingServer, launch, network};
use crate::mcp::ServerProcess;
use crate::scheduler::{CopySchedule, Scheduler};

#[derive(Clone)]
pub struct CopyTemplate {
    pub cloner: Arc<dyn ClonerClient>,
    pub germline: Arc<Germline>,
    pub policy: Arc<Policy>,
    pub pool: PoolName,
    pub access: watch::Receiver<NetworkAccess>,
    pub scheduler: Arc<Scheduler>,
}

/// A copy's process and its network.
pub struct CopyProcess {
    pub process: ServerProcess,
    pub egress: Egress,
    /// The secrets that the process was started with.
    pub(super) plain_secrets: PlainSecrets,
    pub(super) has_volumes: bool,
}

impl CopyTemplate {
    pub(super) fn sink(&self) -> Option<&Sink> {
        self.policy.sink(&self.pool)
    }

    pub fn method(&self) -> CopyMethod {
        self.germline.method(self.sink())
    }

    /// A copy has its pool's rank even while it is being made, because it could remember what it measures then.
    pub fn rank(&self) -> Rank {
        self.policy.rank(&self.pool)
    }

    /// A narrow copy gets one round at most, because wider copies cannot run meanwhile.
    pub(super) fn rounds(&self, wanted: Rounds) -> Rounds {
        if self.rank().is_narrow() { Rounds::ONE } else { wanted }
    }

    /// A copy can tell how it was prepared. For a narrow one, that must not depend on the demand, which wider copies
    /// could steer by holding up their calls.
    pub fn fixed_preparation(&self) -> Option<Preparation> {
        self.rank().is_narrow().then_some(Preparation::Full)
    }

    pub fn has_writable_volume(&self) -> bool {
        self.sink().is_some_and(Sink::has_writable_volume)
    }

    /// Whether the process starts only when the copy has a call. A process that read its volume at startup would miss
    /// what other calls write there while it waits.
    pub(super) fn starts_on_call(&self) -> bool {
        self.germline.spec.needs_sink && self.has_writable_volume()
    }

    /// Waits until the pod runs, and opens a lease on it.
    pub(super) async fn attach(&self, pod: &PodRef) -> Result<PodLease, Fault> {
        let (spec, sink) = (&self.germline.spec, self.sink());
        let attach = Attach {
            pod_uid: pod.uid.clone(),
            layout: spec.layout.clone(),
            germline: false,
            shares: spec.shares(),
            files: self.policy.files_of(sink).into_iter().cloned().collect(),
            volumes: sink.map(|sink| sink.volumes.clone()).unwrap_or_default(),
        };
        let (lease, image) = PodLease::attach(&*self.cloner, attach).await?;
        if image.id != self.germline.image_id {
            return Err(Fault::new(Reason::PodUnusable, "a copy's pod does not run the germline's image"));
        }
        Ok(lease)
    }

    /// Mounts the pool's files into a restored or forked process.
    pub(super) async fn mount_files(
        &self,
        lease: &PodLease,
        FreshProcess { process, egress, .. }: FreshProcess,
    ) -> Result<CopyProcess, Fault> {
        if !self.policy.files_of(self.sink()).is_empty() {
            mount(lease, DataMounts { files: true, ..DataMounts::default() }).await?;
        }
        Ok(CopyProcess { process, egress, plain_secrets: PlainSecrets::default(), has_volumes: false })
    }

    /// Starts the server's command, waits until it answers, and freezes it. What a trial writes to volumes is discarded.
    pub(super) async fn restart(
        &self,
        lease: &PodLease,
        schedule: &CopySchedule,
        plain_secrets: PlainSecrets,
        is_trial: bool,
    ) -> Result<CopyProcess, Fault> {
        let started = schedule.run_during(self.start(lease, plain_secrets, is_trial, None)).await;
        schedule.freeze_when_idle().await;
        started
    }

    /// The same for a twin, which gets no secret.
    pub(super) async fn start_twin(
        &self,
        lease: &PodLease,
        schedule: &CopySchedule,
        seed: TwinSeed,
    ) -> Result<CopyProcess, Fault> {
        let started = tokio::select! {
            started = schedule.run_during(self.start(lease, PlainSecrets::default(), false, Some(seed))) => started,
            never = twin::keep_time(schedule, lease, twin::STARTUP_WINDOWS) => match never {},
        };
        schedule.freeze_when_idle().await;
        // If this fails, the twins may differ, and the search says so.
        let _ = lease.align_threads(seed.seed).await;
        started
    }

    async fn start(
        &self,
        lease: &PodLease,
        plain_secrets: PlainSecrets,
        is_trial: bool,
        twin: Option<TwinSeed>,
    ) -> Result<CopyProcess, Fault> {
        let (germline, sink, needs_sink) = (&self.germline, self.sink(), self.germline.spec.needs_sink);
        let endpoints = self.policy.sinks.iter().flat_map(|sink| &sink.endpoints);
        let origins: Vec<_> = endpoints.map(|endpoint| &endpoint.origin).collect();
        let egress = network::create(lease, &germline.ca, origins.into_iter()).await.map_err(pod_fault)?;
        let mut traffic = None;
        if let Some(sink) = sink.filter(|_| needs_sink) {
            let (secrets, _) = secrets::read(lease, Some(sink)).await?;
            traffic = Some(network::open_for_startup(&egress, lease, sink, secrets, self.access.clone()));
        }
        let mut launch = Launch {
            data: DataMounts { files: true, volumes: needs_sink, is_trial },
            ..launch::with_secrets(germline.launch.clone(), &plain_secrets.0)
        };
        if let Some(seed) = twin {
            launch = twin::launch(launch, &self.policy, seed);
        }
        let mut server = StartingServer::start(lease, &germline.spec, &launch, traffic).await?;
        match server.list_catalog(&self.policy.input, drop).await {
            Ok(catalog) => {
                germline.catalog.get_or_init(|| IndexedCatalog::new(Catalog { private: true, ..catalog }));
                Ok(CopyProcess { process: server.process, egress, plain_secrets, has_volumes: needs_sink })
            }
            Err(error) => {
                let had_data = needs_sink || !plain_secrets.0.is_empty() || !self.policy.files_of(sink).is_empty();
                let fault = server.stop_with_fault(error, had_data).await;
                Err(Fault { private: format!("{}{}", fault.private, germline.stderr_without_sink), ..fault })
            }
        }
    }
}

pub(super) async fn mount(lease: &PodLease, data: DataMounts) -> Result<(), Fault> {
    lease.mount(data).await.map_err(|error| Fault::new(Reason::FileUnavailable, error))
}
