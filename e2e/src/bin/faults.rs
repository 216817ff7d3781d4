//! Runs the faults that are named, or all of them, and then also writes their table to the manual. See `e2e/faults`.

use anyhow::{Context, Result, ensure};
use germline_e2e::cluster::repository;
use germline_e2e::faults::{self, FAULTS};

const MARK: &str = "<!-- Written by e2e/faults. -->\n";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (asked, names) = (Vec::from_iter(std::env::args().skip(1)), FAULTS.map(|(name, ..)| name));
    ensure!(asked.iter().all(|name| names.contains(&&**name)), "the faults are {}", names.join(", "));
    let (table, broken) = faults::run(|name| asked.is_empty() || asked.iter().any(|other| other == name)).await?;
    println!("{table}");
    ensure!(broken.is_empty(), "rules were broken:\n{}", broken.join("\n"));
    if asked.is_empty() {
        let path = repository("docs/reference/faults.md");
        let page = std::fs::read_to_string(&path)?;
        std::fs::write(path, format!("{}{MARK}{table}", page.split_once(MARK).context("the page has no mark")?.0))?;
    }
    Ok(())
}
