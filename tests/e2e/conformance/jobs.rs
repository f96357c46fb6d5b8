//! Jobs with real pods: indexes, and the policies for failure and success.

use super::support::*;
use crate::harness::*;
use crate::pods::support::HostDir;

const INDEX: &str = "batch.kubernetes.io/job-completion-index";

/// Creates the Job `job`, whose pods are like this one, and returns its path.
fn create(ns: &Namespace, pod: Value, spec: Value) -> String {
    let jobs = ns.collection("batch", "jobs");
    let spec = spec.with(json!({"template": template(pod)}));
    ns.sandbox.api.post(&jobs, &owned(ns, "job", spec));
    format!("{jobs}/job")
}

/// The spec of an Indexed Job that runs all of its indexes at once.
fn indexed(count: u32) -> Value {
    json!({"completionMode": "Indexed", "completions": count, "parallelism": count})
}

#[track_caller]
fn wait(ns: &Namespace, what: &str, check: impl Fn(&Value) -> bool) -> Value {
    let jobs = ns.collection("batch", "jobs");
    ns.sandbox.api.wait(&jobs, "job", what, check)
}

/// Waits for the Job's end, which must be this one. Returns its status.
#[track_caller]
fn ends(ns: &Namespace, end: &str, reason: &str) -> Value {
    let job = wait(ns, "its end", |job| job.is("Complete") || job.is("Failed"));
    let herald = match end {
        "Complete" => "SuccessCriteriaMet",
        _ => "FailureTarget",
    };
    let status = &job["status"];
    for kind in [herald, end] {
        assert!(job.is(kind), "{status}");
        assert_eq!(job.condition(kind)["reason"], reason, "{status}");
    }
    for count in ["active", "ready", "terminating"] {
        assert_eq!(status[count].as_u64().unwrap_or(0), 0, "{status}");
    }
    status.clone()
}

/// The index of each of the Job's pods, in order.
fn indexes_of_pods(ns: &Namespace) -> Vec<String> {
    let pods = ns.sandbox.api.list(&ns.path("pods"));
    let index = |pod: &Value| pod["metadata"]["annotations"][INDEX].text().to_owned();
    let mut indexes: Vec<_> = pods.iter().map(index).collect();
    indexes.sort();
    indexes
}

/// A pod that succeeds if it has this index, and otherwise runs until it is killed.
fn ending_only_at(index: u32) -> Value {
    let script = format!("[ $JOB_COMPLETION_INDEX = {index} ] && exit; exec sleep 99999");
    one_shot("job", &script)
}

/// Upstream: Ensure Pods of an Indexed Job get a unique index.
#[test]
fn each_pod_of_an_indexed_job_knows_its_index() {
    let ns = Namespace::shared();
    let script = "echo -n $JOB_COMPLETION_INDEX `hostname` >/dev/termination-log";
    let spec = indexed(3).with(json!({"parallelism": 2}));
    create(&ns, one_shot("job", script), spec);
    let status = ends(&ns, "Complete", "CompletionsReached");
    assert_eq!(status["completedIndexes"], "0-2");
    assert_eq!(indexes_of_pods(&ns), ["0", "1", "2"]);
    for pod in ns.sandbox.api.list(&ns.path("pods")) {
        let index = pod["metadata"]["annotations"][INDEX].text();
        let said = &pod.container("main")["state"]["terminated"]["message"];
        assert_eq!(said.text(), format!("{index} job-{index}"));
    }
}

/// Upstream: Ensure pod failure policy allows to ignore failure matching on the DisruptionTarget
/// condition
#[test]
fn an_eviction_is_no_failure_if_the_policy_ignores_disruptions() {
    let ns = Namespace::shared();
    let host = HostDir::new(&ns);
    // An index's first pod leaves a mark, and fails when it is stopped. The next one succeeds.
    let script = "mark=/host/$JOB_COMPLETION_INDEX; [ -e $mark ] && exit
        trap 'exit 1' TERM; echo >$mark; sleep 99999 & wait";
    let rule = json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]});
    let spec = json!({"backoffLimit": 0, "podFailurePolicy": {"rules": [rule]}});
    let history = ns.pods();
    let pod = host.mount(one_shot("job", script));
    create(&ns, pod, indexed(1).with(spec));

    let first = ready_pods(&ns, 1).remove(0);
    host.lines("0", 1);
    evict(&ns, first.name()).unwrap();
    history.wait("the evicted pod's failure", |pod| {
        pod.uid() == first.uid() && pod.phase() == "Failed" && pod.is("DisruptionTarget")
    });
    let status = ends(&ns, "Complete", "CompletionsReached");
    assert_eq!(status["succeeded"], 1);
    assert_eq!(status["failed"], Value::Null);
}

/// Upstream: Verify Pod Failure policy allows to fail job early on exit code.
#[test]
fn an_exit_code_fails_the_job_before_its_backoff_limit() {
    let ns = Namespace::shared();
    let rule = json!({"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}});
    let spec = json!({"backoffLimit": 6, "podFailurePolicy": {"rules": [rule]}});
    create(&ns, one_shot("job", "exit 42"), spec);
    assert_eq!(ends(&ns, "Failed", "PodFailurePolicy")["failed"], 1);
    assert_eq!(ns.sandbox.api.list(&ns.path("pods")).len(), 1);
}

/// Upstream: Ensure that all indexes are executed for an indexed job with backoffLimitPerIndex
/// despite some failing
#[test]
fn failing_indexes_are_retried_once_and_stop_no_other() {
    let ns = Namespace::shared();
    let odd_ones_fail = one_shot("job", "let 'JOB_COMPLETION_INDEX % 2 == 0'");
    let spec = indexed(4).with(json!({"backoffLimitPerIndex": 1}));
    create(&ns, odd_ones_fail, spec);
    let status = ends(&ns, "Failed", "FailedIndexes");
    assert_eq!(status["completedIndexes"], "0,2");
    assert_eq!(status["failedIndexes"], "1,3");
    assert_eq!(status["succeeded"], 2);
    assert_eq!(status["failed"], 4);
    assert_eq!(indexes_of_pods(&ns), ["0", "1", "1", "2", "3", "3"]);
}

/// Upstream: Mark indexes as failed when the FailIndex action is matched in podFailurePolicy
#[test]
fn an_exit_code_fails_an_index_without_a_retry() {
    let ns = Namespace::shared();
    let rule = json!({"action": "FailIndex", "onExitCodes": {"operator": "In", "values": [42]}});
    let spec = json!({"backoffLimitPerIndex": 1, "podFailurePolicy": {"rules": [rule]}});
    let pod = one_shot("job", "[ $JOB_COMPLETION_INDEX = 1 ] || exit 42");
    create(&ns, pod, indexed(2).with(spec));
    let status = ends(&ns, "Failed", "FailedIndexes");
    assert_eq!(status["failedIndexes"], "0");
    assert_eq!(status["completedIndexes"], "1");
    assert_eq!(status["failed"], 1);
    assert_eq!(indexes_of_pods(&ns), ["0", "1"]);
}

/// Upstream: Terminate job execution when the maxFailedIndexes is exceeded
#[test]
fn too_many_failed_indexes_end_the_job() {
    let ns = Namespace::shared();
    let spec = json!({"parallelism": 1, "backoffLimitPerIndex": 0, "maxFailedIndexes": 1});
    create(&ns, one_shot("job", "exit 1"), indexed(4).with(spec));
    let status = ends(&ns, "Failed", "MaxFailedIndexesExceeded");
    assert_eq!(status["failedIndexes"], "0,1");
    assert_eq!(status["failed"], 2);
    assert_eq!(indexes_of_pods(&ns), ["0", "1"]);
}

/// Runs two indexes under a success policy with this rule, and returns those that completed.
#[track_caller]
fn completed_under(rule: Value, pod: Value) -> Value {
    let ns = Namespace::shared();
    let spec = json!({"successPolicy": {"rules": [rule]}});
    create(&ns, pod, indexed(2).with(spec));
    ends(&ns, "Complete", "SuccessPolicy")["completedIndexes"].clone()
}

/// Upstream: Ensure that job with successPolicy succeeded when all indexes succeeded
#[test]
fn a_success_policy_is_met_when_all_indexes_succeed() {
    let rule = json!({"succeededCount": 2});
    assert_eq!(completed_under(rule, one_shot("job", "true")), "0,1");
}

/// Upstream: Ensure that job with successPolicy succeededCount rule succeeded even when some
/// indexes remain pending
#[test]
fn a_count_of_successes_ends_the_job_while_an_index_runs() {
    let pod = ending_only_at(0);
    assert_eq!(completed_under(json!({"succeededCount": 1}), pod), "0");
}

/// Upstream: Ensure that job with successPolicy succeededIndexes rule succeeded even when some
/// indexes remain pending
#[test]
fn the_success_of_a_named_index_ends_the_job_while_another_runs() {
    let pod = ending_only_at(1);
    assert_eq!(completed_under(json!({"succeededIndexes": "1"}), pod), "1");
}

/// Upstream: Jobs, apply changes to status
#[test]
fn a_running_job_keeps_what_is_written_to_its_status() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let job = create(&ns, one_shot("job", IDLE), json!({}));
    wait(&ns, "a Ready pod", |job| job["status"]["ready"] == 1);
    let status = format!("{job}/status");
    api.patch(&status, &annotation("patched", "yes"));
    write_conditions(api, &job);
    let read = api.get(&status);
    assert_eq!(read["metadata"]["annotations"]["patched"], "yes");
    assert_eq!(read["status"]["active"], 1);
}

/// Upstream: Jobs, manage lifecycle
#[test]
fn a_suspended_job_is_changed_resumed_listed_and_deleted() {
    let ns = Namespace::shared();
    let api = &ns.sandbox.api;
    let job = create(&ns, one_shot("job", "true"), json!({"suspend": true}));
    wait(&ns, "its suspension", |job| job.is("Suspended"));
    api.patch(&job, &label("patched", "yes"));
    assert_eq!(api.list(&ns.path("pods")), [] as [Value; 0]);
    api.update(&job, |job| {
        job.with(annotation("updated", "yes"))
            .spec(json!({"suspend": false}))
    });
    ends(&ns, "Complete", "CompletionsReached");

    let everywhere = of_test(&ns, "/apis/batch/v1/jobs");
    let found = api.list(&everywhere);
    assert_eq!(names(&found), ["job"]);
    assert_eq!(found[0]["metadata"]["labels"]["patched"], "yes");
    assert_eq!(found[0]["metadata"]["annotations"]["updated"], "yes");
    api.delete(&of_test(&ns, &ns.collection("batch", "jobs")));
    api.emptied(&everywhere);
    api.emptied(&ns.path("pods"));
}
