//! The CronJob controller: it creates Jobs on a schedule, and deletes old ones.
//!
//! A Job is named after the minute that it is scheduled for, so none is created twice.
//!
//! The concurrency policy sees only the Jobs in `status.active`, which are those that the schedule
//! started. A Job that was started by hand has the CronJob for its owner too, but is never replaced
//! and holds no other back.

mod plan;
mod schedule;
mod time_zone;

use std::rc::Rc;

use self::plan::{ChildJob, DueJob, Inputs, ListedJob, Start, StartResult};
use self::schedule::{Schedule, ScheduleError};
use crate::cache::resource::{CRON_JOBS, JOBS};
use crate::cache::{Change, Key, Object, Typed};
use crate::engine::{Context, Event, concurrently};
use crate::error::{Error, Result};
use crate::pods::{control, ownership};
use crate::views::Time;
use crate::views::cron_job::{CronJob, CronJobSpec};

#[derive(Debug, thiserror::Error)]
enum CronJobError {
    #[error("the active Job {0} isn't in the cache yet")]
    JobNotCached(Key),
}

pub fn start(cx: &Rc<Context>) {
    cx.on_change(CRON_JOBS, |cx, change| {
        let key = &change.object.key;
        match next_time_of_edited_schedule(change, cx.now()) {
            Some(time) => cx.enqueue_at(key, time),
            None => cx.enqueue(key.clone()),
        }
    });
    cx.enqueue_owner_on_change(JOBS, CRON_JOBS);
    cx.run(CRON_JOBS, reconcile);
}

/// If the schedule was edited, its next time. An earlier reconcile would take past times of the new
/// schedule for missed, and start or replace a Job for them.
fn next_time_of_edited_schedule(change: &Change, now: Time) -> Option<Time> {
    let (old, new) = change.old.zip(change.new)?;
    if old.generation == new.generation {
        return None;
    }
    let old = old.view::<CronJob>().ok()?.spec;
    let new = new.view::<CronJob>().ok()?.spec;
    if old.schedule == new.schedule && old.time_zone == new.time_zone {
        return None;
    }
    load_schedule(&new).ok()?.next(now)
}

/// This reads the time zone's rules from disk, so it is no part of the plan.
fn load_schedule(spec: &CronJobSpec) -> Result<Schedule, ScheduleError> {
    Schedule::parse(&spec.schedule, spec.time_zone.as_deref())
}

async fn reconcile(cx: &Context, object: &Rc<Object>) -> Result {
    let cron_job = Typed::<CronJob>::new(object)?;
    let listed = listed_jobs(cx, &cron_job).await?;
    let controlled = ownership::controlled(&cx.cache, object, JOBS);
    let now = cx.now();
    let inputs = Inputs {
        cron_job: &cron_job,
        listed,
        controlled: controlled.into_iter().map(ChildJob::new).collect(),
        due: follow_schedule(cx, &cron_job, now),
    };
    let plan = plan::plan(inputs, now);

    for event in &plan.events {
        cx.record(object, event.clone());
    }
    let mut result = StartResult::default();
    let started = match &plan.start {
        Some(start) => start_job(cx, object, start, &mut result).await,
        None => Ok(()),
    };
    // A Job is deleted only once the status has its time, or that time could come due again.
    cx.update_status(plan.status_update(&cron_job, &result))
        .await?;
    delete_jobs(cx, object, &plan.expired).await.and(started)
}

/// Finds the Jobs of `status.active`. One that the cache lacks is missing only if the API server
/// lacks it too.
async fn listed_jobs(cx: &Context, cron_job: &Typed<CronJob>) -> Result<Vec<ListedJob>> {
    let references = cron_job.status.active.iter();
    let mut listed = Vec::new();
    for reference in references.filter(|reference| !reference.name.is_empty()) {
        let key = cron_job.object.key.with_name(&reference.name);
        let cached = cx.cache.get(JOBS, &key);
        if let Some(job) = cached.filter(|job| job.uid.as_str() == reference.uid) {
            listed.push(ListedJob::Found(ChildJob::new(job)));
        } else if cx.exists_live(JOBS, &key, &reference.uid).await? {
            return Err(Error::controller(CronJobError::JobNotCached(key)));
        } else {
            listed.push(ListedJob::Missing(reference.name.clone()));
        }
    }
    Ok(listed)
}

/// Requeues the CronJob for its next time, and returns the Job that is due now, if one is.
fn follow_schedule(
    cx: &Context,
    cron_job: &Typed<CronJob>,
    now: Time,
) -> Result<Option<DueJob>, ScheduleError> {
    if !plan::is_scheduling(cron_job) {
        return Ok(None);
    }
    let object = &cron_job.object;
    let times = plan::schedule_times(cron_job, &load_schedule(&cron_job.spec)?, now);
    if let Some(next) = times.next {
        cx.enqueue_at(&object.key, next);
    }
    let Some(time) = times.due else {
        return Ok(None);
    };
    let key = object.key.with_name(&plan::job_name(object, time));
    let zone = cron_job.spec.time_zone.as_deref().unwrap_or_default();
    Ok(Some(DueJob {
        time,
        zone: time_zone::load(Some(zone)).ok(),
        existing: cx.cache.get(JOBS, &key).map(ChildJob::new),
    }))
}

/// Notes in `result` how far it came, because the status must show that even after an error.
async fn start_job(
    cx: &Context,
    cron_job: &Object,
    start: &Start,
    result: &mut StartResult,
) -> Result {
    delete_jobs(cx, cron_job, &start.replaced).await?;
    result.has_replaced = !start.replaced.is_empty();
    match cx.create_dependent(cron_job, JOBS, &start.job).await {
        Ok(job) => {
            let message = format!("Created job {}", start.job.metadata.name);
            cx.record(cron_job, Event::normal("SuccessfulCreate", message));
            result.created = Some(job);
            Ok(())
        }
        Err(error) if control::is_namespace_terminating(&error) => Ok(()),
        Err(error) => {
            let message = format!("Error creating job: {error}");
            cx.record(cron_job, Event::warning("FailedCreate", message));
            Err(error)
        }
    }
}

async fn delete_jobs(cx: &Context, cron_job: &Object, jobs: &[Rc<Object>]) -> Result {
    let delete = async |job: &Rc<Object>| {
        cx.delete(job).await?;
        let message = format!("Deleted job {}", job.name());
        cx.record(cron_job, Event::normal("SuccessfulDelete", message));
        Ok(())
    };
    concurrently(jobs.iter().map(delete)).await
}
