//! Counts what a run has done, and fails one that proves too little.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::history::{History, Outcome};
use crate::kinds;
use crate::races::Race;

#[derive(Default)]
pub struct Tally {
    histories: usize,
    steps: usize,
    refused_steps: usize,
    deletions: usize,
    kinds: BTreeSet<&'static str>,
    /// The histories that an intended difference ended early.
    parted: usize,
    /// How many histories showed each row of the table.
    intended: BTreeMap<&'static str, usize>,
    /// The histories that a random choice ended early.
    chose_apart: usize,
    pub races: Vec<Race>,
}

impl Tally {
    pub fn add(&mut self, history: &History) {
        self.histories += 1;
        self.steps += history.played.len();
        self.refused_steps += history.refusals.len();
        self.deletions += history.deletions;
        self.kinds.extend(&history.kinds);
        let mut rows = history.overlooked.clone();
        if let Some(Outcome::Parted(row)) = history.outcome {
            self.parted += 1;
            rows.insert(row);
        }
        self.chose_apart += usize::from(matches!(history.outcome, Some(Outcome::ChoseApart)));
        for row in rows {
            *self.intended.entry(row.case).or_default() += 1;
        }
    }

    /// `is_whole` is false for a few chosen seeds, which needn't cover anything.
    pub fn assert_proves_enough(&self, is_whole: bool) {
        assert!(
            self.races.len() <= 2 + self.histories / 50,
            "too many races"
        );
        if is_whole {
            assert!(self.refused_steps * 20 < self.steps, "too many refusals");
            let ended_early = self.parted + self.chose_apart;
            assert!(ended_early * 5 < self.histories, "too many ended early");
            assert!(self.deletions > self.histories, "too few deletions");
            for kind in kinds::ALL {
                assert!(self.kinds.contains(kind.name), "no {} was seen", kind.name);
            }
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            out,
            "{} histories had {} steps, of which both API servers refused {}. {} objects were \
             deleted. {} histories ended early at an intended difference, and {} at a random \
             choice. {} raced, of which {} only in our cluster.",
            self.histories,
            self.steps,
            self.refused_steps,
            self.deletions,
            self.parted,
            self.chose_apart,
            self.races.len(),
            self.races.iter().filter(|it| **it == Race::Ours).count(),
        )?;
        let mut rows = self.intended.iter();
        rows.try_for_each(|(case, count)| writeln!(out, "{count:5} intended: {case}"))
    }
}
