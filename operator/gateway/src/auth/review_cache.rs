//! Caches the API server's answers about tokens and permissions. Concurrent requests share one review.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::error::AuthError;

/// How long a revoked token or permission may keep working.
const ALLOWED_TTL: Duration = Duration::from_secs(30);
/// How long a new permission may take to work.
pub const DENIED_TTL: Duration = Duration::from_secs(1);
const MAX_ENTRIES: usize = 10_000;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);

pub struct ReviewCache<T>(Mutex<HashMap<String, Arc<CachedReview<T>>>>);

struct CachedReview<T> {
    /// `None` is a denial.
    answer: OnceCell<(Option<T>, Instant)>,
    /// Whether the expired entry that this one replaces was allowed.
    was_allowed: bool,
}

impl<T> CachedReview<T> {
    fn is_allowed(&self) -> bool {
        self.answer.get().map_or(self.was_allowed, |(answer, _)| answer.is_some())
    }

    fn is_stale(&self, denied_ttl: Duration) -> bool {
        self.answer
            .get()
            .is_some_and(|(answer, at)| at.elapsed() >= answer.as_ref().map_or(denied_ttl, |_| ALLOWED_TTL))
    }
}

impl<T> Default for ReviewCache<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> ReviewCache<T> {
    /// Returns the cached answer, or else runs `review` and tells it whether the previous answer was "allowed".
    pub async fn get_or_review<F: Future<Output = Result<Option<T>, AuthError>>>(
        &self,
        key: String,
        denied_ttl: Duration,
        review: impl FnOnce(bool) -> F,
    ) -> Result<Option<T>, AuthError> {
        let entry = self.entry(key, denied_ttl);
        let was_allowed = entry.was_allowed;
        let reviewed = entry
            .answer
            .get_or_try_init(|| async move { Ok::<_, AuthError>((review(was_allowed).await?, Instant::now())) });
        Ok(tokio::time::timeout(REVIEW_TIMEOUT, reviewed).await??.0.clone())
    }

    fn entry(&self, key: String, denied_ttl: Duration) -> Arc<CachedReview<T>> {
        let mut reviews = self.0.lock();
        if reviews.len() >= MAX_ENTRIES {
            // A flood of bad tokens must not push out the good ones.
            reviews.retain(|_, review| review.is_allowed());
            if reviews.len() >= MAX_ENTRIES / 2 {
                reviews.retain(|_, review| !review.is_stale(denied_ttl));
            }
            if reviews.len() >= MAX_ENTRIES / 2 {
                reviews.clear();
            }
        }
        let new = |was_allowed| Arc::new(CachedReview { answer: OnceCell::new(), was_allowed });
        let entry = reviews.entry(key).or_insert_with(|| new(false));
        if entry.is_stale(denied_ttl) {
            *entry = new(entry.is_allowed());
        }
        entry.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_approval_is_cached_longer_than_a_denial_and_both_expire() {
        let cache = ReviewCache::default();
        let lookup = async |answer: Option<u8>| {
            cache.get_or_review("key".into(), DENIED_TTL, async |_| Ok(answer)).await.unwrap()
        };
        assert_eq!((lookup(None).await, lookup(Some(1)).await), (None, None));
        tokio::time::advance(DENIED_TTL).await;
        assert_eq!(lookup(Some(1)).await, Some(1));
        tokio::time::advance(DENIED_TTL).await;
        assert_eq!(lookup(None).await, Some(1));
        tokio::time::advance(ALLOWED_TTL).await;
        assert_eq!(lookup(None).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_is_still_known_after_a_flood_and_a_failed_review() {
        let cache = ReviewCache::default();
        let was_allowed =
            async || cache.get_or_review("good".into(), DENIED_TTL, async |was| Ok(Some(was))).await.unwrap();
        assert_eq!(was_allowed().await, Some(false));
        tokio::time::advance(ALLOWED_TTL).await;
        assert!(cache.get_or_review("good".into(), DENIED_TTL, async |_| Err(AuthError::OverBudget)).await.is_err());
        for junk in 0..MAX_ENTRIES * 2 {
            cache.get_or_review(junk.to_string(), DENIED_TTL, async |_| Ok(None)).await.unwrap();
        }
        assert!(cache.0.lock().len() <= MAX_ENTRIES);
        assert_eq!(was_allowed().await, Some(true));
    }
}
