//! Which changes count as regressions.

use std::collections::HashMap;

use crate::{
    Metric, Table,
    detect::{Segment, Shape, detect},
    tick::tick,
};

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

#[derive(Clone, Debug, Default)]
pub struct Gate {
    pub direction: Direction,
    /// The least change that counts, in percent.
    pub threshold: f64,
    pub acks: Vec<Ack>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Regression,
    OtherDirection,
    BelowThreshold,
    /// With the reason given.
    Acknowledged(String),
}

#[derive(Clone, Debug)]
pub struct Change {
    /// The first run of the new segment.
    pub run: usize,
    pub before: Segment,
    pub after: Segment,
    /// The metric's resolution, if the change is a single step of it.
    pub tick: Option<f64>,
    pub verdict: Verdict,
}

impl Change {
    /// Orion's `percentage_change`. It is infinite after a mean of zero.
    pub fn percent(&self) -> f64 {
        percent(self.before.mean, self.after.mean)
    }

    pub fn is_regression(&self) -> bool {
        self.verdict == Verdict::Regression
    }
}

pub(crate) fn percent(before: f64, after: f64) -> f64 {
    if after == before {
        0.0
    } else {
        (after - before) / before * 100.0
    }
}

pub struct Finding<'a> {
    pub metric: &'a Metric,
    pub shape: Shape,
    pub changes: Vec<Change>,
}

impl Finding<'_> {
    pub fn regressions(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(|change| change.is_regression())
    }

    pub fn regressed(&self) -> bool {
        self.regressions().next().is_some()
    }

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

pub struct Report<'a> {
    pub table: &'a Table,
    /// One for each metric.
    pub findings: Vec<Finding<'a>>,
}

impl Report<'_> {
    pub fn regressions(&self) -> usize {
        self.findings.iter().flat_map(Finding::regressions).count()
    }
}

impl Gate {
    pub fn judge<'a>(&self, table: &'a Table) -> Report<'a> {
        let acks: HashMap<_, _> = self
            .acks
            .iter()
            .map(|ack| ((ack.uuid.trim(), ack.metric.trim()), ack))
            .collect();
        let finding = |metric: &'a Metric| {
            let shape = detect(&metric.values);
            let tick = (shape.segments.len() > 1)
                .then(|| tick(&metric.values))
                .flatten();
            let change = |pair: &[Segment]| {
                let (before, after, run) = (pair[0].clone(), pair[1].clone(), pair[1].runs.start);
                // Outliers can carry a mean the other way, so the levels tell the direction.
                let rise = after.level - before.level;
                let size = percent(before.mean, after.mean)
                    .abs()
                    .max(percent(before.level, after.level).abs());
                let verdict = match acks.get(&(&*table.runs[run].uuid, &*metric.name)) {
                    _ if self.direction
                        == if rise > 0.0 {
                            Direction::Down
                        } else {
                            Direction::Up
                        } =>
                    {
                        Verdict::OtherDirection
                    }
                    Some(ack) => Verdict::Acknowledged(ack.reason.clone()),
                    None if size < self.threshold => Verdict::BelowThreshold,
                    None => Verdict::Regression,
                };
                Change {
                    run,
                    before,
                    after,
                    tick: tick.filter(|tick| rise.abs() < 1.5 * tick),
                    verdict,
                }
            };
            Finding {
                metric,
                changes: shape.segments.windows(2).map(change).collect(),
                shape,
            }
        };
        Report {
            table,
            findings: table.metrics.iter().map(finding).collect(),
        }
    }
}
