//! Which of each Job's pods still need a look.
//!
//! A Job keeps its pods after they have been counted. Going through them all at each look would
//! cost the square of its completions, so only the first look does. After that a pod is open again
//! only if it changes.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use plimsoll_model::Uid;

use super::FINALIZER;
use super::backoff::Backoff;
use crate::engine::*;
use crate::workloads::ownership;

#[derive(Default)]
struct Record {
    open: BTreeSet<Key>,
    backoff: Backoff,
}

impl Record {
    /// The pods that stay open. `get` is asked only for those that were.
    fn look(
        &mut self,
        job: &Object,
        mut get: impl FnMut(&Key) -> Option<Rc<Object>>,
    ) -> Vec<Rc<Object>> {
        let is_open =
            |pod: &Rc<Object>| pod.is_controlled_by(job) && !(is_counted(pod) && job.selects(pod));
        let mut pods = Vec::new();
        self.open
            .retain(|key| get(key).filter(is_open).map(|pod| pods.push(pod)).is_some());
        pods
    }
}

#[derive(Default)]
pub struct OpenPods(RefCell<BTreeMap<Uid, Record>>);

fn is_counted(pod: &Object) -> bool {
    pod.pod().phase.has_ended() && !pod.has_finalizer(FINALIZER)
}

impl OpenPods {
    pub fn reopen(&self, pod: &Object) {
        if let Some(job) = pod.controller()
            && let Some(record) = self.0.borrow_mut().get_mut(&Uid::new(&job.uid))
        {
            record.open.insert(pod.key.clone());
        }
    }

    pub fn forget(&self, job: &Uid) {
        self.0.borrow_mut().remove(job);
    }

    /// The Job's pods, without those that have been counted and that its selector still matches.
    pub fn of(&self, cx: &Context, job: &Object) -> Vec<Rc<Object>> {
        // A record made after its Job's deletion would never be dropped.
        if cx.store.by_uid(job.uid.as_str()).is_none() {
            return Vec::new();
        }
        let mut records = self.0.borrow_mut();
        let record = records.entry(job.uid.clone()).or_insert_with(|| {
            let (pods, mut backoff) = (ownership::controlled(cx, job, PODS), Backoff::default());
            backoff.record(
                pods.iter()
                    .filter(|pod| is_counted(pod) && pod.deleted.is_none()),
                now(),
            );
            Record {
                open: pods.iter().map(|pod| pod.key.clone()).collect(),
                backoff,
            }
        });
        record.look(job, |key| cx.store.get(PODS, key))
    }

    /// Takes in pods that have just been counted, and returns the Job's back-off.
    pub fn count(&self, job: &Object, pods: &[Rc<Object>]) -> Backoff {
        let mut records = self.0.borrow_mut();
        let Some(record) = records.get_mut(&job.uid) else {
            return Backoff::default();
        };
        record.backoff.record(pods, now());
        record.backoff
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_look_reads_as_few_pods_at_the_end_of_a_long_job_as_at_its_start() {
        let labels = json!({"job": "long"});
        let job = json!({"metadata": {"name": "long", "uid": "long"}, "spec": {"selector": {"matchLabels": labels}}});
        let job = Object::fixture(JOBS, &job);
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "long", "uid": "long", "controller": true});
        let (mut record, mut pods) = (Record::default(), BTreeMap::new());
        for name in (0..1000).map(|number| number.to_string()) {
            for (phase, finalizers, open) in [
                ("Running", json!([FINALIZER]), 1),
                ("Succeeded", json!([FINALIZER]), 1),
                ("Succeeded", json!([]), 0),
            ] {
                let metadata = json!({"name": name, "labels": labels, "ownerReferences": [owner], "finalizers": finalizers});
                let pod = Object::fixture(
                    PODS,
                    &json!({"metadata": metadata, "status": {"phase": phase}}),
                );
                record.open.insert(pod.key.clone());
                pods.insert(pod.key.clone(), pod);
                let mut reads = 0;
                let found = record.look(&job, |key| {
                    reads += 1;
                    pods.get(key).cloned()
                });
                assert_eq!((found.len(), reads), (open, 1), "pod {name}");
            }
        }
    }
}
