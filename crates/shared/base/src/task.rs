//! Small helpers for async code: a task that ends with its owner, an optional deadline, and a
//! watched value that wakes its readers only when it changes.

use tokio::task::AbortHandle;

/// A spawned task that is aborted when this handle is dropped.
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
