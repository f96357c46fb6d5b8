//! Counting each of a Job's pods exactly once, whenever the controller is killed and whoever deletes the pod.
//!
//! A pod holds a finalizer until it is counted. Its UID is first written to the status as uncounted, then the finalizer
//! goes, and then the UID becomes part of a number.

use super::policy::{Action, Tally, judge};
use super::{FINALIZER, indexes};
use crate::engine::*;

/// No more UIDs than this wait in the status.
const MOST_UNCOUNTED: usize = 500;

/// How a pod's end counts. `None` while it hasn't ended, and for one that succeeded.
pub fn failure(spec: &Value, pod: &Object) -> Option<Action> {
    match pod.pod().phase {
        Phase::Failed => Some(judge(spec, &pod.key.to_string(), &pod.pod().ending())),
        Phase::Succeeded => None,
        _ => (pod.deleted.is_some() && !waits_for_the_end(spec)).then_some(Action::Count),
    }
}

/// Whether a pod that is being deleted still holds its place.
pub fn waits_for_the_end(spec: &Value) -> bool {
    spec["podReplacementPolicy"] == "Failed" || !spec["podFailurePolicy"].is_null()
}

pub fn index_of(spec: &Value, pod: &Object) -> Option<i64> {
    pod.pod().notes.index.map(i64::from).filter(|index| (0..spec["completions"].int()).contains(index))
}

/// How often the pod's index has failed, with the pod itself.
pub fn index_failures(spec: &Value, pod: &Object) -> i64 {
    let earlier = i64::from(pod.pod().notes.index_failures.unwrap_or_default());
    earlier + i64::from(failure(spec, pod).is_some_and(|action| action != Action::Ignore))
}

/// Brings the status's counts up to date, and returns the pods whose finalizers may go once it is written.
pub fn account(spec: &Value, status: &mut Value, pods: &[Rc<Object>], tally: &mut Tally) -> Vec<Rc<Object>> {
    let tracked: Vec<_> = pods.iter().filter(|pod| pod.has_finalizer(FINALIZER)).collect();
    let mut waiting = ["succeeded", "failed"].map(|list| {
        let mut uids = status["uncountedTerminatedPods"][list].items().to_vec();
        let before = uids.len();
        uids.retain(|uid| tracked.iter().any(|pod| uid == pod.uid.as_str()));
        status[list] = json!(status[list].int() + (before - uids.len()) as i64);
        uids
    });
    let (is_indexed, per_index) = (spec["completionMode"] == "Indexed", spec["backoffLimitPerIndex"].as_i64());
    let [mut completed, mut lost] =
        ["completedIndexes", "failedIndexes"].map(|it| indexes::parse(status[it].text(), spec["completions"].int()));
    let is_decided = status.is("FailureTarget") || status.is("SuccessCriteriaMet");
    let mut released = Vec::new();
    for pod in tracked {
        let (uid, index, action) = (json!(pod.uid.as_str()), index_of(spec, pod), failure(spec, pod));
        let list = match action {
            _ if waiting.iter().any(|uids| uids.contains(&uid)) => None,
            _ if released.len() >= MOST_UNCOUNTED => continue,
            None if pod.pod().phase != Phase::Succeeded => continue,
            None if is_indexed => {
                completed.extend(index.filter(|index| !lost.contains(index)));
                None
            }
            None => Some(0),
            Some(action) => {
                if let Some((limit, index)) = per_index.zip(index).filter(|(_, index)| !completed.contains(index)) {
                    lost.extend((action == Action::FailIndex || index_failures(spec, pod) > limit).then_some(index));
                    // Until its successor exists, this pod is the only record of its index's failures.
                    let is_later = |it: &Rc<Object>| {
                        it.uid != pod.uid
                            && index_of(spec, it) == Some(index)
                            && (it.is_active() || it.created > pod.created)
                    };
                    if !is_decided
                        && !lost.contains(&index)
                        && !pods.iter().any(is_later)
                        && !matches!(action, Action::FailJob(_))
                    {
                        continue;
                    }
                }
                if let Action::FailJob(why) = &action {
                    tally.fatal.get_or_insert_with(|| why.clone());
                }
                (action != Action::Ignore).then_some(1)
            }
        };
        list.inspect(|list| waiting[*list].push(uid));
        released.push(pod.clone());
    }
    if is_indexed {
        (status["succeeded"], status["completedIndexes"]) =
            (json!(completed.len()), json!(indexes::format(&completed)));
        status["failedIndexes"] = json!(per_index.map(|_| indexes::format(&lost)));
    }
    tally.succeeded = status["succeeded"].int() + waiting[0].len() as i64;
    tally.failed = status["failed"].int() + waiting[1].len() as i64;
    (tally.completed_indexes, tally.failed_indexes) = (completed, lost);
    status["uncountedTerminatedPods"] = json!({"succeeded": waiting[0], "failed": waiting[1]});
    released
}
