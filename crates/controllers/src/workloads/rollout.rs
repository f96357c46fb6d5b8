//! The arithmetic of moving pods from old sets to a new one. Each function takes one step from the sizes as they are.

use crate::engine::{Json, Value};

/// A ReplicaSet or a ReplicationController.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Set {
    pub size: i64,
    pub available: i64,
}

impl Set {
    pub fn of(whole: &Value) -> Self {
        let size = whole["spec"]["replicas"].int();
        // Just after it was scaled down, its status still counts pods that are about to go.
        Self { size, available: whole["status"]["availableReplicas"].int().min(size) }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub wanted: i64,
    pub surge: i64,
    pub unavailable: i64,
}

impl Bounds {
    pub fn rolling(wanted: i64, surge: &Value, unavailable: &Value) -> Self {
        let (surge, unavailable) = (surge.share_of(wanted, true), unavailable.share_of(wanted, false));
        Self { wanted, surge, unavailable: unavailable.max(i64::from(surge == 0)).min(wanted) }
    }

    pub fn exact(wanted: i64) -> Self {
        Self { wanted, surge: 0, unavailable: 0 }
    }

    pub fn most(self) -> i64 {
        self.wanted + self.surge
    }

    pub fn fewest_available(self) -> i64 {
        self.wanted - self.unavailable
    }
}

/// The new set's next size.
pub fn grow(bounds: Bounds, new: Set, old: &[Set]) -> i64 {
    let room = bounds.most() - new.size - old.iter().map(|set| set.size).sum::<i64>();
    bounds.wanted.min(new.size + room.max(0))
}

/// The old sets' next sizes. They come oldest first, and give up their unavailable pods before the others.
pub fn shrink(bounds: Bounds, new: Set, old: &[Set]) -> Vec<i64> {
    let mut sizes: Vec<_> = old.iter().map(|set| set.size).collect();
    let sum = |part: fn(&Set) -> i64| old.iter().map(part).sum::<i64>() + new.available - bounds.fewest_available();
    let (mut unavailable_to_go, mut available_to_go) = (sum(|set| set.size).max(0), sum(|set| set.available).max(0));
    for (size, set) in sizes.iter_mut().zip(old) {
        let cut = unavailable_to_go.min(set.size - set.available);
        (*size, unavailable_to_go) = (*size - cut, unavailable_to_go - cut);
    }
    for size in &mut sizes {
        let cut = available_to_go.min(*size);
        (*size, available_to_go) = (*size - cut, available_to_go - cut);
    }
    sizes
}

/// Spreads a change of scale over the sets of a rollout that is under way. Each comes with the total that it was last
/// sized for, and the oldest is first.
pub fn proportions(total: i64, sets: &[(i64, i64)]) -> Vec<i64> {
    let mut sizes: Vec<_> = sets.iter().map(|(size, _)| *size).collect();
    let change = total - sizes.iter().sum::<i64>();
    let mut order: Vec<_> = (0..sets.len()).collect();
    order.sort_by_key(|index| (-sizes[*index], *index as i64 * -change.signum()));
    let mut left = change;
    for &index in &order {
        let (size, before) = sets[index];
        let share = (size as f64 * total as f64 / before.max(1) as f64).round() as i64 - size;
        let share = if left == 0 {
            0
        } else if change > 0 {
            share.min(left)
        } else {
            share.max(left)
        };
        (sizes[index], left) = (size + share, left - share);
    }
    order.first().inspect(|largest| sizes[**largest] = (sizes[**largest] + left).max(0));
    sizes
}

#[cfg(test)]
mod tests {
    use super::*;

    /// New pods become available one at a time.
    #[test]
    fn a_rollout_keeps_within_its_bounds_and_ends() {
        for (wanted, surge, unavailable) in
            (1..12).flat_map(|n| (0..4).flat_map(move |s| (0..4).map(move |u| (n, s, u))))
        {
            let bounds = Bounds::rolling(wanted, &surge.into(), &unavailable.into());
            let (mut new, mut old) = (Set::default(), Set { size: wanted, available: wanted });
            for _ in 0..3 * wanted {
                new.size = grow(bounds, new, &[old]);
                assert!(new.size + old.size <= bounds.most(), "{bounds:?}");
                let size = shrink(bounds, new, &[old])[0];
                old = Set { size, available: size };
                assert!(new.available + old.available >= bounds.fewest_available(), "{bounds:?}");
                new.available = new.size.min(new.available + 1);
            }
            assert_eq!((new.available, old.size), (wanted, 0), "{bounds:?}");
        }
    }

    #[test]
    fn a_broken_set_goes_before_a_working_one() {
        let (working, broken) = (Set { size: 8, available: 8 }, Set { size: 5, available: 0 });
        assert_eq!(shrink(Bounds { wanted: 10, surge: 3, unavailable: 2 }, Set::default(), &[working, broken]), [8, 0]);
    }

    #[test]
    fn scaling_in_a_rollout_keeps_the_proportions() {
        assert_eq!(proportions(33, &[(8, 13), (5, 13)]), [20, 13]);
        assert_eq!(proportions(0, &[(8, 13), (5, 13)]), [0, 0]);
    }
}
