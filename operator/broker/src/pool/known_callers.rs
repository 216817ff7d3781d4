//! With `isolation: Caller`, a caller expects their copy to keep its state. This remembers who has had a copy, so that a
//! caller who gets a new one is told that the state is gone.

use std::collections::HashSet;

const MAX_CALLERS: usize = 65_536;

const STATE_LOST: &str = "this call ran in a new copy of the server, and the state of your earlier calls is gone: their \
                          copy was idle for longer than spec.idleTimeout, ended, or was replaced";
const STATE_UNKNOWN: &str = "this call ran in a new copy of the server, which has no state from any earlier call";

#[derive(Default)]
pub struct KnownCallers {
    identities: HashSet<String>,
    /// An unknown caller may still have had a copy, on another node or before this broker started.
    pub may_be_incomplete: bool,
}

impl KnownCallers {
    /// Records that the caller gets a new copy. Returns the note for their result, unless this is surely their first.
    pub fn note_for_new_copy(&mut self, identity: &str) -> Option<&'static str> {
        if self.identities.len() >= MAX_CALLERS {
            *self = Self { identities: HashSet::new(), may_be_incomplete: true };
        }
        let is_known = !self.identities.insert(identity.into());
        if is_known { Some(STATE_LOST) } else { self.may_be_incomplete.then_some(STATE_UNKNOWN) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_caller_who_is_known_to_be_new_is_told_nothing() {
        let mut callers = KnownCallers::default();
        assert_eq!(["ada", "bob", "ada"].map(|name| callers.note_for_new_copy(name)), [None, None, Some(STATE_LOST)]);
        callers.may_be_incomplete = true;
        assert_eq!(callers.note_for_new_copy("eve"), Some(STATE_UNKNOWN));
    }
}
