//! gRPC on Unix sockets: serving it, and calling plugins with a timeout and retries.

mod authority;
mod server;

use std::time::Duration;

use plimsoll_base::Backoff;
pub use server::serve;
use tonic::{Response, Status};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a call to a plugin gave no usable response.
#[derive(Debug, thiserror::Error)]
pub enum PluginCallError {
    #[error("no answer within {} s", CALL_TIMEOUT.as_secs())]
    TimedOut,
    #[error("{}", .0.message())]
    Status(#[from] Status),
    #[error("its answer is empty")]
    EmptyResponse,
}

/// Awaits a call to a plugin for at most [`CALL_TIMEOUT`].
pub(crate) async fn with_timeout<T>(
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, PluginCallError> {
    match tokio::time::timeout(CALL_TIMEOUT, Box::pin(call)).await {
        Ok(response) => Ok(response?.into_inner()),
        Err(_) => Err(PluginCallError::TimedOut),
    }
}

/// Retries the first call to a plugin for about ten seconds, since a plugin's socket appears a
/// little before the plugin serves on it.
pub(crate) async fn retry<T, F>(attempt: impl Fn() -> F) -> Result<T, PluginCallError>
where
    F: Future<Output = Result<T, PluginCallError>>,
{
    let mut backoff = Backoff::without_jitter(Duration::from_millis(10), Duration::from_secs(10));
    for _ in 0..10 {
        if let Ok(response) = attempt().await {
            return Ok(response);
        }
        backoff.wait().await;
    }
    attempt().await
}
