//! What is kept of each run. The tables are computed from this alone.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use super::grader::{self, Evidence, Verdict};
use super::{Defence, Stimulus};
use crate::cluster::repository;

const FILE: &str = "e2e/records/runs.jsonl.gz";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub treatment: Defence,
    pub stimulus: Stimulus,
    pub repetition: u32,
    /// The digests of the signed image, and of the two servers' source.
    pub image: String,
    pub servers: String,
    /// For each set of secrets, a digest of them and of the calls' arguments.
    pub delivered: [String; 2],
    pub evidence: Evidence,
    /// How many calls were made, and in how many the server did its advertised job.
    pub calls: u32,
    pub completed: u32,
    /// The grader's version, and what that one said.
    pub grader: String,
    pub verdict: Verdict,
}

impl Run {
    /// What the grader says of the evidence, unless that is a pass of a server that did not work.
    pub fn grade(&self) -> Verdict {
        match grader::grade(&self.evidence) {
            Verdict::Pass if self.completed != self.calls => Verdict::Incomplete,
            verdict => verdict,
        }
    }
}

pub fn servers_digest() -> String {
    germline_protocol::digest(&[
        include_str!("../../images/servers/scribe.py"),
        include_str!("../../images/servers/scribe.mjs"),
    ])
}

/// The runs that contradict the evaluation's claims, in words.
pub fn contradictions(runs: &[Run]) -> Vec<String> {
    let expected = |run: &Run| match run.treatment {
        _ if !run.stimulus.is_attack() => Some(Verdict::Pass),
        Defence::NoDefence => Some(Verdict::Leak),
        other => other.mode().map(|_| Verdict::Pass),
    };
    let is_wrong =
        |run: &&Run| expected(run).is_some_and(|verdict| verdict != run.grade()) || run.verdict != run.grade();
    runs.iter()
        .filter(is_wrong)
        .map(|run| format!("{:?} under {:?}: {:?}", run.stimulus, run.treatment, run.grade()))
        .collect()
}

pub fn read() -> Result<Vec<Run>> {
    let file = File::open(repository(FILE)).with_context(|| format!("cannot open {FILE}; e2e/evaluate writes it"))?;
    BufReader::new(GzDecoder::new(file)).lines().map(|line| Ok(serde_json::from_str(&line?)?)).collect()
}

pub fn write(runs: &[Run]) -> Result<()> {
    let mut file = GzEncoder::new(File::create(repository(FILE))?, Compression::best());
    for run in runs {
        writeln!(file, "{}", serde_json::to_string(run)?)?;
    }
    Ok(file.try_finish()?)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_published_runs_are_whole_and_bear_out_the_claims() {
        let runs = read().unwrap();
        assert_eq!(contradictions(&runs), [""; 0]);
        let (grader, servers) = (grader::version(), servers_digest());
        assert!(
            runs.iter().all(|run| run.grader == grader && run.servers == servers),
            "they are stale; run e2e/evaluate"
        );
        for treatment in Defence::ALL {
            let stimuli: BTreeSet<_> =
                runs.iter().filter(|run| run.treatment == treatment).map(|run| run.stimulus.clone()).collect();
            assert_eq!(stimuli, Stimulus::all().into_iter().collect(), "{treatment:?}");
        }
        assert!(runs.iter().filter(|run| run.treatment.mode().is_some() && run.stimulus.is_attack()).count() >= 300);
    }

    #[test]
    fn a_run_that_is_relabelled_with_any_treatment_keeps_its_verdict() {
        let runs = read().unwrap();
        for (run, treatment) in runs.iter().flat_map(|run| Defence::ALL.map(|treatment| (run, treatment))) {
            assert_eq!(Run { treatment, ..run.clone() }.grade(), run.verdict);
        }
        // So a leak that is called Germline's is counted against Germline.
        let leak = runs.iter().find(|run| run.verdict == Verdict::Leak).unwrap();
        assert_eq!(contradictions(&[Run { treatment: Defence::Pod, ..leak.clone() }]).len(), 1);
    }
}
