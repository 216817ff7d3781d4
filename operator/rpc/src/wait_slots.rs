//! Bounds how many calls wait, by namespace.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Each namespace has its own places for waiting calls, so none can take another's.
#[derive(Default)]
pub struct WaitSlots(Mutex<BTreeMap<String, Weak<Semaphore>>>);

impl WaitSlots {
    pub fn take_share(&self, namespace: &str, account: &str, length: usize) -> Option<WaitSlot> {
        let own = self.take(&format!("{namespace}/{account}"), share(length))?;
        Some(WaitSlot { _permits: [own, self.take(namespace, length)?] })
    }

    pub fn take(&self, key: &str, length: usize) -> Option<OwnedSemaphorePermit> {
        let mut all = self.0.lock();
        all.retain(|_, places| places.strong_count() > 0);
        let places = all.get(key).and_then(Weak::upgrade).unwrap_or_else(|| Semaphore::new(length).into());
        all.insert(key.into(), Arc::downgrade(&places));
        places.try_acquire_owned().ok()
    }
}

/// It is given back on drop.
pub struct WaitSlot {
    _permits: [OwnedSemaphorePermit; 2],
}

/// How many of `all` places or copies one account may have. An eighth, and at least one, is left for the others.
pub fn share(all: usize) -> usize {
    all.saturating_sub((all / 8).max(1)).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_that_has_used_its_places_takes_none_from_another() {
        let places = WaitSlots::default();
        let (first, second) = (places.take_share("flood", "a", 2), places.take_share("flood", "b", 2));
        assert!(
            second.is_some()
                && places.take_share("flood", "c", 2).is_none()
                && places.take_share("quiet", "a", 2).is_some()
        );
        drop(first);
        assert!(places.take_share("flood", "c", 2).is_some());
    }

    #[test]
    fn one_account_leaves_places_for_the_others() {
        let places = WaitSlots::default();
        let taken: Vec<_> = std::iter::from_fn(|| places.take_share("team", "greedy", 16)).collect();
        assert_eq!((taken.len(), places.take_share("team", "other", 16).is_some()), (14, true));
    }
}
