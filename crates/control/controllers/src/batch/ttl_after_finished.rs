//! Deletes a Job `ttlSecondsAfterFinished` after it has finished.

use std::rc::Rc;

use crate::cache::resource::JOBS;
use crate::cache::{Object, Typed};
use crate::engine::{Context, Propagation};
use crate::error::Result;
use crate::views::Time;
use crate::views::job::Job;

pub fn start(cx: &Rc<Context>) {
    cx.enqueue_on_change(JOBS);
    cx.run(JOBS, reconcile);
}

async fn reconcile(cx: &Context, job: &Rc<Object>) -> Result {
    match plan(&Typed::new(job)?, cx.now()) {
        Plan::Keep => {}
        Plan::RequeueAt(expiry) => cx.enqueue_at(&job.key, expiry),
        // The deletion fails if the Job has changed, because its TTL may have been raised.
        Plan::Delete => {
            cx.delete_unchanged(job, Some(Propagation::Foreground))
                .await?;
        }
    }
    Ok(())
}

#[derive(Debug, PartialEq)]
enum Plan {
    Keep,
    RequeueAt(Time),
    Delete,
}

fn plan(job: &Typed<Job>, now: Time) -> Plan {
    match expires_at(job) {
        Some(expiry) if now < expiry => Plan::RequeueAt(expiry),
        Some(_) if !job.object.is_being_deleted() => Plan::Delete,
        _ => Plan::Keep,
    }
}

fn expires_at(job: &Job) -> Option<Time> {
    let finished = job.status.finished_condition()?.last_transition_time?;
    Some(finished.plus_seconds(job.spec.ttl_seconds_after_finished?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{NOW, typed, with};

    #[test]
    fn only_a_finished_job_whose_ttl_has_passed_is_deleted() {
        let finished = NOW.plus_seconds(-60);
        let failed = json!({"type": "Failed", "status": "True", "lastTransitionTime": finished});
        let expired = json!({
            "metadata": {"name": "job"},
            "spec": {"ttlSecondsAfterFinished": 60},
            "status": {"conditions": [failed]},
        });
        let cases = [
            ("expired", json!({}), Plan::Delete),
            (
                "a second left",
                json!({"spec": {"ttlSecondsAfterFinished": 61}}),
                Plan::RequeueAt(NOW.plus_seconds(1)),
            ),
            ("no TTL", json!({"spec": null}), Plan::Keep),
            ("still running", json!({"status": null}), Plan::Keep),
            (
                "being deleted",
                json!({"metadata": {"deletionTimestamp": NOW}}),
                Plan::Keep,
            ),
        ];
        for (name, changes, expected) in cases {
            let job = typed(JOBS, &with(expired.clone(), changes));
            assert_eq!(plan(&job, NOW), expected, "{name}");
        }
    }
}
