//! A copy: made in its pod ahead of a call, and consumed by it.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use germline_egress::{self as egress, Egress, Listeners, Materials, Secret, Trust};
use germline_flow::Sink;
use germline_wire::call::{Answer, Body, Call, CopyUsed, Outcome, Refusal, Reply};
use germline_wire::node::{Fault, Pod, Routes};
use germline_wire::pod::{config_path, secret_path};
use tokio::sync::oneshot;

use crate::germline::{EXIT_GRACE, Germline};
use crate::lease::Lease;
use crate::metrics::METRICS;
use crate::process::{self, Process};

pub struct Copy {
    pub pod: Pod,
    germline: Arc<Germline>,
    lease: Lease,
    process: Process,
    /// Nothing is accepted on these until the call begins.
    listeners: Listeners,
}

/// The policy in force when a call was given its copy.
pub struct Terms {
    pub sink: Option<Sink>,
    pub routes: Routes,
    pub timeout: Duration,
}

impl Copy {
    pub async fn make(cloner: &Path, germline: Arc<Germline>, pod: Pod, sink: Option<Sink>) -> Result<Self, Fault> {
        let (lease, image) = Lease::attach(cloner, &pod.uid).await.map_err(unusable)?;
        // So that the status names a missing Secret before a call needs it.
        materials(&lease, sink.as_ref()).await?;
        let began = Instant::now();
        let process = germline.reproduce(&lease, &image.id).await?;
        let listeners =
            Listeners { dns: lease.listen_udp(egress::DNS).await.map_err(unusable)?, tcp: Default::default() };
        let mut copy = Self { pod, germline, lease, process, listeners };
        copy.listen(sink.as_ref()).await?;
        METRICS.phase(&copy.germline.server, "clone", began);
        Ok(copy)
    }

    pub fn is_alive(&self) -> bool {
        self.process.is_alive()
    }

    /// Opens the listeners that the sink needs and the copy does not have yet.
    async fn listen(&mut self, sink: Option<&Sink>) -> Result<(), Fault> {
        for address in sink.into_iter().flat_map(egress::addresses) {
            if !self.listeners.tcp.contains_key(&address) {
                self.listeners.tcp.insert(address, self.lease.listen_tcp(address).await.map_err(unusable)?);
            }
        }
        Ok(())
    }

    /// Runs the call and sends its reply; a closed `reply` cancels it. On return the copy and all it started are dead.
    pub async fn serve(mut self, call: Call, terms: Terms, mut reply: oneshot::Sender<Reply>) {
        let Terms { sink, routes, timeout } = terms;
        // Read now, so that a rotated Secret is used as soon as the kubelet has delivered it.
        let materials = match self.listen(sink.as_ref()).await.and(materials(&self.lease, sink.as_ref()).await) {
            Ok(materials) => materials,
            Err(fault) => return drop(reply.send(Reply::NotStarted(Refusal::Broken(fault.message)))),
        };
        let Self { pod, germline, lease, mut process, listeners } = self;
        let (server, method) = (&germline.server, germline.seed.method);
        let sink_name = sink.as_ref().map(|sink| sink.name.clone());
        let label = sink_name.as_deref().unwrap_or_default();
        METRICS.copies.of(server, &[label, method.name()]).inc();

        let began = Instant::now();
        let (authority, dial) = (germline.authority.clone(), Arc::new(lease.channel()));
        let egress = Egress::start(listeners, egress::Config { sink, routes, materials, authority, dial });
        let ended = tokio::select! {
            answered = germline.era.call(&mut process, &call.tool, call.arguments) => answered.map_err(Some),
            () = tokio::time::sleep(timeout) => Err(None),
            () = reply.closed() => Err(None),
        };
        let record = egress.close();
        METRICS.phase(server, "run", began);
        METRICS.egress(server, label, &record);

        let began = Instant::now();
        // The server calls it an error, but cannot know.
        let error_outcome = if record.lost_a_reply { Outcome::Indeterminate } else { Outcome::ToolError };
        let (outcome, body) = match ended {
            Ok(Ok(result)) if result["isError"] == true => (error_outcome, Body::Result(result.to_string())),
            Ok(Ok(result)) => (Outcome::Ok, Body::Result(result.to_string())),
            Ok(Err(error)) => (error_outcome, Body::Error(error.to_string())),
            Err(failure) => explain(&lease, process, failure, timeout, record.requests > 0).await,
        };
        let answered = !matches!(body, Body::Failure(_));
        let copies = vec![CopyUsed { sink: sink_name, pod: pod.name, method }];
        let _ = reply.send(Reply::Finished(Answer { outcome, body, copies, denied: record.denied }));
        if answered {
            // Tearing down an address space takes longer than the answer takes to leave.
            tokio::time::sleep(Duration::from_millis(2)).await;
            let _ = lease.stop(Duration::ZERO).await;
        }
        METRICS.phase(server, "teardown", began);
    }
}

/// Stops a copy that gave no answer, and says why it gave none. `failure` is `None` if time ran out.
async fn explain(
    lease: &Lease,
    process: Process,
    failure: Option<process::Error>,
    timeout: Duration,
    reached_sink: bool,
) -> (Outcome, Body) {
    let closed = matches!(failure, Some(process::Error::Closed));
    let exit = lease.stop(if closed { EXIT_GRACE } else { Duration::ZERO }).await;
    let (outcome, what) = match (failure, exit) {
        (Some(_), Ok(exit)) if closed => (Outcome::Failed, format!("{exit} before it answered")),
        (Some(error), _) => (Outcome::Failed, error.to_string()),
        (None, _) => (Outcome::Timeout, format!("timed out: it did not answer within {timeout:?} (spec.timeout)")),
    };
    let (outcome, warning) = match reached_sink {
        true => (
            Outcome::Indeterminate,
            ". It had sent a request to its sink, which may have acted on it: check before you retry",
        ),
        false => (outcome, ""),
    };
    (outcome, Body::Failure(format!("the server {what}{warning}{}", process.last_words().await.suffix())))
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
    for reference in sink.endpoints.iter().filter_map(|endpoint| endpoint.ca_bundle.as_ref()) {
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
