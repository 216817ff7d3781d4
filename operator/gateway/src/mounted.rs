//! Something that is read from a mounted Secret, and follows its changes.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

const REREAD: Duration = Duration::from_secs(5);

pub struct Mounted<T>(Arc<Mutex<Arc<T>>>);

impl<T: Send + Sync + 'static> Mounted<T> {
    /// Keeps reading, so that a renewal needs no restart. A broken renewal leaves what was read before.
    pub fn watch(load: impl Fn() -> io::Result<T> + Send + 'static) -> io::Result<Self> {
        let current = Arc::new(Mutex::new(Arc::new(load()?)));
        let shared = current.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(REREAD).await;
                match load() {
                    Ok(next) => *shared.lock() = next.into(),
                    Err(error) => tracing::warn!(%error, "cannot take a renewal"),
                }
            }
        });
        Ok(Self(current))
    }

    pub fn get(&self) -> Arc<T> {
        self.0.lock().clone()
    }
}
