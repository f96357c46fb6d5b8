//! Reads times as people and programs write them. A time without a zone is in UTC.
//!
//! A column is read as a whole, since a cell such as `13/07/2025` shows how to read `01/07/2025`.

mod words;

use std::cmp::Ordering;
use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::error::{DateProblem, quote};
use super::hints::{DateOrder, Decimal};
use super::numbers::Number;

/// Spreadsheets count days from the end of 1899. These are the years 1982 to 2091.
const SPREADSHEET_DAYS: Range<f64> = 30_000.0..70_000.0;
/// The spreadsheets' number for 1 January 1970.
const SPREADSHEET_EPOCH: f64 = 25_569.0;

/// A time for each cell of a column, or `None` for an empty cell.
pub type Times = Vec<Option<Timestamp>>;

/// The cell at which a column can't be read.
#[derive(Debug, PartialEq)]
pub struct ColumnError {
    pub index: usize,
    pub problem: DateProblem,
}

/// Reads a column of times. Without an `order`, the column must show the order of its dates itself.
pub fn column(cells: &[impl AsRef<str>], order: Option<DateOrder>) -> Result<Times, ColumnError> {
    let column = Column::new(cells.iter().map(AsRef::as_ref).collect());
    if let Some(order) = order {
        return column.read(order);
    }
    let times = column.read_day_or_month_first()?;
    column.check_not_year_first(&times)?;
    Ok(times)
}

/// A way of writing times that only a whole column can show.
#[derive(Clone, Copy)]
enum Notation {
    /// Days since 1899, with a fraction.
    SpreadsheetDays,
    /// Such as `2025062202`. One such cell alone could also be seconds since 1970.
    CompactHours,
    /// Each cell is read by itself.
    Any,
}

struct Column<'a> {
    cells: Vec<&'a str>,
    notation: Notation,
}

impl<'a> Column<'a> {
    fn new(cells: Vec<&'a str>) -> Self {
        let all = |test: fn(&str) -> bool| cells.iter().all(|cell| cell.is_empty() || test(cell));
        let notation = if all(|cell| number(cell).is_some_and(|n| SPREADSHEET_DAYS.contains(&n))) {
            Notation::SpreadsheetDays
        } else if all(|cell| cell.len() == 10 && parse_compact(cell).is_some()) {
            Notation::CompactHours
        } else {
            Notation::Any
        };
        Self { cells, notation }
    }

    fn read(&self, order: DateOrder) -> Result<Times, ColumnError> {
        let mut times = Vec::with_capacity(self.cells.len());
        for (index, cell) in self.cells.iter().enumerate() {
            if cell.is_empty() {
                times.push(None);
                continue;
            }
            let time = match self.notation {
                Notation::SpreadsheetDays => number(cell).and_then(from_spreadsheet_days),
                Notation::CompactHours => parse_compact(cell),
                Notation::Any => parse(cell, order),
            };
            if time.is_none() {
                let problem = DateProblem::Unreadable(quote(cell));
                return Err(ColumnError { index, problem });
            }
            times.push(time);
        }
        Ok(times)
    }

    fn read_day_or_month_first(&self) -> Result<Times, ColumnError> {
        match (
            self.read(DateOrder::DayFirst),
            self.read(DateOrder::MonthFirst),
        ) {
            (Ok(by_day), Ok(by_month)) => {
                // A date with dots begins with the day wherever it can.
                let is_ambiguous =
                    |&at: &usize| by_day[at] != by_month[at] && self.separator(at) != Some('.');
                match (0..self.cells.len()).find(is_ambiguous) {
                    Some(index) => Err(self.ambiguous(index, "month")),
                    None => Ok(by_day),
                }
            }
            (Ok(times), Err(_)) | (Err(_), Ok(times)) => Ok(times),
            // The order that got further is probably the one that was meant.
            (Err(day), Err(month)) => Err(if day.index > month.index { day } else { month }),
        }
    }

    /// Fails if the dates may as well begin with a year of two digits.
    fn check_not_year_first(&self, times: &Times) -> Result<(), ColumnError> {
        let Ok(by_year) = self.read(DateOrder::YearFirst) else {
            return Ok(());
        };
        let Some(index) = (0..times.len()).find(|&at| times[at] != by_year[at]) else {
            return Ok(());
        };
        // Mistaking days for years spreads the runs out, so the reading with the shorter span is
        // the likelier. Where both are equal, as for a single day, only dashes suggest a leading
        // year.
        let is_ambiguous = match span_seconds(&by_year).cmp(&span_seconds(times)) {
            Ordering::Less => true,
            Ordering::Equal => {
                self.separator(index) == Some('-')
                    && !self.cells[index].contains(char::is_alphabetic)
            }
            Ordering::Greater => false,
        };
        if is_ambiguous {
            return Err(self.ambiguous(index, "year"));
        }
        Ok(())
    }

    /// The first character of a cell that isn't a digit.
    fn separator(&self, index: usize) -> Option<char> {
        self.cells[index].chars().find(|c| !c.is_ascii_digit())
    }

    fn ambiguous(&self, index: usize, or: &'static str) -> ColumnError {
        let cell = quote(self.cells[index]);
        ColumnError {
            index,
            problem: DateProblem::Ambiguous { cell, or },
        }
    }
}

fn span_seconds(times: &Times) -> Option<i64> {
    let seconds = || times.iter().flatten().map(|time| time.as_second());
    Some(seconds().max()? - seconds().min()?)
}

/// Whether the cell is a date with a year of four digits. A version such as 4.10.40 isn't.
pub fn is_full_date(cell: &str) -> bool {
    let is_year =
        |digits: &str| matches!(digits.len(), 4 | 8) && matches!(&digits[..2], "19" | "20");
    cell.split(|c: char| !c.is_ascii_digit()).any(is_year) && is_date(cell)
}

/// Whether the cell is a date with words or separators, rather than a mere number.
pub fn is_date(cell: &str) -> bool {
    let reads_as = |order| parse(cell, order).is_some();
    number(cell).is_none() && (reads_as(DateOrder::DayFirst) || reads_as(DateOrder::MonthFirst))
}

/// The cell's value, if it is a number without a unit.
fn number(cell: &str) -> Option<f64> {
    let number = Number::parse(cell).filter(|number| number.unit.is_empty())?;
    number
        .value(Decimal::Point)
        .or(number.value(Decimal::Comma))
}

fn parse(cell: &str, order: DateOrder) -> Option<Timestamp> {
    if let Ok(time) = cell.parse() {
        return Some(time);
    }
    if let Some(count) = number(cell) {
        let may_be_compact = matches!(cell.len(), 8 | 12 | 14);
        let compact = if may_be_compact {
            parse_compact(cell)
        } else {
            None
        };
        return compact.or_else(|| from_unix_time(count));
    }
    let iso_without_zone = cell.parse().ok().and_then(in_utc);
    iso_without_zone.or_else(|| words::parse(cell, order))
}

/// Reads digits alone, from the year down to the day, hour, minute or second.
fn parse_compact(cell: &str) -> Option<Timestamp> {
    let time = DateTime::strptime("%Y%m%d%H%M%S", format!("{cell:0<14}")).ok()?;
    in_utc(time).filter(|_| (1990..2100).contains(&time.year()))
}

/// `count` is in seconds, milliseconds, microseconds or nanoseconds since 1970. The first of those
/// that gives a year before 5138 is taken.
fn from_unix_time(count: f64) -> Option<Timestamp> {
    let per_second = [1.0, 1e3, 1e6, 1e9]
        .into_iter()
        .find(|it| count.abs() / it < 1e11)?;
    Timestamp::from_millisecond((count / per_second * 1000.0).round() as i64).ok()
}

fn from_spreadsheet_days(days: f64) -> Option<Timestamp> {
    Timestamp::from_second(((days - SPREADSHEET_EPOCH) * 86_400.0).round() as i64).ok()
}

fn in_utc(time: DateTime) -> Option<Timestamp> {
    Offset::UTC.to_timestamp(time).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_moment_has_many_spellings() {
        for cell in [
            "2025-07-21T15:04:00Z",
            "2025-07-21T17:04:00+02:00",
            "2025-07-21 15:04",
            "2025-07-21 10:04:00 -0500",
            "2025-07-21 15:04:00 +0000 UTC",
            "2025/7/21 15:04:00",
            "21.07.2025 15:04",
            "21/07/25 15:04",
            "7/21/2025 3:04:00 PM",
            "21-Jul-25 15:04",
            "Jul 21, 2025 @ 15:04:00.000",
            "Mon, 21 Jul 2025 15:04:00 GMT",
            "Mon Jul 21 15:04:00 UTC 2025",
            "20250721150400",
            "202507211504",
            "07.21.2025 15:04",
            "2025-07-21 17:04:00 CEST",
            "2025-07-21 17:04:00 +0200 CEST",
            "1753110240",
            "1,753,110,240",
            "1753110240000",
            "45859.627778",
        ] {
            assert_eq!(
                column(&[cell], None),
                Ok(vec!["2025-07-21T15:04:00Z".parse().ok()]),
                "{cell}"
            );
        }
    }

    #[test]
    fn a_column_or_an_option_tells_the_day_from_the_month() {
        let first =
            |cells: &[&str], order| column(cells, order).map(|times| times[0].unwrap().to_string());
        assert_eq!(
            first(&["01/07/2025", "13/07/2025"], None).unwrap(),
            "2025-07-01T00:00:00Z"
        );
        assert_eq!(
            first(&["01/07/2025"], Some(DateOrder::MonthFirst)).unwrap(),
            "2025-01-07T00:00:00Z"
        );
        assert_eq!(
            first(&["01/01/2025", "01/07/2025"], None)
                .unwrap_err()
                .index,
            1
        );
        assert_eq!(
            first(&["13/07/2025", "07/13/2025"], None)
                .unwrap_err()
                .index,
            1
        );
        assert_eq!(
            first(&["06.07.2025"], None).unwrap(),
            "2025-07-06T00:00:00Z"
        );
        assert_eq!(
            first(&["06.07.2025"], Some(DateOrder::MonthFirst)).unwrap(),
            "2025-06-07T00:00:00Z"
        );
        assert_eq!(
            first(&["06.07.2025", "06.22.2025"], None).unwrap(),
            "2025-06-07T00:00:00Z"
        );
        assert_eq!(
            first(&["2025062202", "2025062302"], None).unwrap(),
            "2025-06-22T02:00:00Z"
        );
    }

    #[test]
    fn a_short_year_that_may_come_first_is_refused() {
        for cells in [
            &["25-06-22"][..],
            &["25-06-22", "25-07-21"],
            &["25/06/22", "25/06/23"],
        ] {
            assert!(
                column(cells, None)
                    .unwrap_err()
                    .problem
                    .to_string()
                    .contains("with the year"),
                "{cells:?}"
            );
            assert_eq!(
                column(cells, Some(DateOrder::YearFirst)).unwrap()[0],
                "2025-06-22T00:00:00Z".parse().ok()
            );
        }
        assert_eq!(
            column(&["22-06-25", "21-07-25"], None).unwrap()[0],
            "2025-06-22T00:00:00Z".parse().ok()
        );
    }
}
