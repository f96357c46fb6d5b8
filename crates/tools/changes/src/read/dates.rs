//! Times as people and programs write them. One without a zone is in UTC.

use std::cmp::Ordering;

use jiff::{Timestamp, civil::DateTime, tz::Offset};

use super::quote;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];
/// Abbreviations that have one meaning, unlike CST, IST and BST, with their hours east of UTC.
const ZONES: [(&[&str], i32); 11] = [
    (&["pst"], -8),
    (&["pdt", "mst"], -7),
    (&["mdt"], -6),
    (&["est"], -5),
    (&["edt"], -4),
    (&["wet"], 0),
    (&["cet", "mez", "west"], 1),
    (&["cest", "mesz", "eet"], 2),
    (&["eest", "msk"], 3),
    (&["hkt", "sgt"], 8),
    (&["jst", "kst"], 9),
];
/// Spreadsheets count days from the end of 1899. These are the years 1982 to 2091.
const SERIAL_DAYS: std::ops::Range<f64> = 30_000.0..70_000.0;
const SERIAL_EPOCH: f64 = 25_569.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
    YearFirst,
}

/// A whole column, since `13/07/2025` tells how to read `01/07/2025`. An error has the cell's
/// index.
pub fn column(
    cells: &[&str],
    order: Option<DateOrder>,
) -> Result<Vec<Option<Timestamp>>, (usize, String)> {
    let serial = cells
        .iter()
        .all(|cell| cell.is_empty() || number(cell).is_some_and(|n| SERIAL_DAYS.contains(&n)));
    // One such cell alone could as well be seconds since 1970, in 2033 or later.
    let hourly = cells
        .iter()
        .all(|cell| cell.is_empty() || cell.len() == 10 && compact(cell).is_some());
    let read = |order| -> Result<Vec<_>, usize> {
        let one = |cell: &str| match number(cell) {
            Some(days) if serial => {
                Timestamp::from_second(((days - SERIAL_EPOCH) * 86_400.0).round() as i64).ok()
            }
            _ if hourly => compact(cell),
            _ => parse(cell, order),
        };
        let each = |(at, cell): (usize, &&str)| {
            if cell.is_empty() {
                Ok(None)
            } else {
                one(cell).map(Some).ok_or(at)
            }
        };
        cells.iter().enumerate().map(each).collect()
    };
    let unreadable = |at: usize| {
        (
            at,
            format!(
                "{} isn't a date such as 2025-07-01T12:00:00Z",
                quote(cells[at])
            ),
        )
    };
    if let Some(order) = order {
        return read(order).map_err(unreadable);
    }
    let doubt = |at: usize, other: &str| {
        let fix = "give --dates day-first, month-first or year-first";
        Err((
            at,
            format!(
                "{} may begin with the day or with the {other}: {fix}",
                quote(cells[at])
            ),
        ))
    };
    let mark = |at: usize| cells[at].chars().find(|c| !c.is_ascii_digit());
    let times = match (read(DateOrder::DayFirst), read(DateOrder::MonthFirst)) {
        // Dates with dots begin with the day wherever they can.
        (Ok(day), Ok(month)) => {
            match (0..cells.len()).find(|&at| day[at] != month[at] && mark(at) != Some('.')) {
                Some(at) => return doubt(at, "month"),
                None => day,
            }
        }
        (Ok(times), Err(_)) | (Err(_), Ok(times)) => times,
        (Err(day), Err(month)) => return Err(unreadable(day.max(month))),
    };
    let Ok(by_year) = read(DateOrder::YearFirst) else {
        return Ok(times);
    };
    let Some(at) = (0..cells.len()).find(|&at| times[at] != by_year[at]) else {
        return Ok(times);
    };
    // Taking days for years spreads the runs out. One day alone can't show that, and there only
    // dashes raise a doubt.
    let is_dashed = mark(at) == Some('-') && !cells[at].contains(char::is_alphabetic);
    match span(&by_year).cmp(&span(&times)) {
        Ordering::Less => doubt(at, "year"),
        Ordering::Equal if is_dashed => doubt(at, "year"),
        _ => Ok(times),
    }
}

/// In seconds.
fn span(times: &[Option<Timestamp>]) -> Option<i64> {
    let seconds = || times.iter().flatten().map(|time| time.as_second());
    Some(seconds().max()? - seconds().min()?)
}

/// Whether it is a date with a year of four digits, as a version such as 4.10.40 isn't.
pub fn is_full_date(cell: &str) -> bool {
    let is_year =
        |digits: &str| matches!(digits.len(), 4 | 8) && matches!(&digits[..2], "19" | "20");
    cell.split(|c: char| !c.is_ascii_digit()).any(is_year) && is_date(cell)
}

/// Whether it is a date in words or with separators, rather than a mere number.
pub fn is_date(cell: &str) -> bool {
    number(cell).is_none()
        && parse(cell, DateOrder::DayFirst)
            .or_else(|| parse(cell, DateOrder::MonthFirst))
            .is_some()
}

fn number(cell: &str) -> Option<f64> {
    super::numbers::Number::parse(cell)
        .filter(|number| number.unit.is_empty())
        .and_then(|number| {
            number
                .value(super::Decimal::Point)
                .or(number.value(super::Decimal::Comma))
        })
}

fn parse(cell: &str, order: DateOrder) -> Option<Timestamp> {
    if let Ok(time) = cell.parse() {
        return Some(time);
    }
    let utc = |time: DateTime| Offset::UTC.to_timestamp(time).ok();
    let Some(count) = number(cell) else {
        return cell
            .parse()
            .ok()
            .and_then(utc)
            .or_else(|| spelled(cell, order));
    };
    matches!(cell.len(), 8 | 12 | 14)
        .then(|| compact(cell))
        .flatten()
        .or_else(|| {
            // Seconds, or thousandths, millionths or billionths of one: the first that gives a year
            // before 5138.
            let unit = [1.0, 1e3, 1e6, 1e9]
                .into_iter()
                .find(|unit| count.abs() / unit < 1e11)?;
            Timestamp::from_millisecond((count / unit * 1000.0).round() as i64).ok()
        })
}

/// Digits alone, from the year down to the day, hour, minute or second.
fn compact(cell: &str) -> Option<Timestamp> {
    let time = DateTime::strptime("%Y%m%d%H%M%S", format!("{cell:0<14}")).ok()?;
    Offset::UTC
        .to_timestamp(time)
        .ok()
        .filter(|_| (1990..2100).contains(&time.year()))
}

/// A date in any order, with an optional clock and zone.
fn spelled(cell: &str, order: DateOrder) -> Option<Timestamp> {
    let text = cell
        .to_lowercase()
        .replace("a.m.", "am")
        .replace("p.m.", "pm");
    let (mut numbers, mut month, mut clock) = (Vec::new(), None, None);
    let (mut half, mut offset, mut named_offset) = (None, None, None);
    let mut rest = text.as_str();
    while let Some(first) = rest.chars().next() {
        let run = |is: fn(char) -> bool| rest.split_at(rest.find(|c| !is(c)).unwrap_or(rest.len()));
        let (digits, after) = run(|c| c.is_ascii_digit());
        if !digits.is_empty() && after.starts_with(':') && clock.is_none() {
            let (time, after) = run(|c| c.is_ascii_digit() || c == ':' || c == '.');
            (clock, rest) = (Some(time), after);
        } else if !digits.is_empty() {
            numbers.push(digits);
            rest = after;
        } else if matches!(first, '+' | '-')
            && clock.is_some()
            && numbers.len() + usize::from(month.is_some()) == 3
        {
            let (zone, after) = rest[1..].split_at(rest[1..].find(' ').unwrap_or(rest.len() - 1));
            let digits: i32 = zone
                .replace(':', "")
                .parse()
                .ok()
                .filter(|digits| (0..2400).contains(digits))?;
            let minutes = if zone.len() <= 2 {
                digits * 60
            } else {
                digits / 100 * 60 + digits % 100
            };
            (offset, rest) = (Some(if first == '-' { -60 } else { 60 } * minutes), after);
        } else if first.is_alphabetic() {
            let (word, after) = run(char::is_alphabetic);
            let among = |names: &[&str]| {
                names
                    .iter()
                    .position(|name| word.len() >= 3 && name.starts_with(word))
            };
            let zone = ZONES.iter().find(|(names, _)| names.contains(&word));
            match word {
                "am" | "pm" => half = Some(if word == "pm" { 12 } else { 0 }),
                "t" | "z" | "utc" | "gmt" | "at" | "of" | "st" | "nd" | "rd" | "th" => {}
                _ if zone.is_some() => named_offset = zone.map(|(_, hours)| hours * 3600),
                _ if among(&WEEKDAYS).is_some() => {}
                _ => month = Some(among(&MONTHS)? as i8 + 1),
            }
            rest = after;
        } else if first.is_whitespace() || "-/.,_@".contains(first) {
            rest = &rest[first.len_utf8()..];
        } else {
            return None;
        }
    }
    let is_year = |first: &str| first.len() == 4 || order == DateOrder::YearFirst;
    let (year, month, day) = match (&numbers[..], month) {
        (&[year, day], Some(month)) if is_year(year) && day.len() <= 2 => (year, month, day),
        (&[day, year], Some(month)) => (year, month, day),
        (&[year, month, day], None) if is_year(year) => (year, month.parse().ok()?, day),
        (&[day, month, year], None) if order == DateOrder::DayFirst => {
            (year, month.parse().ok()?, day)
        }
        (&[month, day, year], None) => (year, month.parse().ok()?, day),
        _ => return None,
    };
    let year = match (year.len(), year.parse::<i16>().ok()?) {
        (2, year) => year + if year < 69 { 2000 } else { 1900 },
        (4, year) => year,
        _ => return None,
    };
    let mut parts = clock.unwrap_or("0:0").split(':');
    let (hour, minute): (i8, _) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
    let seconds: f64 = parts
        .next()
        .unwrap_or("0")
        .parse()
        .ok()
        .filter(|seconds| *seconds < 60.0)?;
    let hour = half.map_or(hour, |half| hour % 12 + half);
    let nanos = (seconds.fract() * 1e6).round() as i32 * 1000;
    let time = DateTime::new(
        year,
        month,
        day.parse().ok()?,
        hour,
        minute,
        seconds as i8,
        nanos,
    )
    .ok()?;
    Offset::from_seconds(offset.or(named_offset).unwrap_or(0))
        .ok()?
        .to_timestamp(time)
        .ok()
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
        assert_eq!(first(&["01/01/2025", "01/07/2025"], None).unwrap_err().0, 1);
        assert_eq!(first(&["13/07/2025", "07/13/2025"], None).unwrap_err().0, 1);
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
                column(cells, None).unwrap_err().1.contains("with the year"),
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
