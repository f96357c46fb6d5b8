//! A column that looks like times, for ordering runs that have no `timestamp` or `date`.

use std::collections::HashSet;
use std::ops::Range;

use crate::read::dates::{self, ColumnError, Times};
use crate::read::error::quote;
use crate::read::hints::DateOrder;
use crate::read::numbers::is_missing;
use crate::read::role::has_word;

/// Under a name with one of these words, numbers of a fitting size are times.
const TIME_WORDS: [&str; 10] = [
    "timestamp",
    "ts",
    "epoch",
    "unix",
    "date",
    "datetime",
    "at",
    "started",
    "created",
    "when",
];
/// Under these, they may also be durations in nanoseconds. They count as times only if they always
/// rise or always fall.
const TIME_OR_DURATION_WORDS: [&str; 6] = ["time", "start", "end", "ended", "finished", "utc"];
/// The years 2000 to 2099, in seconds since 1970.
const PLAUSIBLE_SECONDS: Range<i64> = 946_684_800..4_102_444_800;
/// No time is written as a smaller number than 20000101, except as a spreadsheet's count of days.
const MIN_TIME_NUMBER: f64 = 2e7;

pub struct TimeColumn {
    pub name: String,
    /// One cell for each run. It is empty where the run has no time.
    cells: Vec<String>,
    /// Whether the column is so clearly times that the runs may be reordered by it.
    is_certain: bool,
}

/// What to do with the runs.
pub enum Order {
    /// Give them these times, one for each run.
    ByTime(Times),
    Reversed,
    Unchanged,
}

/// Whether a cell of the field `name` begins with a date, even if its rest can't be read.
pub fn is_like_time(name: &str, cell: &str) -> bool {
    let has_fitting_name = || {
        has_word(name, &TIME_WORDS)
            || has_word(name, &TIME_OR_DURATION_WORDS)
            || has_word(name, &["day"])
    };
    // With dots and a short year it could be a version, so there the name must fit too.
    let is_date = |text: &str| {
        dates::is_full_date(text)
            || (dates::is_date(text) && (!text.contains('.') || has_fitting_name()))
    };
    let without_last_word = cell.rsplit_once(' ').map(|(start, _)| start);
    let iso_date = cell.get(.."2025-07-01".len());
    [Some(cell), without_last_word, iso_date]
        .into_iter()
        .flatten()
        .any(is_date)
}

impl TimeColumn {
    pub fn of_texts(name: &str, cells: impl Iterator<Item = String>) -> Self {
        let blank_if_missing = |cell: String| {
            if is_missing(&cell) {
                String::new()
            } else {
                cell
            }
        };
        let cells: Vec<_> = cells.map(blank_if_missing).collect();
        let is_certain = cells
            .iter()
            .all(|cell| cell.is_empty() || dates::is_full_date(cell));
        Self {
            name: name.into(),
            cells,
            is_certain,
        }
    }

    /// Returns `None` unless the metric's name and values suggest times.
    pub fn of_numbers(name: &str, values: impl Iterator<Item = f64> + Clone) -> Option<Self> {
        let known = || values.clone().filter(|value| !value.is_nan());
        if known().any(|value| value < MIN_TIME_NUMBER) && !has_word(name, &["date"]) {
            return None;
        }
        let rises = known().is_sorted_by(|a, b| a < b);
        let falls = known().is_sorted_by(|a, b| a > b);
        let is_named_time = has_word(name, &TIME_WORDS);
        let may_be_named_time = has_word(name, &TIME_OR_DURATION_WORDS);
        if known().count() < 2 || !(is_named_time || may_be_named_time || falls) {
            return None;
        }
        let to_cell = |value: f64| {
            if value.is_nan() {
                String::new()
            } else {
                value.to_string()
            }
        };
        let column = Self {
            name: name.into(),
            cells: values.map(to_cell).collect(),
            is_certain: is_named_time || (may_be_named_time && (rises || falls)),
        };
        let times = dates::column(&column.cells, None).ok()?;
        let mut seconds = times.iter().flatten().map(|time| time.as_second());
        seconds
            .all(|it| PLAUSIBLE_SECONDS.contains(&it))
            .then_some(column)
    }

    /// A greater rank is a better column to order by: first one that varies at all, then one that
    /// is certain, and then the one with the most different times.
    pub fn rank(&self) -> impl Ord + use<> {
        let filled = self.cells.iter().filter(|cell| !cell.is_empty());
        let distinct = filled.collect::<HashSet<_>>().len();
        (distinct > 1, self.is_certain, distinct)
    }

    /// Decides the order, and returns it with a warning that tells the user.
    pub fn order(&self, hint: Option<DateOrder>) -> Result<(Order, String), ColumnError> {
        let name = quote(&self.name);
        let unchanged = |reason: &str| {
            let warning = format!(
                "{name} looks like times, but {reason}, so the runs stay in the order of the file"
            );
            Ok((Order::Unchanged, warning))
        };
        if !self.is_certain {
            return unchanged("not beyond doubt (if it is, name it \"timestamp\")");
        }
        let times = dates::column(&self.cells, hint)?;
        if times.iter().all(Option::is_some) {
            return Ok((Order::ByTime(times), format!("ordered the runs by {name}")));
        }
        let known = || times.iter().flatten();
        if !known().is_sorted() && known().rev().is_sorted() {
            let warning = format!("took the runs as newest first, as {name} shows");
            return Ok((Order::Reversed, warning));
        }
        unchanged("some runs have none")
    }
}
