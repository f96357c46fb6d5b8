//! Which of each Job's pods still need a look.
//!
//! A Job keeps its pods after they have been counted. Going through them all at each look would cost the square of its
//! completions, so only the first look does. After that a pod is open again only if it changes.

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
            backoff.record(pods.iter().filter(|pod| is_counted(pod) && pod.deleted.is_none()), now());
            Record { open: pods.iter().map(|pod| pod.key.clone()).collect(), backoff }
        });
        let mut pods = Vec::new();
        record.open.retain(|key| {
            let is_open = |pod: &Rc<Object>| pod.is_controlled_by(job) && !(is_counted(pod) && job.selects(pod));
            cx.store.get(PODS, key).filter(is_open).map(|pod| pods.push(pod)).is_some()
        });
        pods
    }

    /// Takes in pods that have just been counted, and returns the Job's back-off.
    pub fn count(&self, job: &Object, pods: &[Rc<Object>]) -> Backoff {
        let mut records = self.0.borrow_mut();
        let Some(record) = records.get_mut(&job.uid) else { return Backoff::default() };
        record.backoff.record(pods, now());
        record.backoff
    }
}
