//! What the controller remembers of each Job between reconciles: its back-off, and which of its
//! pods are not settled.
//!
//! A pod is *settled* once it has terminated and been counted. A Job keeps such pods, and to go
//! through them in each reconcile would cost the square of its completions. So only the first
//! reconcile does, and after that a settled pod is read again only if it changes.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use plimsoll_model::Uid;

use super::backoff::BackoffRecord;
use super::tracking::is_counted;
use crate::cache::resource::{JOBS, PODS};
use crate::cache::{Key, Object};
use crate::engine::Context;
use crate::pods::ownership;
use crate::views::Time;

/// The state of each Job, by UID. Its clones share it.
#[derive(Clone, Default)]
pub struct JobStore(Rc<RefCell<BTreeMap<Uid, JobState>>>);

impl JobStore {
    /// A store that follows the changes to pods, and forgets the Jobs that are deleted.
    pub fn watching(cx: &Rc<Context>) -> Self {
        let store = Self::default();
        let states = store.0.clone();
        cx.on_change(JOBS, move |_, change| {
            if change.new.is_none() {
                states.borrow_mut().remove(&change.object.uid);
            }
        });
        let states = store.0.clone();
        cx.on_change(PODS, move |_, change| {
            if let Some(pod) = change.new
                && let Some(job) = pod.controller()
                && let Some(state) = states.borrow_mut().get_mut(&Uid::new(&job.uid))
            {
                state.unsettled.insert(pod.key.clone());
            }
        });
        store
    }

    /// The Job's pods, without those that have been counted and that its selector still matches.
    pub fn unsettled_pods(&self, cx: &Context, job: &Object) -> Vec<Rc<Object>> {
        // A state that was added after its Job's deletion would never be removed.
        if cx.cache.by_uid(job.uid.as_str()).is_none() {
            return Vec::new();
        }
        let mut states = self.0.borrow_mut();
        let state = states.entry(job.uid.clone()).or_insert_with(|| {
            JobState::from_pods(&ownership::controlled(&cx.cache, job, PODS), cx.now())
        });
        state.refresh(job, |key| cx.cache.get(PODS, key))
    }

    pub fn backoff(&self, job: &Object) -> BackoffRecord {
        let states = self.0.borrow();
        let backoff = states.get(&job.uid).map(|state| state.backoff);
        backoff.unwrap_or_default()
    }

    pub fn set_backoff(&self, job: &Object, backoff: BackoffRecord) {
        if let Some(state) = self.0.borrow_mut().get_mut(&job.uid) {
            state.backoff = backoff;
        }
    }
}

#[derive(Default)]
struct JobState {
    unsettled: BTreeSet<Key>,
    backoff: BackoffRecord,
}

impl JobState {
    /// Rebuilds the state from all of a Job's pods, as a new leader must.
    fn from_pods(pods: &[Rc<Object>], now: Time) -> Self {
        let counted = pods
            .iter()
            .filter(|pod| is_counted(pod) && !pod.is_being_deleted());
        Self {
            unsettled: pods.iter().map(|pod| pod.key.clone()).collect(),
            backoff: BackoffRecord::default().after(counted, now),
        }
    }

    /// Reads the pods that were unsettled with `get`, and returns those that still are.
    fn refresh(
        &mut self,
        job: &Object,
        mut get: impl FnMut(&Key) -> Option<Rc<Object>>,
    ) -> Vec<Rc<Object>> {
        let is_settled = |pod: &Object| is_counted(pod) && job.selects(pod);
        let mut pods = Vec::new();
        self.unsettled.retain(|key| match get(key) {
            Some(pod) if pod.is_controlled_by(job) && !is_settled(&pod) => {
                pods.push(pod);
                true
            }
            _ => false,
        });
        pods
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::batch::job::tracking::TRACKING_FINALIZER;
    use crate::testing::object;

    #[test]
    fn a_reconcile_reads_as_few_pods_at_the_end_of_a_long_job_as_at_its_start() {
        let labels = json!({"job": "long"});
        let job = json!({
            "metadata": {"name": "long", "uid": "long"},
            "spec": {"selector": {"matchLabels": labels}},
        });
        let job = object(JOBS, &job);
        let mut state = JobState::default();
        let mut pods = BTreeMap::new();
        for name in (0..1000).map(|number| number.to_string()) {
            for (phase, finalizers, unsettled) in [
                ("Running", json!([TRACKING_FINALIZER]), 1),
                ("Succeeded", json!([TRACKING_FINALIZER]), 1),
                ("Succeeded", json!([]), 0),
            ] {
                let metadata = json!({
                    "name": name,
                    "labels": labels,
                    "ownerReferences": [job.controller_reference()],
                    "finalizers": finalizers,
                });
                let pod = json!({"metadata": metadata, "status": {"phase": phase}});
                let pod = object(PODS, &pod);
                state.unsettled.insert(pod.key.clone());
                pods.insert(pod.key.clone(), pod);
                let mut reads = 0;
                let found = state.refresh(&job, |key| {
                    reads += 1;
                    pods.get(key).cloned()
                });
                assert_eq!((found.len(), reads), (unsettled, 1), "pod {name}");
            }
        }
    }
}
