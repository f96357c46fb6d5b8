//! CronJobs. A Job is named after the minute that it is for, so none is made twice.

mod schedule;

use self::schedule::Schedule;
use super::job::ending;
use super::{ownership, pod_set};
use crate::engine::*;

pub fn start(cx: &Rc<Context>) {
    cx.follow(CRON_JOBS);
    cx.follow_owned(JOBS, CRON_JOBS);
    cx.reconcile(CRON_JOBS, reconcile);
}

async fn reconcile(cx: &Context, cron: &Rc<Object>) -> Outcome {
    let whole = cron.json();
    let (spec, mut status) = (&whole["spec"], whole["status"].clone());
    let jobs: Vec<_> =
        ownership::controlled(cx, cron, JOBS).into_iter().map(|job| (job.json()["status"].take(), job)).collect();
    let mut active: Vec<_> =
        jobs.iter().filter(|(status, _)| ending(status).is_none()).map(|(_, job)| job.clone()).collect();
    let successes = jobs.iter().filter_map(|(status, _)| status["completionTime"].time());
    status["lastSuccessfulTime"] = json!(successes.chain(status["lastSuccessfulTime"].time()).max().map(stamp));
    if cron.deleted.is_none() && spec["suspend"] != true {
        match Schedule::parse(spec["schedule"].text(), spec["timeZone"].as_str()) {
            Ok(schedule) => start_due(cx, cron, spec, &schedule, &mut status, &mut active).await?,
            Err(why) => cx.warn(cron, "UnparseableSchedule", why),
        }
    }
    let reference = |job: &Rc<Object>| {
        let mut reference = job.reference();
        reference["apiVersion"] = json!(JOBS.api_version);
        reference
    };
    status["active"] = active.iter().map(reference).collect();
    let limits = [
        ("Complete", spec["successfulJobsHistoryLimit"].int_or(3)),
        ("Failed", spec["failedJobsHistoryLimit"].int_or(1)),
    ];
    // A Job goes only once the status has its time, or that time could come due again.
    cx.put_status(cron, whole, status).await?;
    for (kind, limit) in limits {
        let ended = jobs.iter().rev().filter(|(status, job)| status.is(kind) && job.deleted.is_none());
        all(ended.skip(limit as usize).map(|(_, job)| cx.delete(job))).await?;
    }
    Ok(())
}

async fn start_due(
    cx: &Context,
    cron: &Object,
    spec: &Value,
    schedule: &Schedule,
    status: &mut Value,
    active: &mut Vec<Rc<Object>>,
) -> Outcome {
    let (now, last) = (now(), status["lastScheduleTime"].time().unwrap_or(cron.created));
    let due = schedule.latest(last, now);
    schedule
        .next(if let Schedule::Every(_) = schedule { due.unwrap_or(last) } else { now })
        .inspect(|next| cx.wake_at(&cron.key, *next));
    let Some(due) = due else { return Ok(()) };
    let key = cron.key.beside(&format!("{}-{}", cron.name(), due / 60));
    if cx.store.get(JOBS, &key).is_none() {
        if now - due > spec["startingDeadlineSeconds"].int_or(i64::MAX) {
            cx.warn(cron, "MissSchedule", format!("Missed scheduled time to start a job: {}", stamp(due).text()));
            return Ok(());
        }
        if spec["concurrencyPolicy"] == "Forbid" && !active.is_empty() {
            cx.note(
                cron,
                "JobAlreadyActive",
                "Not starting job because prior execution is running and concurrency policy is Forbid".into(),
            );
            return Ok(());
        }
        if spec["concurrencyPolicy"] == "Replace" {
            all(active.iter().map(|job| cx.delete(job))).await?;
            active.drain(..).for_each(|job| cx.note(cron, "SuccessfulDelete", format!("Deleted job {}", job.name())));
        }
        let from = &spec["jobTemplate"]["metadata"];
        let mut metadata = json!({"name": key.name, "labels": from["labels"], "annotations": from["annotations"], "ownerReferences": [cron.as_owner()]});
        metadata["annotations"]["batch.kubernetes.io/cronjob-scheduled-timestamp"] = stamp(due);
        match cx.create(JOBS, &key.namespace, &json!({"metadata": metadata, "spec": spec["jobTemplate"]["spec"]})).await
        {
            Ok(job) => active.push(job),
            Err(error) if pod_set::is_terminating(&error) => return Ok(()),
            Err(error) => {
                cx.warn(cron, "FailedCreate", format!("Error creating job: {error}"));
                return Err(error);
            }
        }
        cx.note(cron, "SuccessfulCreate", format!("Created job {}", key.name));
    }
    status["lastScheduleTime"] = stamp(due);
    Ok(())
}
