//! Bounds how many calls wait, by namespace.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Each namespace has its own places for waiting calls, so none can take another's.
#[derive(Default)]
pub struct Places(Mutex<BTreeMap<String, Weak<Semaphore>>>);

impl Places {
    pub fn take(&self, namespace: &str, length: usize) -> Option<OwnedSemaphorePermit> {
        let mut all = self.0.lock();
        all.retain(|_, places| places.strong_count() > 0);
        let places = all.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| Semaphore::new(length).into());
        all.insert(namespace.into(), Arc::downgrade(&places));
        places.try_acquire_owned().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_that_has_used_its_places_takes_none_from_another() {
        let places = Places::default();
        let (first, second) = (places.take("flood", 2), places.take("flood", 2));
        assert!(second.is_some() && places.take("flood", 2).is_none() && places.take("quiet", 2).is_some());
        drop(first);
        assert!(places.take("flood", 2).is_some());
    }
}
