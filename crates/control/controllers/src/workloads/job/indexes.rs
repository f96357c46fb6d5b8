//! Sets of completion indexes, written as `1,3-5`. One may cover billions, so it is kept as
//! intervals.

#![deny(clippy::indexing_slicing)]

use std::collections::BTreeMap;
use std::fmt;

/// The last index of each interval, by its first. No two intervals touch.
#[derive(Clone, Debug, Default)]
pub struct Indexes(BTreeMap<i64, i64>);

fn length(first: i64, last: i64) -> i64 {
    last.saturating_sub(first).saturating_add(1).max(0)
}

impl Indexes {
    /// Those from `limit` on are left out.
    pub fn parse(text: &str, limit: i64) -> Self {
        let mut indexes = Self::default();
        for part in text.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            if let (Ok(first), Ok(last)) = (first.parse(), last.parse::<i64>()) {
                indexes.insert_interval(first, last.min(limit.saturating_sub(1)));
            }
        }
        indexes
    }

    pub fn insert(&mut self, index: i64) {
        self.insert_interval(index, index);
    }

    fn insert_interval(&mut self, mut first: i64, mut last: i64) {
        if first > last {
            return;
        }
        while let Some((&start, &end)) = self.0.range(..=last.saturating_add(1)).next_back()
            && end.saturating_add(1) >= first
        {
            self.0.remove(&start);
            (first, last) = (first.min(start), last.max(end));
        }
        self.0.insert(first, last);
    }

    pub fn contains(&self, index: i64) -> bool {
        self.0
            .range(..=index)
            .next_back()
            .is_some_and(|(_, last)| index <= *last)
    }

    pub fn count(&self) -> i64 {
        self.0
            .iter()
            .map(|(first, last)| length(*first, *last))
            .sum()
    }

    pub fn union(mut self, other: &Self) -> Self {
        other
            .0
            .iter()
            .for_each(|(first, last)| self.insert_interval(*first, *last));
        self
    }

    pub fn count_in_common(&self, other: &Self) -> i64 {
        self.count()
            .saturating_add(other.count())
            .saturating_sub(self.clone().union(other).count())
    }

    /// The indexes below `limit` that aren't in the set, lowest first.
    pub fn gaps(&self, limit: i64) -> impl Iterator<Item = i64> {
        let starts = std::iter::once(0).chain(self.0.values().map(|last| last.saturating_add(1)));
        let ends = self.0.keys().copied().chain([limit]);
        starts
            .zip(ends)
            .flat_map(move |(start, end)| start..end.min(limit))
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let interval = |(first, last): (&i64, &i64)| match length(*first, *last) {
            1 => first.to_string(),
            2 => format!("{first},{last}"),
            _ => format!("{first}-{last}"),
        };
        out.write_str(&self.0.iter().map(interval).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::workloads::extremes::{LARGEST, for_seeds};

    #[test]
    fn reads_what_it_writes() {
        for (text, expected) in [
            ("", ""),
            ("1,3-5,7,8", "1,3-5,7,8"),
            ("0,1,2,8-99", "0-2,8,9"),
        ] {
            assert_eq!(Indexes::parse(text, 10).to_string(), expected);
        }
    }

    #[test]
    fn billions_take_no_more_than_a_few() {
        let nearly_all = Indexes::parse("0-4,6-2147483645", LARGEST);
        assert_eq!(
            (nearly_all.count(), nearly_all.gaps(LARGEST).collect()),
            (LARGEST - 2, vec![5, LARGEST - 1])
        );
    }

    #[test]
    fn agrees_with_a_plain_set() {
        for_seeds(300, |rng| {
            let [one, other] = [(); 2].map(|()| {
                (0..rng.u8(..30))
                    .map(|_| rng.i64(0..30))
                    .collect::<Vec<_>>()
            });
            let [own, theirs] = [&one, &other].map(|list| {
                Indexes::parse(
                    &list
                        .iter()
                        .map(i64::to_string)
                        .collect::<Vec<_>>()
                        .join(","),
                    30,
                )
            });
            let (one, other) = (BTreeSet::from_iter(one), BTreeSet::from_iter(other));
            assert!(
                own.gaps(30)
                    .eq((0..30).filter(|index| !one.contains(index)))
            );
            assert!((0..30).all(|index| own.contains(index) == one.contains(&index)));
            assert_eq!(
                own.count_in_common(&theirs),
                one.intersection(&other).count() as i64
            );
        });
    }
}
