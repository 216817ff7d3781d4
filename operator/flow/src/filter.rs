//! Matches tool names against the spec's allow and exclude patterns.

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

/// A name passes if every allow-list has a pattern that matches it, and no excluded pattern does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    allowed: Vec<Vec<String>>,
    excluded: Vec<String>,
}

impl Filter {
    /// With no allow-list, every name that is not excluded passes. With an empty one, none does.
    pub fn new(allowed: Option<Vec<String>>, excluded: Vec<String>) -> Self {
        Self { allowed: allowed.into_iter().collect(), excluded }
    }

    pub fn allows(&self, name: &str) -> bool {
        let any = |patterns: &[String]| patterns.iter().any(|pattern| WildMatch::new(pattern).matches(name));
        self.allowed.iter().all(|patterns| any(patterns)) && !any(&self.excluded)
    }

    /// The filter that allows what both allow.
    pub fn and(&self, other: &Self) -> Self {
        Self {
            allowed: [&self.allowed[..], &other.allowed].concat(),
            excluded: [&self.excluded[..], &other.excluded].concat(),
        }
    }

    /// The patterns that match none of `names`, which are probably misspelt.
    pub fn unmatched<'a>(&'a self, names: &'a [String]) -> impl Iterator<Item = &'a String> {
        (self.allowed.iter().flatten().chain(&self.excluded))
            .filter(|pattern| !names.iter().any(|name| WildMatch::new(pattern).matches(name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(names: &[&str]) -> Vec<String> {
        names.iter().map(|name| name.to_string()).collect()
    }

    #[test]
    fn exclusion_wins_and_an_empty_list_allows_nothing() {
        let filter = Filter::new(Some(list(&["search*", "create"])), list(&["search_all"]));
        assert!(filter.allows("search_pages") && filter.allows("create"));
        assert!(!filter.allows("search_all") && !filter.allows("create_page"));
        assert!(Filter::default().allows("anything"));
        assert!(!Filter::new(Some(vec![]), vec![]).allows("anything"));
    }

    #[test]
    fn a_conjunction_allows_only_what_both_do() {
        let both = Filter::new(Some(list(&["a*"])), vec![]).and(&Filter::new(Some(list(&["*z"])), list(&["abz"])));
        assert_eq!(["az", "ab", "bz", "abz"].map(|name| both.allows(name)), [true, false, false, false]);
    }

    #[test]
    fn misspelt_patterns_are_found() {
        let (filter, names) =
            (Filter::new(Some(list(&["get*", "serach"])), list(&["drop"])), list(&["get_a", "search"]));
        assert_eq!(filter.unmatched(&names).collect::<Vec<_>>(), ["serach", "drop"]);
    }
}
