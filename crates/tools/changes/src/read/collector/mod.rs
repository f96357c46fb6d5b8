//! Gathers the runs of all files into tables, and the warnings about them.

mod builder;
mod guesses;
mod time_column;

use std::collections::HashMap;
use std::fmt::Display;

use self::builder::TableBuilder;
pub use self::builder::TableKey;
use super::error::{Error, Position};
use super::hints::Hints;
use super::limits::{MAX_CELLS, MAX_FIELDS, MAX_RUNS};
use crate::table::{Run, Table};

const MAX_WARNINGS: usize = 20;

#[derive(Default)]
pub struct Collector {
    /// The tables, in the order of their first runs, and the index of each.
    tables: Vec<TableBuilder>,
    indexes: HashMap<TableKey, usize>,
    /// The totals over all tables, which have limits.
    runs: usize,
    cells: usize,
    warnings: Vec<String>,
}

impl Collector {
    pub fn warn(&mut self, position: &Position, message: impl Display) {
        match self.warnings.len() {
            ..MAX_WARNINGS => self.warnings.push(format!("{position}: {message}")),
            MAX_WARNINGS => self.warnings.push("further warnings are left out".into()),
            _ => {}
        }
    }

    /// Adds a run to the table with this key. A run that comes again under the same UUID may add
    /// metrics, but may not contradict itself.
    pub fn add<'a>(
        &mut self,
        key: TableKey,
        position: Position,
        run: Run,
        metrics: impl IntoIterator<Item = (&'a str, f64)>,
    ) -> Result<(), Error> {
        let index = *self.indexes.entry(key).or_insert_with_key(|key| {
            self.tables.push(TableBuilder::new(key.clone()));
            self.tables.len() - 1
        });
        let table = &mut self.tables[index];
        let runs_before = table.rows.len();
        let cells_before = table.cells();
        table.add(&position, run, metrics)?;
        self.runs += table.rows.len() - runs_before;
        self.cells += table.cells() - cells_before;

        if table.fields.len() > MAX_FIELDS {
            Err(position.too_many("text fields", MAX_FIELDS))
        } else if self.runs > MAX_RUNS {
            Err(position.too_many("runs", MAX_RUNS))
        } else if self.cells > MAX_CELLS {
            Err(position.too_many("values (runs times metrics)", MAX_CELLS))
        } else {
            Ok(())
        }
    }

    /// Returns the tables that have metrics, and the warnings.
    pub fn finish(mut self, hints: Hints) -> Result<(Vec<Table>, Vec<String>), Error> {
        let mut builders = std::mem::take(&mut self.tables);
        let mut name_uses = HashMap::<String, usize>::new();
        for builder in &mut builders {
            let file = Position::file(&builder.rows[0].position.file);
            if let Some(warning) = guesses::order_by_time_column(builder, hints)? {
                self.warn(&file, warning);
            }
            for warning in guesses::unread_metrics(builder) {
                self.warn(&file, warning);
            }
            *name_uses.entry(builder.key.name.clone()).or_default() += 1;
        }
        let mut tables = Vec::new();
        for builder in builders {
            let is_name_shared = name_uses[&builder.key.name] > 1;
            tables.push(builder.finish(is_name_shared)?);
        }
        tables.retain(|table| !table.metrics.is_empty());
        Ok((tables, self.warnings))
    }
}
