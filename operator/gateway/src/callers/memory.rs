//! Reviews that were made lately. Concurrent requests share one review.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::Error;

/// How long a revoked token or right may go on working.
const YES_LASTS: Duration = Duration::from_secs(30);
/// How long a new right may take to work.
pub const NO_LASTS: Duration = Duration::from_secs(1);
const MAX_REMEMBERED: usize = 10_000;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Memory<T>(Mutex<HashMap<String, Arc<Review<T>>>>);

struct Review<T> {
    /// `None` is a no.
    answer: OnceCell<(Option<T>, Instant)>,
    /// Whether the review that this one replaces said yes.
    was_yes: bool,
}

impl<T> Review<T> {
    fn is_yes(&self) -> bool {
        self.answer.get().map_or(self.was_yes, |(answer, _)| answer.is_some())
    }

    fn is_stale(&self, no_lasts: Duration) -> bool {
        self.answer.get().is_some_and(|(answer, at)| at.elapsed() >= answer.as_ref().map_or(no_lasts, |_| YES_LASTS))
    }
}

impl<T> Default for Memory<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Memory<T> {
    /// Runs `review` unless its answer is remembered, and tells it whether the last answer was a yes.
    pub async fn recall<F: Future<Output = Result<Option<T>, Error>>>(
        &self,
        key: String,
        no_lasts: Duration,
        review: impl FnOnce(bool) -> F,
    ) -> Result<Option<T>, Error> {
        let entry = self.entry(key, no_lasts);
        let was_yes = entry.was_yes;
        let reviewed =
            entry.answer.get_or_try_init(|| async move { Ok::<_, Error>((review(was_yes).await?, Instant::now())) });
        Ok(tokio::time::timeout(REVIEW_TIMEOUT, reviewed).await??.0.clone())
    }

    fn entry(&self, key: String, no_lasts: Duration) -> Arc<Review<T>> {
        let mut reviews = self.0.lock();
        if reviews.len() >= MAX_REMEMBERED {
            // A flood of bad tokens must not push out the good ones.
            reviews.retain(|_, review| review.is_yes());
            if reviews.len() >= MAX_REMEMBERED / 2 {
                reviews.retain(|_, review| !review.is_stale(no_lasts));
            }
            if reviews.len() >= MAX_REMEMBERED / 2 {
                reviews.clear();
            }
        }
        let new = |was_yes| Arc::new(Review { answer: OnceCell::new(), was_yes });
        let entry = reviews.entry(key).or_insert_with(|| new(false));
        if entry.is_stale(no_lasts) {
            *entry = new(entry.is_yes());
        }
        entry.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_yes_is_remembered_longer_than_a_no_and_neither_for_ever() {
        let memory = Memory::default();
        let recall =
            async |answer: Option<u8>| memory.recall("key".into(), NO_LASTS, async |_| Ok(answer)).await.unwrap();
        assert_eq!((recall(None).await, recall(Some(1)).await), (None, None));
        tokio::time::advance(NO_LASTS).await;
        assert_eq!(recall(Some(1)).await, Some(1));
        tokio::time::advance(NO_LASTS).await;
        assert_eq!(recall(None).await, Some(1));
        tokio::time::advance(YES_LASTS).await;
        assert_eq!(recall(None).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_is_still_known_after_a_flood_and_a_failed_review() {
        let memory = Memory::default();
        let was_yes = async || memory.recall("good".into(), NO_LASTS, async |was| Ok(Some(was))).await.unwrap();
        assert_eq!(was_yes().await, Some(false));
        tokio::time::advance(YES_LASTS).await;
        assert!(memory.recall("good".into(), NO_LASTS, async |_| Err(Error::OverBudget)).await.is_err());
        for junk in 0..MAX_REMEMBERED * 2 {
            memory.recall(junk.to_string(), NO_LASTS, async |_| Ok(None)).await.unwrap();
        }
        assert!(memory.0.lock().len() <= MAX_REMEMBERED);
        assert_eq!(was_yes().await, Some(true));
    }
}
