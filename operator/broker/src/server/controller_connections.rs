//! Whether a controller has been connected lately.

use std::sync::Arc;

use germline_protocol::node::LEAD_LAPSES;
use parking_lot::Mutex;
use tokio::time::Instant;

/// How many are connected, and when the last one left.
#[derive(Default)]
pub struct Presence(Mutex<(usize, Option<Instant>)>);

/// A connection of a controller, until it is dropped.
pub struct Visit(Arc<Presence>);

impl Presence {
    pub fn visit(self: &Arc<Self>) -> Visit {
        self.0.lock().0 += 1;
        Visit(self.clone())
    }

    pub fn is_recent(&self) -> bool {
        let (connected, left) = *self.0.lock();
        connected > 0 || left.is_some_and(|left| left.elapsed() < LEAD_LAPSES)
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        *state = (state.0 - 1, Some(Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_lapses_only_after_the_last_controller_has_left() {
        let presence = Arc::new(Presence::default());
        let (first, second) = (presence.visit(), presence.visit());
        drop(first);
        tokio::time::advance(LEAD_LAPSES).await;
        drop(second);
        assert!(presence.is_recent());
        tokio::time::advance(LEAD_LAPSES).await;
        assert!(!presence.is_recent());
    }
}
