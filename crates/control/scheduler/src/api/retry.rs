//! Which failed requests are worth sending again.

use plimsoll_api::Error;
use plimsoll_base::Backoff;

const MAX_TRIES: usize = 8;

/// Whether the server failed or couldn't be reached, rather than refusing the request.
pub(crate) fn is_transient(error: &Error) -> bool {
    error
        .code()
        .is_none_or(|code| matches!(code, 401 | 429 | 500..))
}

/// Whether the server may have carried out a write in spite of this error.
pub(crate) fn may_have_succeeded(error: &Error) -> bool {
    error.code().is_none_or(|code| code >= 500)
}

/// Sends a request, and sends it again a few times while it fails transiently.
pub(super) async fn with_retries(
    request: impl AsyncFn() -> Result<(), Error>,
) -> Result<(), Error> {
    let mut backoff = Backoff::default();
    let mut tries = 0;
    loop {
        tries += 1;
        match request().await {
            Err(error) if is_transient(&error) && tries < MAX_TRIES => backoff.wait().await,
            outcome => return outcome,
        }
    }
}
