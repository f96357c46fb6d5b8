//! A watch heals itself from all but a lack of rights, which would only look like a long wait.

use plimsoll_api::{Error, Watch, WatchEvent};
use serde::de::DeserializeOwned;

/// No event is lost if this is cancelled.
pub async fn next<T: DeserializeOwned>(watch: &mut Watch<T>) -> Result<WatchEvent<T>, Error> {
    loop {
        match watch.try_next().await {
            Err(error) if error.code() != Some(403) => {}
            other => return other,
        }
    }
}
