//! The order of runs that have no `timestamp` or `date`, from another column that looks like times.

use std::collections::HashSet;

use jiff::Timestamp;

use super::{DateOrder, dates, numbers::is_missing, quote, role::has_word};

/// Numbers under such a name are moments, if their size fits.
const MOMENTS: [&str; 10] = [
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
/// Under these they may also be nanoseconds that something took, unless they only rise or only
/// fall.
const MOMENTS_OR_SPANS: [&str; 6] = ["time", "start", "end", "ended", "finished", "utc"];
/// The years 2000 to 2099.
const LIKELY_SECONDS: std::ops::Range<i64> = 946_684_800..4_102_444_800;
/// Below 20000101, the least that a moment is written as, but for a spreadsheet's day count.
const LEAST_NUMBER: f64 = 2e7;

/// A column that looks like times.
pub struct Candidate {
    pub name: String,
    /// One for each run, empty where it has none.
    cells: Vec<String>,
    /// Whether it looks so much like them that the runs may be reordered.
    is_sure: bool,
}

pub enum Order {
    /// One for each run.
    By(Vec<Option<Timestamp>>),
    Reversed,
    Kept,
}

/// Whether a text begins with a date, even if not all of it can be read.
pub fn is_like_time(name: &str, cell: &str) -> bool {
    let starts = [
        Some(cell),
        cell.rsplit_once(' ').map(|(start, _)| start),
        cell.get(..10),
    ];
    let is_named = || {
        has_word(name, &MOMENTS) || has_word(name, &MOMENTS_OR_SPANS) || has_word(name, &["day"])
    };
    let is_date = |start: &str| {
        dates::is_full_date(start) || dates::is_date(start) && (!start.contains('.') || is_named())
    };
    starts.into_iter().flatten().any(is_date)
}

impl Candidate {
    pub fn of_texts(name: &str, cells: impl Iterator<Item = String>) -> Self {
        let cells: Vec<_> = cells
            .map(|cell| {
                if is_missing(&cell) {
                    String::new()
                } else {
                    cell
                }
            })
            .collect();
        let is_sure = cells
            .iter()
            .all(|cell| cell.is_empty() || dates::is_full_date(cell));
        Self {
            name: name.into(),
            cells,
            is_sure,
        }
    }

    pub fn of_numbers(name: &str, values: impl Iterator<Item = f64> + Clone) -> Option<Self> {
        let known = || values.clone().filter(|value| !value.is_nan());
        if known().any(|value| value < LEAST_NUMBER) && !has_word(name, &["date"]) {
            return None;
        }
        let (rises, falls) = (
            known().is_sorted_by(|a, b| a < b),
            known().is_sorted_by(|a, b| a > b),
        );
        let (is_moment, may_be) = (has_word(name, &MOMENTS), has_word(name, &MOMENTS_OR_SPANS));
        if known().count() < 2 || !(is_moment || may_be || falls) {
            return None;
        }
        let cells = values
            .map(|value| {
                if value.is_nan() {
                    String::new()
                } else {
                    value.to_string()
                }
            })
            .collect();
        let candidate = Self {
            name: name.into(),
            cells,
            is_sure: is_moment || may_be && (rises || falls),
        };
        let times = candidate.times(None).ok()?;
        times
            .iter()
            .flatten()
            .all(|time| LIKELY_SECONDS.contains(&time.as_second()))
            .then_some(candidate)
    }

    fn times(&self, order: Option<DateOrder>) -> Result<Vec<Option<Timestamp>>, (usize, String)> {
        dates::column(
            &self.cells.iter().map(String::as_str).collect::<Vec<_>>(),
            order,
        )
    }

    /// The better of two has the greater.
    pub fn merit(&self) -> (bool, bool, usize) {
        let distinct = self
            .cells
            .iter()
            .filter(|cell| !cell.is_empty())
            .collect::<HashSet<_>>()
            .len();
        (distinct > 1, self.is_sure, distinct)
    }

    /// The order, and what to tell the user of it. An error has the run's index.
    pub fn order(&self, hint: Option<DateOrder>) -> Result<(Order, String), (usize, String)> {
        let name = quote(&self.name);
        let kept = |cause: &str| {
            let said = format!(
                "{name} looks like times, but {cause}, so the runs stay in the order of the file"
            );
            Ok((Order::Kept, said))
        };
        if !self.is_sure {
            return kept("not beyond doubt (if it is, name it \"timestamp\")");
        }
        let times = self.times(hint)?;
        let known = || times.iter().flatten();
        match () {
            () if known().count() == times.len() => Ok((
                Order::By(times.clone()),
                format!("ordered the runs by {name}"),
            )),
            () if !known().is_sorted() && known().rev().is_sorted() => Ok((
                Order::Reversed,
                format!("took the runs as newest first, as {name} shows"),
            )),
            () => kept("some runs have none"),
        }
    }
}
