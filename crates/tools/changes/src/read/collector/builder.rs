//! Builds one table from runs that arrive in any order, each with any of its metrics.

use std::collections::{HashMap, HashSet};

use crate::read::error::{Error, Position, Problem, quote};
use crate::read::limits::{MAX_COLUMNS, MAX_VALUE};
use crate::table::{Metric, Run, Table};

/// Runs with the same key are compared with each other. The rows of a CSV file have the empty key.
#[derive(Clone, Default, Eq, Hash, PartialEq)]
pub struct TableKey {
    pub name: String,
    /// The workload's parameters. They are shown only if two tables have the same name.
    pub parameters: String,
}

#[derive(Default)]
pub(super) struct TableBuilder {
    pub key: TableKey,
    pub rows: Vec<Row>,
    rows_by_uuid: HashMap<String, usize>,
    /// The metrics' names by column, and the columns by name.
    pub metrics: Vec<String>,
    pub columns: HashMap<String, usize>,
    /// The names of all the runs' text fields.
    pub fields: HashSet<String>,
}

pub(super) struct Row {
    pub run: Run,
    pub position: Position,
    /// The values by column. It may be shorter than the table is wide.
    pub values: Vec<f64>,
}

impl Row {
    /// The value in a column, or NaN.
    pub fn value(&self, column: usize) -> f64 {
        self.values.get(column).copied().unwrap_or(f64::NAN)
    }

    pub fn has_values(&self) -> bool {
        self.values.iter().any(|value| !value.is_nan())
    }

    pub fn has_time(&self) -> bool {
        self.run.timestamp.is_some()
    }

    fn set(&mut self, column: usize, metric: &str, value: f64) -> Result<(), Problem> {
        if value.is_nan() {
            return Ok(());
        }
        if value.abs() > MAX_VALUE {
            return Err(Problem::ValueTooLarge {
                metric: quote(metric),
                value,
            });
        }
        let earlier = self.value(column);
        if !earlier.is_nan() && earlier != value {
            return Err(Problem::Contradiction {
                metric: quote(metric),
                value,
                earlier,
                run: quote(&self.run.uuid),
                earlier_position: Box::new(self.position.clone()),
            });
        }
        if self.values.len() <= column {
            self.values.resize(column + 1, f64::NAN);
        }
        self.values[column] = value;
        Ok(())
    }
}

impl TableBuilder {
    pub fn new(key: TableKey) -> Self {
        Self {
            key,
            ..Self::default()
        }
    }

    /// The number of values that the finished table will hold, including its gaps.
    pub fn cells(&self) -> usize {
        self.rows.len() * self.metrics.len()
    }

    pub fn add<'a>(
        &mut self,
        position: &Position,
        run: Run,
        metrics: impl IntoIterator<Item = (&'a str, f64)>,
    ) -> Result<(), Error> {
        self.fields
            .extend(run.fields.iter().map(|(name, _)| name.clone()));
        let row = self.row_for(run, position);
        let mut next_column = 0;
        for (name, value) in metrics {
            let column = self.column_for(name, next_column);
            if column >= MAX_COLUMNS {
                return Err(position.too_many("metrics", MAX_COLUMNS));
            }
            let result = self.rows[row].set(column, name, value);
            result.map_err(|problem| position.error(problem))?;
            next_column = column + 1;
        }
        Ok(())
    }

    /// Finds or adds the run's row. A run without a UUID always gets a new one.
    fn row_for(&mut self, run: Run, position: &Position) -> usize {
        if let Some(&row) = self.rows_by_uuid.get(&run.uuid) {
            return row;
        }
        let row = self.rows.len();
        if !run.uuid.is_empty() {
            self.rows_by_uuid.insert(run.uuid.clone(), row);
        }
        self.rows.push(Row {
            run,
            position: position.clone(),
            values: Vec::new(),
        });
        row
    }

    /// Finds or adds the metric's column. Most runs list their metrics in the same order, so trying
    /// `likely` first saves hashing the name.
    fn column_for(&mut self, name: &str, likely: usize) -> usize {
        if self.metrics.get(likely).is_some_and(|known| known == name) {
            return likely;
        }
        *self.columns.entry(name.into()).or_insert_with(|| {
            self.metrics.push(name.into());
            self.metrics.len() - 1
        })
    }

    pub fn finish(mut self, is_name_shared: bool) -> Result<Table, Error> {
        let name = self.name(is_name_shared);
        self.sort_by_time()?;
        let mut metrics = Vec::new();
        for (column, name) in self.metrics.into_iter().enumerate() {
            let values: Vec<_> = self.rows.iter().map(|row| row.value(column)).collect();
            if values.iter().any(|value| !value.is_nan()) {
                metrics.push(Metric { name, values });
            }
        }
        let mut runs: Vec<_> = self.rows.into_iter().map(|row| row.run).collect();
        for (index, run) in runs.iter_mut().enumerate() {
            if run.uuid.is_empty() {
                run.uuid = format!("run-{index}");
            }
        }
        Ok(Table {
            name,
            runs,
            metrics,
        })
    }

    /// The workload's name or, without one, that of the first file.
    fn name(&self, is_name_shared: bool) -> String {
        let TableKey { name, parameters } = &self.key;
        if name.is_empty() {
            let stem = self.rows[0].position.file.file_stem();
            stem.unwrap_or_default().to_string_lossy().into()
        } else if is_name_shared && !parameters.is_empty() {
            format!("{name} {parameters}")
        } else {
            name.clone()
        }
    }

    /// Either all runs must have a time, or none. Without times, they keep their order.
    fn sort_by_time(&mut self) -> Result<(), Error> {
        let Some(dated) = self.rows.iter().find(|row| row.has_time()) else {
            return Ok(());
        };
        let dated = dated.position.clone();
        // A row with neither a time nor a value is no run, but a note or a row of units.
        self.rows.retain(|row| row.has_time() || row.has_values());
        if let Some(undated) = self.rows.iter().find(|row| !row.has_time()) {
            return Err(undated.position.error(Problem::MissingTimestamp { dated }));
        }
        // A file that lists the newest day first does so within a day too. The sort is stable, and
        // would leave runs of the same day backwards.
        let time = |row: &Row| row.run.timestamp;
        let is_newest_first = self.rows.first().map(time) > self.rows.last().map(time)
            && self.rows.iter().rev().is_sorted_by_key(time);
        if is_newest_first {
            self.rows.reverse();
        }
        self.rows.sort_by_key(time);
        Ok(())
    }
}
