//! Works out which columns of a CSV file are metrics or times, and how their cells are written.

use std::ops::Range;

use super::layout::Layout;
use super::row::Row;
use crate::read::collector::Collector;
use crate::read::dates::{self, Times};
use crate::read::error::{CellProblem, Error, Position, Problem, quote};
use crate::read::hints::{Decimal, Hints};
use crate::read::numbers::{Number, is_missing};
use crate::read::role::Role;

/// A file's rows, with a count of what each column holds.
pub struct Sheet<'a> {
    file: &'a Position,
    layout: &'a Layout,
    hints: Hints,
    counts: Vec<ColumnCounts>,
}

/// How many of a column's cells are of each kind.
#[derive(Clone, Default)]
struct ColumnCounts {
    numbers: usize,
    /// Those of the numbers that could have either decimal mark.
    ambiguous: usize,
    texts: usize,
    /// The decimal mark of the first number that can have only one.
    decimal: Option<Decimal>,
}

/// The columns that hold the runs' times.
#[derive(Clone, Copy)]
pub struct TimeColumns {
    date: usize,
    /// The time of day, if it has a column of its own.
    time: Option<usize>,
}

impl TimeColumns {
    pub fn contains(self, column: usize) -> bool {
        column == self.date || Some(column) == self.time
    }
}

/// Reads the cells of one metric's column, from top to bottom.
pub struct MetricColumn<'a> {
    pub column: usize,
    decimal: Decimal,
    /// The unit of its first number, which all others must have too.
    unit: Option<&'a str>,
}

impl<'a> MetricColumn<'a> {
    /// The row's value, or NaN if it has none.
    pub fn read(&mut self, row: &'a Row) -> Result<f64, CellProblem> {
        let cell = row.cell(self.column);
        let number = match Number::parse(cell) {
            Some(number) => number,
            None if is_missing(cell) => return Ok(f64::NAN),
            None => return Err(CellProblem::NotANumber),
        };
        if *self.unit.get_or_insert(number.unit) != number.unit {
            return Err(CellProblem::OtherUnit);
        }
        number
            .value(self.decimal)
            .ok_or(CellProblem::OtherDecimalMark(self.decimal))
    }
}

impl<'a> Sheet<'a> {
    pub fn new(file: &'a Position, layout: &'a Layout, hints: Hints) -> Self {
        let mut counts = vec![ColumnCounts::default(); layout.header.width()];
        for row in &layout.rows {
            for (counts, cell) in counts.iter_mut().zip(row.cells()) {
                match Number::parse(cell) {
                    Some(number) => {
                        counts.numbers += 1;
                        counts.ambiguous += usize::from(number.is_ambiguous());
                        counts.decimal = counts.decimal.or(number.only_decimal());
                    }
                    None => counts.texts += usize::from(!is_missing(cell)),
                }
            }
        }
        Self {
            file,
            layout,
            hints,
            counts,
        }
    }

    pub fn columns(&self) -> Range<usize> {
        0..self.counts.len()
    }

    fn name(&self, column: usize) -> &str {
        self.layout.header.cell(column)
    }

    pub fn role(&self, column: usize) -> Role {
        Role::of(self.name(column))
    }

    pub fn error(&self, row: &Row, column: usize, problem: CellProblem) -> Error {
        self.file.at(row.line).error(Problem::Cell {
            cell: quote(row.cell(column)),
            column: quote(self.name(column)),
            problem,
        })
    }

    /// A metric's column has numbers in at least half of its filled cells.
    pub fn is_metric(&self, column: usize) -> bool {
        let ColumnCounts { numbers, texts, .. } = self.counts[column];
        self.role(column).may_be_metric() && numbers > 0 && numbers >= texts
    }

    /// Warns about a column that isn't a metric, but may have been meant as one.
    pub fn warn_if_partly_numbers(&self, column: usize, collector: &mut Collector) {
        let ColumnCounts { numbers, texts, .. } = self.counts[column];
        if numbers > 0 && self.role(column) == Role::Other {
            let name = quote(self.name(column));
            let filled = numbers + texts;
            collector.warn(
                &self.file.at(self.layout.header.line),
                format!(
                    "{name} isn't judged: only {numbers} of its {filled} filled cells are numbers"
                ),
            );
        }
    }

    /// Finds the columns whose names say that they hold the runs' times.
    pub fn time_columns(&self) -> Option<TimeColumns> {
        let first_row = self.layout.rows.first();
        let has_dates = |column| first_row.is_some_and(|row| dates::is_date(row.cell(column)));
        let is_named = |column, name: &str| self.name(column).eq_ignore_ascii_case(name);
        let is_date = |&column: &usize| {
            is_named(column, "date") || (self.role(column) == Role::Date && has_dates(column))
        };
        let timestamp = self.columns().find(|&it| self.role(it) == Role::Timestamp);
        let date = timestamp.or_else(|| self.columns().find(is_date))?;
        let time = self.columns().find(|&column| {
            column != date
                && is_named(column, "time")
                && !self.is_metric(column)
                && !has_dates(column)
        });
        Some(TimeColumns { date, time })
    }

    /// Reads the time of each row.
    pub fn times(&self, columns: TimeColumns) -> Result<Times, Error> {
        let rows = &self.layout.rows;
        let join = |row: &Row| {
            let date = row.cell(columns.date);
            let date = if is_missing(date) { "" } else { date };
            let time = columns.time.map_or("", |column| row.cell(column));
            format!("{date} {time}").trim().to_owned()
        };
        let cells: Vec<_> = rows.iter().map(join).collect();
        dates::column(&cells, self.hints.dates)
            .map_err(|error| self.file.at(rows[error.index].line).error(error.problem))
    }

    /// Decides the decimal mark of each of the metrics' columns.
    pub fn metric_columns(
        &self,
        columns: &[usize],
        collector: &mut Collector,
    ) -> Result<Vec<MetricColumn<'a>>, Error> {
        let mut known = columns.iter().filter_map(|&it| self.counts[it].decimal);
        let common = known
            .next()
            .filter(|first| known.all(|other| other == *first));
        let mut metrics = Vec::new();
        for &column in columns {
            let decimal = self.decimal(column, common, collector)?;
            metrics.push(MetricColumn {
                column,
                decimal,
                unit: None,
            });
        }
        Ok(metrics)
    }

    /// Decides a column's decimal mark. `common` is that of the other metrics, if they all agree.
    fn decimal(
        &self,
        column: usize,
        common: Option<Decimal>,
        collector: &mut Collector,
    ) -> Result<Decimal, Error> {
        let counts = &self.counts[column];
        if let Some(decimal) = self.hints.decimal.or(counts.decimal) {
            return Ok(decimal);
        }
        let first_ambiguous = self.layout.rows.iter().find_map(|row| {
            let number = Number::parse(row.cell(column))?;
            number.is_ambiguous().then_some((row, number))
        });
        let Some((row, number)) = first_ambiguous else {
            // The column has only whole numbers.
            return Ok(Decimal::Point);
        };
        let cell = row.cell(column);
        let has_point = cell.contains('.');
        // Spreadsheets use semicolons where the decimal mark is a comma.
        let has_semicolons = self.layout.delimiter == b';';
        match common.or((has_point && !has_semicolons).then_some(Decimal::Point)) {
            Some(likely) if !self.suggests_thousands(column, likely) => Ok(likely),
            // If all its numbers are ambiguous, the choice only scales the whole column, and both
            // readings give the same changes.
            None if counts.ambiguous == counts.numbers => {
                let is_comma = !has_point && has_semicolons;
                let decimal = if is_comma {
                    Decimal::Comma
                } else {
                    Decimal::Point
                };
                let value = number.value(decimal).unwrap_or_default();
                let doubt = CellProblem::Ambiguous;
                let warning = format!("read {} as {value}, but it {doubt}", quote(cell));
                collector.warn(&self.file.at(row.line), warning);
                Ok(decimal)
            }
            _ => Err(self.error(row, column, CellProblem::Ambiguous)),
        }
    }

    /// Whether cells such as `1.351`, which `decimal` makes fractions, would be nearer to the
    /// column's whole numbers if they were thousands.
    fn suggests_thousands(&self, column: usize, decimal: Decimal) -> bool {
        let mut wholes = Vec::new();
        let mut fractions = Vec::new();
        for number in self
            .layout
            .rows
            .iter()
            .filter_map(|row| Number::parse(row.cell(column)))
        {
            let size_with = |decimal| number.value(decimal).unwrap_or_default().abs();
            let size = size_with(decimal);
            let larger_reading = size_with(Decimal::Point).max(size_with(Decimal::Comma));
            if !number.is_ambiguous() && size > 0.0 {
                wholes.push(size);
            } else if number.is_ambiguous() && size < larger_reading {
                fractions.push(size);
            }
        }
        // The two readings are a factor of 1,000 apart, and nearness is by ratio.
        match (median(wholes), median(fractions)) {
            (Some(whole), Some(fraction)) => whole / fraction > 1000_f64.sqrt(),
            _ => false,
        }
    }
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_unstable_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}
