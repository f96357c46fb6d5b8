//! Runs this crate's work in the background.

/// Stops a log's background task when it is dropped.
#[must_use]
#[derive(Debug)]
pub struct LogTask(tokio::task::AbortHandle);

impl LogTask {
    pub(crate) fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work).abort_handle())
    }
}

impl Drop for LogTask {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Runs file work on the blocking pool, so that a slow disk doesn't hold up the agent's one thread.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> std::io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
