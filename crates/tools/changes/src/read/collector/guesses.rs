//! Looks for columns that are more than their names say: the runs' times, or metrics that couldn't
//! be read as numbers. Each finding becomes a warning.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::builder::{Row, TableBuilder};
use super::time_column::{Order, TimeColumn, is_like_time};
use crate::read::error::{Error, quote};
use crate::read::hints::Hints;
use crate::read::numbers::{is_like_amount, is_missing};
use crate::read::role::Role;

/// About this many runs are looked at to tell what a text field holds.
const SAMPLE_SIZE: usize = 40;
/// Of the text fields that look like times, at most this many are read in full.
const MAX_CANDIDATES: usize = 8;

/// Returns a warning for each text field that varies, and that may have been meant as a metric.
pub(super) fn unread_metrics(table: &TableBuilder) -> Vec<String> {
    let fields = fields_that(table, |name, cell| {
        let is_time_of_day = Role::of(name) == Role::Date && cell.contains(':');
        is_like_amount(cell) && !is_time_of_day && !is_like_time(name, cell)
    });
    let mut warnings = Vec::new();
    for (name, cells) in fields {
        if cells.iter().any(|cell| *cell != cells[0]) {
            let name = quote(name);
            let example = quote(cells[0]);
            warnings.push(format!(
                "{name} isn't judged: write values such as {example} as plain numbers"
            ));
        }
    }
    warnings
}

/// If no run has a time, orders the runs by the column that looks most like times. It returns a
/// warning that says what it did, or `None` if there is no such column.
pub(super) fn order_by_time_column(
    table: &mut TableBuilder,
    hints: Hints,
) -> Result<Option<String>, Error> {
    if table.rows.iter().any(Row::has_time) {
        return Ok(None);
    }
    let Some(column) = best_time_column(table) else {
        return Ok(None);
    };
    let (order, warning) = column.order(hints.dates).map_err(|error| {
        let row = runs(table).nth(error.index).unwrap_or(&table.rows[0]);
        row.position.error(error.problem)
    })?;
    match order {
        Order::Unchanged => return Ok(Some(warning)),
        Order::Reversed => table.rows.reverse(),
        Order::ByTime(times) => {
            let runs = table.rows.iter_mut().filter(|row| row.has_values());
            for (row, time) in runs.zip(times) {
                row.run.timestamp = time;
                row.run.fields.retain(|(name, _)| *name != column.name);
            }
        }
    }
    // If the times are numbers, they were first taken for a metric.
    if let Some(&index) = table.columns.get(&column.name) {
        for value in table
            .rows
            .iter_mut()
            .filter_map(|row| row.values.get_mut(index))
        {
            *value = f64::NAN;
        }
    }
    Ok(Some(warning))
}

/// The rows that are runs, and not notes.
fn runs(table: &TableBuilder) -> impl Iterator<Item = &Row> + Clone {
    table.rows.iter().filter(|row| row.has_values())
}

fn best_time_column(table: &TableBuilder) -> Option<TimeColumn> {
    let date_fields = fields_that(table, is_like_time);
    let mut fields = table.fields.iter().map(String::as_str);
    let time_field =
        fields.find(|name| name.eq_ignore_ascii_case("time") && !date_fields.contains_key(name));
    let of_texts = date_fields.keys().take(MAX_CANDIDATES).map(|name| {
        let cells = runs(table).map(|row| date_with_time(row, name, time_field));
        TimeColumn::of_texts(name, cells)
    });
    let of_numbers = table
        .metrics
        .iter()
        .enumerate()
        .filter_map(|(column, name)| {
            TimeColumn::of_numbers(name, runs(table).map(move |row| row.value(column)))
        });
    // Among equals, the first wins.
    of_texts
        .chain(of_numbers)
        .min_by_key(|column| Reverse(column.rank()))
}

/// A run's date, followed by its time of day if that has a field of its own.
fn date_with_time(row: &Row, date_field: &str, time_field: Option<&str>) -> String {
    let date = row.run.field(date_field).unwrap_or_default();
    match time_field.and_then(|name| row.run.field(name)) {
        Some(time) if time.contains(':') && !date.contains(':') && !is_missing(date) => {
            format!("{date} {time}")
        }
        _ => date.to_owned(),
    }
}

/// Finds the text fields whose name and cell pass `test` in at least half of a sample of the runs.
/// It returns each with the cells that passed.
fn fields_that(
    table: &TableBuilder,
    test: impl Fn(&str, &str) -> bool,
) -> BTreeMap<&str, Vec<&str>> {
    let sample = table
        .rows
        .iter()
        .step_by(table.rows.len().div_ceil(SAMPLE_SIZE));
    let mut found = BTreeMap::<&str, Vec<&str>>::new();
    for (name, cell) in sample.clone().flat_map(|row| &row.run.fields) {
        if Role::of(name).may_be_metric() && test(name, cell) {
            found.entry(name).or_default().push(cell);
        }
    }
    found.retain(|_, cells| cells.len() * 2 >= sample.len());
    found
}
