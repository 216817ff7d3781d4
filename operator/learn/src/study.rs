//! Runs the example calls and their variations, and keeps what each run tried to send.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt};
use germline_flow::{Arguments, Credential};
use germline_protocol::recording::{Recording, StubReply};
use serde::Deserialize;
use serde_json::Value;

use crate::probes::ToolSchema;
use crate::request::{Destination, ObservedRequest};

const PARALLEL_RUNS: usize = 3;

/// A file of example calls.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Examples {
    pub calls: Vec<ExampleCall>,
    #[serde(default)]
    pub replies: Vec<StubReply>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExampleCall {
    pub tool: String,
    #[serde(default, deserialize_with = "germline_protocol::json::object")]
    pub arguments: Arguments,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum StudyError {
    #[error("the server has no tool {tool:?}; its tools are: {known}")]
    UnknownTool { tool: String, known: String },
    #[error("the example for {0} makes more than 256 requests, or sends more than 4 MiB")]
    TooLarge(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum RunKind {
    Example,
    /// The example once more, to see what changes by itself.
    Repeat,
    /// With another value of this argument.
    Probe(String),
    /// With this destination refusing every request.
    Outage(Destination),
}

pub struct ObservedRun {
    /// The position of its example.
    pub example: usize,
    pub kind: RunKind,
    pub call: ExampleCall,
    pub requests: Vec<ObservedRequest>,
    pub succeeded: bool,
    pub result: String,
}

pub struct Study {
    pub(crate) runs: Vec<ObservedRun>,
    /// Of the tools that have examples.
    pub(crate) schemas: BTreeMap<String, ToolSchema>,
    pub(crate) credentials: Vec<Credential>,
    pub(crate) replies: Vec<StubReply>,
}

impl ObservedRun {
    pub(crate) fn is_example(&self) -> bool {
        matches!(self.kind, RunKind::Example | RunKind::Repeat)
    }

    /// Whether both runs sent these destinations the same requests, in any order.
    pub(crate) fn sent_same(&self, other: &Self, to: &BTreeSet<Destination>) -> bool {
        let [own, theirs] = [self, other].map(|run| {
            let requests = run.requests.iter().filter(|request| to.contains(&request.destination));
            requests.map(ObservedRequest::content).collect::<Vec<_>>()
        });
        own.len() == theirs.len()
            && own.iter().all(|one| theirs.contains(one))
            && theirs.iter().all(|one| own.contains(one))
    }
}

impl Study {
    /// `catalog` has the entries of `tools/list`. `record` runs one call against these stubs.
    pub async fn run<E: From<StudyError>>(
        examples: &Examples,
        catalog: &[Value],
        credentials: Vec<Credential>,
        record: impl AsyncFn(&ExampleCall, Vec<StubReply>) -> Result<Recording, E>,
    ) -> Result<Self, E> {
        let (mut schemas, mut planned) = (BTreeMap::new(), Vec::new());
        for (example, call) in examples.calls.iter().enumerate() {
            let tool = catalog.iter().find(|tool| tool["name"] == call.tool).ok_or_else(|| {
                let known = Vec::from_iter(catalog.iter().filter_map(|tool| tool["name"].as_str())).join(", ");
                StudyError::UnknownTool { tool: call.tool.clone(), known }
            })?;
            let schema = ToolSchema::new(&call.tool, &tool["inputSchema"]);
            // Examples that agree in their enums take the same path through the server, so one of them is enough to add to.
            let is_alike = |other: &ExampleCall| {
                let agrees = |name: &str| {
                    schema.choices(name).is_none() || other.arguments.get(name) == call.arguments.get(name)
                };
                other.tool == call.tool && schema.tool.required().all(agrees)
            };
            planned.extend([RunKind::Example, RunKind::Repeat].map(|kind| (example, kind, call.clone())));
            for (name, arguments) in schema.probes(&call.arguments, !examples.calls[..example].iter().any(is_alike)) {
                planned.push((example, RunKind::Probe(name), ExampleCall { tool: call.tool.clone(), arguments }));
            }
            schemas.insert(call.tool.clone(), schema);
        }
        let mut study = Self { runs: Vec::new(), schemas, credentials, replies: examples.replies.clone() };
        study.runs = study.observe(planned, &record).await?;

        let outages = study.examples().flat_map(|run| {
            let destinations: BTreeSet<_> = run.requests.iter().map(|request| request.destination.clone()).collect();
            destinations.into_iter().map(|destination| (run.example, RunKind::Outage(destination), run.call.clone()))
        });
        let outages = study.observe(outages.collect(), &record).await?;
        study.runs.extend(outages);
        Ok(study)
    }

    async fn observe<E: From<StudyError>>(
        &self,
        planned: Vec<(usize, RunKind, ExampleCall)>,
        record: &impl AsyncFn(&ExampleCall, Vec<StubReply>) -> Result<Recording, E>,
    ) -> Result<Vec<ObservedRun>, E> {
        let observe = async |(example, kind, call): (usize, RunKind, ExampleCall)| {
            let refusing = self.example(example).into_iter().flat_map(|run| &run.requests);
            let refusing = refusing.filter(|request| kind == RunKind::Outage(request.destination.clone()));
            let refusals = refusing.map(|request| StubReply {
                request: "*".into(),
                host: Some(request.origin.host.to_string()),
                status: Some(403),
                body: "refused".into(),
                containing: None,
            });
            let recording = record(&call, refusals.chain(self.replies.clone()).collect()).await?;
            if recording.is_incomplete && kind == RunKind::Example {
                return Err(StudyError::TooLarge(call.tool).into());
            }
            let parse = |request| ObservedRequest::new(request, &call.arguments, &self.credentials);
            let requests = recording.requests.into_iter().filter_map(parse).collect();
            Ok(ObservedRun { example, kind, call, requests, succeeded: recording.succeeded, result: recording.result })
        };
        futures::stream::iter(planned.into_iter().map(observe)).buffered(PARALLEL_RUNS).try_collect().await
    }

    pub(crate) fn examples(&self) -> impl Iterator<Item = &ObservedRun> {
        self.runs.iter().filter(|run| run.kind == RunKind::Example)
    }

    pub(crate) fn example(&self, position: usize) -> Option<&ObservedRun> {
        self.examples().find(|run| run.example == position)
    }

    /// Each run of the kinds that `is_wanted`, after the run of its example.
    pub(crate) fn pairs(
        &self,
        is_wanted: impl Fn(&RunKind) -> bool,
    ) -> impl Iterator<Item = (&ObservedRun, &ObservedRun)> {
        let runs = self.runs.iter().filter(move |run| is_wanted(&run.kind));
        runs.filter_map(|run| Some((self.example(run.example)?, run)))
    }

    /// The tool and the result of each example that failed. Its later requests may be missing.
    pub fn failures(&self) -> impl Iterator<Item = (&str, &str)> {
        self.examples().filter(|run| !run.succeeded).map(|run| (&*run.call.tool, &*run.result))
    }

    pub fn run_count(&self) -> usize {
        self.runs.len()
    }
}
