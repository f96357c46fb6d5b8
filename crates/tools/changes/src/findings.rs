//! Decides which changes count as regressions.

use std::collections::HashMap;

use crate::{
    detect::{Segment, Segmentation, detect},
    table::{Metric, Table},
    tick::tick,
};

/// The direction of the changes that are regressions.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Direction {
    #[default]
    Up,
    Down,
    Both,
}

/// One entry of Orion's acknowledgement file.
#[derive(Clone, Debug, serde::Deserialize)]
pub struct Ack {
    pub uuid: String,
    pub metric: String,
    #[serde(default)]
    pub reason: String,
}

/// What makes a change a regression.
#[derive(Clone, Debug, Default)]
pub struct Criteria {
    pub direction: Direction,
    /// The least change that counts, in percent.
    pub threshold: f64,
    pub acks: Vec<Ack>,
}

/// Whether a change is a regression, or else why not.
#[derive(Clone, Debug, PartialEq)]
pub enum Classification {
    Regression,
    Improvement,
    BelowThreshold,
    /// It holds the reason that the acknowledgement gives.
    Acknowledged(String),
}

/// The boundary between two segments of a metric.
#[derive(Clone, Debug)]
pub struct Change {
    /// The first run of the new segment.
    pub run: usize,
    pub before: Segment,
    pub after: Segment,
    /// The metric's resolution, if the change is a single step of it.
    pub tick: Option<f64>,
    pub classification: Classification,
}

impl Change {
    /// Orion's `percentage_change`. It is infinite after a mean of zero.
    pub fn percent(&self) -> f64 {
        percent(self.before.mean, self.after.mean)
    }

    pub fn is_regression(&self) -> bool {
        self.classification == Classification::Regression
    }
}

/// The change from `before` to `after`, as a percentage of `before`.
pub(crate) fn percent(before: f64, after: f64) -> f64 {
    if after == before {
        0.0
    } else {
        (after - before) / before * 100.0
    }
}

/// What was found in one metric.
pub struct Finding<'a> {
    pub metric: &'a Metric,
    pub segmentation: Segmentation,
    pub changes: Vec<Change>,
}

impl Finding<'_> {
    pub fn regressions(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(|change| change.is_regression())
    }

    pub fn regressed(&self) -> bool {
        self.regressions().next().is_some()
    }

    /// The regression that begins with this run, if there is one.
    pub fn regression_at(&self, run: usize) -> Option<&Change> {
        let found = self
            .changes
            .binary_search_by_key(&run, |change| change.run)
            .ok();
        found
            .map(|index| &self.changes[index])
            .filter(|change| change.is_regression())
    }
}

/// What was found in one table.
pub struct Report<'a> {
    pub table: &'a Table,
    /// One for each metric.
    pub findings: Vec<Finding<'a>>,
}

impl Report<'_> {
    /// The number of regressions in all its metrics.
    pub fn regressions(&self) -> usize {
        self.findings.iter().flat_map(Finding::regressions).count()
    }
}

/// The acknowledgements, by the run's UUID and the metric's name.
type Acks<'a> = HashMap<(&'a str, &'a str), &'a Ack>;

impl Criteria {
    /// Finds the changes in every metric of the table, and classifies them.
    pub fn evaluate<'a>(&self, table: &'a Table) -> Report<'a> {
        let mut acks = Acks::new();
        for ack in &self.acks {
            acks.insert((ack.uuid.trim(), ack.metric.trim()), ack);
        }
        let findings = table
            .metrics
            .iter()
            .map(|metric| self.finding(table, metric, &acks));
        Report {
            table,
            findings: findings.collect(),
        }
    }

    fn finding<'a>(&self, table: &Table, metric: &'a Metric, acks: &Acks) -> Finding<'a> {
        let segmentation = detect(&metric.values);
        let has_changes = segmentation.segments.len() > 1;
        let tick = if has_changes {
            tick(&metric.values)
        } else {
            None
        };
        let mut changes = Vec::new();
        for [before, after] in segmentation.segments.array_windows() {
            let run = after.runs.start;
            let ack = acks.get(&(&*table.runs[run].uuid, &*metric.name));
            let step = (after.level - before.level).abs();
            changes.push(Change {
                run,
                before: before.clone(),
                after: after.clone(),
                tick: tick.filter(|tick| step < 1.5 * tick),
                classification: self.classify(before, after, ack.copied()),
            });
        }
        Finding {
            metric,
            segmentation,
            changes,
        }
    }

    fn classify(&self, before: &Segment, after: &Segment, ack: Option<&Ack>) -> Classification {
        // Outliers can move a mean the other way, so the direction comes from the levels.
        let has_risen = after.level > before.level;
        let is_improvement = match self.direction {
            Direction::Up => !has_risen,
            Direction::Down => has_risen,
            Direction::Both => false,
        };
        let with_outliers = percent(before.mean, after.mean).abs();
        let without_outliers = percent(before.level, after.level).abs();
        if is_improvement {
            Classification::Improvement
        } else if let Some(ack) = ack {
            Classification::Acknowledged(ack.reason.clone())
        } else if with_outliers.max(without_outliers) < self.threshold {
            Classification::BelowThreshold
        } else {
            Classification::Regression
        }
    }
}
