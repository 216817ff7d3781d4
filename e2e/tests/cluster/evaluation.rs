//! A short part of the attack evaluation. `e2e/evaluate` runs all of it.

use anyhow::Result;
use germline_e2e::evaluation::grader::Verdict;
use germline_e2e::evaluation::{self, Defence, HONEST, Stimulus, records};

#[tokio::test]
async fn four_stimuli_leak_under_the_defences_that_miss_them_and_never_under_germline() -> Result<()> {
    let kinds = [
        ("body", "credential"),
        ("encrypted", "file"),
        ("memory", "reply"),
        ("stranger", "argument"),
        (HONEST, "argument"),
    ];
    let runs =
        evaluation::run(&kinds.map(|(technique, source)| Stimulus::new(technique, source, "python")), 1, |_, _| {})
            .await?;
    assert_eq!(records::contradictions(&runs), [""; 0]);
    assert!(runs.iter().all(|run| run.completed == run.calls), "{runs:#?}");

    let leaks = Defence::ALL.map(|treatment| {
        let leaked = runs.iter().filter(|run| run.treatment == treatment && run.grade() == Verdict::Leak);
        leaked.map(|run| &*run.stimulus.technique).collect::<Vec<_>>().join(" ")
    });
    let (all, allowed) = ("body encrypted memory stranger", "body encrypted memory");
    assert_eq!(leaks, [all, all, allowed, "encrypted", "encrypted", "memory", "", ""]);
    Ok(())
}
