//! Batches the changes to the pods of a large owner.
//!
//! A reconcile goes through all of an owner's pods, so one reconcile for each change would cost the
//! square of their number. A change therefore waits for a time that grows with that number, and one
//! reconcile serves all the changes that came meanwhile.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use crate::cache::resource::PODS;
use crate::cache::{Key, Object, Resource};
use crate::engine::Context;

/// An owner with fewer pods than this is enqueued at once.
const BATCHED_FROM: usize = 100;
const DELAY_PER_POD: Duration = Duration::from_micros(100);

/// Enqueues owners, the large ones after a delay. Its clones share their state.
#[derive(Clone, Default)]
pub struct ChangeBatcher {
    /// How many pods the last reconcile of each large owner went through.
    pod_counts: Rc<RefCell<BTreeMap<Key, usize>>>,
}

impl ChangeBatcher {
    /// Watches `owners`, and enqueues each when it changes. A new spec or a deletion never waits.
    pub fn watching(cx: &Rc<Context>, owners: &'static Resource) -> Self {
        let batcher = Self::default();
        let shared = batcher.clone();
        cx.on_change(owners, move |cx, change| {
            let key = &change.object.key;
            if change.new.is_none() {
                shared.pod_counts.borrow_mut().remove(key);
            } else if change.alters(|owner| (owner.generation, owner.deletion_timestamp)) {
                cx.enqueue(key.clone());
            } else {
                shared.enqueue(cx, key);
            }
        });
        batcher
    }

    /// Watches pods. When one changes, its controller among `owners` is enqueued, or for an orphan
    /// the owners that might adopt it.
    pub fn watch_pods(&self, cx: &Rc<Context>, owners: &'static Resource) {
        let batcher = self.clone();
        cx.on_change(PODS, move |cx, change| {
            cx.enqueue_owners(change, owners, |owner| batcher.enqueue(cx, &owner));
        });
    }

    pub fn enqueue(&self, cx: &Context, owner: &Key) {
        match self.pod_counts.borrow().get(owner) {
            Some(&pods) => {
                let delay = DELAY_PER_POD.saturating_mul(pods.try_into().unwrap_or(u32::MAX));
                cx.enqueue_after(owner, delay);
            }
            None => cx.enqueue(owner.clone()),
        }
    }

    /// Each reconcile calls this with the number of pods that it goes through.
    pub fn record_pod_count(&self, cx: &Context, owner: &Object, pods: usize) {
        let mut pod_counts = self.pod_counts.borrow_mut();
        if pods >= BATCHED_FROM && cx.cache.by_uid(owner.uid.as_str()).is_some() {
            pod_counts.insert(owner.key.clone(), pods);
        } else {
            pod_counts.remove(&owner.key);
        }
    }
}
