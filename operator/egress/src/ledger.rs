//! What each sink's copy sent and got during one call, for the copies that may receive it.
//!
//! Writers never wait for readers, and each sink has its own memory budget. A reader looks only at logs that its view
//! includes. So a copy is neither delayed nor starved by one whose view is not within its own.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use germline_flow::View;
use http::{HeaderMap, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Frame;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::proxy::{Body, framed};
use crate::request::{Fingerprint, MAX_REQUESTS};

/// The most that is kept of one sink's replies. A reply that goes over it is cut off for the readers.
const MAX_BYTES: usize = 32 << 20;
/// What a kept chunk or header costs beyond its bytes.
const OVERHEAD: usize = 64;
/// How long a reader waits for a request with an equal body, before it takes one by order.
const SETTLE: Duration = Duration::from_millis(250);
/// How long copies may wait for each other, with nothing else under way, before their requests fail.
const DEADLOCK: Duration = Duration::from_secs(2);

pub struct Ledger {
    logs: Mutex<BTreeMap<String, Log>>,
    changed: Notify,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Stage {
    Running,
    /// It has given its result, and may be in its grace.
    Answered,
    /// It can make no further request, but one may be under way.
    Sealed,
    Closed,
}

struct Log {
    stage: Stage,
    entries: Vec<Entry>,
    /// The sinks whose replies this sink's copy gets.
    reads: BTreeSet<String>,
    is_read: bool,
    bytes: usize,
    active: Instant,
    /// How many of this copy's requests wait for another log.
    waiting: usize,
    /// A request or a reply has not been kept, for lack of room.
    is_full: bool,
    /// The sink of which this copy has missed a reply for that reason.
    missed: Option<String>,
}

struct Entry {
    request: Fingerprint,
    head: Option<(StatusCode, HeaderMap)>,
    /// Data, and last perhaps trailers.
    chunks: Vec<Result<Bytes, HeaderMap>>,
    /// Once nothing more will come: whether the reply is whole.
    ended: Option<bool>,
    /// The pools of the copies that have had this reply.
    taken_by: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum NoReply {
    NotSent,
    /// The sink's copy made the request, and its reply was not kept.
    Lost,
}

/// Writes one reply. Dropping it ends the reply, as cut off unless all of it was seen.
pub(crate) struct Writer {
    ledger: Arc<Ledger>,
    sink: String,
    index: usize,
}

impl Ledger {
    pub fn new(views: &[View]) -> Arc<Self> {
        let log = |view: &View| Log {
            stage: Stage::Running,
            entries: Vec::new(),
            reads: view.replayed().map(Into::into).collect(),
            is_read: views.iter().flat_map(View::replayed).any(|sink| sink == view.pool()),
            bytes: 0,
            active: Instant::now(),
            waiting: 0,
            is_full: false,
            missed: None,
        };
        let logs = views.iter().map(|view| (view.pool().to_owned(), log(view))).collect();
        Arc::new(Self { logs: Mutex::new(logs), changed: Notify::new() })
    }

    fn write<T>(&self, pool: &str, change: impl FnOnce(&mut Log) -> T) -> T {
        let result = change(self.logs.lock().get_mut(pool).expect("every copy has a log"));
        self.changed.notify_waiters();
        result
    }

    /// Waits until `look` gives something. It is called at each change, and often enough to see time pass.
    async fn until<T>(&self, mut look: impl FnMut(&mut BTreeMap<String, Log>) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = look(&mut self.logs.lock()) {
                return found;
            }
            let _ = tokio::time::timeout(SETTLE / 2, changed).await;
        }
    }

    pub fn advance(&self, pool: &str, stage: Stage) {
        self.write(pool, |log| log.stage = stage);
    }

    pub async fn reached(&self, pool: &str, stage: Stage) {
        self.until(|logs| (logs[pool].stage >= stage).then_some(())).await;
    }

    /// Waits until every request of the sink's copy has had all of its reply.
    pub async fn drained(&self, pool: &str) {
        self.until(|logs| logs[pool].entries.iter().all(|entry| entry.ended.is_some()).then_some(())).await;
    }

    pub(crate) fn is_open(&self, pool: &str) -> bool {
        self.logs.lock()[pool].entries.iter().any(|entry| entry.ended.is_none())
    }

    /// Waits until every request of the sink's copy has been read whole, or has ended.
    pub async fn delivered(&self, pool: &str) {
        let is_out = |entry: &Entry| entry.request.body.get().is_some() || entry.ended.is_some();
        self.until(|logs| logs[pool].entries.iter().all(is_out).then_some(())).await;
    }

    /// Waits until one request of the sink's copy has been under way for this long.
    pub async fn stalled(&self, pool: &str, time: Duration) {
        loop {
            let open = self.until(|logs| logs[pool].entries.iter().position(|entry| entry.ended.is_none())).await;
            tokio::time::sleep(time).await;
            if self.logs.lock()[pool].entries[open].ended.is_none() {
                return;
            }
        }
    }

    /// The limit over which this copy has missed a reply, or a part of one.
    pub fn passed_limit(&self, reader: &str) -> Option<String> {
        let (sink, mib) = (self.logs.lock()[reader].missed.clone()?, MAX_BYTES >> 20);
        Some(format!(
            "more than {MAX_REQUESTS} requests or {mib} MiB of replies of the sink {sink} would have to be replayed"
        ))
    }

    /// Gives back why the reader has no reply, having noted it if the cause is a limit.
    fn miss<T>(&self, reader: &str, sink: &str, why: T) -> T {
        if self.logs.lock()[sink].is_full {
            self.write(reader, |log| log.missed = Some(sink.into()));
        }
        why
    }

    /// What a sink's own copy has sent it.
    pub fn sent(&self, sink: &str) -> Vec<Fingerprint> {
        self.logs.lock()[sink].entries.iter().map(|entry| entry.request.clone()).collect()
    }

    pub(crate) fn open(self: &Arc<Self>, sink: &str, request: Fingerprint) -> Option<Writer> {
        let index = self.write(sink, |log| {
            log.active = Instant::now();
            let entry = Entry { request, head: None, chunks: Vec::new(), ended: None, taken_by: Vec::new() };
            log.is_full |= log.entries.len() >= MAX_REQUESTS;
            (log.entries.len() < MAX_REQUESTS).then(|| log.entries.push(entry)).map(|()| log.entries.len() - 1)
        })?;
        Some(Writer { ledger: self.clone(), sink: sink.into(), index })
    }

    /// The reply that `sink`'s copy got for the matching request, or why there is none.
    pub(crate) async fn replay(
        self: &Arc<Self>,
        reader: &str,
        sink: &str,
        request: &Fingerprint,
    ) -> Result<Response<Body>, NoReply> {
        let (since, waiting) = (Instant::now(), Waiting::new(self, reader));
        let index = self
            .until(|logs| take(logs, reader, sink, request, since))
            .await
            .ok_or_else(|| self.miss(reader, sink, NoReply::NotSent))?;
        drop(waiting);
        let head = |entry: &Entry| entry.head.clone().map(Some).or(entry.ended.map(|_| None));
        let head = self
            .until(|logs| head(&logs[sink].entries[index]))
            .await
            .ok_or_else(|| self.miss(reader, sink, NoReply::Lost))?;

        let chunks = futures::stream::try_unfold(
            (self.clone(), reader.to_owned(), sink.to_owned(), 0),
            move |(ledger, reader, sink, next)| async move {
                let chunk = |entry: &Entry| match (entry.chunks.get(next), entry.ended) {
                    (Some(chunk), _) => Some(Ok(Some(chunk.clone()))),
                    (None, ended) => Some(ended?.then_some(None).ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))),
                };
                let chunk = ledger
                    .until(|logs| chunk(&logs[&sink].entries[index]))
                    .await
                    .map_err(|cut| ledger.miss(&reader, &sink, cut))?;
                Ok::<_, io::Error>(
                    chunk.map(|chunk| {
                        (chunk.map_or_else(Frame::trailers, Frame::data), (ledger, reader, sink, next + 1))
                    }),
                )
            },
        );
        let mut response = Response::new(framed(chunks));
        (*response.status_mut(), *response.headers_mut()) = head;
        Ok(response)
    }
}

/// Picks an entry by method and URL: one with an equal body, or else the earliest. The outer `None` means to wait.
fn take(
    logs: &mut BTreeMap<String, Log>,
    reader: &str,
    sink: &str,
    request: &Fingerprint,
    since: Instant,
) -> Option<Option<usize>> {
    let log = &logs[sink];
    let open = |(_, entry): &(usize, &Entry)| {
        entry.request.target == request.target && !entry.taken_by.iter().any(|pool| pool == reader)
    };
    let mut candidates = log.entries.iter().enumerate().filter(open);
    let equal = candidates.clone().find(|(_, entry)| entry.request.body.get() == request.body.get());
    // A body that is still on its way may turn out to be equal.
    let unread = candidates
        .clone()
        .any(|(_, entry)| entry.request.body.get().is_none() && entry.head.is_none() && entry.ended.is_none());
    let settled = !unread && (log.stage > Stage::Running || since.max(log.active).elapsed() >= SETTLE);
    if let Some((index, _)) = equal.or(candidates.next().filter(|_| settled)) {
        logs.get_mut(sink)?.entries[index].taken_by.push(reader.into());
        return Some(Some(index));
    }
    let is_idle = |log: &Log| log.active.elapsed() >= DEADLOCK && log.entries.iter().all(|entry| entry.ended.is_some());
    let mut seen = logs[reader].reads.iter().map(String::as_str).chain([reader]);
    let deadlocked = log.waiting > 0
        && log.reads.contains(reader)
        && since.elapsed() >= DEADLOCK
        && seen.all(|pool| is_idle(&logs[pool]));
    (!unread && (log.stage >= Stage::Sealed || deadlocked)).then_some(None)
}

struct Waiting<'a>(&'a Ledger, &'a str);

impl<'a> Waiting<'a> {
    fn new(ledger: &'a Ledger, pool: &'a str) -> Self {
        ledger.write(pool, |log| log.waiting += 1);
        Self(ledger, pool)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.write(self.1, |log| (log.waiting, log.active) = (log.waiting - 1, Instant::now()));
    }
}

impl Writer {
    /// Keeps something if it is wanted and fits the budget.
    fn keep(&self, bytes: usize, keep: impl FnOnce(&mut Entry)) {
        self.ledger.write(&self.sink, |log| {
            let entry = &mut log.entries[self.index];
            match (log.is_read && entry.ended.is_none(), log.bytes + bytes <= MAX_BYTES) {
                (true, true) => log.bytes += (keep(entry), bytes).1,
                (true, false) => (entry.ended, log.is_full) = (Some(false), true),
                (false, _) => {}
            }
        });
    }

    fn end(&self, whole: bool) {
        self.ledger.write(&self.sink, |log| {
            log.active = Instant::now();
            log.entries[self.index].ended.get_or_insert(whole);
        });
    }

    /// Passes a reply on, and keeps it as it goes.
    pub fn tee(self, response: Response<Body>) -> Response<Body> {
        let (head, body) = response.into_parts();
        self.keep(size(&head.headers), |entry| entry.head = Some((head.status, head.headers.clone())));
        let chunks = futures::stream::try_unfold((self, body), |(writer, mut body)| async move {
            let Some(frame) = body.frame().await else { return Ok((writer.end(true), None).1) };
            let frame = frame?;
            if let Some(chunk) = frame.data_ref() {
                // A slice would hold on to the whole of the connection's buffer.
                writer.keep(chunk.len() + OVERHEAD, |entry| entry.chunks.push(Ok(Bytes::copy_from_slice(chunk))));
            } else if let Some(trailers) = frame.trailers_ref() {
                writer.keep(size(trailers), |entry| entry.chunks.push(Err(trailers.clone())));
                writer.end(true);
            }
            Ok(Some((frame, (writer, body))))
        });
        Response::from_parts(head, framed(chunks))
    }
}

fn size(headers: &HeaderMap) -> usize {
    headers.iter().map(|(name, value)| name.as_str().len() + value.len() + OVERHEAD).sum()
}

impl Drop for Writer {
    /// A reply of a declared length is dropped at its last byte. A reader has the same length, and stops there too.
    fn drop(&mut self) {
        self.end(false);
    }
}

#[cfg(test)]
mod tests {
    use germline_flow::{Endpoint, Policy, Receives, Sink, Source, Tool};

    use super::*;
    use crate::proxy::whole;
    use crate::request::tests::request;

    /// Two sinks that receive each other.
    fn ledger() -> Arc<Ledger> {
        let receives =
            Receives { all_arguments: true, sources: ["a", "b"].map(|name| Source::Sink(name.into())).into() };
        let sink = |name: &str| {
            let endpoints = vec![Endpoint::parse(&format!("https://{name}.example")).unwrap()];
            Sink { name: name.into(), receives: receives.clone(), endpoints, ..Sink::default() }
        };
        let policy = Policy { sinks: vec![sink("a"), sink("b")], ..Policy::default() };
        Ledger::new(&policy.plan(&Tool::new("t", &Default::default()), &Default::default()).unwrap().views)
    }

    async fn exchange(ledger: &Arc<Ledger>, body: &str, reply: impl Into<Bytes>) {
        let response = ledger.open("a", request("/", body)).unwrap().tee(Response::new(whole(reply)));
        response.into_body().collect().await.unwrap();
    }

    async fn replay(ledger: &Arc<Ledger>, body: &str) -> Option<io::Result<Bytes>> {
        Some(
            ledger
                .replay("b", "a", &request("/", body))
                .await
                .ok()?
                .into_body()
                .collect()
                .await
                .map(|body| body.to_bytes()),
        )
    }

    #[tokio::test(start_paused = true)]
    async fn an_equal_body_comes_first_then_order_and_each_reply_once() {
        let ledger = ledger();
        exchange(&ledger, "one", "1").await;
        let late = async {
            tokio::time::sleep(SETTLE / 2).await;
            exchange(&ledger, "two", "2").await;
        };
        assert_eq!(tokio::join!(replay(&ledger, "two"), late).0.unwrap().unwrap(), "2");
        assert_eq!(replay(&ledger, "other").await.unwrap().unwrap(), "1");
        ledger.advance("a", Stage::Closed);
        assert!(replay(&ledger, "one").await.is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_that_is_slow_to_leave_is_waited_for_and_a_request_with_no_reply_is_not_called_unsent() {
        let (ledger, mut slow) = (ledger(), request("/", "two"));
        exchange(&ledger, "one", "1").await;
        let digest = *std::mem::take(&mut slow.body).get().unwrap();
        let writer = ledger.open("a", slow.clone()).unwrap();
        let leave = async {
            tokio::time::sleep(SETTLE * 4).await;
            slow.body.set(digest).unwrap();
            drop(writer);
        };
        let wanted = request("/", "two");
        assert_eq!(tokio::join!(ledger.replay("b", "a", &wanted), leave).0.err(), Some(NoReply::Lost));
    }

    #[tokio::test(start_paused = true)]
    async fn copies_that_wait_for_each_other_are_released() {
        let (ledger, never) = (ledger(), request("/never", ""));
        let first = futures::future::select(
            Box::pin(ledger.replay("a", "b", &never)),
            Box::pin(ledger.replay("b", "a", &never)),
        );
        assert!(tokio::time::timeout(DEADLOCK * 2, first).await.unwrap().factor_first().0.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_reply_over_the_budget_reaches_its_own_copy_and_is_cut_off_for_others() {
        let ledger = ledger();
        exchange(&ledger, "big", vec![0; MAX_BYTES + 1]).await;
        assert_eq!(ledger.passed_limit("b"), None);
        assert!(replay(&ledger, "big").await.unwrap().is_err());
        assert!(ledger.logs.lock()["a"].bytes < 1000 && ledger.passed_limit("b").is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_reader_that_needs_more_requests_than_are_kept_has_passed_a_limit() {
        let ledger = ledger();
        for _ in 0..MAX_REQUESTS {
            exchange(&ledger, "page", "1").await;
            assert!(replay(&ledger, "page").await.is_some());
        }
        assert!(ledger.open("a", request("/", "page")).is_none() && ledger.passed_limit("b").is_none());
        ledger.advance("a", Stage::Closed);
        assert!(replay(&ledger, "page").await.is_none() && ledger.passed_limit("b").is_some());
    }
}
