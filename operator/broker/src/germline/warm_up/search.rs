//! Finds warm-up calls for a server that declares none. It tries them on restored processes that are thrown away, and
//! that have no data and no network.

use std::io;
use std::time::Duration;

use futures::future::BoxFuture;
use germline_egress::TrafficMonitor;
use germline_flow::Policy;
use germline_protocol::catalog::{Catalog, CatalogList};
use germline_protocol::node::{ServerId, WarmUpCall};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::candidates::{self, MadeUpCall, WarmUpDepth};
use super::results::{self, ToolResults};
use super::{MAX_CALLS, Rounds, WarmUp};
use crate::cloner::PodLease;
use crate::mcp::ServerProcess;

/// A trial must see every tool's result. If one takes longer than this, or all of them do, it cannot.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const ALL_CALLS_TIMEOUT: Duration = Duration::from_secs(15);
const PING_TIMEOUT: Duration = Duration::from_secs(1);
/// A slower tool is not worth repeating.
const SLOW_CALL: Duration = Duration::from_millis(500);
/// How much of each result is compared.
const MAX_TEXT: usize = 64 << 10;
/// How many calls show a trial fork which pages to pre-fault.
const PAGE_CALLS: usize = 4;
/// Long enough for a clock in a result to change.
const TICK: Duration = Duration::from_millis(1050);

/// A running process that is thrown away afterwards.
pub struct TrialProcess<'a> {
    pub process: &'a mut ServerProcess,
    pub traffic: &'a TrafficMonitor,
    pub lease: &'a PodLease,
}

/// Makes a process, runs `work` on it, and kills it.
pub trait TrialRunner {
    fn with_process<T: Send>(
        &self,
        work: impl for<'a> FnOnce(TrialProcess<'a>) -> BoxFuture<'a, io::Result<T>> + Send,
    ) -> impl Future<Output = io::Result<T>> + Send;
}

/// A method and its parameters.
type TrialRequest = (&'static str, Value);

/// What a trial asks, and what a cold process has shown.
pub struct ColdTrial {
    examples: Vec<MadeUpCall>,
    /// Whatever could show a warm-up. The examples come last.
    requests: Vec<TrialRequest>,
    allowed: WarmUpDepth,
    has_network: bool,
    answers_pings: bool,
    results: Option<ToolResults>,
    /// The read-only calls that succeeded, and the calls that the SDK rejected.
    accepted: Vec<WarmUpCall>,
    rejected: Vec<WarmUpCall>,
}

/// Calls that touch the pages which a real call would. Only a fork that is thrown away may get them.
pub fn calls_for_pages(catalog: &Catalog, policy: &Policy) -> Vec<WarmUpCall> {
    let examples = candidates::examples(catalog, policy);
    let read_only = examples.iter().filter(|example| example.is_read_only).map(|example| example.call.clone());
    let rejected = examples.iter().filter(|example| example.needs_arguments).map(MadeUpCall::without_arguments);
    read_only.chain(rejected).take(PAGE_CALLS).collect()
}

impl ColdTrial {
    pub fn new(catalog: &Catalog, policy: &Policy) -> Self {
        let (mut examples, allowed) = (candidates::examples(catalog, policy), WarmUpDepth::allowed_by(policy));
        let has_network = policy.sinks.iter().any(candidates::has_network);
        // A tool that resets some state must not run before one that shows it.
        examples.sort_by_key(|example| (!example.is_read_only, example.may_erase));
        if has_network {
            // The first that needs arguments gets the rejected calls. The others would only try the network.
            let mut is_first = true;
            examples.retain(|example| !example.needs_arguments || std::mem::take(&mut is_first));
            examples.truncate(MAX_CALLS);
        }
        let call = |one: &MadeUpCall| ("tools/call", json!({"name": one.call.tool, "arguments": one.call.arguments}));
        let read = |listed| ("resources/read", json!({"uri": CatalogList::Resources.key(listed)}));
        let mut requests = Vec::from_iter(catalog.resources.iter().take(MAX_CALLS).map(read));
        requests.push(("tools/list", json!({})));
        requests.extend(examples.iter().map(call));
        let (accepted, rejected) = Default::default();
        Self { examples, requests, allowed, has_network, answers_pings: false, results: None, accepted, rejected }
    }

    /// A failure only leaves the server with less of a warm-up.
    pub async fn run(mut self, mut trial: TrialProcess<'_>) -> Self {
        let Ok(answers) = trial.ask_all(&self.requests).await else { return self };
        let of_tools = &answers[answers.len() - self.examples.len()..];
        let accepted = self.examples.iter().zip(of_tools).filter(|(one, (_, is_good))| one.is_read_only && *is_good);
        self.accepted = accepted.map(|(example, _)| example.call.clone()).take(MAX_CALLS).collect();
        self.results = Some(ToolResults(answers.into_iter().map(|(text, _)| text).collect()));
        if self.allowed >= WarmUpDepth::RejectedCalls
            && let Some(call) = self.examples.iter().find(|one| one.needs_arguments).map(MadeUpCall::without_arguments)
            && let Ok(Ok(response)) = timeout(CALL_TIMEOUT, trial.process.try_call(&call)).await
            && candidates::is_schema_error(&response)
        {
            self.rejected.push(call);
        }
        self.answers_pings = timeout(PING_TIMEOUT, trial.process.ping()).await == Ok(Ok(true));
        self
    }

    /// Returns the most thorough warm-up that changes no result.
    pub async fn choose(&self, server: &ServerId, restorer: &impl TrialRunner) -> WarmUp {
        for (depth, calls, is_possible) in [
            (WarmUpDepth::ReadOnlyTools, &self.accepted[..], !self.accepted.is_empty()),
            (WarmUpDepth::RejectedCalls, &self.rejected, !self.rejected.is_empty()),
            (WarmUpDepth::Pings, &[], self.answers_pings),
        ] {
            if !is_possible || depth > self.allowed {
                continue;
            }
            let found = |tried| WarmUp::Found { calls: calls.into(), tried, depth };
            match self.check(restorer, found(usize::MAX)).await {
                Ok(tried) => return found(tried.div_ceil(2)),
                Err(why) => tracing::info!(%server, %why, "some warm-up calls are not used"),
            }
        }
        WarmUp::Nothing
    }

    /// Returns how many of a warm-up's requests a process can get with no effect on its results.
    async fn check(&self, restorer: &impl TrialRunner, warm_up: WarmUp) -> io::Result<usize> {
        let (requests, cold, has_network) = (self.requests.clone(), self.results.clone(), self.has_network);
        if warm_up.calls().is_some() {
            sleep(TICK).await;
        }
        let warmed = restorer.with_process(move |mut trial| {
            Box::pin(async move {
                trial.lease.watch_draws().await?;
                let rounds = timeout(ALL_CALLS_TIMEOUT, warm_up.run(trial.process, Rounds::TRIAL)).await?;
                let tried = rounds.map_err(|error| io::Error::other(format!("the server {error}")))?;
                if has_network {
                    sleep(TICK).await;
                    if trial.traffic.take_activity() {
                        return Err(io::Error::other("they make the server use its network"));
                    }
                }
                trial.lease.check_draws().await?;
                let warm = trial.results(&requests).await?;
                if Some(&warm) == cold.as_ref() {
                    return Ok((tried, None));
                }
                sleep(TICK).await;
                Ok((tried, Some([warm, trial.results(&requests).await?])))
            })
        });
        match warmed.await? {
            (tried, None) => Ok(tried),
            (tried, Some(warm)) => self.compare(restorer, warm).await.map(|()| tried),
        }
    }

    /// Checks that what is new in every call is also new in every fork of a warmed-up process. A counter that began at
    /// the time of the first call is not, and neither is a generator that was seeded then.
    pub async fn check_forks(&self, forker: impl TrialRunner, restorer: &impl TrialRunner) -> io::Result<()> {
        let first = self.ask(&forker).await?;
        if Some(&first) == self.results.as_ref() {
            return Ok(());
        }
        sleep(TICK).await;
        let second = self.ask(&forker).await?;
        drop(forker);
        self.compare(restorer, [first, second]).await
    }

    async fn compare(&self, restorer: &impl TrialRunner, [warm, again]: [ToolResults; 2]) -> io::Result<()> {
        let (before, after) = (self.results.as_ref().ok_or(io::ErrorKind::TimedOut)?, self.ask(restorer).await?);
        let are_alike = results::are_alike([before, &warm, &again, &after]);
        are_alike.then_some(()).ok_or_else(|| io::Error::other("they change a result"))
    }

    async fn ask(&self, runner: &impl TrialRunner) -> io::Result<ToolResults> {
        let requests = self.requests.clone();
        runner.with_process(move |mut trial| Box::pin(async move { trial.results(&requests).await })).await
    }
}

impl TrialProcess<'_> {
    async fn results(&mut self, requests: &[TrialRequest]) -> io::Result<ToolResults> {
        Ok(ToolResults(self.ask_all(requests).await?.into_iter().map(|(text, _)| text).collect()))
    }

    /// Each response, and whether the request succeeded quickly and without trying the network.
    async fn ask_all(&mut self, requests: &[TrialRequest]) -> io::Result<Vec<(String, bool)>> {
        let all = async {
            let mut answers = Vec::new();
            for (method, params) in requests {
                let began = Instant::now();
                self.traffic.take_activity();
                let response = timeout(CALL_TIMEOUT, self.process.try_request(method, params.clone())).await?;
                let response = response.map_err(|error| io::Error::other(format!("the server {error}")))?;
                let tried_network = self.traffic.take_activity();
                let succeeded = response.as_ref().is_ok_and(|result| result["isError"] != true);
                let text = format!("{} {tried_network}", response.unwrap_or_else(|error| error));
                let is_good = succeeded && !tried_network && began.elapsed() < SLOW_CALL;
                answers.push((text[..text.floor_char_boundary(MAX_TEXT)].to_owned(), is_good));
            }
            Ok(answers)
        };
        timeout(ALL_CALLS_TIMEOUT, all).await?
    }
}
