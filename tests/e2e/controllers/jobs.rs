//! Jobs and CronJobs. Most of their pods never get a node: the test ends them.

use super::support::*;
use crate::harness::*;

const INDEX: &str = "batch.kubernetes.io/job-completion-index";

fn job(spec: Value) -> Value {
    let own = json!({"template": template("job").spec(json!({"restartPolicy": "Never"}))})
        .with(unplaced());
    object("Job", "job")
        .with(json!({"apiVersion": "batch/v1", "spec": own}))
        .spec(spec)
}

/// Waits until exactly `count` pods are alive, and returns them in the order of their indexes.
#[track_caller]
fn running(ns: &Namespace, count: usize) -> Vec<Value> {
    let alive = |pods: &[Value]| {
        pods.iter()
            .filter(|pod| is_alive(pod))
            .cloned()
            .collect::<Vec<_>>()
    };
    let mut pods = alive(
        &ns.pods()
            .wait_all(&format!("{count} pods"), |pods| alive(pods).len() == count),
    );
    pods.sort_by_key(|pod| pod["metadata"]["labels"][INDEX].to_string());
    pods
}

/// Reports that a pod ended `ago` seconds in the past, so that the Job's back-off can already be
/// over.
fn end(ns: &Namespace, pod: &Value, code: i32, ago: i64) {
    let at = format!(
        "{:.0}",
        jiff::Timestamp::now() - jiff::SignedDuration::from_secs(ago)
    );
    let main = json!({
        "name": "main",
        "image": BUSYBOX,
        "imageID": "",
        "ready": false,
        "restartCount": 0,
        "state": {"terminated": {"exitCode": code, "finishedAt": at}},
    });
    let status = json!({
        "phase": if code == 0 { "Succeeded" } else { "Failed" },
        "containerStatuses": [main],
    });
    ns.sandbox.api.patch(
        &ns.path(&format!("pods/{}/status", pod.name())),
        &json!({"status": status}),
    );
}

/// Waits until the Job has a condition, checks its reason, and returns the Job's status.
#[track_caller]
fn reaches(ns: &Namespace, condition: &str, reason: &str) -> Value {
    let found = ns
        .sandbox
        .api
        .wait(&ns.collection("batch", "jobs"), "job", condition, |job| {
            job.is(condition)
        });
    assert_eq!(found.condition(condition)["reason"], reason);
    found["status"].clone()
}

#[test]
fn pods_are_counted_once_even_if_deleted_and_the_job_expires() {
    let ns = Namespace::shared();
    let history = ns.pods();
    ns.create([job(json!({"completions": 5, "parallelism": 2}))]);
    for left in [2, 2, 2, 2, 1] {
        let pod = running(&ns, left).remove(0);
        end(&ns, &pod, 0, 0);
        ns.delete(pod.name());
    }
    assert_eq!(
        (
            &reaches(&ns, "Complete", "CompletionsReached")["succeeded"],
            count_ever_seen(&history)
        ),
        (&json!(5), 5)
    );
    ns.patch("job/job", json!({"spec": {"ttlSecondsAfterFinished": 1}}));
    ns.sandbox
        .api
        .history(&ns.collection("batch", "jobs"))
        .wait_all("the Job to expire", <[Value]>::is_empty);
}

#[test]
fn a_failure_is_retried_after_a_pause_and_up_to_the_limit() {
    let ns = Namespace::shared();
    ns.create([job(json!({"backoffLimit": 1}))]);
    let first = running(&ns, 1).remove(0);
    end(&ns, &first, 1, 7);
    let second = running(&ns, 1).remove(0);
    let time = |text: &Value| text.time().as_second();
    let failed = time(&ns.pod(first.name()).container("main")["state"]["terminated"]["finishedAt"]);
    assert!(time(&second["metadata"]["creationTimestamp"]) >= failed + 10);
    end(&ns, &second, 1, 0);
    assert_eq!(reaches(&ns, "Failed", "BackoffLimitExceeded")["failed"], 2);
}

#[test]
fn each_index_has_its_own_limit_and_the_policy_its_say() {
    let ns = Namespace::shared();
    let on = |code, action| {
        json!({
            "action": action,
            "onExitCodes": {"operator": "In", "values": [code]},
        })
    };
    let policy = json!({"rules": [on(2, "Ignore"), on(3, "FailIndex")]});
    ns.create([job(json!({
        "completionMode": "Indexed",
        "completions": 4,
        "parallelism": 4,
        "backoffLimitPerIndex": 1,
        "podFailurePolicy": policy,
    }))]);
    let pods = running(&ns, 4);
    assert_eq!(
        (
            pods[3]["spec"]["hostname"].text(),
            pods[3]["spec"]["containers"][0]["env"][0]["name"].text()
        ),
        ("job-3", "JOB_COMPLETION_INDEX")
    );
    for (pod, code) in pods.iter().zip(0..) {
        end(&ns, pod, code, 600);
    }
    for pod in running(&ns, 2).iter() {
        end(&ns, pod, 1, 600);
    }
    end(&ns, &running(&ns, 1)[0], 0, 0);
    let status = reaches(&ns, "Failed", "FailedIndexes");
    assert_eq!(
        [
            &status["completedIndexes"],
            &status["failedIndexes"],
            &status["failed"]
        ],
        [&json!("0,2"), &json!("1,3"), &json!(4)]
    );
}

#[test]
fn a_suspension_is_no_failure_and_one_pod_can_fail_the_job() {
    let ns = Namespace::shared();
    let rule = json!({"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [1]}});
    ns.create([job(
        json!({"completions": 2, "parallelism": 2, "podFailurePolicy": {"rules": [rule]}}),
    )]);
    running(&ns, 2);
    ns.patch("job/job", json!({"spec": {"suspend": true}}));
    ns.pods().wait_all("the pods to go", <[Value]>::is_empty);
    assert_eq!(
        reaches(&ns, "Suspended", "JobSuspended")["failed"],
        Value::Null
    );
    ns.patch("job/job", json!({"spec": {"suspend": false}}));
    end(&ns, &running(&ns, 2)[0], 42, 0);
    assert_eq!(reaches(&ns, "Failed", "PodFailurePolicy")["failed"], 2);
}

#[test]
fn a_deadline_ends_a_job() {
    let ns = Namespace::shared();
    let pods = ns.pods();
    ns.create([job(json!({"activeDeadlineSeconds": 2}))]);
    pods.wait("its pod", |_| true);
    reaches(&ns, "Failed", "DeadlineExceeded");
    pods.wait_all("the pod to go", <[Value]>::is_empty);
}

/// This pod runs on the real node, and exits with 0 when it is stopped.
#[test]
fn a_pod_that_a_deadline_stops_has_failed_however_it_exits() {
    let ns = Namespace::shared();
    let pods = ns.pods();
    let pod = json!({"restartPolicy": "Never", "containers": [container("main", IDLE)]});
    let spec = json!({"podReplacementPolicy": "Failed", "template": {"spec": pod}});
    ns.create([object("Job", "job").with(json!({"apiVersion": "batch/v1", "spec": spec}))]);
    pods.wait("its pod to be Ready", |pod| pod.is("Ready"));
    ns.patch("job/job", json!({"spec": {"activeDeadlineSeconds": 1}}));
    let status = reaches(&ns, "Failed", "DeadlineExceeded");
    assert_eq!(status["succeeded"], Value::Null);
    assert_eq!(status["failed"], 1);
}

/// The schedule names the next two minutes in Kathmandu's time, which is 5:45 ahead of UTC.
#[test]
fn a_cron_job_keeps_its_time_zone() {
    let ns = Namespace::shared();
    let there = jiff::Timestamp::now().as_second() / 60 + 5 * 60 + 45;
    let schedule = format!("{},{} * * * *", (there + 1) % 60, (there + 2) % 60);
    let spec = json!({
        "schedule": schedule,
        "timeZone": "Asia/Kathmandu",
        "jobTemplate": {"spec": job(json!({}))["spec"]},
    });
    ns.create([object("CronJob", "cron").with(json!({"apiVersion": "batch/v1", "spec": spec}))]);
    end(&ns, &running(&ns, 1)[0], 0, 0);
    let is_done = |cron: &Value| {
        cron["status"]["lastSuccessfulTime"].is_string() && cron["status"]["active"].is_null()
    };
    let cron = ns.sandbox.api.wait(
        &ns.collection("batch", "cronjobs"),
        "cron",
        "its success",
        is_done,
    );
    let minute = cron["status"]["lastScheduleTime"].time().as_second() / 60;
    assert!(
        ns.sandbox
            .api
            .find(&format!("{}/cron-{minute}", ns.collection("batch", "jobs")))
            .is_some()
    );
    ns.kubectl(&["delete", "cronjob/cron"]);
}
