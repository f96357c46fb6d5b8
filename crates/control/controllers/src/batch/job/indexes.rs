//! Sets of completion indexes, written as `1,3-5`. A set may hold billions of indexes, so it is
//! kept as intervals.

use std::collections::BTreeMap;
use std::fmt;

/// The last index of each interval, by its first. No two intervals touch.
#[derive(Clone, Debug, Default)]
pub struct Indexes(BTreeMap<i64, i64>);

fn length(first: i64, last: i64) -> i64 {
    last.saturating_sub(first).saturating_add(1).max(0)
}

impl Indexes {
    /// Reads the API's text. Indexes from `limit` on, and malformed parts, are left out.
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
            first = first.min(start);
            last = last.max(end);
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
        for (first, last) in &other.0 {
            self.insert_interval(*first, *last);
        }
        self
    }

    pub fn count_in_common(&self, other: &Self) -> i64 {
        let in_either = self.clone().union(other).count();
        let sum = self.count().saturating_add(other.count());
        sum.saturating_sub(in_either)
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
    use crate::testing::extremes::{LARGEST, for_seeds};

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
        assert_eq!(nearly_all.count(), LARGEST - 2);
        assert!(nearly_all.gaps(LARGEST).eq([5, LARGEST - 1]));
    }

    #[test]
    fn agrees_with_a_plain_set() {
        for_seeds(300, |rng| {
            let mut random_set = || {
                let list: Vec<_> = (0..rng.u8(..30)).map(|_| rng.i64(0..30)).collect();
                let texts: Vec<_> = list.iter().map(i64::to_string).collect();
                (
                    Indexes::parse(&texts.join(","), 30),
                    BTreeSet::from_iter(list),
                )
            };
            let (one, plain) = random_set();
            let (other, other_plain) = random_set();
            let absent = (0..30).filter(|index| !plain.contains(index));
            assert!(one.gaps(30).eq(absent));
            assert!((0..30).all(|index| one.contains(index) == plain.contains(&index)));
            let in_common = plain.intersection(&other_plain).count();
            assert_eq!(one.count_in_common(&other), in_common as i64);
        });
    }
}
