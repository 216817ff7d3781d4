//! A copy's life from its call to its end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use germline_egress::{Config, Ledger, Stage, Watch, World};
use germline_flow::{Sink, View};
use germline_wire::call::{Body, CopyUsed, Outcome, Response, Subject};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::copy::{Copy, Live};
use crate::exchange::{self, Failure};
use crate::lease::Lease;
use crate::metrics::METRICS;
use crate::process::{self, Process};
use crate::start::EXIT_GRACE;
use crate::voice::Voice;

/// How long a copy that lingers may still make requests after its result.
const GRACE: Duration = Duration::from_millis(250);
/// How long a copy that can write to a volume has to finish saving, once its stdin is closed.
const SAVING: Duration = Duration::from_secs(1);

/// What all copies of a call have in common, and all that ends one apart from its own result and limits.
#[derive(Clone)]
pub struct Task {
    pub subject: Subject,
    pub timeout: Duration,
    pub cancelled: CancellationToken,
    pub ledger: Arc<Ledger>,
}

/// A copy that has its call.
pub struct Running {
    pub used: CopyUsed,
    pub watch: Watch,
    pub result: oneshot::Receiver<(Outcome, Body)>,
}

impl Copy {
    /// Gives the call to a copy that is ready for it. When the future ends, the copy and all it started are dead,
    /// unless it is given back to be kept for its caller.
    pub fn start(
        mut self: Box<Self>,
        view: View,
        world: World,
        task: Task,
        voice: Voice,
    ) -> (Running, impl Future<Output = Option<Box<Self>>>) {
        let mut live = self.live.take().expect("the copy was made ready");
        let is_real = matches!(world, World::Real(_));
        let is_kept = self.recipe.germline.spec.per_caller;
        let saves = is_real && view.sink().is_some_and(Sink::has_writable_volume);
        let grace = if (view.lingers() || !is_real) && !is_kept { GRACE } else { Duration::ZERO };
        let used = CopyUsed {
            sink: view.sink().map(|sink| sink.name.clone()),
            pod: self.pod.name.clone(),
            method: self.method(),
        };
        let (watch, (tell, result)) = (live.egress.begin(Config { view, world }), oneshot::channel());
        let running = Running { used, watch: watch.clone(), result };

        let life = async move {
            let (germline, pool, began) = (self.recipe.germline.clone(), watch.view().pool(), Instant::now());
            let mut deadline = began + task.timeout;
            let call =
                exchange::call(&mut live.process, germline.catalog(), &task.subject, &watch, &voice, &mut deadline);
            let ended = task.cancelled.run_until_cancelled(call).await;
            // One that was cancelled could go on writing beside the next call.
            let is_kept = is_kept && !(saves && ended.is_none());
            drop(voice);
            METRICS.phase(&germline.server, "run", began);
            let close = || {
                task.ledger.advance(pool, Stage::Closed);
                is_real.then(|| METRICS.egress(&germline.server, pool, &watch.record()));
                Instant::now()
            };
            let failure = match ended {
                Some(Ok(response)) => {
                    task.ledger.advance(pool, Stage::Answered);
                    let _ = tell.send(answer(response));
                    if !grace.is_zero() {
                        task.cancelled.run_until_cancelled(linger(&watch, &task.ledger, grace, deadline)).await;
                    }
                    None
                }
                Some(Err(Failure::Unaskable(error))) => {
                    task.ledger.advance(pool, Stage::Answered);
                    let _ = tell.send((Outcome::Failed, Body::Error(error.to_string())));
                    None
                }
                Some(Err(failure)) => Some((failure, tell)),
                None if is_kept => (live.process.cancel(), None).1,
                None => None,
            };
            if is_kept && failure.is_none() {
                close();
                self.live = Some(live);
                return Some(self);
            }

            let Live { process, egress, .. } = live;
            drop(egress);
            let closed = close();
            match failure {
                Some((failure, tell)) => _ = tell.send(explain(&self.lease, process, failure, task.timeout).await),
                None if saves => {
                    drop(process);
                    let _ = self.lease.stop(SAVING).await;
                }
                None => {
                    // Tearing down an address space takes longer than the answer takes to leave.
                    tokio::time::sleep(Duration::from_millis(2)).await;
                    let _ = self.lease.stop(Duration::ZERO).await;
                }
            }
            METRICS.phase(&germline.server, "teardown", closed);
            None
        };
        (running, life)
    }
}

fn answer(response: Response) -> (Outcome, Body) {
    match response {
        Ok(result) if result["isError"] == true => (Outcome::ToolError, Body::Result(result.to_string())),
        Ok(result) => (Outcome::Ok, Body::Result(result.to_string())),
        Err(error) => (Outcome::ToolError, Body::Error(error.to_string())),
    }
}

async fn linger(watch: &Watch, ledger: &Ledger, grace: Duration, deadline: Instant) {
    tokio::time::sleep(grace).await;
    watch.seal();
    ledger.advance(watch.view().pool(), Stage::Sealed);
    // A server that gives up at another sink's failure leaves a reply that others still need.
    let _ = tokio::time::timeout_at(deadline.into(), ledger.drained(watch.view().pool())).await;
}

/// Stops a copy that gave no answer, and says why it gave none.
async fn explain(lease: &Lease, process: Process, failure: Failure, timeout: Duration) -> (Outcome, Body) {
    let closed = matches!(failure, Failure::Process(process::Error::Closed));
    let (outcome, what) = match (failure, lease.stop(if closed { EXIT_GRACE } else { Duration::ZERO }).await) {
        (_, Ok(exit)) if closed => (Outcome::Failed, format!("{exit} before it answered")),
        (late @ Failure::Timeout, _) => (Outcome::Timeout, format!("{late} within {timeout:?} (spec.timeout)")),
        (late @ Failure::Unanswered, _) => (Outcome::Timeout, late.to_string()),
        (other, _) => (Outcome::Failed, other.to_string()),
    };
    (outcome, Body::Failure(format!("the server {what}{}", process.last_words().await.suffix())))
}
