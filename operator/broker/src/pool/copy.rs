//! A copy: made in its pod ahead of a call, and given what it may have only once it has one.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

use germline_egress::{self as egress, Egress, LiveEgress, ReplayLog};
use germline_flow::{Policy, Rank, Sink, View};
use germline_protocol::catalog::Catalog;
use germline_protocol::cloner::{Attach, DataMounts, Launch};
use germline_protocol::copying::CopyMethod;
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::node::{NetworkAccess, PodRef, PoolName};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::cloner::PodLease;
use crate::germline::build::Germline;
use crate::germline::catalog::IndexedCatalog;
use crate::germline::launch;
use crate::germline::secrets::{self as materials, Plain};
use crate::germline::startup::{self as start, Start, unusable};
use crate::mcp::ServerProcess;
use crate::metrics::METRICS;
use crate::pool::shared_pod::Site;
use crate::pool::shutdown as ending;
use crate::scheduler::{CopySchedule, Scheduler};

/// What a new copy is made from.
#[derive(Clone)]
pub struct Recipe {
    pub germline: Arc<Germline>,
    pub policy: Arc<Policy>,
    pub pool: PoolName,
    pub reach: watch::Receiver<NetworkAccess>,
    pub turns: Arc<Scheduler>,
}

pub struct Copy {
    pub pod: PodRef,
    pub recipe: Recipe,
    pub schedule: Arc<CopySchedule>,
    pub lease: PodLease,
    /// Missing if the copy starts only once it has its call.
    pub live: Option<Live>,
    /// Present if it has been kept for its caller. It freezes the copy after the last call's grace.
    pub grace: Option<AbortOnDropHandle<()>>,
    /// A fork lives only as long as this.
    _site: Option<Arc<Site>>,
}

pub struct Live {
    pub process: ServerProcess,
    pub egress: Egress,
    /// The secrets that it started with.
    plain: Plain,
    has_volumes: bool,
}

impl Recipe {
    fn sink(&self) -> Option<&Sink> {
        self.policy.sink(&self.pool)
    }

    pub fn method(&self) -> CopyMethod {
        self.germline.method(self.sink())
    }

    /// A copy is made in the turns of the view that it will have, since it could keep what it senses meanwhile.
    pub fn rank(&self) -> Rank {
        self.policy.rank(&self.pool)
    }

    pub fn saves(&self) -> bool {
        self.sink().is_some_and(Sink::has_writable_volume)
    }

    /// Waits until the pod runs.
    pub async fn attach(&self, cloner: &Path, pod: &PodRef) -> Result<PodLease, Fault> {
        let (spec, sink) = (&self.germline.spec, self.sink());
        let attach = Attach {
            pod_uid: pod.uid.clone(),
            layout: spec.layout.clone(),
            germline: false,
            shares: spec.shares(),
            files: self.policy.files_of(sink).into_iter().cloned().collect(),
            volumes: sink.map(|sink| sink.volumes.clone()).unwrap_or_default(),
        };
        let (lease, image) = PodLease::attach(cloner, attach).await.map_err(unusable)?;
        (image.id == self.germline.image_id)
            .then_some(lease)
            .ok_or_else(|| Fault::new(Reason::PodUnusable, "a copy's pod does not run the germline's image"))
    }

    /// A process that has read a volume while it started would miss what other calls write as it waits.
    fn starts_late(&self) -> bool {
        self.germline.spec.needs_sink && self.saves()
    }

    async fn network(&self, lease: &PodLease) -> Result<Egress, Fault> {
        let endpoints = self.policy.sinks.iter().flat_map(|sink| &sink.endpoints);
        let origins: Vec<_> = endpoints.map(|endpoint| &endpoint.origin).collect();
        start::network(lease, &self.germline.authority, origins.into_iter()).await.map_err(unusable)
    }

    /// Gives a restored or forked process its files.
    async fn furnish(&self, lease: &PodLease, (process, egress): (ServerProcess, Egress)) -> Result<Live, Fault> {
        if !self.policy.files_of(self.sink()).is_empty() {
            show(lease, DataMounts { files: true, ..DataMounts::default() }).await?;
        }
        Ok(Live { process, egress, plain: Plain::default(), has_volumes: false })
    }

    /// Starts the server afresh, and freezes it.
    async fn restart(
        &self,
        lease: &PodLease,
        schedule: &CopySchedule,
        plain: Plain,
        is_trial: bool,
    ) -> Result<Live, Fault> {
        let live = schedule.during(self.start(lease, plain, is_trial)).await;
        schedule.make_ready().await;
        live
    }

    async fn start(&self, lease: &PodLease, plain: Plain, is_trial: bool) -> Result<Live, Fault> {
        let (germline, sink, egress) = (&self.germline, self.sink(), self.network(lease).await?);
        let needs_sink = germline.spec.needs_sink;
        let watch = match sink.filter(|_| needs_sink) {
            Some(own) => {
                Some(start::connect(&egress, lease, own, materials::read(lease, sink).await?.0, self.reach.clone()))
            }
            None => None,
        };
        let had_data = needs_sink || !plain.0.is_empty() || !self.policy.files_of(sink).is_empty();
        let launch = Launch {
            data: DataMounts { files: true, volumes: needs_sink, is_trial },
            ..launch::reveal(germline.launch.clone(), &plain.0)
        };
        let mut start = Start::new(lease, &germline.spec, &launch, watch).await?;
        match start.greet(&self.policy.input, drop).await {
            Ok(offer) => _ = germline.catalog.get_or_init(|| IndexedCatalog::new(Catalog { private: true, ..offer })),
            Err(failure) => {
                let fault = start.explain(failure, had_data).await;
                return Err(Fault { private: format!("{}{}", fault.private, germline.remark), ..fault });
            }
        }
        Ok(Live { process: start.process, egress, plain, has_volumes: needs_sink })
    }
}

impl Copy {
    /// Makes the one copy of a pod, or one more in a site.
    pub async fn make(cloner: &Path, pod: PodRef, site: Option<Arc<Site>>, recipe: Recipe) -> Result<Self, Fault> {
        let trial = async || {
            let mut copy = Self::new(cloner, pod.clone(), site.clone(), recipe.clone(), true).await?;
            let Live { process, .. } = copy.live.take().expect("a trial starts at once");
            let exits = ending::trial(&copy.schedule, &copy.lease, process).await;
            copy.lease.stop(Duration::ZERO).await.map(|_| exits).map_err(unusable)
        };
        if recipe.saves() {
            recipe.germline.exits.get_or_try_init(trial).await?;
        }
        Self::new(cloner, pod, site, recipe, false).await
    }

    /// A trial gets no call. If the server needs its sink to start, it also supplies the catalog.
    async fn new(
        cloner: &Path,
        pod: PodRef,
        site: Option<Arc<Site>>,
        recipe: Recipe,
        is_trial: bool,
    ) -> Result<Self, Fault> {
        let (germline, sink, mut began) = (&recipe.germline, recipe.sink(), Instant::now());
        let saved = germline.saved.as_ref().filter(|_| recipe.method() != CopyMethod::Restart);
        let (lease, schedule, forked) = match site.as_ref().and_then(|site| site.stem.as_ref()).zip(saved) {
            Some((stem, saved)) => {
                let forked = stem.fork(saved, &recipe.turns, &recipe.rank()).await;
                let (lease, schedule, forked) = forked.map_err(|error| Fault::new(Reason::ForkFailed, error))?;
                (lease, schedule, Some(forked))
            }
            None => {
                let lease = recipe.attach(cloner, &pod).await?;
                began = Instant::now();
                let schedule = recipe.turns.seat(recipe.rank(), lease.freezer().await.map_err(unusable)?);
                (lease, schedule, None)
            }
        };
        // Also so that the status names a missing Secret before a call needs it.
        let (_, plain) = materials::read(&lease, sink).await?;
        let live = match (forked, saved) {
            (Some(forked), _) => Some(recipe.furnish(&lease, forked).await?),
            (_, Some(saved)) => {
                let restored =
                    saved.wake(&lease, &schedule).await.map_err(|error| Fault::new(Reason::RestoreFailed, error))?;
                Some(recipe.furnish(&lease, restored).await?)
            }
            _ if recipe.starts_late() && !is_trial => None,
            _ => Some(recipe.restart(&lease, &schedule, plain, is_trial).await?),
        };
        METRICS.phase(&germline.server, "clone", began);
        Ok(Self { pod, recipe, schedule: schedule.into(), lease, live, grace: None, _site: site })
    }

    pub fn method(&self) -> CopyMethod {
        self.recipe.method()
    }

    pub fn is_alive(&self) -> bool {
        self.live.as_ref().is_none_or(|live| live.process.is_alive())
    }

    /// Gives the copy its volumes and the present secrets, and gives what its egress needs for a real call.
    pub async fn equip(&mut self, view: &View, ledger: Arc<ReplayLog>) -> Result<LiveEgress, Fault> {
        // Read for each call, so that a rotated Secret is used as soon as the kubelet has delivered it.
        let (materials, plain) = materials::read(&self.lease, view.sink()).await?;
        self.ready_with(plain, view).await?;
        let has_any = view.sink().is_some_and(|sink| !sink.volumes.is_empty());
        if let Some(live) = self.live.as_mut().filter(|live| has_any && !live.has_volumes) {
            show(&self.lease, DataMounts { volumes: true, ..DataMounts::default() }).await?;
            live.has_volumes = true;
        }
        Ok(LiveEgress {
            access: self.recipe.reach.clone(),
            secrets: materials,
            sockets: Arc::new(self.lease.channel()),
            replay_log: ledger,
        })
    }

    /// Makes sure that a process runs which has just these secrets, and that the view's addresses exist for it.
    pub async fn ready_with(&mut self, plain: Plain, view: &View) -> Result<(), Fault> {
        if self.live.take_if(|live| live.plain != plain).is_some() {
            self.lease.stop(Duration::ZERO).await.map_err(unusable)?;
        }
        let live = match &mut self.live {
            Some(live) => live,
            none => none.insert(self.recipe.restart(&self.lease, &self.schedule, plain, false).await?),
        };
        for address in egress::addresses(view.origins()) {
            // An argument chose this address, and no call is refused over a value that another sink may not learn.
            if !live.egress.listens_on(address)
                && let Ok(listener) = self.lease.listen_tcp(address).await
            {
                live.egress.listen(address, listener);
            }
        }
        Ok(())
    }
}

async fn show(lease: &PodLease, data: DataMounts) -> Result<(), Fault> {
    lease.show(data).await.map_err(|error| Fault::new(Reason::FileUnavailable, error))
}
