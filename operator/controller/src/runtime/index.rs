//! A cache of one kind of object. It wakes the servers that a change affects, and finds one server's objects without
//! scanning those of all the others.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::Arc;

use futures::StreamExt;
use germline_api::watch;
use germline_protocol::node::ServerId;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher::Event;
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use crate::runtime::queue::{Affected, QueueWaker};

#[derive(Clone)]
pub struct ObjectIndex<K: Resource<DynamicType = ()> + 'static> {
    pub store: Store<K>,
    affects: fn(&K) -> Affected,
    names: Arc<Mutex<BTreeMap<Affected, BTreeSet<String>>>>,
}

impl<K> ObjectIndex<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    /// Watches the objects that match `selector` in all namespaces. Returns once the cache is filled.
    pub async fn watch(client: &Client, selector: &str, waker: &QueueWaker, affects: fn(&K) -> Affected) -> Self {
        let (store, events) = watch::cache(Api::<K>::all(client.clone()), selector);
        let (index, filled) = (Self { store, affects, names: Arc::default() }, CancellationToken::new());
        let (waker, updated, on_filled) = (waker.clone(), index.clone(), filled.clone());
        tokio::spawn(events.for_each(move |event| {
            updated.apply(&event).into_iter().for_each(|affected| waker.wake(affected));
            if matches!(event, Event::InitDone) {
                on_filled.cancel();
            }
            std::future::ready(())
        }));
        filled.cancelled().await;
        index
    }

    /// Sorted by name.
    pub fn of(&self, server: &ServerId) -> Vec<Arc<K>> {
        self.find(&Affected::Server(server.clone()), &server.namespace)
    }

    /// The objects that affect all servers of the namespace.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        self.find(&Affected::Namespace(namespace.into()), namespace)
    }

    fn find(&self, key: &Affected, namespace: &str) -> Vec<Arc<K>> {
        let names = self.names.lock().get(key).cloned().unwrap_or_default();
        let objects = names.iter().filter_map(|name| self.store.get(&ObjectRef::new(name).within(namespace)));
        // An object's labels may have changed since it was indexed.
        objects.filter(|object| (self.affects)(object) == *key).collect()
    }

    /// Updates the index, and returns whom to wake.
    fn apply(&self, event: &Event<K>) -> Vec<Affected> {
        let mut names = self.names.lock();
        match event {
            Event::Apply(object) => {
                let key = (self.affects)(object);
                names.entry(key.clone()).or_default().insert(object.name_any());
                vec![key]
            }
            Event::Delete(object) => {
                let key = (self.affects)(object);
                if names.get_mut(&key).is_some_and(|own| own.remove(&object.name_any()) && own.is_empty()) {
                    names.remove(&key);
                }
                vec![key]
            }
            // A relist does not say what was deleted while the watch was down, so it wakes every server.
            Event::InitDone => {
                names.clear();
                for object in self.store.state() {
                    names.entry((self.affects)(&object)).or_default().insert(object.name_any());
                }
                names.keys().cloned().chain([Affected::All]).collect()
            }
            Event::Init | Event::InitApply(_) => Vec::new(),
        }
    }
}
