//! A run's result, as metrics for the history and as text for people.

use std::{collections::BTreeMap, fmt};

use crate::pod::Stage;
use crate::quantiles::{Quantiles, millis};
use crate::tracker::Tracker;

const MAX_PODS_EXPLAINED: usize = 5;

/// The latencies of a run, and how many pods it should have had.
pub struct Report {
    pub wanted: usize,
    pub tracker: Tracker,
}

impl Report {
    /// The number of pods that never became Ready, including any that were never created.
    pub fn not_ready(&self) -> usize {
        self.wanted - self.tracker.latencies(Stage::Ready).count()
    }

    /// The latencies, under their names in the history.
    pub fn metrics(&self) -> BTreeMap<String, f64> {
        let mut metrics = BTreeMap::from([("pods_not_ready".to_owned(), self.not_ready() as f64)]);
        for (stage, quantiles) in self.stages() {
            for (name, value) in quantiles.named() {
                metrics.insert(format!("{stage}_{name}_ms"), value);
            }
        }
        if let Some(millis) = self.all_ready() {
            metrics.insert("all_ready_ms".to_owned(), millis);
        }
        metrics
    }

    /// Milliseconds from the first create until every pod was Ready, if that happened.
    pub fn all_ready(&self) -> Option<f64> {
        self.tracker
            .span()
            .filter(|_| self.not_ready() == 0)
            .map(millis)
    }

    fn stages(&self) -> impl Iterator<Item = (&'static str, Quantiles)> {
        Stage::ALL
            .into_iter()
            .filter_map(|stage| Some((stage.name(), Quantiles::of(self.tracker.latencies(stage))?)))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            out,
            "{:<16}{:>10}{:>10}{:>10}{:>10}",
            "ms from create", "P50", "P95", "P99", "max"
        )?;
        for (stage, Quantiles { p50, p95, p99, max }) in self.stages() {
            writeln!(
                out,
                "{stage:<16}{p50:>10.1}{p95:>10.1}{p99:>10.1}{max:>10.1}"
            )?;
        }
        if let Some(span) = self.all_ready() {
            return write!(
                out,
                "{0} of {0} pods were Ready after {1:.2} s",
                self.wanted,
                span / 1000.0
            );
        }
        write!(
            out,
            "{} of {} pods never became Ready",
            self.not_ready(),
            self.wanted
        )?;
        for (name, reason) in self.tracker.not_ready().take(MAX_PODS_EXPLAINED) {
            write!(out, "\n  {name}: {reason}")?;
        }
        match self.wanted - self.tracker.created() {
            0 => Ok(()),
            left => write!(out, "\n  time ran out before {left} of them were created"),
        }
    }
}
