//! The coverage manifest: `page` prints the tables of the security page, and `check FILE` holds the manifest against
//! the output of a test run.

use anyhow::{Result, bail, ensure};
use germline_e2e::coverage::CoverageManifest;
use germline_e2e::evaluation::records;

fn main() -> Result<()> {
    let (manifest, runs, words) =
        (CoverageManifest::read()?, records::read()?, std::env::args().skip(1).collect::<Vec<_>>());
    match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["page"] => print!("{}", manifest.page(&runs)),
        ["check", file] => {
            let refutations = manifest.refutations(&std::fs::read_to_string(file)?, &runs);
            ensure!(refutations.is_empty(), "this run refutes e2e/coverage.yaml:\n{}", refutations.join("\n"));
            eprintln!("Every claim of e2e/coverage.yaml was tested in this run, and held.");
        }
        _ => bail!("usage: coverage page | coverage check FILE"),
    }
    Ok(())
}
