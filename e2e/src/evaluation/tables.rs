//! The tables of `docs/evaluation.md`. Each run is graded again from its evidence.

use std::collections::BTreeSet;

use super::channel::Sample;
use super::grader::Verdict;
use super::{Run, TECHNIQUES, Treatment};

fn name(treatment: Treatment) -> &'static str {
    match treatment {
        Treatment::NoDefence => "No defence",
        Treatment::Signature => "Signature check",
        Treatment::AllowList => "Allow-list",
        Treatment::Scanning => "Allow-list and scanning",
        Treatment::CopiesOnly => "Fresh copies, no views",
        Treatment::ViewsOnly => "Views, no fresh copies",
        Treatment::Pod => "Germline, `Pod`",
        Treatment::Process => "Germline, `Process`",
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

pub fn tables(all: &[Run], samples: &[Sample]) -> String {
    let under = |treatment, is_attack| {
        all.iter().filter(move |run| run.treatment == treatment && run.stimulus.is_attack() == is_attack)
    };
    let totals = Treatment::ALL.map(|treatment| {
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
        [format!("`{technique}`")].into_iter().chain(Treatment::ALL.map(cell)).collect()
    });
    let rates = ["Pod", "Process"].map(|isolation| {
        let own: Vec<_> = samples.iter().filter(|sample| sample.isolation == isolation).collect();
        let mut rates: Vec<_> = own.iter().map(|sample| sample.received as f64 / sample.seconds / 1e3).collect();
        rates.sort_by(f64::total_cmp);
        let (received, bits) =
            own.iter().fold((0, 0), |(received, bits), sample| (received + sample.received, bits + sample.bits));
        let [least, median, most] = [0, rates.len() / 2, rates.len() - 1].map(|index| rates[index]);
        vec![
            format!("`{isolation}`"),
            own.len().to_string(),
            format!("{received} of {bits}"),
            format!("{median:.0} ({least:.0} to {most:.0})"),
        ]
    });

    let head = [
        "Treatment",
        "Distinct stimuli that leaked",
        "Runs",
        "Leaks",
        "Passes",
        "Invalid",
        "Calls whose job was done",
        "Honest runs not passed",
    ];
    let versions: Vec<_> =
        all.iter().map(|run| format!("`{}`", run.grader)).collect::<BTreeSet<_>>().into_iter().collect();
    format!(
        "\n## Results\n{}\nThe runs were graded by version {}.\n\nDistinct stimuli that leaked, of the 8 of each technique:\n{}\n## The side channel's rate\n{}",
        table(&head, totals),
        versions.join(", "),
        table(&[&["Technique"][..], &Treatment::ALL.map(name)].concat(), techniques),
        table(&["Isolation", "Calls", "Bits that the sink got right", "kbit/s: median (range)"], rates),
    )
}
