//! The pods that a running Job lacks, or has too many of.

use super::FINALIZER;
use super::ledger::{failure, index_failures, index_of, waits_for_the_end};
use super::policy::Tally;
use crate::engine::*;
use crate::workloads::{pod_set, ranking};

const INDEX: &str = "batch.kubernetes.io/job-completion-index";
const FIRST_PAUSE: i64 = 10;
const LONGEST_PAUSE: i64 = 600;

fn wanted(spec: &Value, tally: &Tally) -> usize {
    let parallelism = spec["parallelism"].int_or(1);
    match spec["completions"].as_i64() {
        _ if spec["suspend"] == true => 0,
        // In a work queue, the first success means that no work is left for a new pod.
        None if tally.succeeded > 0 => tally.active,
        None => parallelism as usize,
        Some(completions) => (completions - tally.succeeded).clamp(0, parallelism) as usize,
    }
}

pub fn surplus(cx: &Context, spec: &Value, tally: &Tally, active: &[Rc<Object>]) -> Vec<Rc<Object>> {
    let mut seen = std::collections::HashSet::new();
    let is_needed = |index: &i64| !tally.completed_indexes.contains(index) && !tally.failed_indexes.contains(index);
    let (useful, mut doomed): (Vec<_>, Vec<_>) = active.iter().cloned().partition(|pod| {
        spec["completionMode"] != "Indexed"
            || index_of(spec, pod).filter(is_needed).is_some_and(|index| seen.insert(index))
    });
    doomed.extend(ranking::surplus(cx, &useful, useful.len().saturating_sub(wanted(spec, tally)).min(pod_set::BURST)));
    doomed
}

/// Wakes the Job when a pause after a failure ends.
pub fn missing(cx: &Context, job: &Object, spec: &Value, tally: &Tally, pods: &[Rc<Object>]) -> Vec<Value> {
    let holds_a_place =
        |pod: &&Rc<Object>| pod.is_active() || (waits_for_the_end(spec) && !pod.pod().phase.has_ended());
    let count = wanted(spec, tally).saturating_sub(pods.iter().filter(holds_a_place).count()).min(pod_set::BURST);
    if count == 0 {
        return Vec::new();
    }
    let is_rested = |failures: i64, last: i64| {
        let until = last + (FIRST_PAUSE << (failures - 1).clamp(0, 10)).min(LONGEST_PAUSE);
        (now() < until).then(|| cx.wake_at(&job.key, until)).is_none()
    };
    // A pod that was deleted for a suspension has no finalizer, and isn't a failure.
    let has_failed =
        |pod: &&Rc<Object>| failure(spec, pod).is_some() && (pod.deleted.is_none() || pod.has_finalizer(FINALIZER));
    let per_index = !spec["backoffLimitPerIndex"].is_null();
    if !per_index {
        let success = pods.iter().filter(|pod| pod.pod().phase == Phase::Succeeded).map(|pod| ended_at(pod)).max();
        let since: Vec<_> =
            pods.iter().filter(has_failed).map(|pod| ended_at(pod)).filter(|at| Some(*at) > success).collect();
        if since.iter().max().is_some_and(|last| !is_rested(since.len() as i64, *last)) {
            return Vec::new();
        }
    }
    let mut template = pod_set::from_template(job, &spec["template"]);
    template["metadata"]["finalizers"].push(json!(FINALIZER));
    if spec["completionMode"] != "Indexed" {
        return vec![template; count];
    }
    let by_index = pod_set::group_by(pods, |pod| index_of(spec, pod));
    let open = (0..spec["completions"].int())
        .filter(|it| !tally.completed_indexes.contains(it) && !tally.failed_indexes.contains(it));
    let pod_for = |index: i64| {
        let earlier = by_index.get(&Some(index)).map_or(&[][..], Vec::as_slice);
        let failures = earlier.iter().map(|pod| index_failures(spec, pod)).max().unwrap_or_default();
        let last = earlier.iter().filter(has_failed).map(|pod| ended_at(pod)).max().filter(|_| per_index);
        let is_due =
            !earlier.iter().any(|pod| holds_a_place(&pod)) && last.is_none_or(|last| is_rested(failures, last));
        is_due.then(|| indexed(template.clone(), job.name(), index, per_index.then_some(failures)))
    };
    open.filter_map(pod_for).take(count).collect()
}

fn ended_at(pod: &Object) -> i64 {
    let ending = pod.pod().ending();
    let containers = ending["containerStatuses"].items().iter().chain(ending["initContainerStatuses"].items());
    containers
        .filter_map(|it| it["state"]["terminated"]["finishedAt"].time())
        .max()
        .unwrap_or(pod.pod().ready_since.max(pod.created))
}

fn indexed(mut pod: Value, job: &str, index: i64, failures: Option<i64>) -> Value {
    let (metadata, ending) = (&mut pod["metadata"], format!("-{index}-"));
    (metadata["labels"][INDEX], metadata["annotations"][INDEX]) = (json!(index.to_string()), json!(index.to_string()));
    if let Some(failures) = failures {
        metadata["annotations"]["batch.kubernetes.io/job-index-failure-count"] = json!(failures.to_string());
    }
    metadata["generateName"] = json!(format!("{job:.0$}{ending}", 58 - ending.len()));
    pod["spec"]["hostname"] = json!(format!("{job}-{index}"));
    let variable = json!({"name": "JOB_COMPLETION_INDEX", "valueFrom": {"fieldRef": {"fieldPath": format!("metadata.labels['{INDEX}']")}}});
    for list in ["initContainers", "containers"] {
        let containers = pod["spec"][list].as_array_mut().into_iter().flatten();
        for container in containers.filter(|it| it["env"].items().iter().all(|own| own["name"] != variable["name"])) {
            container["env"].push(variable.clone());
        }
    }
    pod
}
