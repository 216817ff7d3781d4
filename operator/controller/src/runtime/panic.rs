//! Keeps a panic in one server's work from ending the process.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;

tokio::task_local! {
    static CONTAINED: ();
}

/// Gives `None` if `work` panics. The caller must then discard whatever state `work` was changing.
pub async fn contain<T>(work: impl Future<Output = T>) -> Option<T> {
    CONTAINED.scope((), AssertUnwindSafe(work).catch_unwind()).await.ok()
}

/// Whether the controller will catch a panic here. A panic hook that ends the process must ask this first.
pub fn is_panic_contained() -> bool {
    CONTAINED.try_with(|()| ()).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_work_inside_contain_is_marked_as_contained() {
        let spawned = async { tokio::spawn(async { is_panic_contained() }).await.unwrap() };
        assert_eq!(contain(async { is_panic_contained() }).await, Some(true));
        assert_eq!((contain(spawned).await, is_panic_contained()), (Some(false), false));
    }
}
