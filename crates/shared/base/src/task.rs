//! Small helpers for async code: a task that ends with its owner, work on another thread, an
//! optional deadline, and a watched value that wakes its readers only when it changes.

use tokio::task::{AbortHandle, JoinError};

/// A spawned task that is aborted when this handle is dropped.
#[must_use]
pub struct Task(AbortHandle);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Runs `work` on another thread, so that a slow disk or a kernel lock stalls only the caller.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    // Boxing lets all callers with the same result type share one copy of tokio's task code.
    let work: Box<dyn FnOnce() -> T + Send> = Box::new(work);
    let joined = tokio::task::spawn_blocking(work).await;
    match joined.map_err(JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Sleeps until `deadline`, or for ever without one.
pub async fn until(deadline: Option<tokio::time::Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

/// Sets a watched value, and wakes its readers only if that changes it. Returns whether it did.
pub fn publish<T: PartialEq>(sender: &tokio::sync::watch::Sender<T>, value: T) -> bool {
    sender.send_if_modified(|current| {
        let changed = *current != value;
        if changed {
            *current = value;
        }
        changed
    })
}
