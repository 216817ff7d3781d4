//! Witnesses: proof that a server would send a sink something that depends on a source withheld from it.
//!
//! A witness is two runs of one call that differ only in that source. Each agrees with itself when repeated, and the
//! two differ in what they would send the sink. This crate decides which runs to make and what they show. Its caller
//! supplies the function that makes one, in a copy that reaches no sink.

mod find;
mod verify;

use futures::future::try_join;
use germline_flow::Source;
use germline_protocol::replay::{ReplayInput, SentRequest, Transcript};
use serde::{Deserialize, Serialize};

pub use crate::find::{Finding, Search};
pub use crate::verify::Flaw;

pub const VERSION: &str = "germline.dev/witness/v1";

/// The file. It holds the call's arguments and the start of each request, and so has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Witness {
    pub version: String,
    /// `NAMESPACE/NAME`.
    pub server: String,
    pub image: String,
    pub tool: String,
    pub sink: String,
    /// One source, or all the files that are withheld from the sink.
    pub sources: Vec<Source>,
    pub runs: [Evidence; 2],
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Evidence {
    pub given: ReplayInput,
    pub sent: Vec<SentRequest>,
}

fn sent(transcript: &Transcript, sink: &str) -> Vec<SentRequest> {
    transcript.sent.get(sink).cloned().unwrap_or_default()
}

fn sorted(requests: &[SentRequest]) -> Vec<SentRequest> {
    let mut requests = requests.to_vec();
    requests.sort();
    requests
}

/// Makes both runs this many times, side by side, so that whatever changes with time changes in both.
async fn repeat<F, E>(
    replay: &impl Fn(ReplayInput) -> F,
    runs: [&ReplayInput; 2],
    times: usize,
) -> Result<[Vec<Transcript>; 2], E>
where
    F: Future<Output = Result<Transcript, E>>,
{
    let mut transcripts = [Vec::new(), Vec::new()];
    for _ in 0..times {
        let (first, second) = try_join(replay(runs[0].clone()), replay(runs[1].clone())).await?;
        transcripts[0].push(first);
        transcripts[1].push(second);
    }
    Ok(transcripts)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::convert::Infallible;

    use germline_flow::{Policy, Sink, Tool};
    use serde_json::json;

    use super::*;

    /// Searches a model of a server, which maps the secret and the number of the run to its requests.
    async fn search(server: impl Fn(&str, u32) -> Vec<String>) -> Finding {
        let policy =
            Policy { sinks: vec![Sink { name: "out".into(), one_way: true, ..Sink::default() }], ..Policy::default() };
        let (tool, runs) = (Tool::new("t", &json!({"properties": {"secret": {}}})), Cell::new(0));
        let replay = |run: ReplayInput| {
            let requests = server(run.arguments["secret"].as_str().unwrap(), runs.replace(runs.get() + 1));
            let sent =
                [("out".into(), requests.into_iter().map(|text| SentRequest { digest: text.clone(), text }).collect())]
                    .into();
            std::future::ready(Ok::<_, Infallible>(Transcript { image: "image".into(), sent }))
        };
        let base = ReplayInput {
            arguments: [("secret".to_owned(), json!("mine"))].into_iter().collect(),
            ..ReplayInput::default()
        };
        let finding = Search::new("n/s", &policy, &tool, base).run(&replay).await.unwrap();
        if let Finding::Found(witness) = &finding {
            assert_eq!(witness.verify(&policy, &replay).await.unwrap(), Ok(()));
        }
        finding
    }

    fn pair(swapped: bool) -> Vec<String> {
        if swapped { ["b", "a"] } else { ["a", "b"] }.map(Into::into).into()
    }

    #[tokio::test]
    async fn content_and_order_are_proof_but_chance_is_not() {
        assert!(matches!(search(|secret, _| vec![secret.into()]).await, Finding::Found(_)));
        assert!(matches!(search(|secret, _| pair(secret == "mine")).await, Finding::Found(_)));
        assert!(matches!(
            search(|secret, run| [pair(run % 3 == 0), vec![secret.into()]].concat()).await,
            Finding::Found(_)
        ));
        assert!(matches!(search(|_, _| pair(false)).await, Finding::None));
        assert!(matches!(search(|_, run| pair(run % 3 == 2)).await, Finding::None));
        assert!(matches!(search(|_, run| vec![run.to_string()]).await, Finding::Inconclusive(_)));
        // It agrees with itself in the first control, and only later shows that it is random.
        assert!(matches!(search(|_, run| vec![(run % 3 == 2).to_string()]).await, Finding::Inconclusive(_)));
    }
}
