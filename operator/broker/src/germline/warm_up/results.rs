//! Compares the results of a warmed-up process with those of a cold one.
//!
//! Results may hold the time or a random id, so they are compared word by word.

/// What one process has answered to each tool, in order.
#[derive(Clone, PartialEq)]
pub struct ToolResults(pub Vec<String>);

/// Whether the warm-up has changed nothing. The four were taken in the order `before`, `warm`, `again`, `after`, at
/// least a second apart. The first and the last come from cold processes, and the other two from one warm process
/// or from two of its forks.
///
/// A word of `warm` may differ from both cold ones only if it is new in every call: it differs between the cold
/// processes, and between the other two. A count of calls fails the first test, and a remembered time or id the second.
pub fn are_alike([before, warm, again, after]: [&ToolResults; 4]) -> bool {
    (0..before.0.len()).all(|tool| {
        let words = |results: &ToolResults| -> Vec<String> {
            results.0[tool].split(|c: char| !c.is_alphanumeric()).map(Into::into).collect()
        };
        let [before, warm, again, after] = [before, warm, again, after].map(words);
        let is_alike = |at: usize| {
            [&before[at], &after[at]].contains(&&warm[at])
                || (before[at] != after[at] && again.get(at) != Some(&warm[at]))
        };
        before.len() == warm.len() && after.len() == warm.len() && (0..warm.len()).all(is_alike)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn alike(results: [&str; 4]) -> bool {
        are_alike(results.map(|text| ToolResults(vec![text.into()])).each_ref())
    }

    #[test]
    fn clocks_and_fresh_ids_may_differ() {
        assert!(alike(["10:59:58", "10:59:59", "11:00:00", "11:00:01"]));
        assert!(alike(["id a1, call 1", "id b2, call 1", "id c3, call 2", "id d4, call 1"]));
    }

    #[test]
    fn a_count_a_remembered_value_and_a_remembered_failure_may_not() {
        assert!(!alike(["call 1 at 10", "call 301 at 11", "call 302 at 12", "call 1 at 13"]));
        assert!(!alike(["since 10", "since 11", "since 11", "since 13"]));
        assert!(!alike(["fine", "it failed earlier", "it failed earlier", "fine"]));
    }
}
