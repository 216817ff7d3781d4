//! Tracks whether a controller has been connected recently.
//!
//! One node is the primary for each server with `maxConcurrent`. A primary that is cut off from the controller must stop
//! leading, because the controller will pick another node. And a call that finds no copy is told if the cause is that no
//! controller makes pods.

use std::sync::Arc;
use std::time::Duration;

use germline_protocol::node::PRIMARY_TIMEOUT;
use parking_lot::Mutex;
use tokio::time::Instant;

/// How many connections are open, and when one last closed.
#[derive(Default)]
pub struct ControllerConnections(Mutex<(usize, Option<Instant>)>);

/// Counts as an open connection until it is dropped.
pub struct ControllerConnection(Arc<ControllerConnections>);

impl ControllerConnections {
    pub fn add(self: &Arc<Self>) -> ControllerConnection {
        self.0.lock().0 += 1;
        ControllerConnection(self.clone())
    }

    /// How long ago the last controller left, unless one is connected.
    pub fn outage(&self) -> Option<Duration> {
        let (open, last_closed) = *self.0.lock();
        last_closed.filter(|_| open == 0).map(|closed| closed.elapsed())
    }

    pub fn was_connected_recently(&self) -> bool {
        let (open, last_closed) = *self.0.lock();
        open > 0 || last_closed.is_some_and(|closed| closed.elapsed() < PRIMARY_TIMEOUT)
    }
}

impl Drop for ControllerConnection {
    fn drop(&mut self) {
        let (open, last_closed) = &mut *self.0.0.lock();
        (*open, *last_closed) = (*open - 1, Some(Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_time_runs_only_from_when_the_last_controller_left() {
        let connections = Arc::new(ControllerConnections::default());
        let (first, second) = (connections.add(), connections.add());
        drop(first);
        tokio::time::advance(PRIMARY_TIMEOUT).await;
        drop(second);
        assert!(connections.was_connected_recently());
        tokio::time::advance(PRIMARY_TIMEOUT).await;
        assert!(!connections.was_connected_recently());
    }
}
