//! The work queue, on [`kube::runtime::Controller`].
//!
//! The `Controller` merges repeated requests, keeps the timers, and runs each reconcile as a task of its own, one at a
//! time for each server. This module adds two things:
//!
//! - A `Controller` reconciles only the objects in its store. A GermlineTool has no finalizer, so it disappears while
//!   its calls still run and its pods still exist. The store therefore holds a [`QueueEntry`] for each server, and the
//!   entry stays until the reconciler says that nothing is left.
//! - A `Controller` stops when a reconcile panics. Here the panic is caught, and only that server is retried.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc;
use germline_api::GermlineTool;
use germline_protocol::node::ServerId;
use kube::api::ObjectMeta;
use kube::core::{PartialObjectMeta, PartialObjectMetaExt};
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::watcher::Event;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::error::ControllerError;
use crate::runtime::panic;

/// The wait after a failed reconcile. A change ends the wait early.
pub const RETRY_AFTER_ERROR: Duration = Duration::from_secs(3);
/// The wait after a panic. It doubles with each panic in a row, and no change ends it early.
const RETRY_AFTER_PANIC: Duration = Duration::from_secs(1);
const MAX_RETRY_AFTER_PANIC: Duration = Duration::from_secs(30);

/// Only the name and the namespace are set.
type QueueEntry = PartialObjectMeta<GermlineTool>;

/// The servers that a change affects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Affected {
    Server(ServerId),
    Namespace(String),
    All,
}

/// Reconciles one server. It is kept from one reconcile to the next, and replaced by a new one after a panic.
pub trait Reconcile: Send + 'static {
    fn reconcile(&mut self) -> impl Future<Output = Result<NextReconcile, ControllerError>> + Send;
}

pub enum NextReconcile {
    /// After this time, or sooner if something changes.
    After(Duration),
    /// The server is deleted and nothing is left of it.
    Never,
}

pub struct ReconcileQueue {
    waker: QueueWaker,
    requests: mpsc::UnboundedReceiver<ObjectRef<QueueEntry>>,
}

/// Requests reconciles. Requests that come before the queue runs are kept.
#[derive(Clone)]
pub struct QueueWaker {
    entries: Store<QueueEntry>,
    writer: Arc<Mutex<Writer<QueueEntry>>>,
    requests: mpsc::UnboundedSender<ObjectRef<QueueEntry>>,
}

/// What is kept for a server between two reconciles.
enum ReconcilerSlot<R> {
    Healthy(R),
    Panicked { retry_at: Instant, backoff: Duration },
}

struct Reconcilers<R> {
    /// A server is missing from this map while its reconcile runs.
    slots: Mutex<HashMap<ServerId, ReconcilerSlot<R>>>,
    create: Box<dyn Fn(&ServerId) -> R + Send + Sync>,
    waker: QueueWaker,
}

impl ReconcileQueue {
    pub fn new() -> Self {
        let ((entries, mut writer), (sender, requests)) = (reflector::store(), mpsc::unbounded());
        writer.apply_watcher_event(&Event::InitDone);
        Self { waker: QueueWaker { entries, writer: Arc::new(Mutex::new(writer)), requests: sender }, requests }
    }

    pub fn waker(&self) -> QueueWaker {
        self.waker.clone()
    }

    /// Never returns. Dropping the future aborts the reconciles that are running.
    pub async fn run<R: Reconcile>(self, create: impl Fn(&ServerId) -> R + Send + Sync + 'static) {
        let Self { waker, requests } = self;
        let reconcilers = Reconcilers { slots: Mutex::default(), create: Box::new(create), waker: waker.clone() };
        let results = Controller::for_stream(futures::stream::pending(), waker.entries.clone())
            .reconcile_on(requests)
            .run(reconcile, |_, never, _| match *never {}, Arc::new(reconcilers));
        let mut results = std::pin::pin!(results);
        while let Some(result) = results.next().await {
            // The request came during the reconcile that removed the entry. The server may have been created again.
            if let Err(controller::Error::ObjectNotFound(entry)) = result {
                let server = ServerId { namespace: entry.namespace.unwrap_or_default(), name: entry.name };
                waker.wake(Affected::Server(server));
            }
        }
    }
}

async fn reconcile<R: Reconcile>(entry: Arc<QueueEntry>, all: Arc<Reconcilers<R>>) -> Result<Action, Infallible> {
    let ObjectMeta { namespace, name, .. } = entry.metadata.clone();
    let id = ServerId { namespace: namespace.unwrap_or_default(), name: name.unwrap_or_default() };
    let slot = all.slots.lock().remove(&id);
    let (reconciler, backoff) = match slot {
        None => (None, RETRY_AFTER_PANIC),
        Some(ReconcilerSlot::Healthy(reconciler)) => (Some(reconciler), RETRY_AFTER_PANIC),
        Some(ReconcilerSlot::Panicked { retry_at, backoff }) => {
            tokio::time::sleep_until(retry_at).await;
            (None, MAX_RETRY_AFTER_PANIC.min(backoff * 2))
        }
    };
    let attempt = async {
        let mut reconciler = reconciler.unwrap_or_else(|| (all.create)(&id));
        (reconciler.reconcile().await, reconciler)
    };
    let (slot, wait) = match panic::contain(attempt).await {
        Some((Ok(NextReconcile::After(wait)), reconciler)) => (ReconcilerSlot::Healthy(reconciler), wait),
        Some((Ok(NextReconcile::Never), _)) => {
            all.waker.writer.lock().apply_watcher_event(&Event::Delete((*entry).clone()));
            return Ok(Action::await_change());
        }
        Some((Err(error), reconciler)) => {
            tracing::warn!(server = %id, %error, "cannot reconcile");
            (ReconcilerSlot::Healthy(reconciler), RETRY_AFTER_ERROR)
        }
        None => {
            tracing::error!(server = %id, retry_seconds = backoff.as_secs(), "the reconcile panicked");
            (ReconcilerSlot::Panicked { retry_at: Instant::now() + backoff, backoff }, backoff)
        }
    };
    all.slots.lock().insert(id, slot);
    Ok(Action::requeue(wait))
}

impl QueueWaker {
    pub fn wake(&self, affected: Affected) {
        let entries = match affected {
            Affected::Server(ServerId { namespace, name }) => {
                let metadata = ObjectMeta { namespace: Some(namespace), name: Some(name), ..ObjectMeta::default() };
                let entry: QueueEntry = metadata.into_response_partial();
                self.writer.lock().apply_watcher_event(&Event::Apply(entry.clone()));
                vec![Arc::new(entry)]
            }
            Affected::Namespace(name) => {
                self.entries.state_filter(|entry| entry.metadata.namespace.as_ref() == Some(&name))
            }
            Affected::All => self.entries.state(),
        };
        for entry in entries {
            // This fails only once the queue has stopped.
            let _ = self.requests.unbounded_send(ObjectRef::from_obj(&*entry));
        }
    }

    /// Runs slow work outside the server's reconcile, and requests a reconcile when the result is there. If the work
    /// panics, the receiver gets an error.
    pub fn spawn<T: Send + 'static>(
        &self,
        server: &ServerId,
        work: impl Future<Output = T> + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let ((sender, receiver), waker, server) = (oneshot::channel(), self.clone(), server.clone());
        tokio::spawn(panic::contain(async move {
            if sender.send(work.await).is_ok() {
                waker.wake(Affected::Server(server));
            }
        }));
        receiver
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// A reconciler that behaves as its server's name says.
    struct Scripted {
        name: String,
        runs: u32,
        log: Log,
    }

    /// For each reconcile: the server's name, when it began, and how often that reconciler had run before.
    type Log = Arc<Mutex<Vec<(String, Instant, u32)>>>;

    impl Reconcile for Scripted {
        async fn reconcile(&mut self) -> Result<NextReconcile, ControllerError> {
            self.log.lock().push((self.name.clone(), Instant::now(), self.runs));
            self.runs += 1;
            let attempts = self.log.lock().iter().filter(|(name, ..)| *name == self.name).count();
            match self.name.as_str() {
                "panics" if attempts <= 7 => panic!("a bug"),
                "fails" => return Err(ControllerError::LeadershipLost),
                "slow" => sleep(SECOND * 60).await,
                "deleted" if self.runs == 2 => {
                    sleep(SECOND * 2).await;
                    return Ok(NextReconcile::Never);
                }
                _ => {}
            }
            Ok(NextReconcile::After(SECOND * 10))
        }
    }

    struct Running {
        waker: QueueWaker,
        log: Log,
        began: Instant,
    }

    impl Running {
        fn start(names: &[&str]) -> Self {
            let queue = ReconcileQueue::new();
            let running = Self { waker: queue.waker(), log: Log::default(), began: Instant::now() };
            names.iter().for_each(|name| running.wake(name));
            let log = running.log.clone();
            tokio::spawn(queue.run(move |id| Scripted { name: id.name.clone(), runs: 0, log: log.clone() }));
            running
        }

        fn wake(&self, name: &str) {
            self.waker.wake(Affected::Server(ServerId { namespace: "n".into(), name: name.into() }));
        }

        /// The second in which each reconcile began, and how often its reconciler had run before.
        fn runs(&self, server: &str) -> Vec<(u64, u32)> {
            let log = self.log.lock();
            let own = log.iter().filter(|(name, ..)| name == server);
            own.map(|(_, at, runs)| ((*at - self.began).as_secs(), *runs)).collect()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_panic_is_retried_with_backoff_and_fresh_state_and_affects_no_other_server() {
        let queue = Running::start(&["panics", "healthy"]);
        for _ in 0..105 {
            sleep(SECOND).await;
            if queue.began.elapsed() < SECOND * 80 {
                queue.wake("panics");
            }
        }
        let retries = [0, 1, 3, 7, 15, 31, 61, 91].map(|second| (second, 0));
        assert_eq!(queue.runs("panics")[..8], retries);
        assert_eq!(queue.runs("panics")[8].1, 1);
        assert_eq!(queue.runs("healthy"), (0..=10).map(|run| (u64::from(run) * 10, run)).collect::<Vec<_>>());
    }

    #[tokio::test(start_paused = true)]
    async fn a_failed_reconcile_is_retried_and_keeps_its_state() {
        let queue = Running::start(&["fails"]);
        sleep(SECOND * 7).await;
        assert_eq!(queue.runs("fails"), [(0, 0), (3, 1), (6, 2)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_is_reconciled_at_once_while_another_server_is_slow() {
        let queue = Running::start(&["slow", "healthy"]);
        sleep(SECOND * 2).await;
        ["slow", "slow", "healthy"].iter().for_each(|name| queue.wake(name));
        sleep(Duration::from_millis(5)).await;
        assert_eq!(queue.runs("healthy"), [(0, 0), (2, 1)]);
        sleep(SECOND * 60).await;
        assert_eq!(queue.runs("slow"), [(0, 0), (60, 1)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_to_a_namespace_wakes_only_its_servers() {
        let queue = Running::start(&["healthy"]);
        for affected in [Affected::Namespace("other".into()), Affected::Namespace("n".into()), Affected::All] {
            sleep(SECOND).await;
            queue.waker.wake(affected);
        }
        sleep(SECOND).await;
        assert_eq!(queue.runs("healthy"), [(0, 0), (2, 1), (3, 2)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_removed_server_is_forgotten_unless_it_changed_during_its_last_reconcile() {
        let queue = Running::start(&["deleted"]);
        sleep(SECOND * 11).await;
        queue.wake("deleted");
        sleep(SECOND * 60).await;
        assert_eq!(queue.runs("deleted"), [(0, 0), (10, 1), (12, 0), (22, 1)]);
        assert!(queue.waker.entries.is_empty());
    }
}
