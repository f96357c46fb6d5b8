//! Runs that can be compared, and their metrics.

use jiff::Timestamp;

/// The runs of one workload.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    pub name: String,
    /// The runs, oldest first.
    pub runs: Vec<Run>,
    pub metrics: Vec<Metric>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    pub uuid: String,
    pub timestamp: Option<Timestamp>,
    /// Named texts that are only passed on to the reports, such as a build's URL.
    pub fields: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Metric {
    pub name: String,
    /// One value for each run, and NaN where the run has none.
    pub values: Vec<f64>,
}

impl Table {
    /// The oldest and the newest run, if the runs have times.
    pub fn time_span(&self) -> Option<(&Run, &Run)> {
        let first = self.runs.first().filter(|run| run.timestamp.is_some())?;
        Some((first, self.runs.last()?))
    }

    /// The names of its runs' fields, in the order of their first use.
    pub fn field_names(&self) -> Vec<&str> {
        let mut seen = std::collections::HashSet::new();
        self.runs
            .iter()
            .flat_map(|run| &run.fields)
            .map(|(name, _)| &**name)
            .filter(|name| seen.insert(*name))
            .collect()
    }
}

impl Run {
    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| &**value)
    }

    /// The run's time, to the second and in UTC. It is empty if the run has none.
    pub fn time(&self) -> String {
        self.timestamp
            .map(|time| format!("{time:.0}"))
            .unwrap_or_default()
    }
}
