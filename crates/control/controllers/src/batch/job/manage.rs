//! Chooses the pods that a running Job creates and deletes, as upstream's `manageJob` does.

use std::collections::HashSet;
use std::rc::Rc;

use super::backoff::{BackoffRecord, finished_at};
use super::new_pod::NewPod;
use super::pod_outcome::completion_index;
use super::tracking::{JobProgress, Tracking};
use crate::cache::Object;
use crate::pods::control::BURST_REPLICAS;
use crate::pods::ranking;
use crate::views::Time;
use crate::views::job::JobSpec;

fn wanted_active(spec: &JobSpec, progress: &JobProgress) -> usize {
    let parallelism = spec.parallelism.unwrap_or(1);
    let count = match spec.completions {
        _ if spec.suspend => 0,
        // In a work queue, the first success means that no work is left for a new pod.
        None if progress.succeeded > 0 => return progress.active,
        None => parallelism,
        Some(completions) => {
            let remaining = completions.saturating_sub(progress.succeeded);
            remaining.min(parallelism)
        }
    };
    count.try_into().unwrap_or_default()
}

/// The active pods to delete: first those without an index of their own, and then, of more pods
/// than are wanted, those that have done the least work.
pub fn pods_to_delete(
    spec: &JobSpec,
    progress: &JobProgress,
    mut active: Vec<Rc<Object>>,
) -> Vec<Rc<Object>> {
    ranking::sort_by_work_done(&mut active);
    // Of the pods with one index, the one that has done the most work keeps it.
    let mut taken = HashSet::new();
    let is_useful = |pod: &Rc<Object>| {
        !spec.is_indexed() || completion_index(spec, pod).is_some_and(|index| taken.insert(index))
    };
    let (useful, mut surplus): (Vec<_>, Vec<_>) = active.into_iter().rev().partition(is_useful);
    let wanted = wanted_active(spec, progress);
    surplus.extend(useful.into_iter().skip(wanted).rev());
    surplus
}

#[derive(Debug, Default, PartialEq)]
pub struct MissingPods {
    pub create_now: Vec<NewPod>,
    /// When the next of the others may be created.
    pub backoff_until: Option<Time>,
}

pub fn missing_pods(
    spec: &JobSpec,
    tracking: &Tracking,
    backoff: BackoffRecord,
    pods: &[Rc<Object>],
    now: Time,
) -> MissingPods {
    let progress = &tracking.progress;
    let waits_for_terminating = spec.replaces_only_failed_pods();
    let present = pods
        .iter()
        .filter(|pod| pod.is_active() || (waits_for_terminating && !pod.pod().phase.is_terminal()));
    let count = wanted_active(spec, progress)
        .saturating_sub(present.clone().count())
        .min(BURST_REPLICAS);
    let mut missing = MissingPods::default();
    if count == 0 {
        return missing;
    }
    if spec.backoff_limit_per_index.is_none()
        && let Some(until) = backoff.pending_until(now)
    {
        missing.backoff_until = Some(until);
        return missing;
    }
    if !spec.is_indexed() {
        missing.create_now = vec![NewPod::default(); count];
        return missing;
    }
    let completed = progress.completed_indexes.clone();
    let mut taken = completed.union(&progress.failed_indexes);
    for index in present.filter_map(|pod| completion_index(spec, pod)) {
        taken.insert(index);
    }
    for index in taken.gaps(spec.index_limit()).take(count) {
        missing.add_index(spec, tracking, index, now);
    }
    missing
}

impl MissingPods {
    /// Adds a pod for this index, unless the index's own back-off delays it.
    fn add_index(&mut self, spec: &JobSpec, tracking: &Tracking, index: i64, now: Time) {
        let last_failure = tracking.last_failures.get(&index);
        let backoff = last_failure.map(|last| BackoffRecord {
            failures: last.failures.total(),
            last_failure: finished_at(&last.pod),
        });
        if let Some(until) = backoff.and_then(|backoff| backoff.pending_until(now)) {
            self.backoff_until = Some(self.backoff_until.unwrap_or(until).min(until));
            return;
        }
        let failures = last_failure.map(|last| last.failures).unwrap_or_default();
        self.create_now.push(NewPod {
            index: Some(index),
            index_failures: spec.backoff_limit_per_index.map(|_| failures),
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::batch::job::completion::interim_condition;
    use crate::batch::job::fixtures::{names, pod};
    use crate::batch::job::tracking::track;
    use crate::testing::extremes::{self, count, pick};
    use crate::testing::{NOW, view};

    #[test]
    fn the_pod_that_has_done_the_most_work_stays() {
        let spec = view(&json!({"completionMode": "Indexed", "completions": 9, "parallelism": 2}));
        let running = |name, index| pod(name, index, "Running");
        let cases = [
            ("", vec![pod("a", 0, "Pending"), running("b", 0)], vec!["a"]),
            (
                "",
                vec![running("a", 0), pod("b", 1, "Pending"), running("c", 2)],
                vec!["b"],
            ),
            ("0", vec![running("a", 0)], vec![]),
        ];
        for (completed, pods, expected) in cases {
            let mut status = view(&json!({"completedIndexes": completed}));
            let progress = track(&spec, &mut status, &pods, None).progress;
            assert_eq!(names(&pods_to_delete(&spec, &progress, pods)), expected);
        }
    }

    #[test]
    fn extreme_jobs_get_bounded_plans() {
        extremes::for_seeds(1000, |rng| {
            let is_indexed = rng.bool();
            let completions = count(rng);
            let parallelism = count(rng);
            let failure_rule = json!({
                "action": pick(rng, &["Ignore", "FailIndex", "FailJob"]),
                "onExitCodes": {"operator": "In", "values": [1]},
            });
            let success_rule =
                json!({"succeededIndexes": "0-2147483646", "succeededCount": count(rng)});
            let spec = view(&json!({
                "completions": (is_indexed || rng.bool()).then_some(completions),
                "parallelism": parallelism,
                "completionMode": is_indexed.then_some("Indexed"),
                "backoffLimit": count(rng),
                "backoffLimitPerIndex": (is_indexed && rng.bool()).then(|| count(rng)),
                "podFailurePolicy": rng.bool().then(|| json!({"rules": [failure_rule]})),
                "successPolicy": {"rules": [success_rule]},
            }));
            let mut status = view(&json!({
                "succeeded": count(rng),
                "failed": count(rng),
                "completedIndexes": pick(rng, &["", "0", "1-2147483645"]),
            }));
            let pods = extremes::pods(rng);

            let tracking = track(&spec, &mut status, &pods, None);
            let completed = &tracking.progress.completed_indexes;
            let failed = &tracking.progress.failed_indexes;
            assert_eq!(completed.count_in_common(failed), 0);
            assert!(tracking.counted.iter().all(|pod| !pod.is_active()));
            interim_condition(&spec, &tracking.progress, false);

            let backoff = BackoffRecord::default().after(&tracking.newly_counted, NOW);
            assert!(backoff.ends_at() <= Some(NOW.plus_seconds(600)));

            let new = missing_pods(&spec, &tracking, backoff, &pods, NOW).create_now;
            assert!(new.len() <= BURST_REPLICAS.min(parallelism as usize));
            let is_open = |index| index < completions && !completed.contains(index);
            assert!(new.iter().filter_map(|pod| pod.index).all(is_open));
        });
    }
}
