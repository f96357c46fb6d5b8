//! Runs that can be compared, and their metrics.

use jiff::Timestamp;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    pub name: String,
    /// Oldest first.
    pub runs: Vec<Run>,
    pub metrics: Vec<Metric>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    pub uuid: String,
    pub timestamp: Option<Timestamp>,
    /// Text that is carried along, such as a build's URL.
    pub fields: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Metric {
    pub name: String,
    /// One for each run, and NaN where the run has none.
    pub values: Vec<f64>,
}

impl Table {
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

    /// To the second, in UTC. Empty if it has none.
    pub fn time(&self) -> String {
        self.timestamp
            .map(|time| format!("{time:.0}"))
            .unwrap_or_default()
    }
}
