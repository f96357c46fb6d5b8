//! Table tests of the CronJob's plan.

use serde_json::{Value, json};

use super::*;
use crate::batch::cron_job::time_zone;
use crate::cache::resource::{CRON_JOBS, JOBS};
use crate::testing::{NOW, object, typed, with};

const DUE: Time = NOW.plus_seconds(-60);

fn cron_job(changes: Value) -> Typed<CronJob> {
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"future": 1}});
    let cron_job = json!({
        "metadata": {"name": "cron", "uid": "cron"},
        "spec": {"jobTemplate": template},
    });
    typed(CRON_JOBS, &with(cron_job, changes))
}

fn job(name: &str, changes: Value) -> ChildJob {
    let owner = cron_job(json!({})).object.controller_reference();
    let job = json!({"metadata": {"name": name, "uid": name, "ownerReferences": [owner]}});
    ChildJob::new(object(JOBS, &with(job, changes)))
}

fn finished(condition: &str, start_time: Option<Time>) -> Value {
    let condition = json!({"type": condition, "status": "True"});
    json!({"status": {"startTime": start_time, "conditions": [condition]}})
}

/// The plan when a Job is due, and the Job `old` is still running.
fn plan_when_due(cron_job: &Typed<CronJob>, existing: Option<ChildJob>) -> Plan {
    let inputs = Inputs {
        cron_job,
        listed: vec![ListedJob::Found(job("old", json!({})))],
        controlled: Vec::new(),
        due: Ok(Some(DueJob {
            time: DUE,
            zone: None,
            existing,
        })),
    };
    plan(inputs, NOW)
}

fn names(jobs: &[Rc<Object>]) -> Vec<&str> {
    jobs.iter().map(|job| job.name()).collect()
}

fn reasons(plan: &Plan) -> Vec<&str> {
    plan.events.iter().map(|event| event.reason).collect()
}

#[test]
fn the_deadline_and_the_concurrency_policy_decide_whether_a_due_job_starts() {
    let policy = |policy: &str| json!({"concurrencyPolicy": policy});
    let deadline = |seconds: i64| json!({"startingDeadlineSeconds": seconds});
    // Each case gives the Jobs that the new one replaces, if it starts, and the events.
    for (spec, replaced, events) in [
        (policy("Allow"), Some(vec![]), vec![]),
        (policy("Replace"), Some(vec!["old"]), vec![]),
        (policy("Forbid"), None, vec!["JobAlreadyActive"]),
        (deadline(60), Some(vec![]), vec![]),
        (deadline(59), None, vec!["MissSchedule"]),
    ] {
        let plan = plan_when_due(&cron_job(json!({"spec": spec})), None);
        let start = plan.start.as_ref();
        assert_eq!(start.map(|it| names(&it.replaced)), replaced, "{spec}");
        assert_eq!(reasons(&plan), events, "{spec}");
    }
}

#[test]
fn a_job_is_named_after_its_minute_and_has_its_templates_whole_spec() {
    let plan = plan_when_due(&cron_job(json!({})), None);
    let job = json!(plan.start.unwrap().job);
    assert_eq!(job["metadata"]["name"], "cron-31557599");
    assert_eq!(job["metadata"]["labels"], json!({"a": "b"}));
    let annotations = json!({SCHEDULED_TIMESTAMP: "2029-12-31T23:59:00Z"});
    assert_eq!(job["metadata"]["annotations"], annotations);
    assert_eq!(job["spec"], json!({"future": 1}));
}

#[test]
fn the_status_shows_how_far_a_start_came() {
    let cron_job = cron_job(json!({"spec": {"concurrencyPolicy": "Replace"}}));
    let plan = plan_when_due(&cron_job, None);
    let new = job("new", json!({})).object;
    for (has_replaced, created, active, last_schedule_time) in [
        (false, None, vec!["old"], None),
        (true, None, vec![], None),
        (true, Some(new), vec!["new"], Some(DUE)),
    ] {
        let result = StartResult {
            has_replaced,
            created,
        };
        let update = plan.status_update(&cron_job, &result);
        let status = update.map(|it| it.wanted.status).unwrap_or_default();
        assert!(status.active.iter().map(|job| &job.name).eq(active));
        assert_eq!(status.last_schedule_time, last_schedule_time);
    }
}

#[test]
fn a_job_that_exists_already_is_not_created_again() {
    let foreign = json!({"metadata": {"ownerReferences": null}});
    for (existing, active, last_schedule_time) in [
        (job("new", json!({})), vec!["old", "new"], Some(DUE)),
        (job("old", json!({})), vec!["old"], None),
        (job("new", finished(FAILED, None)), vec!["old"], Some(DUE)),
        (job("new", foreign), vec!["old"], None),
    ] {
        let plan = plan_when_due(&cron_job(json!({})), Some(existing));
        assert!(plan.start.is_none());
        assert_eq!(names(&plan.active), active);
        assert_eq!(plan.last_schedule_time, last_schedule_time);
    }
}

#[test]
fn only_running_scheduled_jobs_stay_active_and_then_the_status_is_settled() {
    let manual = json!({"metadata": {"annotations": {INSTANTIATE: "manual"}}});
    let reference = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "on", "uid": "on"});
    let cron_job = cron_job(json!({"status": {"active": [reference], "lastScheduleTime": DUE}}));
    let inputs = Inputs {
        cron_job: &cron_job,
        listed: vec![
            ListedJob::Found(job("on", json!({}))),
            ListedJob::Found(job("done", finished(COMPLETE, None))),
            ListedJob::Found(job("manual", manual)),
            ListedJob::Missing("gone".into()),
        ],
        controlled: Vec::new(),
        due: Ok(None),
    };
    let plan = plan(inputs, NOW);
    assert_eq!(reasons(&plan), ["SawCompletedJob", "MissingJob"]);
    assert_eq!(plan.status_update(&cron_job, &StartResult::default()), None);
}

#[test]
fn the_history_keeps_the_jobs_that_started_last() {
    for (spec, expected) in [
        (
            json!({"failedJobsHistoryLimit": 2}),
            vec!["second", "first"],
        ),
        (json!({"successfulJobsHistoryLimit": 0}), vec!["complete"]),
        (json!({}), vec![]),
    ] {
        let failed = |name, started: Option<i64>| {
            job(name, finished(FAILED, started.map(Time::from_unix_seconds)))
        };
        let inputs = Inputs {
            cron_job: &cron_job(json!({"spec": spec})),
            listed: Vec::new(),
            controlled: vec![
                failed("resumed", Some(30)),
                failed("never", None),
                failed("first", Some(10)),
                failed("second", Some(20)),
                job("complete", finished(COMPLETE, None)),
                job("running", json!({})),
            ],
            due: Ok(None),
        };
        assert_eq!(names(&plan(inputs, NOW).expired), expected, "{spec}");
    }
}

#[test]
fn a_period_counts_from_the_last_scheduled_time() {
    let cron_job = cron_job(json!({"status": {"lastScheduleTime": NOW.plus_seconds(-250)}}));
    let times = schedule_times(&cron_job, &Schedule::Every(100), NOW);
    assert_eq!(times.due, Some(NOW.plus_seconds(-50)));
    assert_eq!(times.next, Some(NOW.plus_seconds(50)));
}

#[test]
fn the_scheduled_time_is_written_in_the_zone() {
    let epoch_in = |name| local_time(Time::default(), time_zone::load(Some(name)).ok().as_ref());
    assert_eq!(epoch_in(""), "1970-01-01T00:00:00Z");
    assert_eq!(epoch_in("Asia/Tokyo"), "1970-01-01T09:00:00+09:00");
}
