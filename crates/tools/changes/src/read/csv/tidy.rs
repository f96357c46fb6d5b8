//! Removes the rows of a CSV file that aren't runs, and gives every column a name.

use std::collections::{HashMap, HashSet};

use super::layout::Layout;
use super::row::Row;
use crate::read::collector::Collector;
use crate::read::dates;
use crate::read::error::{CellCounts, Error, Position, Problem, quote};
use crate::read::numbers::is_missing;
use crate::read::role::Role;

/// A row that starts with one of these probably sums up the others.
const SUMMARY_LABELS: [&str; 28] = [
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sum",
    "count",
    "average",
    "avg",
    "mean",
    "geomean",
    "median",
    "min",
    "minimum",
    "max",
    "maximum",
    "range",
    "sd",
    "std",
    "stdev",
    "stddev",
    "std dev",
    "standard deviation",
    "variance",
    "p50",
    "p75",
    "p90",
    "p95",
    "p99",
];
/// Greater whole numbers in a first column without a name are values, and not the rows' numbers.
const MAX_ROW_NUMBER: u32 = 10_000_000;

/// Drops totals and footnotes, names the columns, and refuses cells that belong to no column.
pub fn tidy(file: &Position, layout: &mut Layout, collector: &mut Collector) -> Result<(), Error> {
    drop_non_runs(file, layout, collector);
    check_widths(file, layout, collector)?;
    name_columns(file, layout, collector);
    let mut names = HashSet::new();
    for name in layout.header.cells().filter(|name| !name.is_empty()) {
        if !names.insert(name) {
            let problem = Problem::DuplicateColumn(quote(name));
            return Err(file.at(layout.header.line).error(problem));
        }
    }
    Ok(())
}

fn check_widths(file: &Position, layout: &Layout, collector: &mut Collector) -> Result<(), Error> {
    let header_cells = layout.header.width();
    for row in &layout.rows {
        let counts = CellCounts {
            cells: row.width(),
            header_line: layout.header.line,
            header_cells,
        };
        if counts.cells > header_cells {
            return Err(file.at(row.line).error(Problem::TooManyCells(counts)));
        }
        if row.len() < header_cells {
            collector.warn(
                &file.at(row.line),
                format!("{counts}: the last are taken as empty"),
            );
        }
    }
    Ok(())
}

/// The first text in a row.
fn label(row: &Row) -> &str {
    let first = row.cells().find(|cell| !cell.is_empty());
    first.unwrap_or_default().trim_end_matches(':')
}

fn summary_label(row: &Row) -> Option<&'static str> {
    let label = label(row);
    SUMMARY_LABELS
        .into_iter()
        .find(|word| label.eq_ignore_ascii_case(word))
}

fn drop_non_runs(file: &Position, layout: &mut Layout, collector: &mut Collector) {
    let Layout { header, rows, .. } = layout;
    let mut label_uses = HashMap::<&str, usize>::new();
    for label in rows.iter().filter_map(summary_label) {
        *label_uses.entry(label).or_default() += 1;
    }
    let most_rows_have_one = label_uses.values().sum::<usize>() * 2 > rows.len();
    let timestamp_column = header
        .cells()
        .position(|name| Role::of(name) == Role::Timestamp);
    // A first column may also say which statistic each run holds. A row is such a run, and no
    // summary, if it shows any two of these signs.
    let is_summary = |row: &Row| {
        summary_label(row).is_some_and(|label| {
            let signs = [
                label_uses[label] > 1,
                most_rows_have_one,
                is_dated(row, timestamp_column),
            ];
            signs.into_iter().filter(|sign| *sign).count() < 2
        })
    };
    let has_several_columns = header.width() > 1;
    let is_footnote = |row: &Row| {
        has_several_columns && row.width() == 1 && label(row).contains(' ') && !row.has_data()
    };
    rows.retain(|row| {
        let is_run = !is_footnote(row) && !is_summary(row);
        if !is_run {
            let warning = format!("left out the row {}, which is no run", quote(label(row)));
            collector.warn(&file.at(row.line), warning);
        }
        is_run
    });
}

fn is_dated(row: &Row, timestamp_column: Option<usize>) -> bool {
    let time = timestamp_column.map_or("", |column| row.cell(column));
    // A label such as `p50` has digits too.
    let has_timestamp =
        !is_missing(time) && time.contains(|c: char| c.is_ascii_digit()) && time != label(row);
    has_timestamp || row.cells().any(dates::is_date)
}

/// Calls each column without a name `column N`. pandas and R write the rows' numbers first, without
/// a name, and that column keeps none.
fn name_columns(file: &Position, layout: &mut Layout, collector: &mut Collector) {
    let row_numbers = row_numbers(layout);
    let is_beyond_last_row = |number: &u32| *number as usize > layout.rows.len();
    if row_numbers.iter().flatten().any(is_beyond_last_row) {
        let warning = "took column 1 for the rows' numbers: name it if it is a metric";
        collector.warn(&file.at(layout.header.line), warning);
    }
    layout.header.fill_empty(|column| match column {
        0 if row_numbers.is_some() => String::new(),
        _ => format!("column {}", column + 1),
    });
}

/// The first column's values, if it has no name and may be the rows' numbers.
fn row_numbers(layout: &Layout) -> Option<Vec<u32>> {
    if !layout.header.cell(0).is_empty() {
        return None;
    }
    let number = |row: &Row| row.cell(0).parse().ok().filter(|it| *it < MAX_ROW_NUMBER);
    layout.rows.iter().map(number).collect()
}
