//! Sets of CPUs or NUMA nodes, in Linux's list format: `0-3,8`.

use std::{
    fmt,
    ops::{BitAnd, BitOr, Sub},
    str::FromStr,
};

use serde::{Deserialize, Serialize};

/// Linux can't be built for more CPUs than this.
const MAX_CPUS: u32 = 8192;

/// A set of CPU or NUMA node numbers.
// It has one bit for each number. The last word is never zero, so equal sets have equal words.
#[derive(Clone, Default, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct CpuSet(Vec<u64>);

/// The part of a list that isn't a valid number or range.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a number or a rising range below {MAX_CPUS}, as in 0-3,8")]
pub struct CpuSetError(String);

impl CpuSet {
    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, cpu: u32) -> bool {
        self.word(cpu as usize / 64) >> (cpu % 64) & 1 == 1
    }

    pub fn first(&self) -> Option<u32> {
        self.iter().next()
    }

    /// The numbers, in rising order.
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        (0..).step_by(64).zip(&self.0).flat_map(|(base, word)| {
            let clear_lowest_bit = |bits: &u64| Some(bits & bits.wrapping_sub(1));
            std::iter::successors(Some(*word), clear_lowest_bit)
                .take_while(|bits| *bits != 0)
                .map(move |bits| base + bits.trailing_zeros())
        })
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.0
            .iter()
            .enumerate()
            .all(|(index, word)| word & !other.word(index) == 0)
    }

    /// The size of the intersection.
    pub fn overlap(&self, other: &Self) -> usize {
        self.0
            .iter()
            .zip(&other.0)
            .map(|(own, theirs)| (own & theirs).count_ones() as usize)
            .sum()
    }

    pub fn intersects(&self, other: &Self) -> bool {
        self.overlap(other) > 0
    }

    /// The set as one of the kernel's masks: groups of eight hexadecimal digits, the highest first.
    pub fn mask(&self) -> String {
        let last_group = self.iter().last().unwrap_or_default() as usize / 32;
        let group =
            |index: usize| format!("{:08x}", (self.word(index / 2) >> (index % 2 * 32)) as u32);
        Vec::from_iter((0..=last_group).rev().map(group)).join(",")
    }

    /// Sets whole words at a time, so that a long list of wide ranges is cheap.
    fn insert_range(&mut self, first: u32, last: u32) {
        self.0.resize(self.0.len().max(last as usize / 64 + 1), 0);
        for word in first / 64..=last / 64 {
            let low_bit = first.max(word * 64) % 64;
            let high_bit = last.min(word * 64 + 63) % 64;
            self.0[word as usize] |= (u64::MAX << low_bit) & (u64::MAX >> (63 - high_bit));
        }
    }

    fn word(&self, index: usize) -> u64 {
        self.0.get(index).copied().unwrap_or_default()
    }

    fn combine(&self, other: &Self, operation: fn(u64, u64) -> u64) -> Self {
        let length = self.0.len().max(other.0.len());
        let mut words: Vec<_> = (0..length)
            .map(|index| operation(self.word(index), other.word(index)))
            .collect();
        while words.pop_if(|word| *word == 0).is_some() {}
        Self(words)
    }
}

impl BitAnd for &CpuSet {
    type Output = CpuSet;

    fn bitand(self, other: Self) -> CpuSet {
        self.combine(other, |own, theirs| own & theirs)
    }
}

impl BitOr for &CpuSet {
    type Output = CpuSet;

    fn bitor(self, other: Self) -> CpuSet {
        self.combine(other, |own, theirs| own | theirs)
    }
}

impl Sub for &CpuSet {
    type Output = CpuSet;

    fn sub(self, other: Self) -> CpuSet {
        self.combine(other, |own, theirs| own & !theirs)
    }
}

/// Numbers that no machine has are left out.
impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        let mut words = Vec::new();
        for cpu in cpus.into_iter().filter(|cpu| *cpu < MAX_CPUS) {
            let index = cpu as usize / 64;
            words.resize(words.len().max(index + 1), 0);
            words[index] |= 1 << (cpu % 64);
        }
        Self(words)
    }
}

/// Collects the union of the sets.
impl<'a> FromIterator<&'a CpuSet> for CpuSet {
    fn from_iter<I: IntoIterator<Item = &'a CpuSet>>(sets: I) -> Self {
        let mut words = Vec::new();
        for set in sets {
            words.resize(words.len().max(set.0.len()), 0);
            for (word, more) in words.iter_mut().zip(&set.0) {
                *word |= more;
            }
        }
        Self(words)
    }
}

impl FromStr for CpuSet {
    type Err = CpuSetError;

    fn from_str(list: &str) -> Result<Self, CpuSetError> {
        let mut set = Self::default();
        if list.trim().is_empty() {
            return Ok(set);
        }
        for range in list.split(',').map(str::trim) {
            let Some((first, last)) = parse_range(range) else {
                return Err(CpuSetError(range.chars().take(40).collect()));
            };
            set.insert_range(first, last);
        }
        Ok(set)
    }
}

/// Reads `3` or `3-7`, and returns the first and the last number.
fn parse_range(range: &str) -> Option<(u32, u32)> {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let first = first.parse().ok()?;
    let last = last.parse().ok()?;
    (first <= last && last < MAX_CPUS).then_some((first, last))
}

impl fmt::Display for CpuSet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<_> = self.iter().collect();
        let runs = cpus
            .chunk_by(|one, next| one + 1 == *next)
            .map(|run| match run {
                [first, .., last] => format!("{first}-{last}"),
                lone => lone[0].to_string(),
            });
        out.pad(&Vec::from_iter(runs).join(","))
    }
}

impl fmt::Debug for CpuSet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{{{self}}}")
    }
}

impl TryFrom<String> for CpuSet {
    type Error = CpuSetError;

    fn try_from(list: String) -> Result<Self, CpuSetError> {
        list.parse()
    }
}

impl From<CpuSet> for String {
    fn from(set: CpuSet) -> Self {
        set.to_string()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{collection::btree_set, prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn lists_and_masks_are_spelled_as_the_kernels() {
        let set: CpuSet = " 12-13, 1,0\n".parse().unwrap();
        assert_eq!(
            (set.to_string(), set.mask()),
            ("0-1,12-13".into(), "00003003".into())
        );
        assert_eq!(
            "0,64".parse::<CpuSet>().unwrap().mask(),
            "00000001,00000000,00000001"
        );
        assert!("".parse::<CpuSet>().unwrap().is_empty());
        for bad in ["3-1", "0-4294967295", "1,,2", "a", "-1", "8192"] {
            assert!(bad.parse::<CpuSet>().is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn any_text_is_refused_or_is_the_union_of_its_ranges(
            text in "(([0-9]{1,2}|819[12])(-[0-9]{1,4})?[,,,, +é-]){0,4}[0-9]{1,3}",
        ) {
            if let Ok(set) = text.parse::<CpuSet>() {
                let cpus = text.split(',').flat_map(|range| {
                    let ends = range.trim().split('-');
                    let ends: Vec<u32> = ends.map(|end| end.parse().unwrap()).collect();
                    ends[0]..=ends[ends.len() - 1]
                });
                prop_assert_eq!(set, CpuSet::from_iter(cpus));
            }
        }

        #[test]
        fn it_agrees_with_a_plain_set(
            a in btree_set(0..200u32, 0..150),
            b in btree_set(0..300u32, 0..150),
        ) {
            let set = |cpus: &BTreeSet<u32>| CpuSet::from_iter(cpus.iter().copied());
            let x = set(&a);
            let y = set(&b);
            prop_assert_eq!(&x & &y, set(&(&a & &b)));
            prop_assert_eq!(&x | &y, set(&(&a | &b)));
            prop_assert_eq!(&x - &y, set(&(&a - &b)));
            prop_assert_eq!(x.len(), a.len());
            prop_assert_eq!(x.is_subset(&y), a.is_subset(&b));
            prop_assert_eq!(x.overlap(&y), (&a & &b).len());
            prop_assert_eq!(x.to_string().parse(), Ok(x));
        }
    }
}
