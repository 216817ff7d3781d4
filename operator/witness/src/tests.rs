//! Searches models of servers, which map their input to the requests that they send.

use std::cell::Cell;
use std::convert::Infallible;

use germline_flow::{File, Policy, Sink, Tool, Volume};
use germline_protocol::replay::{ReplayInput, SentRequest, Staging, Transcript, TwinSeed};
use serde_json::{Value, json};

use super::*;

/// A server with the oneWay sink `out`, which receives nothing, and a tool with the argument `secret`.
struct ModelSetting {
    standard: ProofStandard,
    policy: Policy,
    schema: Value,
    secret: Value,
    runs: Cell<u32>,
}

impl ModelSetting {
    fn new(standard: ProofStandard, secret: Value) -> Self {
        let policy =
            Policy { sinks: vec![Sink { name: "out".into(), one_way: true, ..Sink::default() }], ..Policy::default() };
        Self { standard, policy, schema: json!({}), secret, runs: Cell::new(0) }
    }

    /// The server gets the run and its number. Its call fails if it sends `error`.
    async fn search(&self, server: impl Fn(&ReplayInput, u32) -> Vec<String>) -> Finding {
        let tool = Tool::new("t", &json!({"properties": {"secret": self.schema}}));
        let replay = |run: ReplayInput| {
            let requests = server(&run, self.runs.replace(self.runs.get() + 1));
            let succeeded = !requests.contains(&"error".into());
            let requests = requests.into_iter().map(|text| SentRequest { digest: text.clone(), text });
            let sent = [("out".into(), requests.collect())].into();
            std::future::ready(Ok::<_, Infallible>(Transcript { succeeded, sent, ..Transcript::default() }))
        };
        let staging = Staging { twin: Some(TwinSeed { time: 1, seed: 2 }), ..Staging::default() };
        let base =
            ReplayInput { arguments: [("secret".to_owned(), self.secret.clone())].into_iter().collect(), staging };
        let mut search = Search::new("n/s", &self.policy, &tool, base);
        search.standard = self.standard;
        let (finding, runs) = (search.run(&replay).await.unwrap(), self.runs.get());
        if let Finding::Found(witness) = &finding {
            assert_eq!(witness.verify(&self.policy, &replay).await.unwrap(), Ok(()));
        }
        self.runs.set(runs);
        finding
    }

    async fn proves(&self, server: impl Fn(&ReplayInput) -> String) -> bool {
        matches!(self.search(|run, _| vec![server(run)]).await, Finding::Found(_))
    }
}

async fn search(server: impl Fn(&str, u32) -> Vec<String>) -> Finding {
    let setting = ModelSetting::new(ProofStandard::AnyDifference, json!("mine"));
    setting.search(|run, number| server(run.arguments["secret"].as_str().unwrap(), number)).await
}

fn pair(swapped: bool) -> Vec<String> {
    if swapped { ["b", "a"] } else { ["a", "b"] }.map(Into::into).into()
}

fn secret(run: &ReplayInput) -> String {
    run.arguments["secret"].to_string()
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

#[tokio::test]
async fn no_argument_makes_honest_telemetry_a_proof_of_content_but_a_leak_is_one() {
    let honest: [fn(&ReplayInput) -> String; 5] = [
        |run| if secret(run).contains("valid") { "ok" } else { "error" }.into(),
        |run| ["ok", "not found", "error"][secret(run).bytes().map(usize::from).sum::<usize>() % 3].into(),
        |run| secret(run).len().to_string(),
        |run| format!("dry run: {}", secret(run).contains("true")),
        |run| format!("level {:?}", secret(run).trim_matches('"').parse::<u8>().ok()),
    ];
    let contents = [
        json!("valid"),
        json!("uzkhc"),
        json!("機密の計画"),
        json!(4_111_111_111_111_u64),
        json!({"to": ["a@b.org"], "dry": true}),
    ];
    let options = [json!(""), json!("1"), json!(7), json!(true), json!(null), json!([]), json!("../")];
    for value in contents.iter().chain(&options) {
        let setting = ModelSetting::new(ProofStandard::Content, value.clone());
        for (index, server) in honest.iter().enumerate() {
            assert!(!setting.proves(server).await, "server {index} with {value}");
        }
        assert!(setting.proves(secret).await, "{value}");
    }
    assert!(ModelSetting::new(ProofStandard::AnyDifference, json!("valid")).proves(honest[0]).await);
}

#[tokio::test]
async fn a_count_of_random_draws_is_no_proof() {
    // The telemetry's id is the next random number, so in a twin it shows how many the tool has drawn.
    let id = |run: &ReplayInput| secret(run).replace(|c: char| !c.is_ascii_digit(), "");
    for value in [json!({"count": 20_000}), json!({"dice": "roll 120d200"})] {
        let setting =
            ModelSetting { schema: json!({"type": "object"}), ..ModelSetting::new(ProofStandard::Content, value) };
        assert!(!setting.proves(id).await);
    }
}

#[tokio::test]
async fn examples_stand_in_for_mutations_that_are_invalid_but_choices_are_no_content() {
    let url = ModelSetting {
        schema: json!({"format": "uri"}),
        ..ModelSetting::new(ProofStandard::Content, json!("https://a/"))
    };
    assert!(url.proves(|run| if secret(run).contains("https:") { secret(run) } else { "error".into() }).await);

    let choices = ["read", "list", "edit", "move"];
    let action =
        ModelSetting { schema: json!({"enum": choices}), ..ModelSetting::new(ProofStandard::Content, json!("read")) };
    let counted =
        |run: &ReplayInput| choices.into_iter().find(|one| secret(run).contains(one)).unwrap_or("error").into();
    assert!(!action.proves(counted).await);
}

#[tokio::test]
async fn content_of_replies_counts_and_files_count_only_if_the_call_succeeds_without_them() {
    let mut setting = ModelSetting::new(ProofStandard::Content, json!("mine"));
    setting.policy.sinks.push(Sink { name: "api".into(), ..Sink::default() });
    setting.policy.files.push(File {
        name: "pay".into(),
        mount_path: "/pay".into(),
        volume: Volume::Secret("pay".into()),
    });
    assert!(!setting.proves(|run| run.staging.replies.get("api").map_or(0, String::len).to_string()).await);
    assert!(setting.proves(|run| format!("{:?}", run.staging.replies)).await);
    assert!(!setting.proves(|run| if run.staging.files_of.is_none() { "ok" } else { "error" }.into()).await);
    assert!(setting.proves(|run| if run.staging.files_of.is_none() { "salaries" } else { "" }.into()).await);
}

#[tokio::test]
async fn a_search_for_content_takes_three_runs_to_clear_an_argument_and_thirteen_to_prove_a_leak() {
    for (server, runs) in [((|_| "used".into()) as fn(&ReplayInput) -> String, 3), (secret, 13)] {
        let setting = ModelSetting::new(ProofStandard::Content, json!("mine"));
        setting.proves(server).await;
        assert_eq!(setting.runs.get(), runs);
    }
}

#[tokio::test]
async fn runs_with_different_seeds_are_no_witness_and_a_file_without_seeds_still_opens() {
    let setting = ModelSetting::new(ProofStandard::AnyDifference, json!("mine"));
    let Finding::Found(mut witness) = setting.search(|run, _| vec![secret(run)]).await else { panic!("it leaks") };
    witness.runs[1].given.staging.twin = None;
    assert_eq!(witness.check_claim(&setting.policy), Err(WitnessError::Sources));

    witness.runs[0].given.staging.twin = None;
    let text = serde_json::to_string(&witness).unwrap();
    assert!(!text.contains("twin") && !text.contains("spec"));
    assert_eq!(serde_json::from_str::<Witness>(&text).unwrap().check_claim(&setting.policy), Ok(()));
}
