//! Gathers the runs of all files into tables, in the order of time.

mod guesses;

use std::collections::{HashMap, HashSet, hash_map::Entry};

use super::{
    Error, Hints, MAX_CELLS, MAX_COLUMNS, MAX_FIELDS, MAX_RUNS, MOST_WARNINGS, Place, burner, quote,
};
use crate::{Metric, Run, Table};

/// Larger values would overflow when squared.
const LARGEST_VALUE: f64 = 1e100;

/// Runs with the same key are compared with each other. Plain rows have an empty one.
#[derive(Clone, Default, Eq, Hash, PartialEq)]
pub struct Key {
    pub name: String,
    /// Shown only where it tells two tables apart.
    pub parameters: String,
}

#[derive(Default)]
pub struct Collector {
    keys: HashMap<Key, usize>,
    drafts: Vec<Draft>,
    runs: usize,
    cells: usize,
    warnings: Vec<String>,
    pub burner: burner::Runs,
}

#[derive(Default)]
struct Draft {
    key: Key,
    rows: Vec<Row>,
    by_uuid: HashMap<String, usize>,
    names: Vec<String>,
    by_name: HashMap<String, usize>,
    fields: HashSet<String>,
}

struct Row {
    run: Run,
    place: Place,
    /// By column.
    values: Vec<f64>,
}

impl Collector {
    pub fn warn(&mut self, place: &Place, message: impl std::fmt::Display) {
        match self.warnings.len() {
            ..MOST_WARNINGS => self.warnings.push(format!("{place}: {message}")),
            MOST_WARNINGS => self.warnings.push("further warnings are left out".into()),
            _ => {}
        }
    }

    /// A run that comes again under its UUID may add metrics, but not contradict itself.
    pub fn add<'a>(
        &mut self,
        key: Key,
        place: Place,
        run: Run,
        metrics: impl IntoIterator<Item = (&'a str, f64)>,
    ) -> Result<(), Error> {
        let index = *self.keys.entry(key).or_insert_with_key(|key| {
            self.drafts.push(Draft {
                key: key.clone(),
                ..Draft::default()
            });
            self.drafts.len() - 1
        });
        let draft = &mut self.drafts[index];
        self.cells -= draft.rows.len() * draft.names.len();
        draft
            .fields
            .extend(run.fields.iter().map(|(name, _)| name.clone()));
        let row = match draft.by_uuid.entry(run.uuid.clone()) {
            Entry::Occupied(known) if !run.uuid.is_empty() => *known.get(),
            entry => {
                entry.insert_entry(draft.rows.len());
                draft.rows.push(Row {
                    run,
                    place: place.clone(),
                    values: Vec::new(),
                });
                self.runs += 1;
                draft.rows.len() - 1
            }
        };
        let mut next = 0;
        for (name, value) in metrics {
            let column = draft
                .column(name, next)
                .ok_or_else(|| too_many(&place, MAX_COLUMNS, "metrics"))?;
            draft.rows[row]
                .set(column, value)
                .map_err(|problem| place.error(format!("{} {problem}", quote(name))))?;
            next = column + 1;
        }
        self.cells += draft.rows.len() * draft.names.len();
        match () {
            () if draft.fields.len() > MAX_FIELDS => {
                Err(too_many(&place, MAX_FIELDS, "text fields"))
            }
            () if self.runs > MAX_RUNS => Err(too_many(&place, MAX_RUNS, "runs")),
            () if self.cells > MAX_CELLS => {
                Err(too_many(&place, MAX_CELLS, "values (runs times metrics)"))
            }
            () => Ok(()),
        }
    }

    pub fn finish(mut self, hints: Hints) -> Result<(Vec<Table>, Vec<String>), Error> {
        std::mem::take(&mut self.burner).finish(&mut self)?;
        let mut drafts = std::mem::take(&mut self.drafts);
        for draft in &mut drafts {
            let file = Place {
                line: None,
                ..draft.rows[0].place.clone()
            };
            for warning in draft
                .guess_order(hints)?
                .into_iter()
                .chain(draft.unjudged())
            {
                self.warn(&file, warning);
            }
        }
        let mut namesakes = HashMap::<String, usize>::new();
        drafts
            .iter()
            .for_each(|draft| *namesakes.entry(draft.key.name.clone()).or_default() += 1);
        let finish = |draft: Draft| {
            let shares_name = namesakes[&draft.key.name] > 1;
            draft.finish(shares_name)
        };
        let mut tables = drafts
            .into_iter()
            .map(finish)
            .collect::<Result<Vec<_>, _>>()?;
        tables.retain(|table| !table.metrics.is_empty());
        Ok((tables, self.warnings))
    }
}

pub fn too_many(place: &Place, limit: usize, what: &str) -> Error {
    place.error(format!("more {what} than the limit of {limit}"))
}

impl Row {
    fn value(&self, column: usize) -> f64 {
        self.values.get(column).copied().unwrap_or(f64::NAN)
    }

    fn has_values(&self) -> bool {
        self.values.iter().any(|value| !value.is_nan())
    }

    fn set(&mut self, column: usize, value: f64) -> Result<(), String> {
        if self.values.len() <= column {
            self.values.resize(column + 1, f64::NAN);
        }
        match self.values[column] {
            _ if value.is_nan() => {}
            _ if value.abs() > LARGEST_VALUE => {
                return Err(format!("is {value:e}, beyond the limit of 1e100"));
            }
            old if old.is_nan() || old == value => self.values[column] = value,
            old => {
                return Err(format!(
                    "is {value}, but {old} for the same run {} at {}",
                    quote(&self.run.uuid),
                    self.place
                ));
            }
        }
        Ok(())
    }
}

impl Draft {
    /// Rows mostly list their metrics in one order, so a `guess` saves the hashing.
    fn column(&mut self, name: &str, guess: usize) -> Option<usize> {
        if self.names.get(guess).is_some_and(|known| known == name) {
            return Some(guess);
        }
        let column = *self.by_name.entry(name.into()).or_insert_with(|| {
            self.names.push(name.into());
            self.names.len() - 1
        });
        (column < MAX_COLUMNS).then_some(column)
    }

    fn finish(mut self, shares_name: bool) -> Result<Table, Error> {
        let name = match self.key {
            Key { name, .. } if name.is_empty() => self.rows[0]
                .place
                .file
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            Key { name, parameters } if shares_name && !parameters.is_empty() => {
                format!("{name} {parameters}")
            }
            Key { name, .. } => name,
        };
        if self.rows.iter().any(|row| row.run.timestamp.is_some()) {
            // With neither a time nor a value it is no run, but a note or a row of units.
            self.rows
                .retain(|row| row.run.timestamp.is_some() || row.has_values());
        }
        let dated = |wanted: bool| {
            self.rows
                .iter()
                .find(|row| row.run.timestamp.is_some() == wanted)
        };
        if let (Some(with), Some(without)) = (dated(true), dated(false)) {
            let problem = format!(
                "this run has no timestamp, while {} has: their order is unknown",
                with.place
            );
            return Err(without.place.error(problem));
        }
        // A sheet that lists the newest day first does so within a day too.
        let time = |row: &Row| row.run.timestamp;
        if self.rows.first().map(time) > self.rows.last().map(time)
            && self.rows.iter().rev().is_sorted_by_key(time)
        {
            self.rows.reverse();
        }
        self.rows.sort_by_key(time);
        let column = |(column, name)| {
            let values = self.rows.iter().map(|row| row.value(column)).collect();
            Metric { name, values }
        };
        let metrics = self.names.into_iter().enumerate().map(column);
        let metrics = metrics
            .filter(|metric| metric.values.iter().any(|value| !value.is_nan()))
            .collect();
        let mut runs: Vec<_> = self.rows.into_iter().map(|row| row.run).collect();
        for (index, run) in runs
            .iter_mut()
            .enumerate()
            .filter(|(_, run)| run.uuid.is_empty())
        {
            run.uuid = format!("run-{index}");
        }
        Ok(Table {
            name,
            runs,
            metrics,
        })
    }
}
