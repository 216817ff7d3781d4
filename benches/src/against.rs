//! Compares two builds, which cannot run at the same time. See `benches/against`.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use germline_e2e::TestNamespace;
use serde_json::json;

use crate::report::BenchReport;
use crate::samples::Samples;
use crate::subject::{BenchServer, PACE};
use crate::{latency, machine, rate, scale};

const WINDOW: Duration = Duration::from_secs(10);
const LARGE_CALLS: usize = 5;
/// Each with its calls in one round and their pace.
const ISOLATIONS: [(&str, usize, Duration); 2] = [("Process", 60, PACE), ("Pod", 8, Duration::from_millis(1200))];

/// Adds the installed build's figures to a file. Each line has a budget, a subject, a unit and a figure.
pub async fn sample(file: &str) -> Result<()> {
    let (space, mut file) =
        (&TestNamespace::new("bench").await?, std::fs::File::options().create(true).append(true).open(file)?);
    for subject in &BenchServer::all() {
        let (caller, mut large) = tokio::try_join!(
            subject.serve(space, json!({})),
            space.serve("large", subject.spec("Process", json!({})))
        )?;
        machine::calm().await?;
        let calls = scale::large_calls(subject, &mut large, 10, LARGE_CALLS).await?;
        let outside = calls.mean() - latency::phase(space, "large", "run").await?;
        writeln!(file, "largeCall\t{}\tms\t{outside}", subject.name)?;
        writeln!(
            file,
            "processRateGain\t{}\ta second\t{}",
            subject.name,
            rate::calls(WINDOW, subject, &caller).await?[0]
        )?;
        machine::clear(space).await?;
    }
    for subject in BenchServer::tuned() {
        for (isolation, calls, pace) in ISOLATIONS {
            let (name, mut samples) = (isolation.to_lowercase(), Samples::default());
            let mut caller = space.serve(&name, subject.spec(isolation, json!({}))).await?;
            machine::calm().await?;
            for _ in 0..calls {
                samples.push(subject.call.time_after(pace, &mut caller).await?);
            }
            writeln!(file, "oneView\t{}, `{isolation}`\tms\t{}", subject.name, samples.median())?;
        }
        machine::clear(space).await?;
    }
    Ok(())
}

pub fn compare(report: &mut BenchReport, [new, old]: [&str; 2]) -> Result<()> {
    let read = |file| {
        let mut figures = BTreeMap::<String, Vec<f64>>::new();
        for line in std::fs::read_to_string(file)?.lines() {
            let (about, figure) = line.rsplit_once('\t').context("a line has no figure")?;
            figures.entry(about.into()).or_default().push(figure.parse()?);
        }
        anyhow::Ok(figures)
    };
    let (old, mean) = (read(old)?, |figures: &[f64]| figures.iter().sum::<f64>() / figures.len() as f64);
    for (about, new) in read(new)?.iter().rev() {
        let [budget, subject, unit] = Vec::from_iter(about.split('\t'))[..] else {
            anyhow::bail!("a line is malformed")
        };
        report.check(budget, subject, [mean(new), mean(&old[about])], unit);
    }
    Ok(())
}
