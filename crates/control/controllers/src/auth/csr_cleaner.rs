//! Deletes old CertificateSigningRequests.

use std::rc::Rc;
use std::time::Duration;

use crate::cache::resource::CERTIFICATE_SIGNING_REQUESTS as REQUESTS;
use crate::engine::Context;
use crate::views::certificate_signing_request::{
    APPROVED, CertificateSigningRequest, DENIED, FAILED,
};
use crate::views::{Condition, Time};

const HOUR: i64 = 3600;
/// A request isn't reconciled for this long after it has changed. One that is issued long after its
/// approval is overdue at once, and its requester must still get to read the certificate.
const DELAY_AFTER_CHANGE: Duration = Duration::from_secs(3600);

pub fn start(cx: &Rc<Context>) {
    cx.on_change(REQUESTS, |cx, change| {
        if change.new.is_some() && cx.cache.has_synced(REQUESTS) {
            cx.enqueue_after(&change.object.key, DELAY_AFTER_CHANGE);
        } else {
            cx.enqueue(change.object.key.clone());
        }
    });
    cx.run(REQUESTS, async |cx, request| {
        match plan(&request.view()?, request.creation_timestamp, cx.now()) {
            Plan::Keep => {}
            Plan::KeepUntil(time) => cx.enqueue_at(&request.key, time),
            Plan::Delete => cx.delete_unchanged(request, None).await?,
        }
        Ok(())
    });
}

#[derive(Debug, PartialEq)]
enum Plan {
    Keep,
    KeepUntil(Time),
    Delete,
}

/// A request goes an hour after it was denied, failed, or was approved and has been issued. Without
/// any answer it goes after a day. One that is approved and waits for its signer is kept.
fn plan(request: &CertificateSigningRequest, created: Time, now: Time) -> Plan {
    let status = &request.status;
    let is_final = |condition: &&Condition| match condition.r#type.as_str() {
        DENIED | FAILED => true,
        APPROVED => !status.certificate.is_empty(),
        _ => false,
    };
    let due = if status.conditions.is_empty() {
        Some(created.plus_seconds(24 * HOUR))
    } else {
        let answers = status.conditions.iter().filter(is_final);
        let answered = answers
            .filter_map(|condition| condition.last_update_time)
            .min();
        answered.map(|time| time.plus_seconds(HOUR))
    };
    match due {
        None => Plan::Keep,
        Some(due) if now > due => Plan::Delete,
        Some(due) => Plan::KeepUntil(due),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{self, NOW};

    #[test]
    fn a_request_goes_an_hour_after_its_answer_unless_it_waits_for_its_signer() {
        for (condition, certificate, age, expected) in [
            (Some(APPROVED), "", 99 * HOUR, Plan::Keep),
            (Some("example.com/Reviewed"), "", 99 * HOUR, Plan::Keep),
            (Some(APPROVED), "AA==", HOUR, Plan::KeepUntil(NOW)),
            (Some(APPROVED), "AA==", HOUR + 1, Plan::Delete),
            (Some(DENIED), "", HOUR + 1, Plan::Delete),
            (Some(FAILED), "", HOUR + 1, Plan::Delete),
            (None, "", 24 * HOUR, Plan::KeepUntil(NOW)),
            (None, "", 24 * HOUR + 1, Plan::Delete),
        ] {
            let then = NOW.plus_seconds(-age);
            let conditions = condition.map(|it| [json!({"type": it, "lastUpdateTime": then})]);
            let status = json!({"conditions": conditions, "certificate": certificate});
            let request = testing::view(&json!({"status": status}));
            assert_eq!(plan(&request, then, NOW), expected, "{status}");
        }
    }
}
