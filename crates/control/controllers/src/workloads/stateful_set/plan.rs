//! The next steps of a StatefulSet, from the state of its pods.

#![deny(clippy::indexing_slicing)]

use std::collections::BTreeMap;
use std::ops::Range;

use crate::workloads::pod_set::BURST;

#[derive(Clone, Copy, Debug, Default)]
pub struct Member {
    pub is_leaving: bool,
    pub has_ended: bool,
    pub is_available: bool,
    pub is_updated: bool,
}

impl Member {
    fn is_well(&self) -> bool {
        self.is_available && !self.is_leaving
    }
}

/// Ordinals, in the order in which to act on them. Each step is taken only if those before it
/// succeeded, so that no running pod goes while the API server refuses new ones.
#[derive(Debug, Default, PartialEq)]
pub struct Steps {
    /// Pods that have ended, and must go before they can be created again.
    pub restart: Vec<i64>,
    pub create: Vec<i64>,
    /// Whether it is the turn of the pods beyond `replicas`. Until then, their claims aren't marked
    /// to go with them.
    pub scales_down: bool,
    pub delete: Vec<i64>,
}

/// `updates_from` is the lowest ordinal that is rolled to the latest revision.
pub fn plan(
    range: Range<i64>,
    members: &BTreeMap<i64, Member>,
    in_order: bool,
    updates_from: i64,
) -> Steps {
    let mut steps = Steps::default();
    for ordinal in range.clone() {
        let member = members.get(&ordinal);
        match member {
            None => steps.create.push(ordinal),
            Some(member) if member.has_ended && !member.is_leaving => steps.restart.push(ordinal),
            Some(_) => {}
        }
        if (in_order && !member.is_some_and(Member::is_well)) || steps.create.len() >= BURST {
            return steps;
        }
    }
    steps.scales_down = true;
    let surplus = || {
        members
            .iter()
            .filter(|(ordinal, _)| !range.contains(ordinal))
    };
    let first_unwell = surplus()
        .find(|(_, member)| !member.is_well())
        .map(|(ordinal, _)| ordinal);
    for (ordinal, member) in surplus().rev() {
        if !member.is_leaving && (!in_order || member.is_available || first_unwell == Some(ordinal))
        {
            steps.delete.push(*ordinal);
        }
        if in_order {
            return steps;
        }
    }
    for ordinal in (updates_from.max(range.start)..range.end).rev() {
        let Some(member) = members
            .get(&ordinal)
            .filter(|it| !it.is_leaving && !it.has_ended)
        else {
            break;
        };
        steps.delete.extend((!member.is_updated).then_some(ordinal));
        if !member.is_updated || !member.is_available {
            break;
        }
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workloads::extremes;

    /// One letter for each ordinal: well, old, starting, leaving but still available, failed, or
    /// none.
    fn members(first: i64, pods: &str) -> BTreeMap<i64, Member> {
        let member = |letter| Member {
            is_leaving: letter == 'l',
            has_ended: letter == 'f',
            is_available: "wol".contains(letter),
            is_updated: letter != 'o',
        };
        let present = (first..)
            .zip(pods.chars())
            .filter(|(_, letter)| *letter != '-');
        present
            .map(|(ordinal, letter)| (ordinal, member(letter)))
            .collect()
    }

    /// The ordinals to create, and those to delete.
    fn steps(replicas: i64, pods: &str, in_order: bool, partition: i64) -> (Vec<i64>, Vec<i64>) {
        let steps = plan(0..replicas, &members(0, pods), in_order, partition);
        (steps.create, [steps.restart, steps.delete].concat())
    }

    #[test]
    fn in_order_each_step_waits_for_the_one_before() {
        assert_eq!(steps(3, "w", true, 0), (vec![1], vec![]));
        assert_eq!(steps(3, "f-", true, 0), (vec![], vec![0]));
        assert_eq!(steps(1, "www", true, 0), (vec![], vec![2]));
        for (replicas, pods) in [(3, "ws"), (1, "wwl"), (1, "wss"), (1, "wls")] {
            assert_eq!(steps(replicas, pods, true, 0), (vec![], vec![]), "{pods}");
        }
    }

    #[test]
    fn in_parallel_only_updates_wait() {
        assert_eq!(steps(3, "s--ww", false, 0), (vec![1, 2], vec![4, 3]));
        assert_eq!(steps(3, "oow", false, 0), (vec![], vec![1]));
        assert_eq!(steps(3, "oos", false, 0), (vec![], vec![]));
        assert_eq!(steps(3, "oow", false, 2), (vec![], vec![]));
    }

    #[test]
    fn claims_are_not_marked_while_the_scale_down_waits() {
        let scales_down = |pods| plan(0..1, &members(0, pods), true, 0).scales_down;
        assert_eq!([scales_down("sw"), scales_down("ww")], [false, true]);
    }

    #[test]
    fn any_range_gives_few_steps_and_rolls_one_pod_at_most() {
        extremes::for_seeds(500, |rng| {
            let first = extremes::count(rng);
            let range = first..first + extremes::count(rng);
            let pods: String = (0..6)
                .map(|_| extremes::pick(rng, &['w', 'o', 's', 'l', 'f', '-']))
                .collect();
            let steps = plan(
                range.clone(),
                &members(first, &pods),
                rng.bool(),
                first + extremes::count(rng),
            );
            assert!(
                steps.create.len() <= BURST
                    && steps.create.iter().all(|ordinal| range.contains(ordinal))
            );
            assert!(
                steps
                    .delete
                    .iter()
                    .filter(|ordinal| range.contains(ordinal))
                    .count()
                    <= 1
            );
        });
    }
}
