//! Caches that wake the servers whose objects change, and that find one server's objects without reading the others'.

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
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

/// Names a server to reconcile. With no name it stands for all of its namespace, and the default id for all.
pub type Trigger = mpsc::UnboundedSender<ServerId>;

pub struct Index<K: Resource<DynamicType = ()> + 'static> {
    pub store: Store<K>,
    server: fn(&K) -> ServerId,
    names: Arc<Mutex<BTreeMap<ServerId, BTreeSet<String>>>>,
}

impl<K> Index<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    /// Returns once it is filled. `server` says which server an object belongs to.
    pub async fn follow(client: &Client, selector: &str, trigger: &Trigger, server: fn(&K) -> ServerId) -> Self {
        let (store, events) = watch::cache(Api::<K>::all(client.clone()), selector);
        let (index, filled) = (Self { store, server, names: Arc::default() }, CancellationToken::new());
        let (trigger, cache, names, fill) = (trigger.clone(), index.store.clone(), index.names.clone(), filled.clone());
        tokio::spawn(events.for_each(move |event| {
            let mut names = names.lock();
            let changed = match event {
                Event::Apply(object) => {
                    names.entry(server(&object)).or_default().insert(object.name_any());
                    vec![server(&object)]
                }
                Event::Delete(object) => {
                    let (id, mut own) =
                        names.remove_entry(&server(&object)).unwrap_or((server(&object), BTreeSet::new()));
                    own.remove(&object.name_any());
                    names.extend((!own.is_empty()).then(|| (id.clone(), own)));
                    vec![id]
                }
                // A fresh list hides what was deleted in the meantime.
                Event::InitDone => {
                    names.clear();
                    cache
                        .state()
                        .iter()
                        .for_each(|object| _ = names.entry(server(object)).or_default().insert(object.name_any()));
                    fill.cancel();
                    names.keys().cloned().chain([ServerId::default()]).collect()
                }
                Event::Init | Event::InitApply(_) => Vec::new(),
            };
            changed.into_iter().for_each(|server| _ = trigger.send(server));
            std::future::ready(())
        }));
        filled.cancelled().await;
        index
    }

    /// Sorted by name.
    pub fn of(&self, id: &ServerId) -> Vec<Arc<K>> {
        let names = self.names.lock().get(id).cloned().unwrap_or_default();
        let objects = names.iter().filter_map(|name| self.store.get(&ObjectRef::new(name).within(&id.namespace)));
        objects.filter(|object| (self.server)(object) == *id).collect()
    }
}
