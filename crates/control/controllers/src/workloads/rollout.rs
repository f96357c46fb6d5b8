//! The arithmetic of moving pods from old sets to a new one. Each function takes one step from the
//! sizes as they are.

use std::cmp::Reverse;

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
        Self {
            size,
            available: whole["status"]["availableReplicas"].int().min(size),
        }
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
        let (surge, unavailable) = (
            surge.share_of(wanted, true),
            unavailable.share_of(wanted, false),
        );
        Self {
            wanted,
            surge,
            unavailable: unavailable.max(i64::from(surge == 0)).min(wanted),
        }
    }

    pub fn exact(wanted: i64) -> Self {
        Self {
            wanted,
            surge: 0,
            unavailable: 0,
        }
    }

    pub fn most(self) -> i64 {
        self.wanted.saturating_add(self.surge).min(i32::MAX.into())
    }

    pub fn fewest_available(self) -> i64 {
        self.wanted.saturating_sub(self.unavailable)
    }
}

/// The new set's next size.
pub fn grow(bounds: Bounds, new: Set, old: &[Set]) -> i64 {
    let room = bounds
        .most()
        .saturating_sub(old.iter().map(|set| set.size).sum());
    room.max(new.size).min(bounds.wanted)
}

/// The old sets' next sizes. They come oldest first, and give up their unavailable pods before the
/// others.
pub fn shrink(bounds: Bounds, new: Set, old: &[Set]) -> Vec<i64> {
    let beyond_the_minimum = |old_pods: i64| {
        old_pods
            .saturating_add(new.available)
            .saturating_sub(bounds.fewest_available())
            .max(0)
    };
    let mut unavailable_to_go = beyond_the_minimum(old.iter().map(|set| set.size).sum());
    let mut available_to_go = beyond_the_minimum(old.iter().map(|set| set.available).sum());
    let next_size = |set: &Set| {
        let size = set.size.saturating_sub(take(
            &mut unavailable_to_go,
            set.size.saturating_sub(set.available),
        ));
        size.saturating_sub(take(&mut available_to_go, size))
    };
    old.iter().map(next_size).collect()
}

/// Takes up to `most` from `stock`, and returns how much.
fn take(stock: &mut i64, most: i64) -> i64 {
    let taken = most.min(*stock);
    *stock = stock.saturating_sub(taken);
    taken
}

/// Spreads a change of scale over the sets of a rollout that is under way. Each comes with the
/// total that it was last sized for, or 0 if that isn't known. The oldest is first.
pub fn proportions(total: i64, sets: &[(i64, i64)]) -> Vec<i64> {
    let change = total.saturating_sub(sets.iter().map(|(size, _)| size).sum());
    let mut sets = sets.to_vec();
    // The largest is served first. Among equals, the newest grows first and the oldest shrinks
    // first.
    let mut in_turn: Vec<_> = sets.iter_mut().collect();
    if change > 0 {
        in_turn.reverse();
    }
    in_turn.sort_by_key(|(size, _)| Reverse(*size));
    let mut left = change;
    for (size, before) in in_turn.iter_mut().map(|set| &mut **set) {
        let scaled = match (total, *before) {
            (0, _) => 0,
            (_, 0) => *size,
            (_, before) => (*size as f64 * total as f64 / before as f64).round() as i64,
        };
        let share = match scaled.saturating_sub(*size) {
            _ if left == 0 => 0,
            share if change > 0 => share.min(left),
            share => share.max(left),
        };
        (*size, left) = (size.saturating_add(share), left.saturating_sub(share));
    }
    if let Some((largest, _)) = in_turn.into_iter().next() {
        *largest = largest.saturating_add(left);
    }
    sets.into_iter()
        .map(|(size, _)| size.clamp(0, i32::MAX.into()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workloads::extremes::{LARGEST, count, for_seeds, share};

    /// New pods become available one at a time.
    #[test]
    fn a_rollout_keeps_within_its_bounds_and_ends() {
        for (wanted, surge, unavailable) in
            (1..12).flat_map(|n| (0..4).flat_map(move |s| (0..4).map(move |u| (n, s, u))))
        {
            let bounds = Bounds::rolling(wanted, &surge.into(), &unavailable.into());
            let (mut new, mut old) = (
                Set::default(),
                Set {
                    size: wanted,
                    available: wanted,
                },
            );
            for _ in 0..3 * wanted {
                new.size = grow(bounds, new, &[old]);
                assert!(new.size + old.size <= bounds.most(), "{bounds:?}");
                let size = shrink(bounds, new, &[old])[0];
                old = Set {
                    size,
                    available: size,
                };
                assert!(
                    new.available + old.available >= bounds.fewest_available(),
                    "{bounds:?}"
                );
                new.available = new.size.min(new.available + 1);
            }
            assert_eq!((new.available, old.size), (wanted, 0), "{bounds:?}");
        }
    }

    #[test]
    fn a_broken_set_goes_before_a_working_one() {
        let (working, broken) = (
            Set {
                size: 8,
                available: 8,
            },
            Set {
                size: 5,
                available: 0,
            },
        );
        assert_eq!(
            shrink(
                Bounds {
                    wanted: 10,
                    surge: 3,
                    unavailable: 2
                },
                Set::default(),
                &[working, broken]
            ),
            [8, 0]
        );
    }

    #[test]
    fn scaling_in_a_rollout_keeps_the_proportions() {
        assert_eq!(proportions(33, &[(8, 13), (5, 13)]), [20, 13]);
        assert_eq!(proportions(0, &[(8, 13), (5, 13)]), [0, 0]);
        assert_eq!(proportions(14, &[(8, 0), (5, 0)]), [9, 5]);
    }

    #[test]
    fn extreme_sizes_stay_valid_and_keep_the_minimum_available() {
        for_seeds(3000, |rng| {
            let bounds = Bounds::rolling(count(rng), &share(rng), &share(rng));
            let mut set = || {
                let size = count(rng);
                Set {
                    size,
                    available: count(rng).min(size),
                }
            };
            let (new, old) = (set(), [set(), set(), set()]);
            let sizes = shrink(bounds, new, &old);
            let available = |sizes: &[i64]| -> i64 {
                new.available
                    + old
                        .iter()
                        .zip(sizes)
                        .map(|(set, size)| set.available.min(*size))
                        .sum::<i64>()
            };
            assert!(available(&sizes) >= bounds.fewest_available().min(available(&[LARGEST; 3])));
            let spread = proportions(bounds.most(), &old.map(|set| (set.size, set.available)));
            let all = [sizes, spread, vec![grow(bounds, new, &old), bounds.most()]].concat();
            assert!(
                all.iter().all(|size| (0..=LARGEST).contains(size)),
                "{all:?}"
            );
        });
    }
}
