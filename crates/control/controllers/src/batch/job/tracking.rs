//! Counts each of a Job's pods exactly once, whenever the controller is killed and whoever deletes
//! the pod.
//!
//! A pod holds a finalizer until it is counted, which takes three writes:
//!
//! 1. Its UID is added to `status.uncountedTerminatedPods`.
//! 2. Its finalizer is removed.
//! 3. Its UID leaves the list, and `status.succeeded` or `status.failed` grows by one.
//!
//! An indexed Job's success needs no list: it is recorded in `status.completedIndexes`.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use plimsoll_model::PodPhase;

use super::indexes::Indexes;
use super::pod_outcome::{IndexFailures, JobResult, PodOutcome, completion_index};
use crate::cache::Object;
use crate::views::job::{JobSpec, JobStatus, UncountedTerminatedPods};

pub const TRACKING_FINALIZER: &str = "batch.kubernetes.io/job-tracking";
/// One reconcile counts at most this many new pods, which keeps the status small.
const MAX_UNCOUNTED_PODS: usize = 500;

/// How far a Job has come. It includes the terminated pods that the status has no room for yet.
#[derive(Default)]
pub struct JobProgress {
    pub succeeded: i64,
    pub failed: i64,
    pub active: usize,
    /// The restarts of the containers of pods that are pending or running.
    pub restarts: i64,
    pub completed_indexes: Indexes,
    pub failed_indexes: Indexes,
    /// Why a pod fails the whole Job, if a `FailJob` rule matches one.
    pub fail_job_message: Option<String>,
}

/// What [`track`] has found.
#[derive(Default)]
pub struct Tracking {
    pub progress: JobProgress,
    /// The pods whose finalizers may be removed once the status is written.
    pub counted: Vec<Rc<Object>>,
    /// Those of them that the status didn't show before.
    pub newly_counted: Vec<Rc<Object>>,
    /// With `backoffLimitPerIndex`, the last failure of each index that waits for a new pod.
    pub last_failures: HashMap<i64, LastFailure>,
}

/// The pod that failed last at an index. It keeps its finalizer until it has been replaced, because
/// it is the only record of how often its index has failed.
pub struct LastFailure {
    pub pod: Rc<Object>,
    pub failures: IndexFailures,
}

/// A pod that has an outcome, and still has the finalizer.
struct FinishedPod<'a> {
    pod: &'a Rc<Object>,
    outcome: PodOutcome,
    index: Option<i64>,
}

/// The pods with one result: `status.succeeded` or `status.failed`, and the list beside it.
struct Counter {
    counted: i64,
    uncounted: BTreeSet<String>,
}

impl Counter {
    /// Reads both from the status, and counts the UIDs that are no longer `tracked`.
    fn new(counted: i64, uncounted: Vec<String>, tracked: &HashSet<&str>) -> Self {
        let (uncounted, done): (BTreeSet<_>, BTreeSet<_>) = uncounted
            .into_iter()
            .partition(|uid| tracked.contains(uid.as_str()));
        let counted = counted.saturating_add(done.len() as i64);
        Self {
            counted: counted.min(i32::MAX.into()),
            uncounted,
        }
    }

    fn total(&self) -> i64 {
        self.counted.saturating_add(self.uncounted.len() as i64)
    }
}

/// Brings the counts in `status` up to date. `pods` may lack those that were counted before.
/// `result` is how the Job will end, if that is known.
pub fn track(
    spec: &JobSpec,
    status: &mut JobStatus,
    pods: &[Rc<Object>],
    result: Option<JobResult>,
) -> Tracking {
    let tracked = pods
        .iter()
        .filter(|pod| pod.has_finalizer(TRACKING_FINALIZER));
    let tracked_uids = tracked.clone().map(|pod| pod.uid.as_str()).collect();
    let finished: Vec<_> = tracked
        .filter_map(|pod| FinishedPod::new(spec, pod, result))
        .collect();
    let uncounted = status.uncounted_terminated_pods.take().unwrap_or_default();
    let mut succeeded = Counter::new(status.succeeded, uncounted.succeeded, &tracked_uids);
    let mut failed = Counter::new(status.failed, uncounted.failed, &tracked_uids);

    let failed_indexes = status.failed_indexes.as_deref().unwrap_or_default();
    let mut progress = JobProgress {
        succeeded: succeeded.total(),
        failed: failed.total(),
        active: pods.iter().filter(|pod| pod.is_active()).count(),
        restarts: count_restarts(pods),
        completed_indexes: Indexes::parse(&status.completed_indexes, spec.index_limit()),
        failed_indexes: Indexes::parse(failed_indexes, spec.index_limit()),
        fail_job_message: finished.iter().find_map(FinishedPod::fail_job_message),
    };
    if spec.is_indexed() {
        progress.add_finished_indexes(spec, &finished);
    }
    let mut tracking = Tracking::default();
    let replaces_pods = result.is_none() && progress.fail_job_message.is_none();
    if spec.backoff_limit_per_index.is_some() && replaces_pods {
        tracking.last_failures = last_failures(spec, &progress, pods, &finished);
    }
    tracking.progress = progress;
    for pod in &finished {
        tracking.count(spec, pod, &mut succeeded, &mut failed);
    }

    status.succeeded = succeeded.counted;
    status.failed = failed.counted;
    status.uncounted_terminated_pods = Some(UncountedTerminatedPods {
        succeeded: succeeded.uncounted.into_iter().collect(),
        failed: failed.uncounted.into_iter().collect(),
    });
    if spec.is_indexed() {
        let progress = &tracking.progress;
        status.succeeded = progress.completed_indexes.count();
        status.completed_indexes = progress.completed_indexes.to_string();
        status.failed_indexes = spec
            .backoff_limit_per_index
            .map(|_| progress.failed_indexes.to_string());
    }
    tracking
}

impl<'a> FinishedPod<'a> {
    fn new(spec: &JobSpec, pod: &'a Rc<Object>, result: Option<JobResult>) -> Option<Self> {
        Some(Self {
            pod,
            outcome: PodOutcome::of(spec, pod, result)?,
            index: completion_index(spec, pod),
        })
    }

    fn fail_job_message(&self) -> Option<String> {
        match &self.outcome {
            PodOutcome::FailsJob(message) => Some(message.clone()),
            _ => None,
        }
    }

    fn index_failures(&self) -> IndexFailures {
        IndexFailures::including(self.pod, &self.outcome)
    }

    /// Whether its index gets no further pod, under this `backoffLimitPerIndex`.
    fn fails_index(&self, limit: i64) -> bool {
        match self.outcome {
            PodOutcome::FailsIndex => true,
            PodOutcome::Failed | PodOutcome::FailsJob(_) => self.index_failures().counted > limit,
            PodOutcome::Succeeded | PodOutcome::Ignored | PodOutcome::Aborted => false,
        }
    }
}

impl Tracking {
    /// Adds a pod to the progress, and to the status too if its finalizer can be removed now.
    fn count(
        &mut self,
        spec: &JobSpec,
        finished: &FinishedPod,
        succeeded: &mut Counter,
        failed: &mut Counter,
    ) {
        let FinishedPod {
            pod,
            ref outcome,
            index,
        } = *finished;
        let uid = pod.uid.as_str();
        if succeeded.uncounted.contains(uid) || failed.uncounted.contains(uid) {
            self.counted.push(pod.clone());
            return;
        }
        let last_failure = index.and_then(|index| self.last_failures.get(&index));
        let awaits_replacement = last_failure.is_some_and(|last| last.pod.uid == pod.uid);
        let is_counted_now = !awaits_replacement && self.counted.len() < MAX_UNCOUNTED_PODS;
        if is_counted_now {
            self.counted.push(pod.clone());
        }
        // A pod whose index is beyond `completions`, which can shrink, counts for nothing.
        if spec.is_indexed() && index.is_none() {
            return;
        }
        if is_counted_now {
            self.newly_counted.push(pod.clone());
        }
        let (counter, total) = match outcome {
            PodOutcome::Succeeded if spec.is_indexed() => return,
            PodOutcome::Succeeded => (succeeded, &mut self.progress.succeeded),
            PodOutcome::Ignored => return,
            _ => (failed, &mut self.progress.failed),
        };
        *total = total.saturating_add(1);
        if is_counted_now {
            counter.uncounted.insert(uid.to_owned());
        }
    }
}

impl JobProgress {
    /// The API server refuses an index that is both completed and failed, so successes go first.
    fn add_finished_indexes(&mut self, spec: &JobSpec, finished: &[FinishedPod]) {
        for pod in finished {
            if let Some(index) = pod.index
                && pod.outcome == PodOutcome::Succeeded
                && !self.failed_indexes.contains(index)
            {
                self.completed_indexes.insert(index);
            }
        }
        for pod in finished {
            if let Some(index) = pod.index
                && let Some(limit) = spec.backoff_limit_per_index
                && pod.fails_index(limit)
                && !self.completed_indexes.contains(index)
            {
                self.failed_indexes.insert(index);
            }
        }
        self.succeeded = self.completed_indexes.count();
    }
}

/// Whether the pod has terminated and lost its finalizer.
pub fn is_counted(pod: &Object) -> bool {
    pod.pod().phase.is_terminal() && !pod.has_finalizer(TRACKING_FINALIZER)
}

fn count_restarts(pods: &[Rc<Object>]) -> i64 {
    pods.iter()
        .map(|pod| pod.pod())
        .filter(|pod| matches!(pod.phase, PodPhase::Pending | PodPhase::Running))
        .map(|pod| pod.restart_count)
        .fold(0, i64::saturating_add)
}

fn last_failures(
    spec: &JobSpec,
    progress: &JobProgress,
    pods: &[Rc<Object>],
    finished: &[FinishedPod],
) -> HashMap<i64, LastFailure> {
    let active_indexes: HashSet<_> = pods
        .iter()
        .filter(|pod| pod.is_active())
        .filter_map(|pod| completion_index(spec, pod))
        .collect();
    let awaits_pod = |index: &i64| {
        !active_indexes.contains(index)
            && !progress.completed_indexes.contains(*index)
            && !progress.failed_indexes.contains(*index)
    };
    let mut failures = Vec::new();
    for failed in finished {
        if let Some(index) = failed.index.filter(awaits_pod)
            && failed.outcome != PodOutcome::Succeeded
        {
            let failure = LastFailure {
                pod: failed.pod.clone(),
                failures: failed.index_failures(),
            };
            failures.push((index, failure));
        }
    }
    // Of an index's pods, the last one in this order stays in the map.
    failures.sort_by_key(|(_, last)| (last.failures.total(), last.pod.creation_timestamp));
    failures.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::batch::job::fixtures::pod;
    use crate::testing::view;

    #[test]
    fn a_failure_beyond_the_completions_counts_for_nothing() {
        let spec = view(&json!({"completionMode": "Indexed", "completions": 2}));
        let mut status = JobStatus::default();
        let pods = [pod("a", 1, "Failed"), pod("b", 2, "Failed")];
        let tracking = track(&spec, &mut status, &pods, None);
        assert_eq!(tracking.progress.failed, 1);
        assert_eq!(tracking.counted.len(), 2);
        assert_eq!(status.uncounted_terminated_pods.unwrap().failed, ["a"]);
    }

    #[test]
    fn the_progress_has_all_pods_though_the_status_takes_them_in_parts() {
        let pods: Vec<_> = (0..20_000)
            .map(|number| pod(&number.to_string(), 0, "Succeeded"))
            .collect();
        let mut status = JobStatus::default();
        for gone in [0, 0, MAX_UNCOUNTED_PODS] {
            let tracking = track(&JobSpec::default(), &mut status, &pods[gone..], None);
            assert_eq!(tracking.progress.succeeded, 20_000);
            assert_eq!(tracking.counted.len(), MAX_UNCOUNTED_PODS);
        }
        assert_eq!(status.succeeded, MAX_UNCOUNTED_PODS as i64);
    }

    #[test]
    fn an_index_keeps_its_failed_pod_until_it_has_a_new_one() {
        let spec =
            json!({"completionMode": "Indexed", "completions": 1, "backoffLimitPerIndex": 3});
        let counted = |pods: &[Rc<Object>]| {
            let tracking = track(&view(&spec), &mut JobStatus::default(), pods, None);
            tracking.counted.len()
        };
        assert_eq!(counted(&[pod("a", 0, "Failed")]), 0);
        assert_eq!(counted(&[pod("a", 0, "Failed"), pod("b", 0, "Pending")]), 1);
    }
}
