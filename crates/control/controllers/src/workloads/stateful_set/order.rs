//! The order in which a StatefulSet creates, deletes and updates its pods.
//!
//! As upstream, a *replica* is a pod whose ordinal the set wants, and any other pod is *condemned*.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::pods::control::BURST_REPLICAS;
use crate::views::stateful_set::PodManagementPolicy;
use crate::workloads::count;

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

/// Which replicas a rolling update replaces, and how many at a time.
#[derive(Clone, Copy, Debug)]
pub struct RollingUpdate {
    /// The lowest ordinal that is updated.
    pub partition: i64,
    /// `None` if the set lacks the field. Then the older rule of [`next_to_update`] holds.
    pub max_unavailable: Option<i64>,
}

/// `replicas` are the ordinals that should have a pod.
pub fn next_steps(
    replicas: Range<i64>,
    pods: &BTreeMap<i64, PodState>,
    policy: PodManagementPolicy,
    update: RollingUpdate,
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

    let to_update = update.partition.max(replicas.start)..replicas.end;
    steps.delete.extend(match update.max_unavailable {
        Some(limit) => updates_within(limit, replicas, to_update, pods),
        None => Vec::from_iter(next_to_update(to_update, pods)),
    });
    steps
}

/// The steps of the `Recreate` strategy while any pod is outdated: those go, and all else waits.
/// `None` once they are gone.
pub fn recreate(first_replica: i64, pods: &BTreeMap<i64, PodState>) -> Option<Steps> {
    let outdated = pods.iter().rev().filter(|(_, pod)| !pod.is_updated);
    outdated.clone().next()?;
    let staying = outdated.filter(|(_, pod)| !pod.is_being_deleted);
    Some(Steps {
        waits_for: Some(first_replica),
        delete: staying.map(|(ordinal, _)| *ordinal).collect(),
        ..Steps::default()
    })
}

/// The outdated replicas that are unavailable anyway, and then the highest available ones that
/// `max_unavailable` leaves room for. Replicas below the partition count against it too.
fn updates_within(
    max_unavailable: i64,
    replicas: Range<i64>,
    to_update: Range<i64>,
    pods: &BTreeMap<i64, PodState>,
) -> Vec<i64> {
    let healthy = pods
        .iter()
        .filter(|(at, pod)| replicas.contains(at) && pod.is_healthy());
    let unavailable = replicas
        .end
        .saturating_sub(replicas.start)
        .saturating_sub(count(healthy));
    let room = usize::try_from(max_unavailable.saturating_sub(unavailable)).unwrap_or_default();
    let outdated = pods.iter().rev().filter(|(at, pod)| {
        to_update.contains(at) && !pod.is_updated && !pod.is_being_deleted && !pod.has_terminated
    });
    let down = outdated.clone().filter(|(_, pod)| !pod.is_available);
    let up = outdated.filter(|(_, pod)| pod.is_available).take(room);
    down.chain(up).map(|(ordinal, _)| *ordinal).collect()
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

    /// One letter for each ordinal: **h**ealthy, **o**utdated, outdated and **u**navailable,
    /// **s**tarting, being **d**eleted but still available, **f**ailed, or `-` for no pod.
    fn states(first: i64, letters: &str) -> BTreeMap<i64, PodState> {
        let state = |letter| PodState {
            is_being_deleted: letter == 'd',
            has_terminated: letter == 'f',
            is_available: "hod".contains(letter),
            is_updated: !"ou".contains(letter),
        };
        (first..)
            .zip(letters.chars())
            .filter(|(_, letter)| *letter != '-')
            .map(|(ordinal, letter)| (ordinal, state(letter)))
            .collect()
    }

    fn rolling(partition: i64, max_unavailable: Option<i64>) -> RollingUpdate {
        RollingUpdate {
            partition,
            max_unavailable,
        }
    }

    /// The ordinals to create, and those to delete.
    fn steps(
        replicas: i64,
        pods: &str,
        policy: PodManagementPolicy,
        partition: i64,
    ) -> (Vec<i64>, Vec<i64>) {
        let steps = next_steps(
            0..replicas,
            &states(0, pods),
            policy,
            rolling(partition, None),
        );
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
    fn an_update_takes_as_many_pods_as_may_be_unavailable() {
        for (case, policy, pods, partition, limit, deleted) in [
            ("from the top", OrderedReady, "oooo", 0, 2, &[3, 2][..]),
            ("in order, a batch waits", OrderedReady, "oohs", 0, 2, &[]),
            ("also for an outdated pod", OrderedReady, "uooo", 0, 2, &[]),
            ("the next batch", OrderedReady, "oohh", 0, 3, &[1, 0]),
            ("down to the partition", OrderedReady, "oooo", 3, 2, &[3]),
            (
                "a scale-down comes first",
                OrderedReady,
                "ooooo",
                0,
                2,
                &[4],
            ),
            ("in parallel, room is used", Parallel, "oohs", 0, 2, &[1]),
            ("starting pods use it up", Parallel, "ooss", 0, 2, &[]),
            ("so do missing ones", Parallel, "oo--", 0, 2, &[]),
            ("and leaving ones", Parallel, "oodf", 0, 2, &[]),
            ("and those below the partition", Parallel, "uooo", 1, 1, &[]),
            ("but no condemned one", Parallel, "ooood", 0, 1, &[3]),
            ("a broken pod goes first", Parallel, "uooo", 0, 2, &[0, 3]),
            ("even without room", Parallel, "uuoo", 0, 1, &[1, 0]),
        ] {
            let update = rolling(partition, Some(limit));
            let steps = next_steps(0..4, &states(0, pods), policy, update);
            assert_eq!(steps.delete, deleted, "{case}");
        }
    }

    #[test]
    fn claims_are_not_marked_while_the_scale_down_waits() {
        let waits_for =
            |it| next_steps(0..1, &states(0, it), OrderedReady, rolling(0, None)).waits_for;
        assert_eq!(["sh", "hh"].map(waits_for), [Some(0), None]);
    }

    #[test]
    fn any_range_gives_few_steps_and_keeps_to_its_limit() {
        extremes::for_seeds(500, |rng| {
            let first = extremes::count(rng);
            let replicas = first..first + extremes::count(rng);
            let pods: String = (0..6)
                .map(|_| extremes::pick(rng, &['h', 'o', 'u', 's', 'd', 'f', '-']))
                .collect();
            let policy = extremes::pick(rng, &[OrderedReady, Parallel]);
            let partition = first + extremes::count(rng);
            let limit = extremes::pick(rng, &[None, Some(1), Some(3), Some(i32::MAX.into())]);
            let pods = states(first, &pods);
            let steps = next_steps(replicas.clone(), &pods, policy, rolling(partition, limit));
            assert!(steps.create.len() <= BURST_REPLICAS);
            assert!(steps.create.iter().all(|at| replicas.contains(at)));
            let updated = steps.delete.iter().filter(|at| replicas.contains(at));
            assert!(updated.clone().all(|at| *at >= partition));
            let Some(limit) = limit else {
                return assert!(updated.count() <= 1);
            };
            let healthy = pods
                .iter()
                .filter(|(at, pod)| replicas.contains(at) && pod.is_healthy());
            let taken = count(updated.filter(|at| pods[at].is_healthy()));
            assert!(taken == 0 || replicas.end - first - count(healthy) + taken <= limit);
        });
    }
}
