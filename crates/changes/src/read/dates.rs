//! Times as people and programs write them. One without a zone is in UTC.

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
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
/// Spreadsheets count days from the end of 1899. These are the years 1982 to 2091.
const SERIAL_DAYS: std::ops::Range<f64> = 30_000.0..70_000.0;
const SERIAL_EPOCH: f64 = 25_569.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// A whole column, since `13/07/2025` tells how to read `01/07/2025`. An error has the cell's index.
pub fn column(cells: &[&str], order: Option<DateOrder>) -> Result<Vec<Option<Timestamp>>, (usize, String)> {
    let serial = cells.iter().all(|cell| cell.is_empty() || number(cell).is_some_and(|n| SERIAL_DAYS.contains(&n)));
    let read = |order| -> Result<Vec<_>, usize> {
        let one = |cell: &str| match number(cell) {
            Some(days) if serial => Timestamp::from_second(((days - SERIAL_EPOCH) * 86_400.0).round() as i64).ok(),
            _ => parse(cell, order),
        };
        let each = |(at, cell): (usize, &&str)| if cell.is_empty() { Ok(None) } else { one(cell).map(Some).ok_or(at) };
        cells.iter().enumerate().map(each).collect()
    };
    let unreadable = |at: usize| (at, format!("{} isn't a date such as 2025-07-01T12:00:00Z", quote(cells[at])));
    if let Some(order) = order {
        return read(order).map_err(unreadable);
    }
    match (read(DateOrder::DayFirst), read(DateOrder::MonthFirst)) {
        (Ok(day), Ok(month)) => match day.iter().zip(&month).position(|(day, month)| day != month) {
            Some(at) => {
                let fix = "give --dates day-first or --dates month-first";
                Err((at, format!("{} may begin with the day or with the month: {fix}", quote(cells[at]))))
            }
            None => Ok(day),
        },
        (Ok(times), Err(_)) | (Err(_), Ok(times)) => Ok(times),
        (Err(day), Err(month)) => Err(unreadable(day.max(month))),
    }
}

/// Whether it is a date in words or with separators, rather than a mere number.
pub fn is_date(cell: &str) -> bool {
    number(cell).is_none() && parse(cell, DateOrder::DayFirst).or_else(|| parse(cell, DateOrder::MonthFirst)).is_some()
}

fn number(cell: &str) -> Option<f64> {
    super::numbers::Number::parse(cell)
        .filter(|number| number.unit.is_empty())
        .and_then(|number| number.value(super::Decimal::Point).or(number.value(super::Decimal::Comma)))
}

fn parse(cell: &str, order: DateOrder) -> Option<Timestamp> {
    if let Ok(time) = cell.parse() {
        return Some(time);
    }
    let utc = |time: DateTime| Offset::UTC.to_timestamp(time).ok();
    let Some(count) = number(cell) else { return cell.parse().ok().and_then(utc).or_else(|| spelled(cell, order)) };
    let compact = |format| DateTime::strptime(format, cell).ok().filter(|time| (1990..2100).contains(&time.year()));
    let compact = match cell.len() {
        8 => compact("%Y%m%d"),
        14 => compact("%Y%m%d%H%M%S"),
        _ => None,
    };
    compact.and_then(utc).or_else(|| {
        // Seconds, or thousandths, millionths or billionths of one: the first that gives a year before 5138.
        let unit = [1.0, 1e3, 1e6, 1e9].into_iter().find(|unit| count.abs() / unit < 1e11)?;
        Timestamp::from_millisecond((count / unit * 1000.0).round() as i64).ok()
    })
}

/// A date in any order, with an optional clock and zone.
fn spelled(cell: &str, order: DateOrder) -> Option<Timestamp> {
    let text = cell.to_lowercase().replace("a.m.", "am").replace("p.m.", "pm");
    let (mut numbers, mut month, mut clock) = (Vec::new(), None, None);
    let (mut half, mut offset) = (None, 0);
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
        } else if matches!(first, '+' | '-') && clock.is_some() && numbers.len() + usize::from(month.is_some()) == 3 {
            let (zone, after) = rest[1..].split_at(rest[1..].find(' ').unwrap_or(rest.len() - 1));
            let digits: i32 = zone.replace(':', "").parse().ok().filter(|digits| (0..2400).contains(digits))?;
            let minutes = if zone.len() <= 2 { digits * 60 } else { digits / 100 * 60 + digits % 100 };
            (offset, rest) = (if first == '-' { -60 } else { 60 } * minutes, after);
        } else if first.is_alphabetic() {
            let (word, after) = run(char::is_alphabetic);
            let among = |names: &[&str]| names.iter().position(|name| word.len() >= 3 && name.starts_with(word));
            match word {
                "am" | "pm" => half = Some(if word == "pm" { 12 } else { 0 }),
                "t" | "z" | "utc" | "gmt" | "at" | "of" | "st" | "nd" | "rd" | "th" => {}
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
    // Dates with dots begin with the day everywhere.
    let dotted = text.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('.');
    let (year, month, day) = match (&numbers[..], month) {
        (&[year, day], Some(month)) if year.len() == 4 => (year, month, day),
        (&[day, year], Some(month)) => (year, month, day),
        (&[year, month, day], None) if year.len() == 4 => (year, month.parse().ok()?, day),
        (&[day, month, year], None) if dotted || order == DateOrder::DayFirst => (year, month.parse().ok()?, day),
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
    let seconds: f64 = parts.next().unwrap_or("0").parse().ok().filter(|seconds| *seconds < 60.0)?;
    let hour = half.map_or(hour, |half| hour % 12 + half);
    let nanos = (seconds.fract() * 1e6).round() as i32 * 1000;
    let time = DateTime::new(year, month, day.parse().ok()?, hour, minute, seconds as i8, nanos).ok()?;
    Offset::from_seconds(offset).ok()?.to_timestamp(time).ok()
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
            "1753110240",
            "1,753,110,240",
            "1753110240000",
            "45859.627778",
        ] {
            assert_eq!(column(&[cell], None), Ok(vec!["2025-07-21T15:04:00Z".parse().ok()]), "{cell}");
        }
    }

    #[test]
    fn a_column_or_an_option_tells_the_day_from_the_month() {
        let first = |cells: &[&str], order| column(cells, order).map(|times| times[0].unwrap().to_string());
        assert_eq!(first(&["01/07/2025", "13/07/2025"], None).unwrap(), "2025-07-01T00:00:00Z");
        assert_eq!(first(&["01/07/2025"], Some(DateOrder::MonthFirst)).unwrap(), "2025-01-07T00:00:00Z");
        assert_eq!(first(&["01/01/2025", "01/07/2025"], None).unwrap_err().0, 1);
        assert_eq!(first(&["13/07/2025", "07/13/2025"], None).unwrap_err().0, 1);
    }
}
