//! Decides which Job a CronJob starts, which Jobs it deletes, and what its status says.

use std::rc::Rc;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::schedule::{Schedule, ScheduleError};
use crate::cache::{Object, Typed, Update};
use crate::engine::Event;
use crate::views::cron_job::{ConcurrencyPolicy, CronJob, CronJobStatus, NewJob};
use crate::views::job::{COMPLETE, FAILED, Job};
use crate::views::{ObjectMeta, ObjectReference, Time};

const SCHEDULED_TIMESTAMP: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";
/// `kubectl create job --from` sets this annotation to `manual`.
const INSTANTIATE: &str = "cronjob.kubernetes.io/instantiate";

/// What a CronJob needs to know of a Job.
pub struct ChildJob {
    object: Rc<Object>,
    /// The type of its final condition, once it has finished.
    finished_as: Option<String>,
    start_time: Option<Time>,
    completion_time: Option<Time>,
    is_manual: bool,
}

impl ChildJob {
    /// A Job that can't be read is taken to be running, so the history limits never delete it.
    pub fn new(object: Rc<Object>) -> Self {
        let job: Job = object.view().unwrap_or_default();
        Self {
            object,
            finished_as: job.status.finished_condition().map(|it| it.r#type.clone()),
            start_time: job.status.started_at(),
            completion_time: job.status.completed_at(),
            is_manual: job.metadata.annotation(INSTANTIATE) == Some("manual")
                && job.metadata.annotation(SCHEDULED_TIMESTAMP).is_none(),
        }
    }
}

/// An entry of `status.active`.
pub enum ListedJob {
    Found(ChildJob),
    /// The name of a Job that no longer exists.
    Missing(String),
}

/// The Job that the schedule calls for.
pub struct DueJob {
    pub time: Time,
    /// The zone in which the Job's annotation gives that time. Without one it is in UTC.
    pub zone: Option<TimeZone>,
    /// The Job that already has its name, if any does.
    pub existing: Option<ChildJob>,
}

pub struct Inputs<'a> {
    pub cron_job: &'a Typed<CronJob>,
    pub listed: Vec<ListedJob>,
    /// All Jobs that the CronJob controls.
    pub controlled: Vec<ChildJob>,
    pub due: Result<Option<DueJob>, ScheduleError>,
}

#[derive(Default)]
pub struct Plan {
    pub events: Vec<Event>,
    pub start: Option<Start>,
    /// The finished Jobs beyond the history limits. Delete them after the status is written.
    pub expired: Vec<Rc<Object>>,
    /// The scheduled Jobs that are running, before `start` is carried out.
    active: Vec<Rc<Object>>,
    last_schedule_time: Option<Time>,
    last_successful_time: Option<Time>,
}

/// A Job to create, once the Jobs that it replaces have been deleted.
pub struct Start {
    pub replaced: Vec<Rc<Object>>,
    pub job: NewJob,
    scheduled_for: Time,
}

/// How much of a [`Start`] was carried out.
#[derive(Default)]
pub struct StartResult {
    pub has_replaced: bool,
    pub created: Option<Rc<Object>>,
}

pub struct ScheduleTimes {
    /// The latest time that has come since the last Job was scheduled.
    pub due: Option<Time>,
    pub next: Option<Time>,
}

/// Whether the CronJob starts any Jobs at present.
pub fn is_scheduling(cron_job: &Typed<CronJob>) -> bool {
    !cron_job.object.is_being_deleted() && !cron_job.spec.suspend
}

pub fn schedule_times(cron_job: &Typed<CronJob>, schedule: &Schedule, now: Time) -> ScheduleTimes {
    let created = cron_job.object.creation_timestamp;
    let last = cron_job.status.last_schedule_time.unwrap_or(created);
    let due = schedule.latest(last, now);
    let next = match schedule {
        // A period counts from the time before it, so that late reconciles don't add up.
        Schedule::Every(_) => schedule.next(due.unwrap_or(last)),
        Schedule::Calendar(_) => schedule.next(now),
    };
    ScheduleTimes { due, next }
}

pub fn job_name(cron_job: &Object, scheduled_for: Time) -> String {
    format!("{}-{}", cron_job.name(), scheduled_for.unix_seconds() / 60)
}

pub fn plan(inputs: Inputs, now: Time) -> Plan {
    let CronJob { spec, status } = &**inputs.cron_job;
    let jobs = &inputs.controlled;
    let completions = jobs.iter().filter_map(|job| job.completion_time);
    let mut plan = Plan {
        last_schedule_time: status.last_schedule_time,
        last_successful_time: completions.chain(status.last_successful_time).max(),
        ..Plan::default()
    };
    for listed in inputs.listed {
        plan.keep_if_active(listed);
    }
    match inputs.due {
        Ok(Some(due)) => plan.schedule(inputs.cron_job, due, now),
        Ok(None) => {}
        Err(error) => {
            let event = Event::warning("UnparseableSchedule", error.to_string());
            plan.events.push(event);
        }
    }
    plan.expired = beyond_history_limit(jobs, COMPLETE, spec.successful_jobs_history_limit);
    let failed = beyond_history_limit(jobs, FAILED, spec.failed_jobs_history_limit);
    plan.expired.extend(failed);
    plan
}

impl Plan {
    fn keep_if_active(&mut self, listed: ListedJob) {
        let job = match listed {
            ListedJob::Found(job) => job,
            ListedJob::Missing(name) => {
                let message = format!("Active job went missing: {name}");
                self.events.push(Event::normal("MissingJob", message));
                return;
            }
        };
        match job.finished_as {
            Some(condition) => {
                let name = job.object.name();
                let message = format!("Saw completed job: {name}, condition: {condition}");
                self.events.push(Event::normal("SawCompletedJob", message));
            }
            // A status that Plimsoll 0.1.0 wrote may list manual Jobs.
            None if job.is_manual => {}
            None => self.active.push(job.object),
        }
    }

    fn schedule(&mut self, cron_job: &Typed<CronJob>, due: DueJob, now: Time) {
        if let Some(job) = due.existing {
            // An earlier reconcile created it, and didn't get to write the status.
            let is_listed = self.active.iter().any(|it| it.uid == job.object.uid);
            if job.object.is_controlled_by(&cron_job.object) && !is_listed {
                if job.finished_as.is_none() {
                    self.active.push(job.object);
                }
                self.last_schedule_time = Some(due.time);
            }
            return;
        }
        let spec = &cron_job.spec;
        if now.seconds_since(due.time) > spec.starting_deadline_seconds.unwrap_or(i64::MAX) {
            let message = format!("Missed scheduled time to start a job: {}", due.time);
            self.events.push(Event::warning("MissSchedule", message));
            return;
        }
        let replaced = match spec.concurrency_policy {
            ConcurrencyPolicy::Forbid if !self.active.is_empty() => {
                let message = "Not starting job because prior execution is running and \
                               concurrency policy is Forbid";
                self.events.push(Event::normal("JobAlreadyActive", message));
                return;
            }
            ConcurrencyPolicy::Replace => self.active.clone(),
            ConcurrencyPolicy::Allow | ConcurrencyPolicy::Forbid => Vec::new(),
        };
        self.start = Some(Start {
            replaced,
            job: job_from_template(cron_job, &due),
            scheduled_for: due.time,
        });
    }

    /// The edit of the status, once it is known how far [`Self::start`] came.
    pub fn status_update(
        &self,
        cron_job: &Typed<CronJob>,
        result: &StartResult,
    ) -> Option<Update<CronJob>> {
        let kept = self.active.iter().filter(|_| !result.has_replaced);
        let active = kept.chain(&result.created);
        let started = self.start.as_ref().filter(|_| result.created.is_some());
        let started_for = started.map(|start| start.scheduled_for);
        let status = CronJobStatus {
            active: active.map(|job| job_reference(job)).collect(),
            last_schedule_time: started_for.or(self.last_schedule_time),
            last_successful_time: self.last_successful_time,
        };
        cron_job.edit(|cron_job| cron_job.status = status)
    }
}

fn job_reference(job: &Object) -> ObjectReference {
    ObjectReference {
        api_version: job.resource.api_version.to_string(),
        ..job.reference()
    }
}

/// Of the Jobs that finished with this condition, all but the `limit` that started last. One that
/// never started counts as the latest.
fn beyond_history_limit(jobs: &[ChildJob], condition: &str, limit: Option<i64>) -> Vec<Rc<Object>> {
    let Some(Ok(limit)) = limit.map(usize::try_from) else {
        return Vec::new();
    };
    let mut finished: Vec<_> = jobs
        .iter()
        .filter(|job| job.finished_as.as_deref() == Some(condition))
        .filter(|job| !job.object.is_being_deleted())
        .collect();
    finished.sort_by_key(|job| (job.start_time.is_none(), job.start_time, job.object.name()));
    let expired = finished.into_iter().rev().skip(limit);
    expired.map(|job| job.object.clone()).collect()
}

fn job_from_template(cron_job: &Typed<CronJob>, due: &DueJob) -> NewJob {
    let template = &cron_job.spec.job_template;
    let mut metadata = ObjectMeta {
        labels: template.metadata.labels.clone(),
        annotations: template.metadata.annotations.clone(),
        owner_references: vec![cron_job.object.controller_reference()],
        ..ObjectMeta::named(job_name(&cron_job.object, due.time))
    };
    metadata.set_annotation(SCHEDULED_TIMESTAMP, local_time(due.time, due.zone.as_ref()));
    NewJob {
        metadata,
        spec: template.spec.clone(),
    }
}

/// The time in RFC 3339, with the zone's offset.
fn local_time(time: Time, zone: Option<&TimeZone>) -> String {
    let time = Timestamp::from_second(time.unix_seconds()).unwrap_or_default();
    match zone.map(|zone| zone.to_offset(time)) {
        Some(offset) if !offset.is_zero() => time.display_with_offset(offset).to_string(),
        _ => time.to_string(),
    }
}

#[cfg(test)]
mod tests;
