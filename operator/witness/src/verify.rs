//! Verifies a witness by checking its claim against the policy, and then repeating both of its runs.

use std::collections::BTreeSet;

use germline_flow::{Policy, Source};
use germline_protocol::replay::{ReplayInput, Transcript};

use crate::format::{VERSION, Witness};
use crate::runs::{repeat, sent, sorted};

const RERUNS: usize = 3;

/// Why a witness does not hold.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum WitnessError {
    #[error("its version is {0:?}, and this program knows only {VERSION}")]
    Version(String),
    #[error("the server has no sink {0:?} for this tool")]
    NoSink(String),
    #[error("its two runs do not differ in just the sources that it names")]
    Sources,
    #[error("its two runs differ in {0}, which the sink may receive")]
    Received(Source),
    #[error("its two runs sent the sink the same")]
    NoDifference,
    #[error("it names the image {named}, and the server runs {running}; name a server with that image")]
    Image { named: String, running: String },
    #[error("run {0} did not send what the witness says")]
    NotReproduced(usize),
}

impl Witness {
    /// The outer error is one of `replay`, which says nothing about the witness.
    pub async fn verify<F, E>(
        &self,
        policy: &Policy,
        replay: &impl Fn(ReplayInput) -> F,
    ) -> Result<Result<(), WitnessError>, E>
    where
        F: Future<Output = Result<Transcript, E>>,
    {
        if let Err(flaw) = self.check_claim(policy) {
            return Ok(Err(flaw));
        }
        let by_order = sorted(&self.runs[0].sent) == sorted(&self.runs[1].sent);
        let view = if by_order { <[_]>::to_vec } else { sorted };
        let groups = repeat(replay, self.runs.each_ref().map(|run| &run.given), RERUNS).await?;
        for ((evidence, group), number) in self.runs.iter().zip(groups).zip(1..) {
            for transcript in group {
                if transcript.image != self.image {
                    return Ok(Err(WitnessError::Image { named: self.image.clone(), running: transcript.image }));
                } else if view(&sent(&transcript, &self.sink)) != view(&evidence.sent) {
                    return Ok(Err(WitnessError::NotReproduced(number)));
                }
            }
        }
        Ok(Ok(()))
    }

    /// The checks that need no run.
    pub fn check_claim(&self, policy: &Policy) -> Result<(), WitnessError> {
        if self.version != VERSION {
            return Err(WitnessError::Version(self.version.clone()));
        }
        let sink = policy.sink(&self.sink).filter(|sink| sink.tools.allows(&self.tool));
        let sink = sink.ok_or_else(|| WitnessError::NoSink(self.sink.clone()))?;
        let [a, b] = self.runs.each_ref().map(|run| &run.given);

        // As text, since the order of an object's keys reaches the server too.
        let argument = |run: &ReplayInput, name: &str| run.arguments.get(name).map(ToString::to_string);
        let arguments =
            a.arguments.keys().chain(b.arguments.keys()).filter(|name| argument(a, name) != argument(b, name));
        let replies = a.staging.replies.keys().chain(b.staging.replies.keys());
        let replies = replies.filter(|name| a.staging.replies.get(*name) != b.staging.replies.get(*name));
        let files =
            |run: &ReplayInput| policy.files_of(run.staging.files_of.as_ref().and_then(|name| policy.sink(name)));
        let files = policy.files.iter().filter(|file| files(a).contains(file) != files(b).contains(file));
        let differing: BTreeSet<_> = (arguments.cloned().map(Source::Argument))
            .chain(replies.cloned().map(Source::Sink))
            .chain(files.map(|file| file.source()))
            .collect();

        if let Some(source) = differing.iter().find(|source| sink.receives.has(source)) {
            Err(WitnessError::Received(source.clone()))
        } else if differing.is_empty()
            || a.staging.twin != b.staging.twin
            || differing != self.sources.iter().cloned().collect()
        {
            Err(WitnessError::Sources)
        } else if self.runs[0].sent == self.runs[1].sent {
            Err(WitnessError::NoDifference)
        } else {
            Ok(())
        }
    }
}
