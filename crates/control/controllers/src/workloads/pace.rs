//! Batching the changes to a large owner's pods.
//!
//! A look goes through all of an owner's pods, so a look for each change would cost the square of
//! their number. A change therefore waits for a time that grows with that number, and one look
//! serves all the changes that came meanwhile.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use crate::engine::*;

/// An owner with fewer pods than this is looked at at once.
const LARGE: usize = 100;
const WAIT_PER_POD: Duration = Duration::from_micros(100);

/// How many pods the last look at each large owner went through.
#[derive(Clone, Default)]
pub struct Pace(Rc<RefCell<BTreeMap<Key, usize>>>);

impl Pace {
    /// Wakes each of `owners` when it changes. Only a change to its status waits.
    pub fn following(cx: &Rc<Context>, owners: &'static Resource) -> Self {
        let pace = Self::default();
        let shared = pace.clone();
        cx.on(owners, move |cx, change| {
            let key = &change.object.key;
            if change.new.is_none() {
                shared.0.borrow_mut().remove(key);
            } else if change.alters(|owner| (owner.generation, owner.deleted)) {
                cx.wake(key.clone());
            } else {
                shared.wake(cx, key);
            }
        });
        pace
    }

    /// Each pod wakes its controller among `owners`, or without one those that might adopt it.
    pub fn follow_pods(&self, cx: &Rc<Context>, owners: &'static Resource) {
        let pace = self.clone();
        cx.on(PODS, move |cx, change| {
            for pod in change.versions() {
                match pod.controller() {
                    Some(owner) if owner.kind == owners.kind => {
                        pace.wake(cx, &pod.key.beside(&owner.name))
                    }
                    None if change.alters(|pod| (pod.labels.clone(), pod.owners.clone())) => {
                        cx.wake_selecting(owners, pod)
                    }
                    _ => {}
                }
            }
        });
    }

    pub fn wake(&self, cx: &Context, owner: &Key) {
        match self.0.borrow().get(owner) {
            Some(pods) => cx.wake_in(
                owner,
                WAIT_PER_POD.saturating_mul((*pods).try_into().unwrap_or(u32::MAX)),
            ),
            None => cx.wake(owner.clone()),
        }
    }

    /// Notes how many pods a look at `owner` goes through.
    pub fn record(&self, cx: &Context, owner: &Object, pods: usize) {
        if pods >= LARGE && cx.store.by_uid(owner.uid.as_str()).is_some() {
            self.0.borrow_mut().insert(owner.key.clone(), pods);
        } else {
            self.0.borrow_mut().remove(&owner.key);
        }
    }
}
