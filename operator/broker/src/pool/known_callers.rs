//! Remembers who has had a copy of their own (`isolation: Caller`), so that nobody starts again with no state in silence.

use std::collections::HashSet;

const MAX_CALLERS: usize = 65_536;

#[derive(Default)]
pub struct Keepers {
    identities: HashSet<String>,
    /// A caller who is not among them may have had a copy: on another node, or before this broker started.
    pub are_incomplete: bool,
}

impl Keepers {
    /// What to tell a caller who is given a new copy.
    pub fn begin(&mut self, identity: &str) -> Option<&'static str> {
        if self.identities.len() >= MAX_CALLERS {
            (self.identities, self.are_incomplete) = (HashSet::new(), true);
        }
        match self.identities.insert(identity.into()) {
            false => Some(
                "this call ran in a new copy of the server, and the state of your earlier calls is gone: their copy was idle for \
                 longer than spec.idleTimeout, ended, or was replaced",
            ),
            true => self
                .are_incomplete
                .then_some("this call ran in a new copy of the server, which has no state from any earlier call"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_caller_who_is_known_to_be_new_is_told_nothing() {
        let mut keepers = Keepers::default();
        assert_eq!(["ada", "bob", "ada"].map(|name| keepers.begin(name).is_some()), [false, false, true]);
        keepers.are_incomplete = true;
        assert!(keepers.begin("eve").is_some());
    }
}
