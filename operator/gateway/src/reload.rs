//! A value that is loaded from a mounted Secret and reloaded, so that rotating the Secret needs no restart.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

const RELOAD_EVERY: Duration = Duration::from_secs(5);

pub struct Reloading<T>(Arc<Mutex<Arc<T>>>);

impl<T: Send + Sync + 'static> Reloading<T> {
    /// Calls `load` now and every few seconds from then on. If a later load fails, the previous value stays in use.
    pub fn watch(load: impl Fn() -> io::Result<T> + Send + 'static) -> io::Result<Self> {
        let current = Arc::new(Mutex::new(Arc::new(load()?)));
        let shared = current.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(RELOAD_EVERY).await;
                match load() {
                    Ok(next) => *shared.lock() = next.into(),
                    Err(error) => {
                        tracing::warn!(%error, "cannot reload a mounted Secret; keeping its previous content")
                    }
                }
            }
        });
        Ok(Self(current))
    }

    pub fn get(&self) -> Arc<T> {
        self.0.lock().clone()
    }
}
