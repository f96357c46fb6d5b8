//! Table tests of the Job's plan.

use serde_json::{Value, json};

use super::*;
use crate::batch::job::fixtures::{names, pod, pod_with};
use crate::batch::job::pod_outcome::IndexFailures;
use crate::cache::resource::JOBS;
use crate::testing::{NOW, typed, with, written};

/// A Job that began a minute ago, and runs two of its three pods at a time.
fn job(changes: Value) -> Typed<Job> {
    let job = json!({
        "metadata": {"name": "job", "uid": "job"},
        "spec": {"parallelism": 2, "completions": 3, "backoffLimit": 1},
        "status": {"startTime": NOW.plus_seconds(-60)},
    });
    typed(JOBS, &with(job, changes))
}

fn plan_for(changes: Value, pods: &[Rc<Object>]) -> Plan {
    plan(&job(changes), pods, BackoffRecord::default(), NOW)
}

fn running(name: &str) -> Rc<Object> {
    pod(name, 0, "Running")
}

fn terminating(name: &str) -> Rc<Object> {
    let metadata = json!({"deletionTimestamp": NOW.plus_seconds(-30)});
    pod_with(name, 0, "Running", json!({"metadata": metadata}))
}

/// A pod that has failed this very second.
fn just_failed(name: &str, index: i64) -> Rc<Object> {
    let metadata = json!({"creationTimestamp": NOW});
    pod_with(name, index, "Failed", json!({"metadata": metadata}))
}

fn decided(r#type: &str, reason: &str) -> Value {
    let condition = json!({"type": r#type, "status": "True", "reason": reason, "message": "why"});
    json!({"status": {"conditions": [condition]}})
}

#[test]
fn only_a_running_job_of_ours_gets_pods() {
    use Responsibility::{RemoveFinalizers, RunPods};
    let managed_by = |name: &str| json!({"spec": {"managedBy": name}});
    let deleted = json!({"metadata": {"deletionTimestamp": NOW}});
    for (changes, is_namespace_terminating, expected) in [
        (json!({}), false, RunPods),
        (managed_by(CONTROLLER_NAME), false, RunPods),
        (managed_by("example.com/other"), true, Responsibility::None),
        (decided(FAILED, ""), false, RemoveFinalizers),
        (deleted, false, RemoveFinalizers),
        (json!({}), true, RemoveFinalizers),
    ] {
        let found = responsibility(&job(changes.clone()), is_namespace_terminating);
        assert_eq!(found, expected, "{changes}");
    }
}

#[test]
fn pods_are_created_and_deleted_to_match_the_work_that_is_left() {
    #[derive(Default)]
    struct Case {
        name: &'static str,
        spec: Value,
        pods: Vec<Rc<Object>>,
        creates: usize,
        deletes: &'static [&'static str],
    }
    let cases = [
        Case {
            name: "a new Job",
            spec: json!({}),
            creates: 2,
            ..Case::default()
        },
        Case {
            name: "a large Job starts in bursts",
            spec: json!({"parallelism": 9999, "completions": 9999}),
            creates: BURST_REPLICAS,
            ..Case::default()
        },
        Case {
            name: "one completion is left",
            spec: json!({}),
            pods: vec![pod("a", 0, "Succeeded"), pod("b", 0, "Succeeded")],
            creates: 1,
            ..Case::default()
        },
        Case {
            name: "a work queue after its first success",
            spec: json!({"completions": null}),
            pods: vec![pod("a", 0, "Succeeded"), running("b")],
            ..Case::default()
        },
        Case {
            name: "a terminating pod is replaced",
            spec: json!({}),
            pods: vec![terminating("a"), running("b")],
            creates: 1,
            ..Case::default()
        },
        Case {
            name: "a terminating pod is waited for",
            spec: json!({"podReplacementPolicy": "Failed"}),
            pods: vec![terminating("a"), running("b")],
            ..Case::default()
        },
        Case {
            name: "the parallelism was lowered",
            spec: json!({"parallelism": 1}),
            pods: vec![running("a"), pod("b", 0, "Pending")],
            deletes: &["b"],
            ..Case::default()
        },
        Case {
            name: "suspended",
            spec: json!({"suspend": true}),
            pods: vec![running("a")],
            deletes: &["a"],
            ..Case::default()
        },
    ];
    for case in cases {
        let name = case.name;
        let plan = plan_for(json!({"spec": case.spec}), &case.pods);
        assert_eq!(plan.pods_to_create.len(), case.creates, "{name}");
        assert_eq!(names(&plan.pods_to_delete), case.deletes, "{name}");
        assert!(!plan.deletions_count_as_failures, "{name}");
    }
}

#[test]
fn a_decided_job_stores_its_condition_before_it_deletes_its_pods() {
    let indexed = |spec| with(json!({"completionMode": "Indexed"}), spec);
    let restarted = json!({"status": {"containerStatuses": [{"restartCount": 1}]}});
    let cases = [
        (
            "BackoffLimitExceeded",
            json!({}),
            vec![pod("x", 0, "Failed"), pod("y", 0, "Failed"), running("a")],
        ),
        (
            "BackoffLimitExceeded",
            json!({"template": {"spec": {"restartPolicy": "OnFailure"}}}),
            vec![pod_with("a", 0, "Running", restarted)],
        ),
        (
            "DeadlineExceeded",
            json!({"activeDeadlineSeconds": 60}),
            vec![running("a")],
        ),
        (
            "MaxFailedIndexesExceeded",
            indexed(json!({"backoffLimitPerIndex": 0, "maxFailedIndexes": 0})),
            vec![pod("x", 1, "Failed"), running("a")],
        ),
        (
            "SuccessPolicy",
            indexed(json!({"successPolicy": {"rules": [{"succeededIndexes": "1"}]}})),
            vec![pod("x", 1, "Succeeded"), running("a")],
        ),
    ];
    for (reason, spec, pods) in cases {
        let plan = plan_for(json!({"spec": spec}), &pods);
        let status = plan.status_before_pods.unwrap().wanted.status;
        assert_eq!(interim_condition(&status).unwrap().reason, reason);
        assert_eq!(status.finished_condition(), None, "{reason}");
        assert_eq!(names(&plan.pods_to_delete), ["a"], "{reason}");
        assert_eq!(plan.deletions_count_as_failures, reason != "SuccessPolicy");
        assert_eq!(plan.pods_to_create, [], "{reason}");
    }
}

#[test]
fn a_decided_job_counts_its_live_pods_at_once() {
    let on_disruption = json!([{"type": "DisruptionTarget", "status": "True"}]);
    let spec = json!({
        "completionMode": "Indexed",
        "backoffLimit": 9,
        "backoffLimitPerIndex": 0,
        "podReplacementPolicy": "Failed",
        "podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": on_disruption}]},
    });
    let disrupted = json!({"status": {"conditions": on_disruption}});
    let pods = [
        running("a"),
        terminating("b"),
        pod_with("c", 1, "Running", disrupted),
    ];
    for (changes, failed) in [
        (
            json!({"spec": {"activeDeadlineSeconds": 60}}),
            &["a", "b"][..],
        ),
        (decided(FAILURE_TARGET, "DeadlineExceeded"), &["a", "b"]),
        (decided(SUCCESS_CRITERIA_MET, "SuccessPolicy"), &[]),
    ] {
        let plan = plan_for(with(json!({"spec": spec}), changes.clone()), &pods);
        assert_eq!(names(&plan.counted_pods), ["a", "b", "c"], "{changes}");
        let status = plan.status_before_pods.unwrap().wanted.status;
        assert_eq!(status.uncounted_terminated_pods.unwrap().failed, failed);
        assert_eq!(status.failed_indexes.unwrap(), "", "{changes}");
    }
}

#[test]
fn a_pod_is_listed_before_it_loses_its_finalizer_and_is_counted_after() {
    let first = plan_for(json!({}), &[pod("a", 0, "Succeeded")]);
    assert_eq!(names(&first.counted_pods), ["a"]);
    let stored = written(&first.status_before_pods.unwrap());
    let uncounted = &stored["status"]["uncountedTerminatedPods"];
    assert_eq!(uncounted["succeeded"], json!(["a"]));
    assert_eq!(stored["status"]["succeeded"], Value::Null);
    assert_eq!(stored["spec"]["completions"], 3);

    let second = plan_for(stored, &[]);
    assert_eq!(second.status_before_pods, None);
    let status = second.status_after_pods.unwrap().wanted.status;
    assert_eq!(status.succeeded, 1);
    assert_eq!(status.uncounted_terminated_pods, Some(Default::default()));
}

#[test]
fn a_job_finishes_only_when_its_pods_have_terminated_and_been_counted() {
    let failing = || decided(FAILURE_TARGET, "DeadlineExceeded");
    for pod in [running("a"), terminating("a"), pod("a", 0, "Failed")] {
        assert_eq!(plan_for(failing(), &[pod]).finished_event, None);
    }
    let plan = plan_for(failing(), &[]);
    let event = Event::warning("DeadlineExceeded", "why");
    assert_eq!(plan.finished_event, Some(event));
    let status = plan.status_before_pods.unwrap().wanted.status;
    assert!(status.conditions.is_true(FAILED));
    assert_eq!(status.completion_time, None);
}

#[test]
fn a_job_keeps_its_start_and_completes_no_earlier() {
    let never = json!("9999-12-31T23:59:59Z");
    let earlier = json!(NOW.plus_seconds(-5));
    let now = json!(NOW);
    for (start, expected) in [
        (&never, [&never, &never]),
        (&earlier, [&earlier, &now]),
        (&Value::Null, [&now, &now]),
    ] {
        let plan = plan_for(json!({"status": {"startTime": start, "succeeded": 3}}), &[]);
        assert_eq!(plan.finished_event.unwrap().reason, "Completed");
        let status = &written(&plan.status_before_pods.unwrap())["status"];
        assert_eq!([&status["startTime"], &status["completionTime"]], expected);
    }
}

#[test]
fn a_failure_delays_all_new_pods_or_only_that_of_its_index() {
    let plan = plan_for(json!({}), &[just_failed("a", 0)]);
    assert_eq!(plan.pods_to_create, []);
    assert_eq!(plan.requeue_at, Some(NOW.plus_seconds(10)));
    assert_eq!(plan.backoff.failures, 1);

    let spec = json!({"completionMode": "Indexed", "backoffLimit": 9, "backoffLimitPerIndex": 2});
    let pods = [just_failed("a", 0), pod("b", 1, "Failed")];
    let plan = plan_for(json!({"spec": spec}), &pods);
    let replacement = NewPod {
        index: Some(1),
        index_failures: Some(IndexFailures {
            counted: 1,
            ignored: 0,
        }),
    };
    assert_eq!(plan.pods_to_create, [replacement]);
    assert_eq!(plan.requeue_at, Some(NOW.plus_seconds(10)));
}

#[test]
fn the_deadline_counts_from_the_last_resumption() {
    let spec = json!({"suspend": true, "activeDeadlineSeconds": 30});
    let suspended = plan_for(json!({"spec": spec}), &[]);
    assert_eq!(suspended.suspension_event.unwrap().reason, "Suspended");
    assert_eq!(suspended.requeue_at, None);

    let stored = written(&suspended.status_after_pods.unwrap());
    let resumed = typed(JOBS, &with(stored, json!({"spec": {"suspend": false}})));
    let resumed = plan(&resumed, &[], BackoffRecord::default(), NOW);
    assert_eq!(resumed.suspension_event.unwrap().reason, "Resumed");
    assert_eq!(resumed.requeue_at, Some(NOW.plus_seconds(30)));
}

#[test]
fn a_settled_job_gives_no_edit() {
    let status = json!({"active": 2, "ready": 0, "terminating": 0, "uncountedTerminatedPods": {}});
    let per_index = json!({
        "spec": {"completionMode": "Indexed", "backoffLimitPerIndex": 1},
        "status": {"failedIndexes": ""},
    });
    for changes in [json!({}), per_index] {
        let changes = with(json!({"status": status}), changes);
        let plan = plan_for(changes, &[running("a"), pod("b", 1, "Running")]);
        assert_eq!(plan.status_before_pods.or(plan.status_after_pods), None);
        assert!(plan.pods_to_create.is_empty() && plan.pods_to_delete.is_empty());
    }
}

#[test]
fn a_job_that_is_being_deleted_shows_that_its_pods_are_gone() {
    let running = job(json!({"status": {"active": 2, "ready": 2}}));
    let status = live_pod_counts(&running, &[]).unwrap().wanted.status;
    assert_eq!((status.active, status.ready), (0, Some(0)));
    assert!(live_pod_counts(&job(decided(FAILED, "")), &[]).is_none());
}

#[test]
fn a_decided_job_is_not_suspended() {
    let changes = with(
        decided(FAILURE_TARGET, ""),
        json!({"spec": {"suspend": true}}),
    );
    assert!(
        plan_for(changes, &[running("a")])
            .suspension_event
            .is_none()
    );
}

#[test]
fn a_job_that_asks_for_gang_scheduling_is_warned_when_it_starts() {
    let gang = json!({"scheduling": {"policy": {"gang": {"minCount": 2}}}});
    for (spec, start_time, is_warned) in [
        (gang.clone(), None, true),
        (gang, Some(NOW), false),
        (json!({}), None, false),
    ] {
        let job = job(json!({"spec": spec, "status": {"startTime": start_time}}));
        assert_eq!(check_scheduling(&job).is_some(), is_warned, "{spec}");
    }
}
