//! Steady calls whose every step a sink records, and the rules that hold for them whatever happens.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{MockSink, TestNamespace, node, unique};

/// How the name starts of a child that each call leaves running, which must die with the copy.
const ORPHAN: &str = "orphan-of";
/// How long it may take to, once its caller has the answer.
const TEARDOWN: Duration = Duration::from_secs(5);
/// The servers' `timeout`, for which a call may go on that its caller has lost.
pub const TIMEOUT: Duration = Duration::from_secs(15);
/// Longer than the gateway holds a call: the wait for a server, then for a copy, and then the timeout.
const GIVE_UP: Duration = Duration::from_secs(80);
const PAUSE: Duration = Duration::from_millis(250);
/// Each client's server, and how many seconds its calls take.
const CLIENTS: [(&str, f64); 6] =
    [("forked", 0.1), ("forked", 6.0), ("podded", 0.5), ("podded", 6.0), ("limited", 0.3), ("limited", 0.3)];

#[derive(Clone, Debug, PartialEq)]
pub enum LoadOutcome {
    Answered,
    /// The caller was told that nothing had happened, or could not connect.
    Refused(String),
    Indeterminate(String),
    /// The connection broke.
    Cut(String),
    Silent,
    Wrong(String),
}

#[derive(Debug)]
pub struct LoadCall {
    id: String,
    client: usize,
    pub began: Instant,
    pub ended: Instant,
    pub ending: LoadOutcome,
}

pub struct Load<'a> {
    space: &'a TestNamespace,
    api: &'a MockSink,
    pub calls: RefCell<Vec<LoadCall>>,
    stopped: Cell<bool>,
}

impl<'a> Load<'a> {
    pub fn new(space: &'a TestNamespace, api: &'a MockSink) -> Self {
        Self { space, api, calls: RefCell::default(), stopped: Cell::new(false) }
    }

    /// Keeps up the calls until `work` has ended.
    pub async fn during(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let work = async { (work.await, self.stopped.set(true)).0 };
        tokio::try_join!(
            work,
            self.watch_copies(),
            futures::future::try_join_all((0..CLIENTS.len()).map(|client| self.client(client)))
        )
        .map(drop)
    }

    async fn watch_copies(&self) -> Result<()> {
        while !self.stopped.get() {
            let now = Instant::now();
            for command in node::all().map(|process| process.command()).filter(|command| command.starts_with(ORPHAN)) {
                let calls = self.calls.borrow();
                let Some(call) = calls.iter().find(|call| command.contains(&call.id)) else { continue };
                let is_lost = !matches!(call.ending, LoadOutcome::Answered | LoadOutcome::Refused(_));
                let over = call.ended + if is_lost { TIMEOUT } else { Duration::ZERO };
                ensure!(now < over + TEARDOWN, "a copy outlived {call:?}");
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }

    /// Waits until each server has answered two calls in a row that began after now.
    pub async fn is_served(&self) -> Result<()> {
        let since = Instant::now();
        let is_served = |server| {
            let calls = self.calls.borrow();
            let own = calls.iter().rev().filter(|call| CLIENTS[call.client].0 == server && call.began > since);
            own.take(2).filter(|call| call.ending == LoadOutcome::Answered).count() == 2
        };
        while !CLIENTS.iter().all(|(server, _)| is_served(*server)) {
            ensure!(
                since.elapsed() < Duration::from_secs(300),
                "service did not return: {:#?}",
                self.calls.borrow().last()
            );
            tokio::time::sleep(PAUSE).await;
        }
        Ok(())
    }

    async fn client(&self, client: usize) -> Result<()> {
        let ((server, seconds), url) = (CLIENTS[client], self.api.url(""));
        let mut caller = self.space.caller(server)?;
        while !self.stopped.get() {
            let (id, began) = (unique(""), Instant::now());
            let code = format!(
                "import subprocess; subprocess.Popen(['{ORPHAN}{id}', '987'], executable='sleep')
tell = lambda step: http(f'{url}/{server}/{id}/{{step}}', 'POST', {{'Authorization': 'Bearer ' + os.environ['TOKEN']}})['status']
result = [count()['memory'], tell('begin'), time.sleep({seconds}), tell('end')]"
            );
            let ending = match tokio::time::timeout(GIVE_UP, caller.run(&code)).await {
                Ok(Ok(answer)) => match &*answer.outcome() {
                    "ok" if answer.json()? == json!([1, 200, null, 200]) => LoadOutcome::Answered,
                    "refused" | "failed" | "timeout" => LoadOutcome::Refused(answer.text()),
                    "indeterminate" => LoadOutcome::Indeterminate(answer.text()),
                    _ => LoadOutcome::Wrong(answer.text()),
                },
                Ok(Err(error)) if error.to_string().starts_with("503") || is_unconnected(&error) => {
                    LoadOutcome::Refused(format!("{error:#}"))
                }
                Ok(Err(error)) => LoadOutcome::Cut(format!("{error:#}")),
                Err(_) => LoadOutcome::Silent,
            };
            if matches!(ending, LoadOutcome::Cut(_) | LoadOutcome::Silent) {
                caller = caller.again();
            }
            self.calls.borrow_mut().push(LoadCall { id, client, began, ended: Instant::now(), ending });
            tokio::time::sleep(PAUSE).await;
        }
        Ok(())
    }

    /// Holds what the callers were told against what the sink saw and what still runs.
    pub async fn check(&self) -> Result<()> {
        crate::eventually(async || {
            crate::holds!(!node::all().any(|process| process.command().starts_with(ORPHAN)), "a copy outlived its call")
        })
        .await?;
        let (received, mut seen) = (self.api.received(), BTreeMap::<&str, u32>::new());
        received.iter().for_each(|request| *seen.entry(&request.target).or_default() += 1);
        ensure!(seen.values().all(|count| *count == 1), "the sink saw a request twice");
        for call in self.calls.borrow().iter() {
            let steps = ["begin", "end"]
                .map(|step| seen.contains_key(&*format!("/{}/{}/{step}", CLIENTS[call.client].0, call.id)));
            let is_true = match call.ending {
                LoadOutcome::Answered => steps == [true; 2],
                LoadOutcome::Refused(_) => steps == [false; 2],
                LoadOutcome::Indeterminate(_) | LoadOutcome::Cut(_) | LoadOutcome::Silent => true,
                LoadOutcome::Wrong(_) => false,
            };
            ensure!(is_true, "the sink saw {steps:?} of {call:?}");
        }
        let limited: Vec<_> = received.iter().filter_map(|request| request.target.strip_prefix("/limited/")).collect();
        let overlap =
            limited.windows(2).find(|pair| pair[1].strip_suffix("end").is_some_and(|id| !pair[0].starts_with(id)));
        ensure!(overlap.is_none(), "two calls overlapped in spite of maxConcurrent: {overlap:?}");
        Ok(())
    }
}

fn is_unconnected(error: &anyhow::Error) -> bool {
    use std::io::ErrorKind::{ConnectionRefused, HostUnreachable};
    error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| matches!(error.kind(), ConnectionRefused | HostUnreachable))
}
