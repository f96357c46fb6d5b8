//! Counting each of a Job's pods exactly once, whenever the controller is killed and whoever
//! deletes the pod.
//!
//! A pod holds a finalizer until it is counted. Its UID is first written to the status as
//! uncounted, then the finalizer goes, and then the UID becomes part of a number.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::FINALIZER;
use super::indexes::Indexes;
use super::policy::{Action, Tally, judge};
use crate::engine::*;

/// One look lets go of no more pods than this, which keeps the status small.
const MOST_RELEASED: usize = 500;

/// How a pod's end counts. `None` while it hasn't ended, and for one that succeeded.
pub fn failure(spec: &Value, pod: &Object) -> Option<Action> {
    match pod.pod().phase {
        Phase::Failed if spec["podFailurePolicy"].is_null() => Some(Action::Count),
        Phase::Failed => Some(judge(spec, &pod.key.to_string(), &pod.pod().ending())),
        Phase::Succeeded => None,
        _ => (pod.deleted.is_some() && !waits_for_the_end(spec)).then_some(Action::Count),
    }
}

/// Whether a pod that is being deleted still holds its place.
pub fn waits_for_the_end(spec: &Value) -> bool {
    spec["podReplacementPolicy"] == "Failed" || !spec["podFailurePolicy"].is_null()
}

pub fn is_indexed(spec: &Value) -> bool {
    spec["completionMode"] == "Indexed"
}

pub fn index_of(spec: &Value, pod: &Object) -> Option<i64> {
    pod.pod()
        .notes
        .index
        .map(i64::from)
        .filter(|index| (0..spec["completions"].int()).contains(index))
}

/// How often an index has failed. Failures that the policy ignores only lengthen the pause.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct IndexFailures {
    pub counted: i64,
    pub ignored: i64,
}

impl IndexFailures {
    /// Up to and with this pod, which has failed.
    pub fn after(spec: &Value, pod: &Object) -> Self {
        let (notes, is_ignored) = (&pod.pod().notes, failure(spec, pod) == Some(Action::Ignore));
        let plus = |earlier: Option<i32>, own: bool| {
            i64::from(earlier.unwrap_or(0).max(0)).saturating_add(own.into())
        };
        Self {
            counted: plus(notes.index_failures, !is_ignored),
            ignored: plus(notes.index_ignored_failures, is_ignored),
        }
    }

    pub fn total(self) -> i64 {
        self.counted.saturating_add(self.ignored)
    }
}

#[derive(Default)]
pub struct Account {
    pub tally: Tally,
    /// The pods whose finalizers may go once the status is written.
    pub released: Vec<Rc<Object>>,
    /// Those of them that the status didn't show before.
    pub newly_counted: Vec<Rc<Object>>,
    /// With a limit for each index: the pod that failed last, for each index that waits for a new
    /// one. It keeps its finalizer until then, because it is the only record of its index's
    /// failures.
    pub predecessors: HashMap<i64, Rc<Object>>,
}

/// Brings the status's counts up to date. `pods` need not have those that were counted before.
pub fn account(spec: &Value, status: &mut Value, pods: &[Rc<Object>]) -> Account {
    let tracked: Vec<_> = pods
        .iter()
        .filter(|pod| pod.has_finalizer(FINALIZER))
        .collect();
    let tracked_uids = tracked.iter().map(|pod| pod.uid.as_str()).collect();
    let [mut succeeded, mut failed] =
        ["succeeded", "failed"].map(|list| settle(status, list, &tracked_uids));
    let ended: Vec<_> = tracked
        .iter()
        .map(|pod| (*pod, failure(spec, pod)))
        .filter(has_ended)
        .collect();
    let mut account = Account {
        tally: begin_tally(spec, status, pods, &ended),
        ..Account::default()
    };
    let is_decided = account.tally.fatal.is_some()
        || status.is("FailureTarget")
        || status.is("SuccessCriteriaMet");
    if !spec["backoffLimitPerIndex"].is_null() && !is_decided {
        account.predecessors = predecessors(spec, &account.tally, pods, &ended);
    }
    for (pod, action) in ended {
        let (uid, index) = (pod.uid.as_str(), index_of(spec, pod));
        let is_known = succeeded.contains(uid) || failed.contains(uid);
        // A pod whose index is beyond `completions`, which can shrink, counts for nothing.
        let counts = !is_known && (index.is_some() || !is_indexed(spec));
        let entry = match action {
            None if counts && !is_indexed(spec) => {
                Some((&mut succeeded, &mut account.tally.succeeded))
            }
            Some(action) if counts && action != Action::Ignore => {
                Some((&mut failed, &mut account.tally.failed))
            }
            _ => None,
        };
        let is_held = index
            .and_then(|index| account.predecessors.get(&index))
            .is_some_and(|held| held.uid == pod.uid);
        let is_released = is_known || (!is_held && account.released.len() < MOST_RELEASED);
        if let Some((uncounted, total)) = entry {
            *total = total.saturating_add(1);
            uncounted.extend(is_released.then(|| uid.to_owned()));
        }
        if is_released {
            account.released.push(pod.clone());
            account.newly_counted.extend(counts.then(|| pod.clone()));
        }
    }
    if is_indexed(spec) {
        let Tally {
            completed_indexes,
            failed_indexes,
            ..
        } = &account.tally;
        status["succeeded"] = json!(completed_indexes.count());
        status["completedIndexes"] = json!(completed_indexes.to_string());
        status["failedIndexes"] = json!(
            spec["backoffLimitPerIndex"]
                .as_i64()
                .map(|_| failed_indexes.to_string())
        );
    }
    status["uncountedTerminatedPods"] = json!({"succeeded": succeeded, "failed": failed});
    account
}

/// A pod that holds the finalizer, and how its failure counts.
type Ended<'a> = (&'a Rc<Object>, Option<Action>);

fn has_ended((pod, action): &Ended) -> bool {
    action.is_some() || pod.pod().phase == Phase::Succeeded
}

/// Moves the UIDs whose finalizers are gone from one of the status's lists to its number, and
/// returns the others.
fn settle(status: &mut Value, list: &str, tracked: &HashSet<&str>) -> BTreeSet<String> {
    let uids = status["uncountedTerminatedPods"][list]
        .items()
        .iter()
        .map(|uid| uid.text().to_owned());
    let (waiting, done): (BTreeSet<_>, BTreeSet<_>) =
        uids.partition(|uid| tracked.contains(uid.as_str()));
    status[list] = json!(
        status[list]
            .int()
            .saturating_add(done.len() as i64)
            .min(i32::MAX.into())
    );
    status["uncountedTerminatedPods"][list] = json!(waiting);
    waiting
}

/// All of the tally but the successes and failures that are new to the status.
fn begin_tally(spec: &Value, status: &Value, pods: &[Rc<Object>], ended: &[Ended]) -> Tally {
    let known = |list: &str| {
        status[list]
            .int()
            .saturating_add(status["uncountedTerminatedPods"][list].items().len() as i64)
    };
    let indexes = |list: &str| Indexes::parse(status[list].text(), spec["completions"].int());
    let unfinished = pods
        .iter()
        .map(|pod| pod.pod())
        .filter(|pod| matches!(pod.phase, Phase::Pending | Phase::Running));
    let mut tally = Tally {
        succeeded: known("succeeded"),
        failed: known("failed"),
        active: pods.iter().filter(|pod| pod.is_active()).count(),
        restarts: unfinished
            .map(|pod| pod.restarts)
            .fold(0, i64::saturating_add),
        completed_indexes: indexes("completedIndexes"),
        failed_indexes: indexes("failedIndexes"),
        ..Tally::default()
    };
    tally.fatal = ended.iter().find_map(|(_, action)| match action {
        Some(Action::FailJob(why)) => Some(why.clone()),
        _ => None,
    });
    if !is_indexed(spec) {
        return tally;
    }
    // The API server refuses an index that is in both lists. A success goes first.
    let with_index = || {
        ended
            .iter()
            .filter_map(|(pod, action)| Some((index_of(spec, pod)?, pod, action)))
    };
    for (index, _, action) in with_index() {
        if action.is_none() && !tally.failed_indexes.contains(index) {
            tally.completed_indexes.insert(index);
        }
    }
    for (index, pod, action) in with_index() {
        let is_lost = match (action, spec["backoffLimitPerIndex"].as_i64()) {
            (None | Some(Action::Ignore), _) | (_, None) => false,
            (Some(action), Some(limit)) => {
                *action == Action::FailIndex || IndexFailures::after(spec, pod).counted > limit
            }
        };
        if is_lost && !tally.completed_indexes.contains(index) {
            tally.failed_indexes.insert(index);
        }
    }
    tally.succeeded = tally.completed_indexes.count();
    tally
}

fn predecessors(
    spec: &Value,
    tally: &Tally,
    pods: &[Rc<Object>],
    ended: &[Ended],
) -> HashMap<i64, Rc<Object>> {
    let running: HashSet<_> = pods
        .iter()
        .filter(|pod| pod.is_active())
        .filter_map(|pod| index_of(spec, pod))
        .collect();
    let is_waiting = |index: &i64| {
        !running.contains(index)
            && !tally.completed_indexes.contains(*index)
            && !tally.failed_indexes.contains(*index)
    };
    let mut failed: Vec<_> = ended
        .iter()
        .filter(|(_, action)| action.is_some())
        .map(|(pod, _)| *pod)
        .collect();
    // Of an index's pods, the last one in this order stays in the map.
    failed.sort_by_cached_key(|pod| (IndexFailures::after(spec, pod).total(), pod.created));
    failed
        .into_iter()
        .filter_map(|pod| Some((index_of(spec, pod).filter(is_waiting)?, pod.clone())))
        .collect()
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn pod(name: &str, index: i64, phase: &str) -> Rc<Object> {
        let annotations = json!({"batch.kubernetes.io/job-completion-index": index.to_string()});
        let metadata = json!({"name": name, "uid": name, "annotations": annotations, "finalizers": [FINALIZER]});
        Object::fixture(
            PODS,
            &json!({"metadata": metadata, "spec": {"nodeName": "n1"}, "status": {"phase": phase}}),
        )
    }

    #[test]
    fn a_failure_beyond_the_completions_counts_for_nothing() {
        let (spec, mut status) = (
            json!({"completionMode": "Indexed", "completions": 2}),
            json!({}),
        );
        let account = account(
            &spec,
            &mut status,
            &[pod("a", 1, "Failed"), pod("b", 2, "Failed")],
        );
        assert_eq!((account.tally.failed, account.released.len()), (1, 2));
        assert_eq!(status["uncountedTerminatedPods"]["failed"], json!(["a"]));
    }

    #[test]
    fn the_tally_has_all_pods_though_the_status_takes_them_in_parts() {
        let pods: Vec<_> = (0..20_000)
            .map(|number| pod(&number.to_string(), 0, "Succeeded"))
            .collect();
        let mut status = json!({});
        for gone in [0, 0, MOST_RELEASED] {
            let account = account(&json!({}), &mut status, &pods[gone..]);
            assert_eq!(
                (account.tally.succeeded, account.released.len()),
                (20_000, MOST_RELEASED)
            );
        }
        assert_eq!(status["succeeded"], MOST_RELEASED);
    }

    #[test]
    fn an_index_keeps_its_failed_pod_until_it_has_a_new_one() {
        let spec =
            json!({"completionMode": "Indexed", "completions": 1, "backoffLimitPerIndex": 3});
        let released = |pods: &[Rc<Object>]| account(&spec, &mut json!({}), pods).released.len();
        assert_eq!(released(&[pod("a", 0, "Failed")]), 0);
        assert_eq!(
            released(&[pod("a", 0, "Failed"), pod("b", 0, "Pending")]),
            1
        );
    }
}
