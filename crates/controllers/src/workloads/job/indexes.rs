//! Sets of completion indexes, written as `1,3-5`.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

/// Those from `limit` on are left out. A user's may cover billions, so they stay ranges.
pub fn ranges(text: &str, limit: i64) -> impl Iterator<Item = RangeInclusive<i64>> {
    let range = move |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<i64>().ok()?..=last.parse::<i64>().ok()?.min(limit - 1))
    };
    text.split(',').filter_map(range).filter(|range| !range.is_empty())
}

/// For those of a status, which pods have run for.
pub fn parse(text: &str, limit: i64) -> BTreeSet<i64> {
    ranges(text, limit).flatten().collect()
}

pub fn format(indexes: &BTreeSet<i64>) -> String {
    let sorted: Vec<_> = indexes.iter().collect();
    let run = |run: &[&i64]| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        few => few.iter().map(ToString::to_string).collect::<Vec<_>>().join(","),
    };
    sorted.chunk_by(|a, b| **a + 1 == **b).map(run).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_what_it_writes() {
        for (text, expected) in [("", ""), ("1,3-5,7,8", "1,3-5,7,8"), ("0,1,2,8-99", "0-2,8,9")] {
            assert_eq!(super::format(&super::parse(text, 10)), expected);
        }
    }
}
