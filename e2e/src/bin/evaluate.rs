//! The attack evaluation: `run` makes and stores the records, `tables` prints what they show, and `check` fails if they
//! contradict its claims. Only `run` needs the cluster.

use anyhow::{Result, bail, ensure};
use germline_e2e::evaluation::{self, Stimulus, channel, records, tables};

const REPETITIONS: u32 = 2;

#[tokio::main]
async fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("run") => {
            eprintln!("Measuring the side channel");
            channel::write(&channel::measure().await?)?;
            eprintln!("Running every stimulus under every treatment");
            let done = |treatment, runtime: &str| eprintln!("  done: {treatment:?} with {runtime}");
            records::write(&evaluation::run(&Stimulus::all(), REPETITIONS, done).await?)?;
        }
        Some("tables") => print!("{}", tables::tables(&records::read()?, &channel::read()?)),
        Some("check") => {
            let contradictions = records::contradictions(&records::read()?);
            ensure!(contradictions.is_empty(), "these runs contradict the claims:\n{}", contradictions.join("\n"));
        }
        _ => bail!("usage: evaluate run|tables|check"),
    }
    Ok(())
}
