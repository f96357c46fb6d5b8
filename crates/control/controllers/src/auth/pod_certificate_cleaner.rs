//! Deletes old PodCertificateRequests, whether or not they were answered. A node that still needs a
//! certificate makes a new request.
//!
//! Like upstream's, it sweeps every few minutes. So it needs no watch.

use std::rc::Rc;

use crate::cache::Key;
use crate::cache::resource::POD_CERTIFICATE_REQUESTS;
use crate::engine::{Context, OPTIONAL_KINDS_PERIOD, concurrently};
use crate::error::Result;
use crate::views::{LiveMetadata, Time};

const LIFETIME_SECONDS: i64 = 15 * 60;

pub fn start(cx: &Rc<Context>) {
    cx.enqueue(Key::cluster_scoped("podcertificaterequests"));
    cx.run_keys(sweep);
}

async fn sweep(cx: &Context, key: &Key) -> Result {
    cx.enqueue_after(key, OPTIONAL_KINDS_PERIOD);
    let Some(resource) = cx.find_optional(POD_CERTIFICATE_REQUESTS).await? else {
        return Ok(());
    };
    let mut requests = cx.list_live_metadata(&resource, "").await?;
    let now = cx.now();
    requests.retain(|request| is_due(request, now));
    concurrently(requests.iter().map(|it| cx.delete_live(&resource, it))).await
}

fn is_due(request: &LiveMetadata, now: Time) -> bool {
    let is_old = |created: Time| now >= created.plus_seconds(LIFETIME_SECONDS);
    request.deletion_timestamp.is_none() && request.creation_timestamp.is_some_and(is_old)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::NOW;

    #[test]
    fn a_request_is_deleted_once_after_a_quarter_of_an_hour() {
        for (age, deletion_timestamp, expected) in [
            (899, None, false),
            (900, None, true),
            (900, Some(NOW), false),
        ] {
            let request = LiveMetadata {
                creation_timestamp: Some(NOW.plus_seconds(-age)),
                deletion_timestamp,
                ..LiveMetadata::default()
            };
            assert_eq!(is_due(&request, NOW), expected, "{request:?}");
        }
    }
}
