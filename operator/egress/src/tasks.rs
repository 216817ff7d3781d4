//! Tasks that end together with the egress that started them.

use tokio_util::sync::CancellationToken;

/// Spawns a task that ends when `stop` is cancelled.
pub(crate) fn spawn(stop: &CancellationToken, task: impl Future<Output: Send> + Send + 'static) {
    tokio::spawn(stop.clone().run_until_cancelled_owned(task));
}

/// Runs the tasks of an HTTP/2 connection until the token is cancelled.
#[derive(Clone)]
pub(crate) struct TaskExecutor(pub CancellationToken);

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for TaskExecutor {
    fn execute(&self, task: F) {
        spawn(&self.0, task);
    }
}
