//! Removes old CertificateSigningRequests.

use std::time::Duration;

use crate::engine::*;

const HOUR: i64 = 3600;
/// A request that is answered long after its approval is overdue at once, and its requester must
/// still get to read it.
const READING_TIME: Duration = Duration::from_secs(3600);

pub fn start(cx: &Rc<Context>) {
    cx.on(SIGNING_REQUESTS, |cx, change| match change.new {
        Some(request) if cx.store.is_listed(SIGNING_REQUESTS) => {
            cx.wake_in(&request.key, READING_TIME)
        }
        _ => cx.wake(change.object.key.clone()),
    });
    cx.reconcile(SIGNING_REQUESTS, async |cx, request| {
        match removal_time(request.created, &request.json()["status"]) {
            Some(due) if now() > due => return cx.delete_unchanged(request, None).await,
            Some(due) => cx.wake_at(&request.key, due),
            None => {}
        }
        Ok(())
    });
}

/// An hour after it was denied, failed, or approved and then issued; or after a day without any
/// answer. One that is approved and waits for its signer is kept.
fn removal_time(created: i64, status: &Value) -> Option<i64> {
    let conditions = status["conditions"].items();
    if conditions.is_empty() {
        return Some(created.saturating_add(24 * HOUR));
    }
    let settles = |condition: &&Value| match condition["type"].text() {
        "Denied" | "Failed" => true,
        "Approved" => !status["certificate"].is_null(),
        _ => false,
    };
    let settled = conditions
        .iter()
        .filter(settles)
        .filter_map(|condition| condition["lastUpdateTime"].time())
        .min()?;
    Some(settled.saturating_add(HOUR))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_waits_for_its_signer_is_kept() {
        let with = |kind: &str, certificate: Option<&str>| {
            removal_time(
                0,
                &json!({"conditions": [{"type": kind, "lastUpdateTime": stamp(5)}], "certificate": certificate}),
            )
        };
        assert_eq!(
            [with("Approved", None), with("example.com/Reviewed", None)],
            [None, None]
        );
        assert_eq!(
            [
                with("Approved", Some("AA==")),
                with("Denied", None),
                with("Failed", None)
            ],
            [Some(5 + HOUR); 3]
        );
        assert_eq!(removal_time(7, &json!({})), Some(7 + 24 * HOUR));
    }
}
