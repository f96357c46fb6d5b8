//! Decides what one reconcile of a Job writes.

use std::rc::Rc;

use super::backoff::BackoffRecord;
use super::completion::{self, FAILURE_REASONS, FAILURE_TARGET, SUCCESS_CRITERIA_MET};
use super::manage;
use super::new_pod::NewPod;
use super::pod_outcome::JobResult;
use super::tracking::{self, Tracking};
use crate::cache::{Object, Typed, Update};
use crate::engine::Event;
use crate::pods::control::BURST_REPLICAS;
use crate::views::job::{COMPLETE, FAILED, Job, JobSpec, JobStatus};
use crate::views::{Condition, Time};

/// The value of `spec.managedBy` that names this controller.
const CONTROLLER_NAME: &str = "kubernetes.io/job-controller";
const SUSPENDED: &str = "Suspended";

/// What this controller has to do for a Job.
#[derive(Debug, PartialEq)]
pub enum Responsibility {
    /// Another controller manages it.
    None,
    /// Its pods need no more counting, so they must lose their finalizers.
    RemoveFinalizers,
    /// It needs a [`plan`].
    RunPods,
}

pub fn responsibility(job: &Typed<Job>, is_namespace_terminating: bool) -> Responsibility {
    if !["", CONTROLLER_NAME].contains(&job.spec.managed_by.as_str()) {
        return Responsibility::None;
    }
    let has_finished = job.status.finished_condition().is_some();
    // A terminating namespace deletes its Jobs only after its pods, and accepts no new pod.
    if has_finished || job.object.is_being_deleted() || is_namespace_terminating {
        Responsibility::RemoveFinalizers
    } else {
        Responsibility::RunPods
    }
}

/// The warning for a Job that is about to start, and asks for its pods to be scheduled as a group.
pub fn check_scheduling(job: &Job) -> Option<Event> {
    let is_starting = job.status.start_time.is_none() && !job.spec.suspend;
    let message = "spec.scheduling is not supported, so the pods are scheduled one by one";
    (is_starting && job.spec.scheduling.is_some()).then(|| Event::warning("Unsupported", message))
}

/// The status of a Job that runs no more pods, and hasn't finished: it shows those that are left.
pub fn live_pod_counts(job: &Typed<Job>, pods: &[Rc<Object>]) -> Option<Update<Job>> {
    if job.status.finished_condition().is_some() {
        return None;
    }
    let active: Vec<_> = pods.iter().filter(|pod| pod.is_active()).cloned().collect();
    job.edit(|job| count_live_pods(&mut job.status, pods, &active))
}

/// The edits of one reconcile, in the order in which they must be made.
#[derive(Debug, Default)]
pub struct Plan {
    pub suspension_event: Option<Event>,
    /// When the Job's deadline passes or a back-off ends.
    pub requeue_at: Option<Time>,
    /// The new status, if it counts pods or says how the Job ends. That must be stored before
    /// anything follows from it.
    pub status_before_pods: Option<Update<Job>>,
    pub finished_event: Option<Event>,
    /// The back-off to remember once the status is stored.
    pub backoff: BackoffRecord,
    /// The pods that the status has counted, whose finalizers are removed.
    pub counted_pods: Vec<Rc<Object>>,
    /// If not, the pods to delete lose their finalizers first, so that they are never counted.
    pub deletions_count_as_failures: bool,
    pub pods_to_delete: Vec<Rc<Object>>,
    pub pods_to_create: Vec<NewPod>,
    /// The new status, if nothing depends on it.
    pub status_after_pods: Option<Update<Job>>,
}

/// `pods` may lack those that have terminated and been counted.
pub fn plan(job: &Typed<Job>, pods: &[Rc<Object>], backoff: BackoffRecord, now: Time) -> Plan {
    let spec = &job.spec;
    let mut status = job.status.clone();
    follow_start_time(spec, &mut status, now);
    let deadline = active_deadline(spec, &status);
    let is_past_deadline = deadline.is_some_and(|deadline| deadline <= now);
    let tracking = track_and_decide(spec, &mut status, pods, is_past_deadline, now);
    let suspension_event = follow_suspension(spec, &mut status, now);
    let active: Vec<_> = pods.iter().filter(|pod| pod.is_active()).cloned().collect();
    count_live_pods(&mut status, pods, &active);

    let mut plan = Plan {
        suspension_event,
        requeue_at: deadline.filter(|_| !is_past_deadline),
        backoff: backoff.after(&tracking.newly_counted, now),
        ..Plan::default()
    };
    let interim = interim_condition(&status).cloned();
    match &interim {
        Some(interim) if pods.iter().all(|pod| tracking::is_counted(pod)) => {
            plan.finished_event = Some(finish(&mut status, interim, now));
        }
        Some(interim) => {
            plan.deletions_count_as_failures = interim.r#type == FAILURE_TARGET;
            plan.pods_to_delete = active;
        }
        None => {
            plan.pods_to_delete = manage::pods_to_delete(spec, &tracking.progress, active);
            let missing = manage::missing_pods(spec, &tracking, plan.backoff, pods, now);
            plan.pods_to_create = missing.create_now;
            let times = plan.requeue_at.into_iter().chain(missing.backoff_until);
            plan.requeue_at = times.min();
        }
    }
    plan.pods_to_delete.truncate(BURST_REPLICAS);
    plan.counted_pods = tracking.counted;

    let update = job.edit(|job| job.status = status);
    if interim.is_some() || !plan.counted_pods.is_empty() {
        plan.status_before_pods = update;
    } else {
        plan.status_after_pods = update;
    }
    plan
}

/// Counts the pods, and adds the interim condition if they decide the Job.
fn track_and_decide(
    spec: &JobSpec,
    status: &mut JobStatus,
    pods: &[Rc<Object>],
    is_past_deadline: bool,
    now: Time,
) -> Tracking {
    if interim_condition(status).is_none() {
        let mut undecided = status.clone();
        let tracking = tracking::track(spec, &mut undecided, pods, None);
        let Some(new) = completion::interim_condition(spec, &tracking.progress, is_past_deadline)
        else {
            *status = undecided;
            return tracking;
        };
        set_condition(status, new, now);
    }
    // The pods that are still alive are counted now, before their deletion makes them exit.
    let result = if status.conditions.is_true(FAILURE_TARGET) {
        JobResult::Failure
    } else {
        JobResult::Success
    };
    tracking::track(spec, status, pods, Some(result))
}

/// The condition that says how the Job will end, if it has one.
fn interim_condition(status: &JobStatus) -> Option<&Condition> {
    let mut types = [FAILURE_TARGET, SUCCESS_CRITERIA_MET].into_iter();
    let interim = types.find(|r#type| status.conditions.is_true(r#type))?;
    status.conditions.get(interim)
}

fn set_condition(status: &mut JobStatus, new: Condition, now: Time) {
    let condition = status.conditions.set(new, now);
    condition.last_probe_time = condition.last_transition_time;
}

/// The deadline counts from the last resumption.
fn follow_start_time(spec: &JobSpec, status: &mut JobStatus, now: Time) {
    if !spec.suspend {
        status.start_time.get_or_insert_with(|| now.into());
    } else if interim_condition(status).is_none() {
        status.start_time = None;
    }
}

/// Makes the `Suspended` condition follow `spec.suspend`, until the Job is decided.
fn follow_suspension(spec: &JobSpec, status: &mut JobStatus, now: Time) -> Option<Event> {
    if interim_condition(status).is_some() || spec.suspend == status.conditions.is_true(SUSPENDED) {
        return None;
    }
    let (reason, event) = if spec.suspend {
        ("JobSuspended", Event::normal("Suspended", "Job suspended"))
    } else {
        ("JobResumed", Event::normal("Resumed", "Job resumed"))
    };
    let condition = Condition::new(SUSPENDED, spec.suspend, reason, &event.message);
    set_condition(status, condition, now);
    Some(event)
}

fn active_deadline(spec: &JobSpec, status: &JobStatus) -> Option<Time> {
    let seconds = spec.active_deadline_seconds?;
    Some(status.started_at()?.plus_seconds(seconds))
}

fn count_live_pods(status: &mut JobStatus, pods: &[Rc<Object>], active: &[Rc<Object>]) {
    let ready = active.iter().filter(|pod| pod.pod().is_ready);
    let terminating = pods
        .iter()
        .filter(|pod| pod.is_being_deleted() && !pod.pod().phase.is_terminal());
    status.active = active.len() as i64;
    status.ready = Some(ready.count() as i64);
    status.terminating = Some(terminating.count() as i64);
}

/// Adds the final condition that follows from `interim`, and returns the event that tells of it.
fn finish(status: &mut JobStatus, interim: &Condition, now: Time) -> Event {
    let has_succeeded = interim.r#type == SUCCESS_CRITERIA_MET;
    let r#type = if has_succeeded { COMPLETE } else { FAILED };
    let condition = Condition::new(r#type, true, &interim.reason, &interim.message);
    set_condition(status, condition, now);
    // The API server refuses any change to the start time, and a completion before it.
    let start = status.start_time.get_or_insert_with(|| now.into());
    let end = if **start > now {
        start.clone()
    } else {
        now.into()
    };
    status.completion_time = has_succeeded.then_some(end);
    match FAILURE_REASONS.iter().find(|it| **it == interim.reason) {
        Some(reason) => Event::warning(reason, &interim.message),
        None => Event::normal("Completed", "Job completed"),
    }
}

#[cfg(test)]
mod tests;
