//! The order in which a StatefulSet creates, deletes and updates its pods.
//!
//! As upstream, a *replica* is a pod whose ordinal the set wants, and any other pod is *condemned*.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::pods::control::BURST_REPLICAS;
use crate::views::stateful_set::PodManagementPolicy;

/// What the order depends on in one pod.
#[derive(Clone, Copy, Debug, Default)]
pub struct PodState {
    pub is_being_deleted: bool,
    /// Whether it has succeeded or failed.
    pub has_terminated: bool,
    pub is_available: bool,
    /// Whether it has the update revision.
    pub is_updated: bool,
}

impl PodState {
    fn is_healthy(&self) -> bool {
        self.is_available && !self.is_being_deleted
    }
}

/// The ordinals to act on, in the order of the fields. Each step is taken only if those before it
/// have succeeded, so that no running pod goes while the API server refuses new ones.
#[derive(Debug, Default, PartialEq)]
pub struct Steps {
    /// Replicas that have terminated, and must be deleted before they can be created again.
    pub delete_terminated: Vec<i64>,
    pub create: Vec<i64>,
    /// The replica that the later ones and the condemned pods wait for. Their claims get no owners
    /// meanwhile.
    pub waits_for: Option<i64>,
    pub delete: Vec<i64>,
}

/// `replicas` are the ordinals that should have a pod. Those from `partition` up are updated.
pub fn next_steps(
    replicas: Range<i64>,
    pods: &BTreeMap<i64, PodState>,
    policy: PodManagementPolicy,
    partition: i64,
) -> Steps {
    let is_ordered = policy == PodManagementPolicy::OrderedReady;
    let mut steps = Steps::default();
    for ordinal in replicas.clone() {
        let pod = pods.get(&ordinal);
        match pod {
            None => steps.create.push(ordinal),
            Some(pod) if pod.has_terminated && !pod.is_being_deleted => {
                steps.delete_terminated.push(ordinal);
            }
            Some(_) => {}
        }
        let must_wait = is_ordered && !pod.is_some_and(PodState::is_healthy);
        if must_wait || steps.create.len() >= BURST_REPLICAS {
            steps.waits_for = Some(ordinal);
            return steps;
        }
    }

    let condemned = pods.iter().filter(|(at, _)| !replicas.contains(at));
    let first_unhealthy = condemned.clone().find(|(_, pod)| !pod.is_healthy());
    for (ordinal, pod) in condemned.rev() {
        // In order, an unavailable pod goes only if it is the lowest that is unhealthy.
        let is_first_unhealthy = first_unhealthy.is_some_and(|(first, _)| first == ordinal);
        if !pod.is_being_deleted && (!is_ordered || pod.is_available || is_first_unhealthy) {
            steps.delete.push(*ordinal);
        }
        if is_ordered {
            return steps;
        }
    }

    let to_update = partition.max(replicas.start)..replicas.end;
    steps.delete.extend(next_to_update(to_update, pods));
    steps
}

/// The highest replica that is outdated, once all above it are available.
fn next_to_update(ordinals: Range<i64>, pods: &BTreeMap<i64, PodState>) -> Option<i64> {
    for ordinal in ordinals.rev() {
        let pod = pods.get(&ordinal)?;
        if pod.is_being_deleted || pod.has_terminated {
            return None;
        } else if !pod.is_updated {
            return Some(ordinal);
        } else if !pod.is_available {
            return None;
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::PodManagementPolicy::{OrderedReady, Parallel};
    use super::*;
    use crate::testing::extremes;

    /// One letter for each ordinal: **h**ealthy, **o**utdated, **s**tarting, being **d**eleted but
    /// still available, **f**ailed, or `-` for no pod.
    fn states(first: i64, letters: &str) -> BTreeMap<i64, PodState> {
        let state = |letter| PodState {
            is_being_deleted: letter == 'd',
            has_terminated: letter == 'f',
            is_available: "hod".contains(letter),
            is_updated: letter != 'o',
        };
        (first..)
            .zip(letters.chars())
            .filter(|(_, letter)| *letter != '-')
            .map(|(ordinal, letter)| (ordinal, state(letter)))
            .collect()
    }

    /// The ordinals to create, and those to delete.
    fn steps(
        replicas: i64,
        pods: &str,
        policy: PodManagementPolicy,
        partition: i64,
    ) -> (Vec<i64>, Vec<i64>) {
        let steps = next_steps(0..replicas, &states(0, pods), policy, partition);
        let deleted = [steps.delete_terminated, steps.delete].concat();
        (steps.create, deleted)
    }

    #[test]
    fn in_order_each_step_waits_for_the_one_before() {
        assert_eq!(steps(3, "h", OrderedReady, 0), (vec![1], vec![]));
        assert_eq!(steps(3, "f-", OrderedReady, 0), (vec![], vec![0]));
        assert_eq!(steps(1, "hhh", OrderedReady, 0), (vec![], vec![2]));
        for (replicas, pods) in [(3, "hs"), (1, "hhd"), (1, "hss"), (1, "hds")] {
            let steps = steps(replicas, pods, OrderedReady, 0);
            assert_eq!(steps, (vec![], vec![]), "{pods}");
        }
    }

    #[test]
    fn in_parallel_only_updates_wait() {
        assert_eq!(steps(3, "s--hh", Parallel, 0), (vec![1, 2], vec![4, 3]));
        assert_eq!(steps(3, "ooh", Parallel, 0), (vec![], vec![1]));
        assert_eq!(steps(3, "oos", Parallel, 0), (vec![], vec![]));
        assert_eq!(steps(3, "ooh", Parallel, 2), (vec![], vec![]));
    }

    #[test]
    fn claims_are_not_marked_while_the_scale_down_waits() {
        let waits_for = |it| next_steps(0..1, &states(0, it), OrderedReady, 0).waits_for;
        assert_eq!(["sh", "hh"].map(waits_for), [Some(0), None]);
    }

    #[test]
    fn any_range_gives_few_steps_and_updates_one_pod_at_most() {
        extremes::for_seeds(500, |rng| {
            let first = extremes::count(rng);
            let replicas = first..first + extremes::count(rng);
            let pods: String = (0..6)
                .map(|_| extremes::pick(rng, &['h', 'o', 's', 'd', 'f', '-']))
                .collect();
            let policy = extremes::pick(rng, &[OrderedReady, Parallel]);
            let partition = first + extremes::count(rng);
            let steps = next_steps(replicas.clone(), &states(first, &pods), policy, partition);
            assert!(steps.create.len() <= BURST_REPLICAS);
            assert!(steps.create.iter().all(|at| replicas.contains(at)));
            let updated = steps.delete.iter().filter(|at| replicas.contains(at));
            assert!(updated.count() <= 1);
        });
    }
}
