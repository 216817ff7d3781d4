//! A copy: made in its pod ahead of a call, and consumed by it.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use germline_egress::{self as egress, Dial, Egress, Ledger, Listeners, Materials, Secret, Stage, Trust, Watch, World};
use germline_flow::{Policy, Sink, View};
use germline_wire::call::{Body, Outcome};
use germline_wire::cloner::Attach;
use germline_wire::node::{Fault, Pod};
use germline_wire::pod::{config_path, secret_path};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::germline::{EXIT_GRACE, Germline};
use crate::lease::Lease;
use crate::metrics::METRICS;
use crate::process::{self, Process};

/// How long a copy that lingers may still make requests after its result.
const GRACE: Duration = Duration::from_millis(250);

pub struct Copy {
    pub pod: Pod,
    germline: Arc<Germline>,
    lease: Lease,
    process: Process,
    /// Nothing is accepted on these until the call begins.
    listeners: Listeners,
}

/// All that ends a copy, apart from its own result and limits.
#[derive(Clone)]
pub struct Task {
    pub tool: String,
    pub timeout: Duration,
    pub cancelled: CancellationToken,
    pub ledger: Arc<Ledger>,
}

/// A copy that has its call.
pub struct Running {
    pub pod: String,
    pub watch: Watch,
    pub result: oneshot::Receiver<(Outcome, Body)>,
}

impl Copy {
    pub async fn make(
        cloner: &Path,
        germline: Arc<Germline>,
        pod: Pod,
        policy: &Policy,
        pool: &str,
    ) -> Result<Self, Fault> {
        let sink = policy.sink(pool);
        let files: Vec<_> = policy.files_of(sink).into_iter().cloned().collect();
        let attach = Attach { pod_uid: pod.uid.clone(), mount_points: germline.mount_points.clone(), files };
        let (lease, image) = Lease::attach(cloner, attach).await.map_err(unusable)?;
        // So that the status names a missing Secret before a call needs it.
        materials(&lease, sink).await?;
        let began = Instant::now();
        let process = germline.reproduce(&lease, &image.id).await?;
        lease.show_files().await.map_err(|error| Fault::new("FileUnavailable", error))?;

        let mut listeners =
            Listeners { dns: lease.listen_udp(egress::DNS).await.map_err(unusable)?, tcp: Default::default() };
        for address in
            egress::addresses(policy.sinks.iter().flat_map(|sink| &sink.endpoints).map(|endpoint| &endpoint.origin))
        {
            listeners.tcp.insert(address, lease.listen_tcp(address).await.map_err(unusable)?);
        }
        METRICS.phase(&germline.server, "clone", began);
        Ok(Self { pod, germline, lease, process, listeners })
    }

    pub fn is_alive(&self) -> bool {
        self.process.is_alive()
    }

    /// Read for each call, so that a rotated Secret is used as soon as the kubelet has delivered it.
    pub async fn materials(&self, view: &View) -> Result<Materials, Fault> {
        materials(&self.lease, view.sink()).await
    }

    pub fn dial(&self) -> Arc<dyn Dial> {
        Arc::new(self.lease.channel())
    }

    /// Gives the copy its call. When the future ends, the copy and all it started are dead.
    pub async fn start(mut self, view: View, world: World, task: Task) -> (Running, impl Future<Output = ()>) {
        for address in egress::addresses(view.origins()) {
            // An argument chose this address, and no call is refused over a value that another sink may not learn.
            if !self.listeners.tcp.contains_key(&address)
                && let Ok(listener) = self.lease.listen_tcp(address).await
            {
                self.listeners.tcp.insert(address, listener);
            }
        }
        let Self { pod, germline, lease, mut process, listeners } = self;
        let (is_real, arguments) = (matches!(world, World::Real(_)), view.arguments().clone());
        let (pool, grace) = (view.pool().to_owned(), if view.lingers() || !is_real { GRACE } else { Duration::ZERO });
        let egress = Egress::start(listeners, egress::Config { view, authority: germline.authority.clone(), world });
        let ((tell, result), watch) = (oneshot::channel(), egress.watch());
        let running = Running { pod: pod.name, watch: egress.watch(), result };

        let life = async move {
            let (server, began) = (&germline.server, Instant::now());
            let call = tokio::time::timeout(task.timeout, germline.era.call(&mut process, &task.tool, arguments));
            let ended = task.cancelled.run_until_cancelled(call).await.and_then(Result::ok);
            METRICS.phase(server, "run", began);
            let close = |egress: Egress| {
                drop(egress);
                task.ledger.advance(&pool, Stage::Closed);
                is_real.then(|| METRICS.egress(server, &pool, &watch.record()));
                Instant::now()
            };
            let closed = match ended {
                Some(Ok(response)) => {
                    let answer = match response {
                        Ok(result) if result["isError"] == true => {
                            (Outcome::ToolError, Body::Result(result.to_string()))
                        }
                        Ok(result) => (Outcome::Ok, Body::Result(result.to_string())),
                        Err(error) => (Outcome::ToolError, Body::Error(error.to_string())),
                    };
                    task.ledger.advance(&pool, Stage::Answered);
                    let _ = tell.send(answer);
                    if !grace.is_zero() {
                        let linger = async {
                            tokio::time::sleep(grace).await;
                            egress.seal();
                            task.ledger.advance(&pool, Stage::Sealed);
                            // A server that gives up at another sink's failure leaves a reply that others still need.
                            let _ = tokio::time::timeout(
                                task.timeout.saturating_sub(began.elapsed()),
                                task.ledger.drained(&pool),
                            )
                            .await;
                        };
                        task.cancelled.run_until_cancelled(linger).await;
                    }
                    let closed = close(egress);
                    // Tearing down an address space takes longer than the answer takes to leave.
                    tokio::time::sleep(Duration::from_millis(2)).await;
                    let _ = lease.stop(Duration::ZERO).await;
                    closed
                }
                failure => {
                    let closed = close(egress);
                    let _ = tell.send(explain(&lease, process, failure.and_then(Result::err), task.timeout).await);
                    closed
                }
            };
            METRICS.phase(server, "teardown", closed);
        };
        (running, life)
    }
}

/// Stops a copy that gave no answer, and says why it gave none. `failure` is `None` if time ran out.
async fn explain(
    lease: &Lease,
    process: Process,
    failure: Option<process::Error>,
    timeout: Duration,
) -> (Outcome, Body) {
    let closed = matches!(failure, Some(process::Error::Closed));
    let exit = lease.stop(if closed { EXIT_GRACE } else { Duration::ZERO }).await;
    let (outcome, what) = match (failure, exit) {
        (Some(_), Ok(exit)) if closed => (Outcome::Failed, format!("{exit} before it answered")),
        (Some(error), _) => (Outcome::Failed, error.to_string()),
        (None, _) => (Outcome::Timeout, format!("timed out: it did not answer within {timeout:?} (spec.timeout)")),
    };
    (outcome, Body::Failure(format!("the server {what}{}", process.last_words().await.suffix())))
}

/// Reads the sink's secrets and CA bundles from its pod. The kubelet leaves out what does not exist.
async fn materials(lease: &Lease, sink: Option<&Sink>) -> Result<Materials, Fault> {
    let mut materials = Materials::default();
    let Some(sink) = sink else { return Ok(materials) };
    for reference in sink.credentials.iter().flat_map(|credential| &credential.secret) {
        let named = format!("the key {:?} of the Secret {:?}", reference.key, reference.name);
        let file = lease.read(secret_path(reference)).await.map_err(unusable)?;
        let file =
            file.ok_or_else(|| Fault::new("SecretMissing", format!("sink {}: {named} was not found", sink.name)))?;
        let secret = Secret::new(&file)
            .map_err(|why| Fault::new("SecretInvalid", format!("sink {}: {named} {why}", sink.name)))?;
        materials.secrets.insert(reference.clone(), secret);
    }
    for reference in sink.terms().filter_map(|terms| terms.ca_bundle.as_ref()) {
        let fault = |why| {
            let (key, name) = (&reference.key, &reference.name);
            Fault::new(
                "CaBundleInvalid",
                format!("sink {}: the key {key:?} of the ConfigMap {name:?} {why}", sink.name),
            )
        };
        let file = lease.read(config_path(reference)).await.map_err(unusable)?.ok_or_else(|| fault("was not found"))?;
        materials
            .ca_bundles
            .insert(reference.clone(), Trust::from_pem(&file).ok_or_else(|| fault("holds no PEM certificate"))?);
    }
    Ok(materials)
}

fn unusable(error: io::Error) -> Fault {
    Fault::new("PodUnusable", error)
}
