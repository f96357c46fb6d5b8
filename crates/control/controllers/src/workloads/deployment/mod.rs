//! Deployments: a ReplicaSet for each template, and pods moved from the old ones to the newest.

mod sets;
pub(super) mod status;

use self::sets::{Rollout, Set};
use super::ownership;
use super::rollout::{self, grow, proportions, shrink};
use crate::engine::*;

pub fn start(cx: &Rc<Context>) {
    cx.follow(DEPLOYMENTS);
    cx.follow_owned(REPLICA_SETS, DEPLOYMENTS);
    // Recreate waits for pods that their ReplicaSet no longer counts.
    cx.on(PODS, |cx, change| {
        if change.new.is_none_or(|pod| pod.pod().phase.has_ended())
            && let Some(set) = change
                .object
                .controller()
                .and_then(|set| cx.store.by_uid(&set.uid))
            && let Some(owner) = set
                .controller()
                .filter(|owner| owner.kind == DEPLOYMENTS.kind)
            && !ownership::has_running_pods(cx, &set)
        {
            cx.wake(set.key.beside(&owner.name));
        }
    });
    cx.reconcile(DEPLOYMENTS, reconcile);
}

async fn reconcile(cx: &Context, deployment: &Rc<Object>) -> Outcome {
    if deployment
        .selector
        .as_ref()
        .is_none_or(|selector| selector.is_empty())
    {
        cx.warn(
            deployment,
            "SelectingAll",
            "The selector is empty, so it would take every pod.".into(),
        );
        return Ok(());
    }
    let mut this = Rollout::new(
        cx,
        deployment,
        ownership::claim(cx, deployment, REPLICA_SETS).await?,
    );
    let outcome = if deployment.deleted.is_none() {
        this.step().await
    } else {
        Ok(())
    };
    // The failure to create a ReplicaSet is for the status to tell.
    if outcome.is_ok() || this.has_failed {
        this.report().await?;
    }
    outcome
}

impl Rollout<'_> {
    async fn step(&mut self) -> Outcome {
        self.refresh_newest().await?;
        let is_paused = self.whole["spec"]["paused"] == true;
        if is_paused
            || self.sets.iter().any(|set| {
                set.size() > 0 && set.sized_for().is_some_and(|it| it != self.bounds.wanted)
            })
        {
            self.rescale().await?;
        } else if self.is_rolling() {
            self.roll().await?;
        } else {
            self.recreate().await?;
        }
        if is_paused || self.is_complete() {
            self.trim_history().await
        } else {
            Ok(())
        }
    }

    fn old(&self) -> (Vec<usize>, Vec<rollout::Set>) {
        let old = self
            .sets
            .iter()
            .enumerate()
            .filter(|(index, _)| Some(*index) != self.newest);
        old.map(|(index, set)| (index, rollout::Set::of(&set.whole)))
            .unzip()
    }

    async fn roll(&mut self) -> Outcome {
        let (indexes, old) = self.old();
        let new = self
            .newest
            .map(|index| rollout::Set::of(&self.sets[index].whole))
            .unwrap_or_default();
        self.size_newest(grow(self.bounds, new, &old)).await?;
        if self.newest.is_none() {
            // Its name was taken, or the namespace is being deleted. No old pod goes without a set
            // for its successor.
            return Ok(());
        }
        for (index, size) in indexes.into_iter().zip(shrink(self.bounds, new, &old)) {
            self.resize(index, size).await?;
        }
        Ok(())
    }

    async fn recreate(&mut self) -> Outcome {
        let (old, _) = self.old();
        for &index in &old {
            self.resize(index, 0).await?;
        }
        let is_empty = |set: &Set| {
            set.is_settled_empty() && !ownership::has_running_pods(self.cx, &set.object)
        };
        if old.iter().all(|index| is_empty(&self.sets[*index])) {
            self.size_newest(self.bounds.wanted).await
        } else {
            Ok(())
        }
    }

    /// Follows `spec.replicas` without taking the rollout any further.
    async fn rescale(&mut self) -> Outcome {
        let active: Vec<_> = (0..self.sets.len())
            .filter(|index| self.sets[*index].size() > 0)
            .collect();
        let wanted = self.bounds.wanted;
        if active.len() <= 1 {
            let only = active
                .first()
                .copied()
                .or(self.newest)
                .or(self.sets.len().checked_sub(1));
            return if let Some(index) = only {
                self.resize(index, wanted).await
            } else {
                Ok(())
            };
        }
        let full = rollout::Set {
            size: wanted,
            available: wanted,
        };
        let is_saturated =
            |set: &Set| rollout::Set::of(&set.whole) == full && set.sized_for() == Some(wanted);
        let sizes = if self
            .newest
            .is_some_and(|index| is_saturated(&self.sets[index]))
        {
            active
                .iter()
                .map(|index| {
                    if Some(*index) == self.newest {
                        wanted
                    } else {
                        0
                    }
                })
                .collect()
        } else if self.is_rolling() {
            let pods = self.whole["status"]["replicas"].int();
            let before = |set: &Set| {
                (
                    set.size(),
                    set.total().filter(|total| *total > 0).unwrap_or(pods),
                )
            };
            let before: Vec<_> = active
                .iter()
                .map(|index| before(&self.sets[*index]))
                .collect();
            proportions(if wanted == 0 { 0 } else { self.bounds.most() }, &before)
        } else {
            // Recreate has no proportions to keep. The sets only note the new scale, so that the
            // rollout can go on.
            active
                .iter()
                .map(|index| self.sets[*index].size())
                .collect()
        };
        for (index, size) in active.into_iter().zip(sizes) {
            self.resize(index, size).await?;
        }
        Ok(())
    }

    async fn trim_history(&self) -> Outcome {
        let mut old: Vec<_> = self
            .old()
            .0
            .into_iter()
            .map(|index| &self.sets[index])
            .filter(|set| set.object.deleted.is_none())
            .collect();
        old.sort_by_key(|set| set.revision());
        old.truncate(
            old.len()
                .saturating_sub(self.whole["spec"]["revisionHistoryLimit"].int_or(10) as usize),
        );
        let empty = old.into_iter().filter(|set| set.is_settled_empty());
        all(empty.map(|set| self.cx.delete_unchanged(&set.object, None::<Propagation>))).await
    }
}
