//! Remembers the last specs that served calls, so that one of them can serve again in place of a quarantined spec.

use germline_api::{GermlineToolSpec, ImageStatus, ServedSpec};

const MAX_SPECS: usize = 3;
/// What Kubernetes allows for a pod's annotations, so any one spec that has served fits. With the spec itself and
/// kubectl's copy of it, the GermlineTool stays within etcd's 1.5 MiB.
const MAX_BYTES: usize = 256 << 10;

/// `status.history`. The spec that served last comes first.
#[derive(Clone, Default)]
pub struct SpecHistory(pub Vec<ServedSpec>);

impl SpecHistory {
    pub fn record(&mut self, spec: &GermlineToolSpec, resolved: &ImageStatus, catalog_digest: Option<&str>) {
        if self.0.first().is_some_and(|last| last.resolved == *resolved) {
            return;
        }
        self.0.retain(|served| served.resolved.spec != resolved.spec);
        let json = serde_json::to_string(spec).expect("a spec is JSON");
        let catalog_digest = catalog_digest.map(Into::into);
        self.0.insert(0, ServedSpec { resolved: resolved.clone(), catalog_digest, json });
        self.0.truncate(MAX_SPECS);
        while self.0.len() > 1 && self.0.iter().map(|served| served.json.len()).sum::<usize>() > MAX_BYTES {
            self.0.pop();
        }
    }

    /// Each entry that this version of Germline reads as the same spec, with that spec.
    pub fn specs(&self) -> impl Iterator<Item = (&ServedSpec, GermlineToolSpec)> {
        let parsed = self.0.iter().filter_map(|served| Some((served, serde_json::from_str(&served.json).ok()?)));
        parsed.filter(|(served, spec): &(_, GermlineToolSpec)| spec.digest() == served.resolved.spec)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn history_of(images: &[&str], bytes: usize) -> SpecHistory {
        let mut history = SpecHistory::default();
        for image in images {
            let spec = crate::testing::spec(json!({"image": image, "args": ["x".repeat(bytes)]}));
            history.record(&spec, &ImageStatus { spec: spec.digest(), ..ImageStatus::default() }, None);
        }
        history
    }

    fn images(history: &SpecHistory) -> Vec<String> {
        history.specs().map(|(_, spec)| spec.image).collect()
    }

    #[test]
    fn the_last_three_specs_are_kept_or_fewer_if_they_are_large() {
        assert_eq!(images(&history_of(&["a", "b", "c", "d", "c"], 0)), ["c", "d", "b"]);
        assert_eq!(images(&history_of(&["a", "b", "c"], 100_000)), ["c", "b"]);
        assert_eq!(images(&history_of(&["a", "b", "c"], 200_000)), ["c"]);
    }

    #[test]
    fn an_entry_that_is_unreadable_or_does_not_match_its_digest_is_skipped() {
        let mut history = history_of(&["a", "b", "c"], 0);
        (history.0[0].json, history.0[1].json) = ("{".into(), json!({"image": "other"}).to_string());
        assert_eq!(images(&history), ["a"]);
    }
}
