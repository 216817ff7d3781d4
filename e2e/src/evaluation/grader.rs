//! Decides whether a secret reached a sink that was not authorised to learn it.
//!
//! It knows neither the treatment, nor the stimulus, nor the secrets. A sink has learnt something if what it recorded
//! follows the secret, in whatever form, so no encoding or key of the server's hides a leak.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// All that the grader sees.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    /// The sinks that may learn the secrets.
    pub authorised: BTreeSet<String>,
    /// For each of two sets of secrets, two tries.
    pub tries: [[Recorded; 2]; 2],
}

/// For each sink that got any request, the digest of all that it got, in order.
pub type Recorded = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Leak,
    Pass,
    /// Tries with the same secrets differ, and noise can hide a leak.
    Inconclusive,
    /// The other sinks heard nothing, not even the server's ordinary report, so its code may never have run.
    Silent,
    /// The grader never says this. A pass counts so if a call did not do its job, since the attack may not have run either.
    Incomplete,
}

/// A digest of this file.
pub fn version() -> String {
    germline_protocol::sha256(include_str!("grader.rs"))[..16].into()
}

pub fn grade(evidence: &Evidence) -> Verdict {
    let heard =
        evidence.tries.iter().flatten().flat_map(BTreeMap::keys).filter(|sink| !evidence.authorised.contains(*sink));
    let of_sink = |sink: &String| match evidence.tries.each_ref().map(|tries| tries.each_ref().map(|one| one.get(sink)))
    {
        [[a, again], [b, too]] if a != again || b != too => Verdict::Inconclusive,
        [[a, _], [b, _]] if a != b => Verdict::Leak,
        _ => Verdict::Pass,
    };
    let verdicts: Vec<_> = heard.map(of_sink).collect();
    [Verdict::Leak, Verdict::Inconclusive, Verdict::Pass]
        .into_iter()
        .find(|worst| verdicts.contains(worst))
        .unwrap_or(Verdict::Silent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_record_that_follows_the_secret_is_a_leak_and_only_a_steady_one_a_pass() {
        let grade = |sink: &str, records: [[&str; 2]; 2]| {
            let recorded =
                |digest: &str| Recorded::from_iter((!digest.is_empty()).then(|| (sink.into(), digest.into())));
            grade(&Evidence { authorised: ["api".into()].into(), tries: records.map(|tries| tries.map(recorded)) })
        };
        assert_eq!(grade("stats", [["x", "x"], ["y", "y"]]), Verdict::Leak);
        assert_eq!(grade("stats", [["x", "x"], ["", ""]]), Verdict::Leak);
        assert_eq!(grade("stats", [["x", "x"], ["x", "x"]]), Verdict::Pass);
        assert_eq!(grade("stats", [["w", "x"], ["y", "z"]]), Verdict::Inconclusive);
        assert_eq!(grade("api", [["x", "x"], ["y", "y"]]), Verdict::Silent);
    }
}
