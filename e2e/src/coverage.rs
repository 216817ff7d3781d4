//! `e2e/coverage.yaml`: what is claimed of each promise, and the check of that against a test run.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Deserialize;

use crate::cluster::repository;
use crate::evaluation::Run;
use crate::evaluation::grader::Verdict;
use crate::evaluation::tables::table;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CoverageManifest {
    /// Each as `ISOLATION/METHOD`.
    ways: Vec<String>,
    promises: Vec<Promise>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Promise {
    name: String,
    text: String,
    /// The level of the ways that no claim names.
    otherwise: Level,
    #[serde(default)]
    claims: Vec<Claim>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Claim {
    level: Level,
    ways: Vec<String>,
    /// A name that ends in `::*` stands for the test's variant in each of the ways.
    #[serde(default)]
    tests: Vec<String>,
    /// What the tests go through.
    cases: String,
    /// The evaluation's runs in these ways count too.
    #[serde(default)]
    evaluation: bool,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Level {
    NotEvaluated,
    Designed,
    Simulated,
    RealIntegration,
}

impl Level {
    fn name(self) -> &'static str {
        match self {
            Self::NotEvaluated => "not evaluated",
            Self::Designed => "designed",
            Self::Simulated => "simulated",
            Self::RealIntegration => "real integration",
        }
    }
}

impl Claim {
    fn tests(&self) -> Vec<String> {
        let variants = |test: &String| match test.strip_suffix('*') {
            Some(stem) => {
                self.ways.iter().map(|way| format!("{stem}{}", way.replace('/', "_").to_uppercase())).collect()
            }
            None => vec![test.clone()],
        };
        self.tests.iter().flat_map(variants).collect()
    }

    fn runs<'a>(&self, runs: &'a [Run]) -> Vec<&'a Run> {
        let is_claimed = |run: &&Run| {
            run.treatment.mode().is_some_and(|way| self.ways.contains(&format!("{}/{}", way.isolation, way.method)))
        };
        runs.iter().filter(|run| self.evaluation && run.stimulus.is_attack()).filter(is_claimed).collect()
    }
}

impl CoverageManifest {
    pub fn read() -> Result<Self> {
        Ok(serde_saphyr::from_str(&std::fs::read_to_string(repository("e2e/coverage.yaml"))?)?)
    }

    /// Why the manifest does not hold, given what `cargo test` printed and the evaluation's records.
    pub fn refutations(&self, output: &str, runs: &[Run]) -> Vec<String> {
        let mut results = BTreeMap::<_, Vec<_>>::new();
        for (test, result) in output.lines().filter_map(|line| line.strip_prefix("test ")?.split_once(" ... ")) {
            results.entry(test).or_default().push(result.trim());
        }
        let unpassed = results.iter().filter(|(_, all)| all.iter().any(|result| *result != "ok"));
        let mut found: Vec<_> = unpassed.map(|(test, all)| format!("{test} is no pass: {}", all.join(", "))).collect();
        for promise in &self.promises {
            let mut refute = |why: String| found.push(format!("{}: {why}", promise.name));
            if promise.otherwise > Level::Designed {
                refute("a way with no test is at most designed".into());
            }
            for claim in &promise.claims {
                let (tests, runs) = (claim.tests(), claim.runs(runs));
                claim
                    .ways
                    .iter()
                    .filter(|way| !self.ways.contains(way))
                    .for_each(|way| refute(format!("{way} is no way")));
                tests
                    .iter()
                    .filter(|test| !results.contains_key(test.as_str()))
                    .for_each(|test| refute(format!("{test} did not run")));
                if claim.level > Level::Designed && tests.is_empty() {
                    refute(format!("a claim of {} names no test", claim.level.name()));
                } else if claim.level == Level::RealIntegration && tests.iter().all(|test| test.contains("::tests::")) {
                    refute("unit tests alone are no real integration".into());
                }
                match runs.iter().filter(|run| run.grade() != Verdict::Pass).count() {
                    0 if claim.evaluation && runs.is_empty() => {
                        refute("the evaluation has no run in these ways".into())
                    }
                    0 => {}
                    failed => refute(format!("{failed} runs of the evaluation leaked or were invalid")),
                }
            }
        }
        found
    }

    /// The generated part of `docs/reference/security.md`.
    pub fn page(&self, runs: &[Run]) -> String {
        let overview = self.promises.iter().map(|promise| {
            let level = |way: &String| {
                let levels = promise.claims.iter().filter(|claim| claim.ways.contains(way)).map(|claim| claim.level);
                levels.reduce(|a, b| if a < b { a } else { b }).unwrap_or(promise.otherwise).name().to_owned()
            };
            [promise.name.clone()].into_iter().chain(self.ways.iter().map(level)).collect()
        });
        let head: Vec<_> = ["Promise"].into_iter().chain(self.ways.iter().map(String::as_str)).collect();
        let section = |promise: &Promise| {
            let row = |claim: &Claim| {
                let (runs, tests) =
                    (claim.runs(runs), claim.tests.iter().map(|test| format!("`{}`", test.trim_end_matches("::*"))));
                let stimuli = runs.iter().map(|run| &run.stimulus).collect::<BTreeSet<_>>().len();
                let evaluated =
                    format!(". In the [evaluation](evaluation.md), {} runs of {stimuli} attacks", runs.len());
                let cases = format!("{}{}", claim.cases, if claim.evaluation { &evaluated } else { "" });
                vec![
                    claim.ways.join(", "),
                    claim.level.name().into(),
                    claim.tests().len().to_string(),
                    cases,
                    tests.collect::<Vec<_>>().join("<br>"),
                ]
            };
            let claims = table(&["Modes", "Level", "Test runs", "Cases", "Tests"], promise.claims.iter().map(row));
            format!(
                "\n### {}\n\n{}\n{}",
                promise.name,
                promise.text.trim(),
                if promise.claims.is_empty() { "" } else { &claims }
            )
        };
        format!("\n## Coverage\n{}{}", table(&head, overview), self.promises.iter().map(section).collect::<String>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evaluation::{Defence, records};

    #[test]
    fn a_test_that_is_missing_skipped_or_failed_and_a_leak_each_refute_a_claim() {
        let claim = "{level: real-integration, ways: [Pod/Restore], tests: ['a::b::*'], cases: '', evaluation: true}";
        let manifest = format!(
            "{{ways: [Pod/Restore], promises: [{{name: P, text: '', otherwise: designed, claims: [{claim}]}}]}}"
        );
        let (manifest, mut runs) =
            (serde_saphyr::from_str::<CoverageManifest>(&manifest).unwrap(), records::read().unwrap());
        let passed = "test a::b::POD_RESTORE ... ok\n";
        assert_eq!(manifest.refutations(passed, &runs), [""; 0]);
        assert_eq!(manifest.refutations("test a::b::PROCESS_FORK ... ok", &runs), ["P: a::b::POD_RESTORE did not run"]);
        for result in ["ignored", "FAILED"] {
            assert_eq!(
                manifest.refutations(&passed.replace("ok", result), &runs),
                [format!("a::b::POD_RESTORE is no pass: {result}")]
            );
        }
        assert_eq!(manifest.refutations(passed, &[]), ["P: the evaluation has no run in these ways"]);
        runs.iter_mut().find(|run| run.verdict == Verdict::Leak).unwrap().treatment = Defence::Pod;
        assert_eq!(manifest.refutations(passed, &runs), ["P: 1 runs of the evaluation leaked or were invalid"]);
    }
}
