//! Starts a server afresh, as a germline or as a copy, and says why if that fails.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

use germline_egress::{
    self as egress, Egress, EgressCa, EgressConfig, EgressMode, LiveEgress, ReplayLog, SinkSecrets, TrafficMonitor,
};
use germline_flow::{Input, Origin, Sink, View};
use germline_protocol::catalog::{Catalog, CatalogList};
use germline_protocol::cloner::ClonerFailure;
use germline_protocol::cloner::Launch;
use germline_protocol::fault::{Fault, Reason};
use germline_protocol::node::{self, NetworkAccess};
use tokio::sync::watch;

use crate::cloner::PodLease;
use crate::mcp::{CatalogError, ServerProcess, TransportError, read_catalog};

/// How long a start may be silent before the status says so.
const SLOW: Duration = Duration::from_secs(5);
/// How long a process that closed its pipes may take to exit by itself, so that its own exit code is reported.
pub const EXIT_GRACE: Duration = Duration::from_millis(500);
/// Runtimes compile and specialise code only after it has run many times. So the public calls are made in
/// this many rounds, or in as many as begin in this time.
const WARM_UP_ROUNDS: u32 = 1000;
const WARM_UP_TIME: Duration = Duration::from_secs(2);

pub fn unusable(error: io::Error) -> Fault {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(ClonerFailure::OtherRelease) => Fault::new(Reason::NoBroker, error),
        _ => Fault::new(Reason::PodUnusable, error),
    }
}

/// The network of the lease's process, or of its next one, with sockets for these origins.
pub async fn network<'a>(
    lease: &PodLease,
    authority: &Arc<EgressCa>,
    origins: impl Iterator<Item = &'a Origin>,
) -> io::Result<Egress> {
    let mut egress = Egress::new(authority.clone(), lease.listen_udp(egress::DNS).await?);
    widen(&mut egress, lease, origins).await.map(|()| egress)
}

/// Adds the sockets that it lacks for these origins.
pub async fn widen<'a>(
    egress: &mut Egress,
    lease: &PodLease,
    origins: impl Iterator<Item = &'a Origin>,
) -> io::Result<()> {
    for address in egress::addresses(origins) {
        if !egress.listens_on(address) {
            egress.listen(address, lease.listen_tcp(address).await?);
        }
    }
    Ok(())
}

/// Lets a process that has no call yet reach the sink.
pub fn connect(
    egress: &Egress,
    lease: &PodLease,
    sink: &Sink,
    materials: SinkSecrets,
    reach: watch::Receiver<NetworkAccess>,
) -> TrafficMonitor {
    let view = View::at_start(sink);
    let (ledger, dial) = (ReplayLog::new(std::slice::from_ref(&view)), Arc::new(lease.channel()));
    egress.begin(EgressConfig {
        view,
        mode: EgressMode::Live(LiveEgress { access: reach, secrets: materials, sockets: dial, replay_log: ledger }),
    })
}

pub struct Start<'a> {
    lease: &'a PodLease,
    spec: &'a node::ProcessSpec,
    pub process: ServerProcess,
    /// The record of its network, if that is open.
    watch: Option<TrafficMonitor>,
}

/// Why a process did not list its tools. With none, it took too long.
pub type Failure = Option<CatalogError>;

impl<'a> Start<'a> {
    pub async fn new(
        lease: &'a PodLease,
        spec: &'a node::ProcessSpec,
        launch: &Launch,
        watch: Option<TrafficMonitor>,
    ) -> Result<Self, Fault> {
        let started =
            async { ServerProcess::new(lease.start(launch).await?, lease, spec.http.as_ref(), Default::default()) };
        Ok(Self {
            lease,
            spec,
            process: started.await.map_err(|error| Fault::new(Reason::CommandFailed, error))?,
            watch,
        })
    }

    pub async fn greet(&mut self, input: &BTreeSet<Input>, slow: impl Fn(String)) -> Result<Catalog, Failure> {
        let (stderr, timeout) = (self.process.stderr(), self.spec.startup_timeout);
        let silence = async {
            tokio::time::sleep(SLOW.min(timeout)).await;
            slow(format!("the server has not answered yet{}{}", refused(self.watch.as_ref()), stderr.suffix()));
            tokio::time::sleep(timeout.saturating_sub(SLOW)).await;
        };
        tokio::select! {
            opened = read_catalog(&mut self.process, input) => opened.map_err(Some),
            () = silence => Err(None),
        }
    }

    /// Makes the spec's public calls, so that a checkpoint holds the code that they load and compile.
    pub async fn warm_up(&mut self, offer: &Catalog) -> Result<(), Fault> {
        let (calls, timeout) = (&self.spec.warm_up, self.spec.startup_timeout);
        let fault =
            |what: String| Fault::new(Reason::StartupCallFailed, format!("spec.startup.calls: the server {what}"));
        if let Some(unknown) = calls.iter().find(|call| offer.find(CatalogList::Tools, &call.tool).is_none()) {
            return Err(fault(format!("has no tool {:?}", unknown.tool)));
        }
        let rounds = async {
            let began = Instant::now();
            for _ in (0..WARM_UP_ROUNDS).take_while(|_| began.elapsed() < WARM_UP_TIME) {
                self.process.warm_up(calls).await?;
            }
            Ok::<_, TransportError>(())
        };
        let what = match tokio::time::timeout(timeout, rounds).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("did not answer within {timeout:?} (spec.startup.timeout)"),
        };
        Err(fault(format!("{what}{}", self.process.stderr().suffix())))
    }

    /// Stops the process. If it `had_data`, only callers are told what it said.
    pub async fn explain(self, failure: Failure, had_data: bool) -> Fault {
        let closed = matches!(failure, Some(CatalogError::Transport(TransportError::Closed)));
        let exit = self.lease.stop(if closed { EXIT_GRACE } else { Duration::ZERO }).await;
        let (reason, what, detail) = match (failure, exit) {
            (Some(_), Ok(exit)) if closed => {
                (Reason::ServerExited, format!("{exit} before it had listed its tools"), String::new())
            }
            (Some(error), _) => (Reason::ProtocolError, "did not list its tools".into(), format!(": it {error}")),
            (None, _) => {
                let place = self
                    .spec
                    .http
                    .as_ref()
                    .map_or("on stdin and stdout".into(), |http| format!("at port {}", http.port));
                let timeout = self.spec.startup_timeout;
                (
                    Reason::StartupTimeout,
                    format!("did not answer {place} within {timeout:?} (spec.startup.timeout)"),
                    String::new(),
                )
            }
        };
        let said = format!("{detail}{}{}", refused(self.watch.as_ref()), self.process.final_stderr().await.suffix());
        match had_data {
            true => {
                Fault { private: said, ..Fault::new(reason, format!("a copy {what} (a call gives its own words)")) }
            }
            false => Fault::new(reason, format!("the server {what}{said}")),
        }
    }
}

/// What a starting process was refused, as part of a message.
pub fn refused(watch: Option<&TrafficMonitor>) -> String {
    let record = watch.map(TrafficMonitor::record);
    let denied = record.iter().flat_map(|record| &record.denied).take(8);
    let all: Vec<_> = denied
        .map(|one| {
            format!("{:?} ({})", format!("{}{}", one.host, one.path.as_deref().unwrap_or_default()), one.reason.name())
        })
        .collect();
    match all.is_empty() {
        true => String::new(),
        false => format!("; it was refused {} (see spec.startup.endpoints and spec.startup.sink)", all.join(", ")),
    }
}
