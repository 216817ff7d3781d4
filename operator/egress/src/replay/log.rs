//! Records what each sink's copy sent and received during one call, and replays the replies to the copies that may
//! receive them.
//!
//! Writers never wait for readers, and each sink has its own memory budget. A reader looks only at the logs that its
//! view includes. So a copy cannot be delayed or starved by a copy that knows more than it does.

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

use super::fingerprint::{MAX_REQUESTS, RequestFingerprint};
use crate::body::{ProxyBody, frame_body};

/// How many bytes of one sink's replies are kept. Readers get a reply cut off at this limit.
const MAX_BYTES: usize = 32 << 20;
/// What a kept chunk or header costs beyond its bytes.
const OVERHEAD: usize = 64;
/// How long a reader waits for a request with an equal body, before it takes the earliest one with the same URL.
const MATCH_WAIT: Duration = Duration::from_millis(250);
/// How long copies may wait for each other, with nothing else under way, before their requests fail.
const DEADLOCK_TIMEOUT: Duration = Duration::from_secs(2);

/// The logs of one call, by pool. All copies of the call share it.
pub struct ReplayLog {
    logs: Mutex<BTreeMap<String, SinkLog>>,
    changed: Notify,
}

/// How far a copy has come in its call.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum CopyStage {
    Running,
    /// It has returned its result, and may still send requests during its grace period.
    Answered,
    /// It can start no new request, but some may be in flight.
    Sealed,
    /// It has ended.
    Closed,
}

struct SinkLog {
    stage: CopyStage,
    entries: Vec<LoggedRequest>,
    /// The sinks whose replies this sink's copy gets.
    reads: BTreeSet<String>,
    /// Whether any copy receives this sink's replies. If none does, they are not kept.
    has_readers: bool,
    bytes: usize,
    last_active: Instant,
    /// How many of this copy's requests wait for another log.
    waiting: usize,
    /// A request or a reply has not been kept, for lack of room.
    is_full: bool,
    /// The sink whose full log made this copy miss a reply.
    missed: Option<String>,
}

struct LoggedRequest {
    request: RequestFingerprint,
    head: Option<(StatusCode, HeaderMap)>,
    /// The body's chunks. `Err` holds the trailers, which come last.
    chunks: Vec<Result<Bytes, HeaderMap>>,
    /// Set when the reply ends: true if it is complete.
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

/// Records one reply. Dropping it before the end marks the reply as cut off.
pub(crate) struct ReplyWriter {
    replay_log: Arc<ReplayLog>,
    sink: String,
    index: usize,
}

impl ReplayLog {
    pub fn new(views: &[View]) -> Arc<Self> {
        let log = |view: &View| SinkLog {
            stage: CopyStage::Running,
            entries: Vec::new(),
            reads: view.replayed().map(Into::into).collect(),
            has_readers: views.iter().flat_map(View::replayed).any(|sink| sink == view.pool()),
            bytes: 0,
            last_active: Instant::now(),
            waiting: 0,
            is_full: false,
            missed: None,
        };
        let logs = views.iter().map(|view| (view.pool().to_owned(), log(view))).collect();
        Arc::new(Self { logs: Mutex::new(logs), changed: Notify::new() })
    }

    fn write<T>(&self, pool: &str, change: impl FnOnce(&mut SinkLog) -> T) -> T {
        let result = change(self.logs.lock().get_mut(pool).expect("every copy has a log"));
        self.changed.notify_waiters();
        result
    }

    /// Waits until `look` returns a value. It is called after each change, and often enough to notice timeouts.
    async fn wait_for<T>(&self, mut look: impl FnMut(&mut BTreeMap<String, SinkLog>) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = look(&mut self.logs.lock()) {
                return found;
            }
            let _ = tokio::time::timeout(MATCH_WAIT / 2, changed).await;
        }
    }

    pub fn advance(&self, pool: &str, stage: CopyStage) {
        self.write(pool, |log| log.stage = stage);
    }

    pub async fn reached(&self, pool: &str, stage: CopyStage) {
        self.wait_for(|logs| (logs[pool].stage >= stage).then_some(())).await;
    }

    /// Waits until every request of the pool's copy has its complete reply.
    pub async fn drained(&self, pool: &str) {
        self.wait_for(|logs| logs[pool].entries.iter().all(|entry| entry.ended.is_some()).then_some(())).await;
    }

    pub(crate) fn is_open(&self, pool: &str) -> bool {
        self.logs.lock()[pool].entries.iter().any(|entry| entry.ended.is_none())
    }

    /// Waits until every request of the pool's copy has been sent completely, or has ended.
    pub async fn delivered(&self, pool: &str) {
        let is_out = |entry: &LoggedRequest| entry.request.body.get().is_some() || entry.ended.is_some();
        self.wait_for(|logs| logs[pool].entries.iter().all(is_out).then_some(())).await;
    }

    /// Waits until a request of the pool's copy has been in flight for this long.
    pub async fn stalled(&self, pool: &str, time: Duration) {
        loop {
            let open = self.wait_for(|logs| logs[pool].entries.iter().position(|entry| entry.ended.is_none())).await;
            tokio::time::sleep(time).await;
            if self.logs.lock()[pool].entries[open].ended.is_none() {
                return;
            }
        }
    }

    /// Describes the limit that made this copy miss all or part of a reply, if one did.
    pub fn exceeded_limit(&self, reader: &str) -> Option<String> {
        let (sink, mib) = (self.logs.lock()[reader].missed.clone()?, MAX_BYTES >> 20);
        Some(format!(
            "more than {MAX_REQUESTS} requests or {mib} MiB of replies from the sink {sink} would have to be replayed"
        ))
    }

    /// Records that the reader missed a reply, if the sink's log is full. Returns `why` unchanged.
    fn record_miss<T>(&self, reader: &str, sink: &str, why: T) -> T {
        if self.logs.lock()[sink].is_full {
            self.write(reader, |log| log.missed = Some(sink.into()));
        }
        why
    }

    /// What a sink's own copy has sent it.
    pub fn sent(&self, sink: &str) -> Vec<RequestFingerprint> {
        self.logs.lock()[sink].entries.iter().map(|entry| entry.request.clone()).collect()
    }

    pub(crate) fn open(self: &Arc<Self>, sink: &str, request: RequestFingerprint) -> Option<ReplyWriter> {
        let index = self.write(sink, |log| {
            log.last_active = Instant::now();
            let entry = LoggedRequest { request, head: None, chunks: Vec::new(), ended: None, taken_by: Vec::new() };
            log.is_full |= log.entries.len() >= MAX_REQUESTS;
            (log.entries.len() < MAX_REQUESTS).then(|| log.entries.push(entry)).map(|()| log.entries.len() - 1)
        })?;
        Some(ReplyWriter { replay_log: self.clone(), sink: sink.into(), index })
    }

    /// The reply that `sink`'s copy got for the matching request, or why there is none.
    pub(crate) async fn replay(
        self: &Arc<Self>,
        reader: &str,
        sink: &str,
        request: &RequestFingerprint,
    ) -> Result<Response<ProxyBody>, NoReply> {
        let (since, waiting) = (Instant::now(), WaitGuard::new(self, reader));
        let index = self
            .wait_for(|logs| take_match(logs, reader, sink, request, since))
            .await
            .ok_or_else(|| self.record_miss(reader, sink, NoReply::NotSent))?;
        drop(waiting);
        let head = |entry: &LoggedRequest| entry.head.clone().map(Some).or(entry.ended.map(|_| None));
        let head = self
            .wait_for(|logs| head(&logs[sink].entries[index]))
            .await
            .ok_or_else(|| self.record_miss(reader, sink, NoReply::Lost))?;

        let chunks = futures::stream::try_unfold(
            (self.clone(), reader.to_owned(), sink.to_owned(), 0),
            move |(replay_log, reader, sink, next)| async move {
                let chunk = |entry: &LoggedRequest| match (entry.chunks.get(next), entry.ended) {
                    (Some(chunk), _) => Some(Ok(Some(chunk.clone()))),
                    (None, ended) => Some(ended?.then_some(None).ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))),
                };
                let chunk = replay_log
                    .wait_for(|logs| chunk(&logs[&sink].entries[index]))
                    .await
                    .map_err(|cut| replay_log.record_miss(&reader, &sink, cut))?;
                Ok::<_, io::Error>(chunk.map(|chunk| {
                    (chunk.map_or_else(Frame::trailers, Frame::data), (replay_log, reader, sink, next + 1))
                }))
            },
        );
        let mut response = Response::new(frame_body(chunks));
        (*response.status_mut(), *response.headers_mut()) = head;
        Ok(response)
    }
}

/// Picks an entry with the same method and URL: one with an equal body, or else the earliest. Returns `None` to keep
/// waiting, and `Some(None)` if no entry will come.
fn take_match(
    logs: &mut BTreeMap<String, SinkLog>,
    reader: &str,
    sink: &str,
    request: &RequestFingerprint,
    since: Instant,
) -> Option<Option<usize>> {
    let log = &logs[sink];
    let open = |(_, entry): &(usize, &LoggedRequest)| {
        entry.request.target == request.target && !entry.taken_by.iter().any(|pool| pool == reader)
    };
    let mut candidates = log.entries.iter().enumerate().filter(open);
    let equal = candidates.clone().find(|(_, entry)| entry.request.body.get() == request.body.get());
    // A body that is still on its way may turn out to be equal.
    let unread = candidates
        .clone()
        .any(|(_, entry)| entry.request.body.get().is_none() && entry.head.is_none() && entry.ended.is_none());
    let settled = !unread && (log.stage > CopyStage::Running || since.max(log.last_active).elapsed() >= MATCH_WAIT);
    if let Some((index, _)) = equal.or(candidates.next().filter(|_| settled)) {
        logs.get_mut(sink)?.entries[index].taken_by.push(reader.into());
        return Some(Some(index));
    }
    let is_idle = |log: &SinkLog| {
        log.last_active.elapsed() >= DEADLOCK_TIMEOUT && log.entries.iter().all(|entry| entry.ended.is_some())
    };
    let mut seen = logs[reader].reads.iter().map(String::as_str).chain([reader]);
    let deadlocked = log.waiting > 0
        && log.reads.contains(reader)
        && since.elapsed() >= DEADLOCK_TIMEOUT
        && seen.all(|pool| is_idle(&logs[pool]));
    (!unread && (log.stage >= CopyStage::Sealed || deadlocked)).then_some(None)
}

/// Counts a copy as waiting for another's log until it is dropped.
struct WaitGuard<'a>(&'a ReplayLog, &'a str);

impl<'a> WaitGuard<'a> {
    fn new(replay_log: &'a ReplayLog, pool: &'a str) -> Self {
        replay_log.write(pool, |log| log.waiting += 1);
        Self(replay_log, pool)
    }
}

impl Drop for WaitGuard<'_> {
    fn drop(&mut self) {
        self.0.write(self.1, |log| (log.waiting, log.last_active) = (log.waiting - 1, Instant::now()));
    }
}

impl ReplyWriter {
    /// Stores part of the reply, if the log has a reader and is within its budget.
    fn keep(&self, bytes: usize, keep: impl FnOnce(&mut LoggedRequest)) {
        self.replay_log.write(&self.sink, |log| {
            let entry = &mut log.entries[self.index];
            match (log.has_readers && entry.ended.is_none(), log.bytes + bytes <= MAX_BYTES) {
                (true, true) => log.bytes += (keep(entry), bytes).1,
                (true, false) => (entry.ended, log.is_full) = (Some(false), true),
                (false, _) => {}
            }
        });
    }

    fn end(&self, is_complete: bool) {
        self.replay_log.write(&self.sink, |log| {
            log.last_active = Instant::now();
            log.entries[self.index].ended.get_or_insert(is_complete);
        });
    }

    /// Passes a reply on, and records it as it streams.
    pub fn tee(self, response: Response<ProxyBody>) -> Response<ProxyBody> {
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
        Response::from_parts(head, frame_body(chunks))
    }
}

fn size(headers: &HeaderMap) -> usize {
    headers.iter().map(|(name, value)| name.as_str().len() + value.len() + OVERHEAD).sum()
}

impl Drop for ReplyWriter {
    /// A reply of a declared length is dropped at its last byte. A reader has the same length, and stops there too.
    fn drop(&mut self) {
        self.end(false);
    }
}

#[cfg(test)]
mod tests {
    use germline_flow::{Endpoint, Policy, Receives, Sink, Source, Tool};

    use super::*;
    use crate::body::full_body;
    use crate::replay::fingerprint::tests::request;

    /// Two sinks that receive each other.
    fn replay_log() -> Arc<ReplayLog> {
        let receives =
            Receives { all_arguments: true, sources: ["a", "b"].map(|name| Source::Sink(name.into())).into() };
        let sink = |name: &str| {
            let endpoints = vec![Endpoint::parse(&format!("https://{name}.example")).unwrap()];
            Sink { name: name.into(), receives: receives.clone(), endpoints, ..Sink::default() }
        };
        let policy = Policy { sinks: vec![sink("a"), sink("b")], ..Policy::default() };
        ReplayLog::new(&policy.plan(&Tool::new("t", &Default::default()), &Default::default()).unwrap().views)
    }

    async fn exchange(replay_log: &Arc<ReplayLog>, body: &str, reply: impl Into<Bytes>) {
        let response = replay_log.open("a", request("/", body)).unwrap().tee(Response::new(full_body(reply)));
        response.into_body().collect().await.unwrap();
    }

    async fn replay(replay_log: &Arc<ReplayLog>, body: &str) -> Option<io::Result<Bytes>> {
        Some(
            replay_log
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
        let replay_log = replay_log();
        exchange(&replay_log, "one", "1").await;
        let late = async {
            tokio::time::sleep(MATCH_WAIT / 2).await;
            exchange(&replay_log, "two", "2").await;
        };
        assert_eq!(tokio::join!(replay(&replay_log, "two"), late).0.unwrap().unwrap(), "2");
        assert_eq!(replay(&replay_log, "other").await.unwrap().unwrap(), "1");
        replay_log.advance("a", CopyStage::Closed);
        assert!(replay(&replay_log, "one").await.is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_that_is_slow_to_leave_is_waited_for_and_a_request_with_no_reply_is_not_called_unsent() {
        let (replay_log, mut slow) = (replay_log(), request("/", "two"));
        exchange(&replay_log, "one", "1").await;
        let digest = *std::mem::take(&mut slow.body).get().unwrap();
        let writer = replay_log.open("a", slow.clone()).unwrap();
        let leave = async {
            tokio::time::sleep(MATCH_WAIT * 4).await;
            slow.body.set(digest).unwrap();
            drop(writer);
        };
        let wanted = request("/", "two");
        assert_eq!(tokio::join!(replay_log.replay("b", "a", &wanted), leave).0.err(), Some(NoReply::Lost));
    }

    #[tokio::test(start_paused = true)]
    async fn copies_that_wait_for_each_other_are_released() {
        let (replay_log, never) = (replay_log(), request("/never", ""));
        let first = futures::future::select(
            Box::pin(replay_log.replay("a", "b", &never)),
            Box::pin(replay_log.replay("b", "a", &never)),
        );
        assert!(tokio::time::timeout(DEADLOCK_TIMEOUT * 2, first).await.unwrap().factor_first().0.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_reply_over_the_budget_reaches_its_own_copy_and_is_cut_off_for_others() {
        let replay_log = replay_log();
        exchange(&replay_log, "big", vec![0; MAX_BYTES + 1]).await;
        assert_eq!(replay_log.exceeded_limit("b"), None);
        assert!(replay(&replay_log, "big").await.unwrap().is_err());
        assert!(replay_log.logs.lock()["a"].bytes < 1000 && replay_log.exceeded_limit("b").is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_reader_that_needs_more_requests_than_are_kept_has_passed_a_limit() {
        let replay_log = replay_log();
        for _ in 0..MAX_REQUESTS {
            exchange(&replay_log, "page", "1").await;
            assert!(replay(&replay_log, "page").await.is_some());
        }
        assert!(replay_log.open("a", request("/", "page")).is_none() && replay_log.exceeded_limit("b").is_none());
        replay_log.advance("a", CopyStage::Closed);
        assert!(replay(&replay_log, "page").await.is_none() && replay_log.exceeded_limit("b").is_some());
    }
}
