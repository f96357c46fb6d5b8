//! The writes and watches of simulated agents, which must outlast an outage of the API server.

use plimsoll_api::{Client, Error, Patch, Watch, WatchEvent};
use plimsoll_base::Backoff;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use crate::watch::next_event;

/// Repeats a write until it succeeds or fails for good. If the object has gone or changed, the
/// write is dropped, because the object's watch will show what is needed next.
pub async fn retry<T, F>(write: impl Fn() -> F) -> Result<(), Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let mut backoff = Backoff::default();
    while let Some(error) = write().await.err() {
        if error.is_not_found() || error.is_conflict() {
            break;
        }
        if !is_transient(&error) {
            return Err(error);
        }
        backoff.wait().await;
    }
    Ok(())
}

/// Patches an object, with [`retry`].
pub async fn patch(client: &Client, path: &str, kind: Patch, body: &Value) -> Result<(), Error> {
    retry(|| client.patch::<IgnoredAny>(path, kind, body)).await
}

fn is_transient(error: &Error) -> bool {
    matches!(error, Error::Unreachable(_)) || matches!(error.code(), Some(429 | 500..))
}

/// Waits for the next objects that are new or changed.
pub async fn next_changed<T: DeserializeOwned>(watch: &mut Watch<T>) -> Result<Vec<T>, Error> {
    loop {
        match next_event(watch).await? {
            WatchEvent::Listed(objects) => return Ok(objects),
            WatchEvent::Changed(object) => return Ok(vec![object]),
            WatchEvent::Deleted(_) => {}
        }
    }
}

/// The present time, in the API's format.
pub fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}
