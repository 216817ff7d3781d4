//! Searches for a witness by changing one withheld source at a time.

use germline_flow::{Policy, Sink, Source, Tool};
use germline_protocol::replay::{ReplayInput, SentRequest, Transcript};
use serde_json::Value;

use crate::format::{VERSION, Witness, WitnessRun};
use crate::runs::{repeat, sent, sorted};

/// How often each run is repeated before a difference counts. A server that tosses a coin passes once in 16,000 times.
const CONFIRMATIONS: usize = 6;
/// How many sources are varied for one sink.
const MAX_SOURCES: usize = 16;

pub struct Search<'a> {
    server: &'a str,
    policy: &'a Policy,
    tool: &'a Tool,
    base: ReplayInput,
    /// Only these sinks, if there are any.
    pub sinks: Vec<String>,
    /// Only this source.
    pub source: Option<Source>,
    /// The source's second value: an argument, or the body of a sink's replies.
    pub value: Option<Value>,
}

pub enum Finding {
    Found(Box<Witness>),
    None,
    /// Runs with the same inputs sent this sink different requests.
    Inconclusive(String),
    NothingWithheld,
}

enum Comparison {
    Differs([Vec<SentRequest>; 2]),
    Same,
    Unstable,
}

impl<'a> Search<'a> {
    pub fn new(server: &'a str, policy: &'a Policy, tool: &'a Tool, base: ReplayInput) -> Self {
        Self { server, policy, tool, base, sinks: Vec::new(), source: None, value: None }
    }

    pub async fn run<F, E>(&self, replay: &impl Fn(ReplayInput) -> F) -> Result<Finding, E>
    where
        F: Future<Output = Result<Transcript, E>>,
    {
        let mut sinks = self.policy.sinks_of(self.tool);
        sinks.retain(|sink| {
            (self.sinks.is_empty() || self.sinks.contains(&sink.name)) && !self.variations(sink).is_empty()
        });
        if sinks.is_empty() {
            return Ok(Finding::NothingWithheld);
        }
        let controls = repeat(replay, [&self.base, &self.base], 1).await?.concat();
        let mut finding = Finding::None;
        for sink in sinks {
            for (sources, other) in self.variations(sink) {
                // One run rules out most sources. Only a difference is worth repeating.
                let mut groups = [controls.clone(), controls.clone()];
                if let Comparison::Same = judge(&groups, &sink.name) {
                    groups[1] = vec![replay(other.clone()).await?];
                }
                if let Comparison::Differs(_) = judge(&groups, &sink.name) {
                    let more = repeat(replay, [&self.base, &other], CONFIRMATIONS).await?;
                    groups.iter_mut().zip(more).for_each(|(group, more)| group.extend(more));
                }
                match judge(&groups, &sink.name) {
                    Comparison::Same => {}
                    Comparison::Unstable => finding = Finding::Inconclusive(sink.name.clone()),
                    Comparison::Differs([first, second]) => {
                        return Ok(Finding::Found(Box::new(Witness {
                            version: VERSION.into(),
                            server: self.server.into(),
                            image: controls[0].image.clone(),
                            tool: self.tool.name.clone(),
                            sink: sink.name.clone(),
                            sources,
                            runs: [
                                WitnessRun { given: self.base.clone(), sent: first },
                                WitnessRun { given: other, sent: second },
                            ],
                        })));
                    }
                }
            }
        }
        Ok(finding)
    }

    /// For each source that is withheld from the sink, a run that differs from the base in that alone.
    fn variations(&self, sink: &Sink) -> Vec<(Vec<Source>, ReplayInput)> {
        let wanted =
            |source: &Source| !sink.receives.has(source) && self.source.as_ref().is_none_or(|only| only == source);
        let vary = |sources: Vec<Source>, change: &dyn Fn(&mut ReplayInput)| {
            let mut run = self.base.clone();
            change(&mut run);
            (sources.iter().any(wanted) && run != self.base).then_some((sources, run))
        };
        // The arguments that the call has come first. Unless one is asked for, their names are the schema's,
        // and so no data.
        let mut names: Vec<_> = self.tool.arguments().collect();
        if let Some(Source::Argument(named)) = &self.source {
            names = vec![named];
        }
        names.sort_by_key(|name| !self.base.arguments.contains_key(*name));
        let arguments =
            names.into_iter().filter(|name| wanted(&Source::Argument(name.to_string()))).filter_map(|name| {
                let mut examples = (1..4).map(|variant| self.tool.example(name, variant));
                let value = self
                    .value
                    .clone()
                    .or_else(|| examples.find(|value| self.base.arguments.get(name) != Some(value)))?;
                vary(vec![Source::Argument(name.into())], &|run| _ = run.arguments.insert(name.into(), value.clone()))
            });
        let replies =
            self.policy.sinks_of(self.tool).into_iter().filter(|other| !other.one_way && other.name != sink.name);
        let replies = replies.filter_map(|other| {
            let body = self.value.as_ref().map_or(r#"{"witness":"another reply"}"#.into(), |body| {
                body.as_str().map_or_else(|| body.to_string(), String::from)
            });
            vary(vec![other.source()], &|run| _ = run.staging.replies.insert(other.name.clone(), body.clone()))
        });
        let files =
            self.policy.files.iter().map(|file| file.source()).filter(|file| !sink.receives.has(file)).collect();
        let files = vary(files, &|run| run.staging.files_of = Some(sink.name.clone()));
        arguments.take(MAX_SOURCES).chain(replies).chain(files).collect()
    }
}

/// The order of requests counts only if it is the same in all runs of each group, as that of parallel ones is chance.
fn judge(groups: &[Vec<Transcript>; 2], sink: &str) -> Comparison {
    let stable = |view: fn(&[SentRequest]) -> Vec<SentRequest>| {
        let [first, second] = groups.each_ref().map(|group| {
            let mut runs = group.iter().map(|transcript| view(&sent(transcript, sink)));
            runs.next().filter(|first| runs.all(|other| other == *first))
        });
        Some([first?, second?])
    };
    match (stable(<[SentRequest]>::to_vec), stable(sorted)) {
        (_, None) => Comparison::Unstable,
        (Some(ordered), _) if ordered[0] != ordered[1] => Comparison::Differs(ordered),
        (_, Some(unordered)) if unordered[0] != unordered[1] => Comparison::Differs(unordered),
        _ => Comparison::Same,
    }
}
