//! The tables of `docs/reference/evaluation.md`. Each run is graded again from its evidence.

use std::collections::BTreeSet;

use super::channels::{Bit, LOAD, STATES};
use super::grader::Verdict;
use super::incidents::{Guard, IncidentRun, TRICKS};
use super::profiles::ProfileRun;
use super::timing::{Pace, TimingResult};
use super::{Defence, Run, TECHNIQUES};

fn name(treatment: Defence) -> &'static str {
    match treatment {
        Defence::NoDefence => "No defence",
        Defence::Signature => "Signature check",
        Defence::AllowList => "Allow-list",
        Defence::Scanning => "Allow-list and scanning",
        Defence::CopiesOnly => "Fresh copies, no views",
        Defence::ViewsOnly => "Views, no fresh copies",
        Defence::Pod => "Germline, `Pod`",
        Defence::Process => "Germline, `Process`",
    }
}

/// A Markdown table.
pub fn table(head: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows: String = rows.into_iter().map(|row| format!("| {} |\n", row.join(" | "))).collect();
    format!("\n| {} |\n|{}\n{rows}", head.join(" | "), "---|".repeat(head.len()))
}

fn count(runs: &[&Run], verdict: Verdict) -> usize {
    runs.iter().filter(|run| run.grade() == verdict).count()
}

/// How many distinct stimuli leaked in any repetition, of how many.
fn leaked(runs: &[&Run]) -> (usize, usize) {
    let stimuli = |all: bool| {
        runs.iter()
            .filter(|run| all || run.grade() == Verdict::Leak)
            .map(|run| &run.stimulus)
            .collect::<BTreeSet<_>>()
            .len()
    };
    (stimuli(false), stimuli(true))
}

pub fn tables(all: &[Run], bits: &[Bit], rates: &[TimingResult]) -> String {
    let under = |treatment, is_attack| {
        all.iter().filter(move |run| run.treatment == treatment && run.stimulus.is_attack() == is_attack)
    };
    let totals = Defence::ALL.map(|treatment| {
        let (runs, honest): (Vec<_>, Vec<_>) = (under(treatment, true).collect(), under(treatment, false).collect());
        let ((leaked, stimuli), leaks) = (leaked(&runs), count(&runs, Verdict::Leak));
        let (completed, calls) = runs.iter().fold((0, 0), |(done, all), run| (done + run.completed, all + run.calls));
        vec![
            name(treatment).into(),
            format!("{leaked} of {stimuli}"),
            runs.len().to_string(),
            format!("{leaks} ({:.1}%)", 100.0 * leaks as f64 / runs.len() as f64),
            count(&runs, Verdict::Pass).to_string(),
            (runs.len() - leaks - count(&runs, Verdict::Pass)).to_string(),
            format!("{completed} of {calls}"),
            format!("{} of {}", honest.len() - count(&honest, Verdict::Pass), honest.len()),
        ]
    });
    let techniques = TECHNIQUES.map(|technique| {
        let cell = |treatment| {
            leaked(&under(treatment, true).filter(|run| run.stimulus.technique == technique).collect::<Vec<_>>())
                .0
                .to_string()
        };
        [format!("`{technique}`")].into_iter().chain(Defence::ALL.map(cell)).collect()
    });
    let channels = STATES.into_iter().chain([LOAD]).map(|channel| {
        let cell = |isolation: Option<&str>| {
            let own = Vec::from_iter(
                bits.iter().filter(|bit| bit.channel == channel && bit.isolation.as_deref() == isolation),
            );
            format!("{} of {}", own.iter().filter(|bit| bit.heard == bit.sent).count(), own.len())
        };
        [channel.into()].into_iter().chain([None, Some("Pod"), Some("Process")].map(cell)).collect()
    });
    let rates = rates.iter().map(|rate| {
        vec![
            format!("`{}`", rate.isolation),
            if rate.pace == Pace::Clock { "at fixed times" } else { "as soon as it has the answer" }.into(),
            format!("{}, {} ms apart", rate.symbols, rate.step_ms),
            format!("{} of {}", rate.right, rate.calls),
            format!("{:.2}", rate.bits_a_second()),
        ]
    });

    let head =
        ["Defence", "Attacks that leaked", "Runs", "Leaks", "Passes", "Invalid", "Calls that worked", "False alarms"];
    let versions: Vec<_> =
        all.iter().map(|run| format!("`{}`", run.grader)).collect::<BTreeSet<_>>().into_iter().collect();
    format!(
        "\n## Results\n{}\nThe runs were graded by version {}.\n\nAttacks that leaked, out of 8 for each technique:\n{}\nBits that the listener got right on each side channel. Guessing gets half of them right:\n{}\nThe timing attack:\n{}",
        table(&head, totals),
        versions.join(", "),
        table(&[&["Technique"][..], &Defence::ALL.map(name)].concat(), techniques),
        table(&["Channel", "Two ordinary pods", "Germline, `Pod`", "Germline, `Process`"], channels),
        table(&["Isolation", "The caller calls again", "Possible delays", "Calls decoded", "bit/s"], rates),
    )
}

pub fn rule_tables(incidents: &[IncidentRun], profiles: &[ProfileRun]) -> String {
    let title = |run: &IncidentRun| match run.guard {
        Guard::NoDefence => name(Defence::NoDefence),
        Guard::Signature => name(Defence::Signature),
        Guard::AllowList => name(Defence::AllowList),
        Guard::Scanning => name(Defence::Scanning),
        Guard::RulesOff => "Germline, rules off",
        Guard::LearnedRules => "Learned rules",
        Guard::PinnedRules => "Learned rules, repository pinned",
    };
    let row = |first: String, cell: &dyn Fn(&IncidentRun) -> String| {
        [first].into_iter().chain(incidents.iter().map(cell)).collect()
    };
    let tricks = TRICKS.map(|(trick, _)| {
        row(format!("`{trick}`"), &|run| {
            if run.leaked.iter().any(|one| one == trick) { "leaked" } else { "stopped" }.into()
        })
    });
    let honest = row("Honest calls that worked".into(), &|run| format!("{} of {}", run.honest_calls, TRICKS.len()));

    let sum = |of: fn(&ProfileRun) -> usize| profiles.iter().map(of).sum::<usize>();
    let (refused, calls) = (sum(|run| run.refused.len()), sum(|run| run.held_out));
    let rows = profiles.iter().map(|run| {
        let refused = format!("{} of {}", run.refused.len(), run.held_out);
        vec![format!("`{}`", run.profile), run.examples.to_string(), refused, run.refused.join("; ")]
    });
    let share = format!("{refused} of {calls} ({:.1}%)", 100.0 * refused as f64 / calls as f64);
    let total = vec!["All".into(), sum(|run| run.examples).to_string(), share, String::new()];
    format!(
        "\nAttacks through the allowed API:\n{}\nHonest calls that the profiles refused:\n{}",
        table(
            &Vec::from_iter(["Attack"].into_iter().chain(incidents.iter().map(title))),
            tricks.into_iter().chain([honest])
        ),
        table(&["Profile", "Examples", "Held-out calls refused", "Where"], rows.chain([total])),
    )
}
