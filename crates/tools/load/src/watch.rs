//! Reads a watch that fails on a missing permission.

use plimsoll_api::{Error, Watch, WatchEvent};
use serde::de::DeserializeOwned;

/// Waits for the next event. It retries after any failure but a 403, where retrying would only
/// look like a long wait to the user. It is cancel safe.
pub async fn next_event<T: DeserializeOwned>(watch: &mut Watch<T>) -> Result<WatchEvent<T>, Error> {
    loop {
        match watch.try_next().await {
            Err(error) if error.code() != Some(403) => {}
            other => return other,
        }
    }
}
