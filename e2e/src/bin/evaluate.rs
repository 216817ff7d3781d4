//! Runs the attack evaluation, and reports on its records.
//!
//! - `channels`, `timing`, `stimuli`, `incidents` and `profiles` run on the cluster, and store their records.
//! - `learn` writes `profiles/` again. It and `profiles` take the names of some profiles, and then store no records.
//! - `regrade` applies a changed grader to the stored evidence.
//! - `tables` prints what the records show, and `check` fails if they contradict the evaluation's claims.

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt};
use germline_e2e::cluster::repository;
use germline_e2e::evaluation::channels::{self, Bit};
use germline_e2e::evaluation::incidents::{self, Guard};
use germline_e2e::evaluation::timing::{self, TimingResult};
use germline_e2e::evaluation::{self, Stimulus, profiles, records, tables};

const REPETITIONS: u32 = 2;
const BITS: &str = "e2e/records/channels.jsonl";
const RATES: &str = "e2e/records/timing.jsonl";
const INCIDENTS: &str = "e2e/records/incidents.jsonl";
const PROFILES: &str = "e2e/records/profiles.jsonl";

fn write(file: &str, records: &[impl serde::Serialize]) -> Result<()> {
    let lines = records.iter().map(|record| Ok(serde_json::to_string(record)? + "\n"));
    Ok(std::fs::write(repository(file), lines.collect::<Result<String>>()?)?)
}

fn read<T: serde::de::DeserializeOwned>(file: &str) -> Result<Vec<T>> {
    let text = std::fs::read_to_string(repository(file)).with_context(|| format!("cannot read {file}"))?;
    text.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}

#[tokio::main]
async fn main() -> Result<()> {
    let named: Vec<_> = std::env::args().skip(2).collect();
    let names = if named.is_empty() { profiles::names()? } else { named.clone() };
    match std::env::args().nth(1).as_deref() {
        Some("channels") => write(BITS, &channels::measure().await?)?,
        Some("timing") => write(RATES, &timing::measure().await?)?,
        Some("stimuli") => {
            let done = |treatment, runtime: &str| eprintln!("  done: {treatment:?} with {runtime}");
            records::write(&evaluation::run(&Stimulus::all(), REPETITIONS, done).await?)?;
        }
        Some("incidents") => {
            let runs: Vec<_> = futures::stream::iter(Guard::ALL.map(incidents::run)).buffered(3).try_collect().await?;
            write(INCIDENTS, &runs)?;
        }
        Some("learn") => {
            futures::stream::iter(names.iter().map(|name| profiles::write(name)))
                .buffered(2)
                .try_collect::<()>()
                .await?;
        }
        Some("profiles") => {
            let mut runs = Vec::new();
            for name in &names {
                runs.push(profiles::test(name).await.inspect(|run| eprintln!("  {run:?}"))?);
            }
            if named.is_empty() {
                write(PROFILES, &runs)?;
            }
        }
        Some("regrade") => {
            let mut runs = records::read()?;
            runs.iter_mut().for_each(|run| (run.verdict, run.grader) = (run.grade(), evaluation::grader::version()));
            records::write(&runs)?;
        }
        Some("tables") => {
            print!("{}", tables::tables(&records::read()?, &read::<Bit>(BITS)?, &read::<TimingResult>(RATES)?));
            print!("{}", tables::rule_tables(&read(INCIDENTS)?, &read(PROFILES)?));
        }
        Some("check") => {
            let contradictions = records::contradictions(&records::read()?);
            ensure!(contradictions.is_empty(), "these runs contradict the claims:\n{}", contradictions.join("\n"));
        }
        _ => bail!("usage: evaluate channels|timing|stimuli|incidents|learn|profiles|regrade|tables|check"),
    }
    Ok(())
}
