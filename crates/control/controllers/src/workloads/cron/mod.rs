//! CronJobs. A Job is named after the minute that it is for, so none is made twice.
//!
//! The concurrency policy sees only the Jobs in `status.active`, which are those that the schedule
//! started. A Job that was started by hand has the CronJob for its owner too, but is never replaced
//! and holds no run back.

mod schedule;

use jiff::Timestamp;

use self::schedule::{Schedule, time_zone};
use super::job::ending;
use super::{ownership, pod_set};
use crate::engine::*;

const SCHEDULED: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";
/// `kubectl create job --from` sets this to `manual`.
const INSTANTIATE: &str = "cronjob.kubernetes.io/instantiate";

pub fn start(cx: &Rc<Context>) {
    cx.on(CRON_JOBS, |cx, change| {
        match change
            .old
            .zip(change.new)
            .and_then(|(old, new)| rescheduled(old, new))
        {
            Some(time) => cx.wake_at(&change.object.key, time),
            None => cx.wake(change.object.key.clone()),
        }
    });
    cx.follow_owned(JOBS, CRON_JOBS);
    cx.reconcile(CRON_JOBS, reconcile);
}

fn schedule_of(spec: &Value) -> Result<Schedule, String> {
    Schedule::parse(spec["schedule"].text(), spec["timeZone"].as_str())
}

/// The next time, if the schedule was edited. A look before then would find past times of the new
/// schedule missed, and start a Job for them, or replace one.
fn rescheduled(old: &Object, new: &Object) -> Option<i64> {
    if old.generation == new.generation {
        return None;
    }
    let (old, new) = (old.json(), new.json());
    let is_edited = ["schedule", "timeZone"]
        .iter()
        .any(|field| old["spec"][field] != new["spec"][field]);
    schedule_of(&new["spec"])
        .ok()
        .filter(|_| is_edited)?
        .next(now())
}

/// What is read of a Job.
struct Run {
    job: Rc<Object>,
    /// `Complete` or `Failed`, and empty until then.
    result: String,
    started: Option<i64>,
    completed: Option<i64>,
    is_manual: bool,
}

impl Run {
    fn of(job: Rc<Object>) -> Self {
        let whole = job.json();
        let (status, annotations) = (&whole["status"], &whole["metadata"]["annotations"]);
        Self {
            result: ending(status)
                .map_or("", |condition| condition["type"].text())
                .to_owned(),
            started: status["startTime"].time(),
            completed: status["completionTime"].time(),
            is_manual: annotations[INSTANTIATE] == "manual" && annotations[SCHEDULED].is_null(),
            job,
        }
    }
}

async fn reconcile(cx: &Context, cron: &Rc<Object>) -> Outcome {
    let whole = cron.json();
    let (spec, mut status) = (&whole["spec"], whole["status"].clone());
    let mut active = still_active(cx, cron, &status).await?;
    let runs: Vec<_> = ownership::controlled(cx, cron, JOBS)
        .into_iter()
        .map(Run::of)
        .collect();
    let successes = runs.iter().filter_map(|run| run.completed);
    status["lastSuccessfulTime"] = json!(
        successes
            .chain(status["lastSuccessfulTime"].time())
            .max()
            .map(stamp)
    );
    let mut outcome = Ok(());
    if cron.deleted.is_none() && spec["suspend"] != true {
        match schedule_of(spec) {
            Ok(schedule) => {
                outcome = start_due(cx, cron, spec, &schedule, &mut status, &mut active).await
            }
            Err(why) => cx.warn(cron, "UnparseableSchedule", why),
        }
    }
    let reference = |job: &Rc<Object>| {
        let mut reference = job.reference();
        reference["apiVersion"] = json!(JOBS.api_version);
        reference
    };
    status["active"] = active.iter().map(reference).collect();
    let mut expired = beyond_history(&runs, "Complete", &spec["successfulJobsHistoryLimit"]);
    expired.extend(beyond_history(
        &runs,
        "Failed",
        &spec["failedJobsHistoryLimit"],
    ));
    // A Job goes only once the status has its time, or that time could come due again.
    cx.put_status(cron, whole, status).await?;
    all(expired.into_iter().map(|job| delete(cx, cron, job)))
        .await
        .and(outcome)
}

/// The Jobs of `status.active` that still exist, and haven't finished.
async fn still_active(
    cx: &Context,
    cron: &Object,
    status: &Value,
) -> Result<Vec<Rc<Object>>, Error> {
    let mut active = Vec::new();
    for reference in status["active"]
        .items()
        .iter()
        .filter(|reference| !reference["name"].text().is_empty())
    {
        let (name, uid) = (reference["name"].text(), reference["uid"].text());
        let key = cron.key.beside(name);
        match cx
            .store
            .get(JOBS, &key)
            .filter(|job| job.uid.as_str() == uid)
            .map(Run::of)
        {
            // Plimsoll 0.1.0 listed manual Jobs as active.
            Some(run) if run.result.is_empty() => {
                active.extend((!run.is_manual).then_some(run.job))
            }
            Some(run) => cx.note(
                cron,
                "SawCompletedJob",
                format!("Saw completed job: {name}, condition: {}", run.result),
            ),
            None if cx
                .live(JOBS, &key)
                .await?
                .is_some_and(|job| job["uid"] == uid) =>
            {
                return Err(Error::Malformed(format!(
                    "the active Job {key} isn't in the cache yet"
                )));
            }
            None => cx.note(
                cron,
                "MissingJob",
                format!("Active job went missing: {name}"),
            ),
        }
    }
    Ok(active)
}

/// Of the Jobs with this result, all but the `limit` that started last. One that never started
/// counts as the latest.
fn beyond_history<'a>(runs: &'a [Run], result: &str, limit: &Value) -> Vec<&'a Rc<Object>> {
    let mut ended: Vec<_> = runs
        .iter()
        .filter(|run| run.result == result && run.job.deleted.is_none())
        .collect();
    ended.sort_by_key(|run| (run.started.unwrap_or(i64::MAX), run.job.name()));
    let limit = usize::try_from(limit.int_or(i64::MAX)).unwrap_or(usize::MAX);
    ended
        .into_iter()
        .rev()
        .skip(limit)
        .map(|run| &run.job)
        .collect()
}

async fn delete(cx: &Context, cron: &Object, job: &Object) -> Outcome {
    cx.delete(job).await?;
    cx.note(
        cron,
        "SuccessfulDelete",
        format!("Deleted job {}", job.name()),
    );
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
    let (now, last) = (
        now(),
        status["lastScheduleTime"].time().unwrap_or(cron.created),
    );
    let due = schedule.latest(last, now);
    schedule
        .next(if let Schedule::Every(_) = schedule {
            due.unwrap_or(last)
        } else {
            now
        })
        .inspect(|next| cx.wake_at(&cron.key, *next));
    let Some(due) = due else { return Ok(()) };
    let key = cron.key.beside(&format!("{}-{}", cron.name(), due / 60));
    if let Some(job) = cx.store.get(JOBS, &key) {
        // An earlier look made it, and didn't get to write the status.
        if job.is_controlled_by(cron) {
            let is_listed = active.iter().any(|listed| listed.uid == job.uid);
            let run = Run::of(job);
            active.extend((!is_listed && run.result.is_empty()).then_some(run.job));
            status["lastScheduleTime"] = stamp(due);
        }
        return Ok(());
    }
    if now.saturating_sub(due) > spec["startingDeadlineSeconds"].int_or(i64::MAX) {
        cx.warn(
            cron,
            "MissSchedule",
            format!(
                "Missed scheduled time to start a job: {}",
                stamp(due).text()
            ),
        );
        return Ok(());
    }
    if spec["concurrencyPolicy"] == "Forbid" && !active.is_empty() {
        let message =
            "Not starting job because prior execution is running and concurrency policy is Forbid";
        cx.note(cron, "JobAlreadyActive", message.into());
        return Ok(());
    }
    if spec["concurrencyPolicy"] == "Replace" {
        all(active.iter().map(|job| delete(cx, cron, job))).await?;
        active.clear();
    }
    match cx
        .create(JOBS, &key.namespace, &render(cron, spec, &key.name, due))
        .await
    {
        Ok(job) => active.push(job),
        Err(error) if pod_set::is_terminating(&error) => return Ok(()),
        Err(error) => {
            cx.warn(cron, "FailedCreate", format!("Error creating job: {error}"));
            return Err(error);
        }
    }
    cx.note(
        cron,
        "SuccessfulCreate",
        format!("Created job {}", key.name),
    );
    status["lastScheduleTime"] = stamp(due);
    Ok(())
}

fn render(cron: &Object, spec: &Value, name: &str, due: i64) -> Value {
    let from = &spec["jobTemplate"]["metadata"];
    let mut metadata = json!({
        "name": name, "labels": from["labels"], "annotations": from["annotations"], "ownerReferences": [cron.as_owner()],
    });
    metadata["annotations"][SCHEDULED] = json!(local_time(due, spec["timeZone"].text()));
    json!({"metadata": metadata, "spec": spec["jobTemplate"]["spec"]})
}

/// In RFC 3339, with the zone's offset.
fn local_time(time: i64, zone: &str) -> String {
    let time = Timestamp::from_second(time).unwrap_or_default();
    match time_zone(Some(zone)).map(|zone| zone.to_offset(time)) {
        Ok(offset) if !offset.is_zero() => time.display_with_offset(offset).to_string(),
        _ => time.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_history_keeps_the_jobs_that_started_last() {
        let run = |(name, started): (&str, Option<i64>)| {
            let status = json!({"startTime": started.map(stamp), "conditions": [{"type": "Failed", "status": "True"}]});
            Run::of(Object::fixture(
                JOBS,
                &json!({"metadata": {"name": name}, "status": status}),
            ))
        };
        let runs = [
            ("resumed", Some(30)),
            ("never", None),
            ("first", Some(10)),
            ("second", Some(20)),
        ]
        .map(run);
        let expired = |limit| {
            beyond_history(&runs, "Failed", &limit)
                .iter()
                .map(|job| job.name())
                .collect::<Vec<_>>()
        };
        assert_eq!(expired(json!(2)), ["second", "first"]);
        assert!(expired(Value::Null).is_empty());
    }

    #[test]
    fn the_scheduled_time_is_written_in_the_zone() {
        assert_eq!(local_time(0, ""), "1970-01-01T00:00:00Z");
        assert_eq!(local_time(0, "Asia/Tokyo"), "1970-01-01T09:00:00+09:00");
    }
}
