//! Limits how many calls may wait, so that one namespace or account cannot crowd out the others.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A semaphore for each namespace and account. One is removed when none of its slots is taken.
#[derive(Default)]
pub struct WaitSlots(Mutex<BTreeMap<String, Weak<Semaphore>>>);

impl WaitSlots {
    pub fn take_share(&self, namespace: &str, account: &str, length: usize) -> Option<WaitSlot> {
        let own = self.take(&format!("{namespace}/{account}"), share(length))?;
        Some(WaitSlot { _permits: [own, self.take(namespace, length)?] })
    }

    pub fn take(&self, key: &str, length: usize) -> Option<OwnedSemaphorePermit> {
        let mut all = self.0.lock();
        all.retain(|_, slots| slots.strong_count() > 0);
        let slots = all.get(key).and_then(Weak::upgrade).unwrap_or_else(|| Semaphore::new(length).into());
        all.insert(key.into(), Arc::downgrade(&slots));
        slots.try_acquire_owned().ok()
    }
}

/// A waiting call's slot. Dropping it frees the slot.
pub struct WaitSlot {
    _permits: [OwnedSemaphorePermit; 2],
}

/// How many of `all` slots or copies one account may use. An eighth, and at least one, stays free for other accounts.
pub fn share(all: usize) -> usize {
    all.saturating_sub((all / 8).max(1)).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_that_has_used_its_slots_takes_none_from_another() {
        let slots = WaitSlots::default();
        let (first, second) = (slots.take_share("flood", "a", 2), slots.take_share("flood", "b", 2));
        assert!(
            second.is_some()
                && slots.take_share("flood", "c", 2).is_none()
                && slots.take_share("quiet", "a", 2).is_some()
        );
        drop(first);
        assert!(slots.take_share("flood", "c", 2).is_some());
    }

    #[test]
    fn one_account_leaves_slots_for_the_others() {
        let slots = WaitSlots::default();
        let taken: Vec<_> = std::iter::from_fn(|| slots.take_share("team", "greedy", 16)).collect();
        assert_eq!((taken.len(), slots.take_share("team", "other", 16).is_some()), (14, true));
    }
}
