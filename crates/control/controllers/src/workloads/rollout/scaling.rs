//! The arithmetic of moving pods from old sets to a new one. Each function takes one step from the
//! sizes as they are.

use std::cmp::Reverse;

use crate::views::IntOrString;
use crate::views::replica_set::ReplicaSet;

/// How many pods a set is to have, and how many of those are available.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SetSize {
    pub replicas: i64,
    pub available: i64,
}

impl SetSize {
    pub fn of(set: &ReplicaSet) -> Self {
        Self {
            replicas: set.spec.replicas,
            // Just after a scale-down, the status still counts pods that are about to go.
            available: set.status.available_replicas.min(set.spec.replicas),
        }
    }
}

/// How far a rollout may stray from the desired number of pods.
#[derive(Clone, Copy, Debug)]
pub struct RolloutLimits {
    pub desired: i64,
    max_surge: i64,
    max_unavailable: i64,
}

impl RolloutLimits {
    pub fn rolling(desired: i64, max_surge: &IntOrString, max_unavailable: &IntOrString) -> Self {
        let max_surge = max_surge.scaled_rounding_up(desired);
        // If both came to zero, the rollout could never take a step.
        let at_least = i64::from(max_surge == 0);
        let max_unavailable = max_unavailable.scaled_rounding_down(desired);
        Self {
            desired,
            max_surge,
            max_unavailable: max_unavailable.max(at_least).min(desired),
        }
    }

    /// The limits of the `Recreate` strategy.
    pub fn exact(desired: i64) -> Self {
        Self {
            desired,
            max_surge: 0,
            max_unavailable: 0,
        }
    }

    pub fn max_replicas(self) -> i64 {
        let with_surge = self.desired.saturating_add(self.max_surge);
        with_surge.min(i32::MAX.into())
    }

    pub fn min_available(self) -> i64 {
        self.desired.saturating_sub(self.max_unavailable)
    }

    /// The new set's next number of replicas.
    pub fn new_set_replicas(self, new: SetSize, old: &[SetSize]) -> i64 {
        let old_replicas = old.iter().map(|set| set.replicas).sum();
        let room = self.max_replicas().saturating_sub(old_replicas);
        room.max(new.replicas).min(self.desired)
    }

    /// The old sets' next numbers of replicas. They come oldest first, and give up their
    /// unavailable pods before the others.
    pub fn old_set_replicas(self, new: SetSize, old: &[SetSize]) -> Vec<i64> {
        let above_minimum = |old_pods: i64| {
            let pods = old_pods.saturating_add(new.available);
            pods.saturating_sub(self.min_available()).max(0)
        };
        let mut unavailable_budget = above_minimum(old.iter().map(|set| set.replicas).sum());
        let mut available_budget = above_minimum(old.iter().map(|set| set.available).sum());
        let next_replicas = |set: &SetSize| {
            let unavailable = set.replicas.saturating_sub(set.available);
            let cleaned_up = spend(&mut unavailable_budget, unavailable);
            let left = set.replicas.saturating_sub(cleaned_up);
            left.saturating_sub(spend(&mut available_budget, left))
        };
        old.iter().map(next_replicas).collect()
    }
}

/// Takes up to `wanted` from `budget`, and returns how much it took.
fn spend(budget: &mut i64, wanted: i64) -> i64 {
    let spent = wanted.min(*budget);
    *budget = budget.saturating_sub(spent);
    spent
}

/// A set's part of all pods of a rollout.
#[derive(Clone, Copy, Debug)]
pub struct Proportion {
    pub replicas: i64,
    /// The total when the set was last scaled, or 0 if that isn't known.
    pub out_of: i64,
}

impl Proportion {
    fn of_total(self, total: i64) -> i64 {
        match (total, self.out_of) {
            (0, _) => 0,
            (_, 0) => self.replicas,
            (_, out_of) => (self.replicas as f64 * total as f64 / out_of as f64).round() as i64,
        }
    }
}

/// Spreads a new `total` of pods over the sets of a rollout that is under way, and returns the
/// replicas of each. The oldest set comes first.
pub fn scale_proportionally(total: i64, mut sets: Vec<Proportion>) -> Vec<i64> {
    let change = total.saturating_sub(sets.iter().map(|set| set.replicas).sum());
    // The largest set is served first. Among equals, the newest grows first, and the oldest shrinks
    // first.
    let mut by_priority: Vec<_> = sets.iter_mut().collect();
    if change > 0 {
        by_priority.reverse();
    }
    by_priority.sort_by_key(|set| Reverse(set.replicas));
    let mut left = change;
    for set in &mut by_priority {
        if left == 0 {
            break;
        }
        let fair_change = set.of_total(total).saturating_sub(set.replicas);
        let share = if change > 0 {
            fair_change.min(left)
        } else {
            fair_change.max(left)
        };
        set.replicas = set.replicas.saturating_add(share);
        left = left.saturating_sub(share);
    }
    if let Some(largest) = by_priority.first_mut() {
        largest.replicas = largest.replicas.saturating_add(left);
    }
    let valid_replicas = |set: &Proportion| set.replicas.clamp(0, i32::MAX.into());
    sets.iter().map(valid_replicas).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::extremes::{LARGEST, count, for_seeds, share};
    use crate::views::IntOrString::Int;

    fn size(replicas: i64, available: i64) -> SetSize {
        SetSize {
            replicas,
            available,
        }
    }

    fn spread(total: i64, sets: &[(i64, i64)]) -> Vec<i64> {
        let proportion = |&(replicas, out_of): &_| Proportion { replicas, out_of };
        scale_proportionally(total, sets.iter().map(proportion).collect())
    }

    /// New pods become available one at a time.
    fn simulate_rollout(limits: RolloutLimits) {
        let mut new = SetSize::default();
        let mut old = size(limits.desired, limits.desired);
        for _ in 0..3 * limits.desired {
            new.replicas = limits.new_set_replicas(new, &[old]);
            let replicas = new.replicas + old.replicas;
            assert!(replicas <= limits.max_replicas(), "{limits:?}");
            let left = limits.old_set_replicas(new, &[old])[0];
            old = size(left, left);
            let available = new.available + old.available;
            assert!(available >= limits.min_available(), "{limits:?}");
            new.available = new.replicas.min(new.available + 1);
        }
        assert_eq!(new.available, limits.desired, "{limits:?}");
        assert_eq!(old.replicas, 0, "{limits:?}");
    }

    #[test]
    fn a_rollout_keeps_within_its_limits_and_ends() {
        for desired in 1..12 {
            for surge in (0..4).map(Int) {
                for unavailable in (0..4).map(Int) {
                    simulate_rollout(RolloutLimits::rolling(desired, &surge, &unavailable));
                }
            }
        }
    }

    #[test]
    fn a_broken_set_goes_before_a_working_one() {
        let limits = RolloutLimits::rolling(10, &Int(3), &Int(2));
        let old = [size(8, 8), size(5, 0)];
        assert_eq!(limits.old_set_replicas(SetSize::default(), &old), [8, 0]);
    }

    #[test]
    fn scaling_in_a_rollout_keeps_the_proportions() {
        assert_eq!(spread(33, &[(8, 13), (5, 13)]), [20, 13]);
        assert_eq!(spread(0, &[(8, 13), (5, 13)]), [0, 0]);
        assert_eq!(spread(14, &[(8, 0), (5, 0)]), [9, 5]);
    }

    #[test]
    fn extreme_sizes_stay_valid_and_keep_the_minimum_available() {
        for_seeds(3000, |rng| {
            let limits = RolloutLimits::rolling(count(rng), &share(rng), &share(rng));
            let mut any_size = || {
                let replicas = count(rng);
                size(replicas, count(rng).min(replicas))
            };
            let new = any_size();
            let old = [any_size(), any_size(), any_size()];
            let available_with = |replicas: &[i64]| {
                let kept = old.iter().zip(replicas).map(|(it, n)| it.available.min(*n));
                new.available + kept.sum::<i64>()
            };
            let mut all = limits.old_set_replicas(new, &old);
            let minimum = limits.min_available().min(available_with(&[LARGEST; 3]));
            assert!(available_with(&all) >= minimum);

            let proportions = old.map(|set| (set.replicas, set.available));
            all.extend(spread(limits.max_replicas(), &proportions));
            all.extend([limits.new_set_replicas(new, &old), limits.max_replicas()]);
            assert!(all.iter().all(|n| (0..=LARGEST).contains(n)), "{all:?}");
        });
    }
}
