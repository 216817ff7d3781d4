//! Finds and verifies witnesses. A witness proves that a server would leak a withheld source to a sink.
//!
//! It consists of two runs of one call that differ only in that source, and whose requests to the sink differ. Each run
//! is repeated, to rule out chance. This crate chooses the runs and compares them. Its caller supplies a function that
//! makes one run, in a copy whose requests are recorded and not sent.

mod find;
mod format;
mod runs;
mod verify;

pub use crate::find::{Finding, Search};
pub use crate::format::{VERSION, Witness, WitnessRun};
pub use crate::verify::WitnessError;

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::convert::Infallible;

    use germline_flow::{Policy, Sink, Tool};
    use serde_json::json;

    use germline_protocol::replay::{ReplayInput, SentRequest, Transcript};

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
