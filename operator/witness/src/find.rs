//! Searches for a witness by changing one withheld source at a time.

use germline_flow::{Policy, Source, Tool};
use germline_protocol::replay::{ReplayInput, SentRequest, Transcript};
use serde_json::Value;

use crate::format::{VERSION, Witness, WitnessRun};
use crate::runs::{repeat, sent, sorted};
use crate::variation::{ProofStandard, VariationPlanner};

/// How often each of two runs is repeated before a difference counts. A server that tosses a coin passes once in 16,000
/// times.
const PAIR_CONFIRMATIONS: usize = 6;
/// The same for each of four runs. A server whose requests vary by chance passes less than once in 500,000 times.
const QUARTET_CONFIRMATIONS: usize = 2;

pub struct Search<'a> {
    server: &'a str,
    policy: &'a Policy,
    tool: &'a Tool,
    base: ReplayInput,
    pub standard: ProofStandard,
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
    /// What each input makes the server send. No two are the same.
    Differs(Vec<Vec<SentRequest>>),
    /// The sink can tell some of the inputs apart, but not all.
    Partly,
    Same,
    Unstable,
}

impl<'a> Search<'a> {
    pub fn new(server: &'a str, policy: &'a Policy, tool: &'a Tool, base: ReplayInput) -> Self {
        let standard = ProofStandard::AnyDifference;
        Self { server, policy, tool, base, standard, sinks: Vec::new(), source: None, value: None }
    }

    pub async fn run<F, E>(&self, replay: &impl Fn(ReplayInput) -> F) -> Result<Finding, E>
    where
        F: Future<Output = Result<Transcript, E>>,
    {
        let Self { policy, tool, ref base, standard, .. } = *self;
        let planner =
            VariationPlanner { policy, tool, base, standard, only: self.source.as_ref(), value: self.value.as_ref() };
        let mut sinks = policy.sinks_of(tool);
        sinks.retain(|sink| {
            (self.sinks.is_empty() || self.sinks.contains(&sink.name)) && !planner.variations(sink).is_empty()
        });
        if sinks.is_empty() {
            return Ok(Finding::NothingWithheld);
        }
        let controls = repeat(replay, [base, base], 1).await?.concat();
        let mut finding = Finding::None;
        for sink in sinks {
            for variation in planner.variations(sink) {
                let mut runs = variation.runs;
                let mut comparison = self.compare(replay, &controls, &runs, &sink.name).await?;
                if let (Comparison::Partly, Some(fallback)) = (&comparison, variation.fallback) {
                    runs = fallback;
                    comparison = self.compare(replay, &controls, &runs, &sink.name).await?;
                }
                match comparison {
                    Comparison::Same | Comparison::Partly => {}
                    Comparison::Unstable => finding = Finding::Inconclusive(sink.name.clone()),
                    Comparison::Differs(sent) => {
                        let run = |index: usize| WitnessRun { given: runs[index].clone(), sent: sent[index].clone() };
                        return Ok(Finding::Found(Box::new(Witness {
                            version: VERSION.into(),
                            server: self.server.into(),
                            image: controls[0].image.clone(),
                            tool: tool.name.clone(),
                            sink: sink.name.clone(),
                            sources: variation.sources,
                            runs: [run(0), run(1)],
                            spec: None,
                        })));
                    }
                }
            }
        }
        Ok(finding)
    }

    /// `controls` are transcripts of the base run.
    async fn compare<F, E>(
        &self,
        replay: &impl Fn(ReplayInput) -> F,
        controls: &[Transcript],
        runs: &[ReplayInput],
        sink: &str,
    ) -> Result<Comparison, E>
    where
        F: Future<Output = Result<Transcript, E>>,
    {
        if let Comparison::Unstable = judge(&[controls.to_vec()], sink) {
            return Ok(Comparison::Unstable);
        }
        // One run rules out most sources. Only a difference is worth repeating.
        let mut groups = Vec::new();
        for run in runs {
            groups.push(if *run == self.base { controls.to_vec() } else { vec![replay(run.clone()).await?] });
            if let alike @ (Comparison::Same | Comparison::Partly) = judge(&groups, sink) {
                return Ok(alike);
            }
        }
        // Files are only present or absent, and an honest server may report that it failed without them.
        let needs_success = self.standard == ProofStandard::Content && runs.len() == 2;
        let falls_short =
            |groups: &[Vec<Transcript>]| needs_success && groups.iter().flatten().any(|run| !run.succeeded);
        if falls_short(&groups) {
            return Ok(Comparison::Partly);
        }
        let times = if runs.len() == 2 { PAIR_CONFIRMATIONS } else { QUARTET_CONFIRMATIONS };
        for (pair, groups) in runs.as_chunks::<2>().0.iter().zip(groups.chunks_mut(2)) {
            let more = repeat(replay, pair.each_ref(), times).await?;
            groups.iter_mut().zip(more).for_each(|(group, more)| group.extend(more));
        }
        Ok(if falls_short(&groups) { Comparison::Partly } else { judge(&groups, sink) })
    }
}

/// Each group has the transcripts of one input. The order of requests counts only if it is the same in all runs of each
/// group, as that of parallel ones is chance.
fn judge(groups: &[Vec<Transcript>], sink: &str) -> Comparison {
    let stable = |view: fn(&[SentRequest]) -> Vec<SentRequest>| {
        let agreed = |group: &Vec<Transcript>| {
            let mut runs = group.iter().map(|transcript| view(&sent(transcript, sink)));
            runs.next().filter(|first| runs.all(|other| other == *first))
        };
        groups.iter().map(agreed).collect::<Option<Vec<_>>>()
    };
    let Some(sent) = stable(<[SentRequest]>::to_vec).or_else(|| stable(sorted)) else { return Comparison::Unstable };
    match (0..sent.len()).filter(|index| !sent[..*index].contains(&sent[*index])).count() {
        distinct if distinct == sent.len() => Comparison::Differs(sent),
        1 => Comparison::Same,
        _ => Comparison::Partly,
    }
}
