//! Streams a broker's state to the controller and the gateways, as a table with one row for each server.
//!
//! The stream is lines of JSON. The first line has the whole table, and each later line has the rows that changed.
//! A slow reader skips intermediate states, so no backlog builds up.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::Stream;
use serde::Serialize;
use tokio::sync::watch;

use germline_protocol::node::ServerId;

pub type Rows<V> = BTreeMap<ServerId, Arc<V>>;

/// One line. `None` removes a row.
pub type Changes<V> = Vec<(ServerId, Option<Arc<V>>)>;

pub struct Table<V>(watch::Sender<Rows<V>>);

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self(watch::Sender::new(Rows::new()))
    }
}

impl<V: PartialEq + Serialize + Send + Sync + 'static> Table<V> {
    pub fn get(&self, server: &ServerId) -> Option<Arc<V>> {
        self.0.borrow().get(server).cloned()
    }

    pub fn any(&self, test: impl Fn(&V) -> bool) -> bool {
        self.0.borrow().values().any(|row| test(row))
    }

    pub fn set(&self, server: &ServerId, row: Option<V>) {
        self.0.send_if_modified(|rows| match row {
            Some(row) if rows.get(server).is_some_and(|old| **old == row) => false,
            Some(row) => {
                rows.insert(server.clone(), Arc::new(row));
                true
            }
            None => rows.remove(server).is_some(),
        });
    }

    pub fn lines(&self) -> impl Stream<Item = Bytes> + Send + use<V> {
        let mut table = self.0.subscribe();
        table.mark_changed();
        futures::stream::unfold((table, Rows::new()), |(mut table, sent)| async move {
            table.changed().await.ok()?;
            let rows = table.borrow_and_update().clone();
            let changed = rows.iter().filter(|(id, row)| !sent.get(id).is_some_and(|old| Arc::ptr_eq(old, row)));
            let removed = sent.keys().filter(|id| !rows.contains_key(id));
            let changes: Changes<V> = (changed.map(|(id, row)| (id.clone(), Some(row.clone()))))
                .chain(removed.map(|id| (id.clone(), None)))
                .collect();
            let mut line = serde_json::to_vec(&changes).expect("rows have only string keys");
            line.push(b'\n');
            Some((line.into(), (table, rows)))
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt};

    use super::*;

    #[tokio::test]
    async fn a_reader_gets_everything_and_then_only_changes() {
        let id = |name: &str| ServerId { namespace: "n".into(), name: name.into() };
        let parse = |line: Option<Bytes>| serde_json::from_slice::<Changes<u32>>(&line.unwrap()).unwrap();
        let table = Table::default();
        table.set(&id("a"), Some(1));
        table.set(&id("b"), Some(2));
        let mut lines = Box::pin(table.lines());
        assert_eq!(parse(lines.next().await).len(), 2);

        table.set(&id("a"), Some(1));
        assert!(lines.next().now_or_never().is_none());
        table.set(&id("c"), Some(3));
        table.set(&id("b"), None);
        assert_eq!(parse(lines.next().await), [(id("c"), Some(Arc::new(3))), (id("b"), None)]);
    }
}
