//! Remembers how many copies a pool's calls have lately needed at once.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// How long a burst keeps the pool large. An agent's bursts come a model's turn or a person's reply apart.
pub const REMEMBER_BURSTS: Duration = Duration::from_secs(300);
/// More than any pool may have.
const MAX_COUNTED: usize = 256;

/// A burst is the calls that come within the time that a copy takes to be replaced.
#[derive(Default)]
pub struct RecentDemand {
    taken: VecDeque<Instant>,
    /// Each burst that was larger than all later ones, oldest first.
    peaks: VecDeque<(Instant, u32)>,
}

impl RecentDemand {
    /// Notes that a call has taken a copy, which will be replaced within `refill`.
    pub fn take(&mut self, refill: Duration) {
        while self.taken.pop_front_if(|taken| taken.elapsed() > refill).is_some() {}
        if self.taken.len() == MAX_COUNTED {
            self.taken.pop_front();
        }
        self.taken.push_back(Instant::now());
        self.note(self.taken.len() as u32);
    }

    /// Notes that this many calls wait for a copy or have one.
    pub fn note(&mut self, calls: u32) {
        while self.peaks.pop_front_if(|(when, _)| when.elapsed() > REMEMBER_BURSTS).is_some() {}
        while self.peaks.pop_back_if(|(_, earlier)| *earlier <= calls).is_some() {}
        self.peaks.push_back((Instant::now(), calls));
    }

    pub fn largest_burst(&self) -> u32 {
        self.peaks.iter().find(|(when, _)| when.elapsed() <= REMEMBER_BURSTS).map_or(0, |(_, calls)| *calls)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_largest_burst_counts_until_it_is_old_and_paced_calls_are_no_burst() {
        let (mut demand, refill) = (RecentDemand::default(), Duration::from_secs(1));
        (0..10).for_each(|_| demand.take(refill));
        advance(REMEMBER_BURSTS / 2).await;
        (0..4).for_each(|_| demand.take(refill));
        assert_eq!(demand.largest_burst(), 10);
        advance(REMEMBER_BURSTS * 3 / 4).await;
        assert_eq!(demand.largest_burst(), 4);
        for _ in 0..100 {
            advance(refill * 2).await;
            demand.take(refill);
        }
        assert_eq!(demand.largest_burst(), 1);
    }
}
