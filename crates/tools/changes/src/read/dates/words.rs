//! Reads a date that is written in any order, with words or separators, and with an optional time
//! of day and zone. `Mon, 21 Jul 2025 3:04 PM CEST` and `21.07.25` are two.

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::Offset;

use crate::read::hints::DateOrder;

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
/// The zones' abbreviations that have only one meaning, unlike CST, IST and BST, and their hours
/// east of UTC.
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
/// These words may stand in a date, and add nothing to it.
const FILLER_WORDS: [&str; 10] = ["t", "z", "utc", "gmt", "at", "of", "st", "nd", "rd", "th"];
/// A year of two digits below this is in the 21st century, as in POSIX.
const CENTURY_PIVOT: i16 = 69;

/// `order` applies where the text itself doesn't show which number is which.
pub fn parse(cell: &str, order: DateOrder) -> Option<Timestamp> {
    let text = cell
        .to_lowercase()
        .replace("a.m.", "am")
        .replace("p.m.", "pm");
    let mut parts = Parts::default();
    let mut rest = text.as_str();
    while !rest.is_empty() {
        rest = parts.take_token(rest)?;
    }
    let time = parts.date(order)?.to_datetime(parts.time()?);
    let offset = parts.numeric_offset.or(parts.named_offset).unwrap_or(0);
    Offset::from_seconds(offset).ok()?.to_timestamp(time).ok()
}

/// The parts that a text has, before it is known which number is which.
#[derive(Default)]
struct Parts<'a> {
    /// The numbers of the date, in the order of the text.
    numbers: Vec<&'a str>,
    /// The month, if it is written as a word.
    month: Option<i8>,
    /// The time of day, such as `3:04:05.6`.
    clock: Option<&'a str>,
    is_pm: Option<bool>,
    /// The offsets are in seconds east of UTC.
    numeric_offset: Option<i32>,
    named_offset: Option<i32>,
}

impl<'a> Parts<'a> {
    /// Reads the token that `text` starts with, and returns the rest.
    fn take_token(&mut self, text: &'a str) -> Option<&'a str> {
        let first = text.chars().next()?;
        let after_first = &text[first.len_utf8()..];
        if first.is_ascii_digit() {
            Some(self.take_number(text))
        } else if matches!(first, '+' | '-') && self.has_date_and_clock() {
            let (offset, rest) = split_while(after_first, |c| c != ' ');
            let sign = if first == '-' { -1 } else { 1 };
            self.numeric_offset = Some(sign * 60 * offset_minutes(offset)?);
            Some(rest)
        } else if first.is_alphabetic() {
            let (word, rest) = split_while(text, char::is_alphabetic);
            self.take_word(word)?;
            Some(rest)
        } else if first.is_whitespace() || "-/.,_@".contains(first) {
            Some(after_first)
        } else {
            None
        }
    }

    /// Until then, a dash is a separator and not the sign of an offset.
    fn has_date_and_clock(&self) -> bool {
        self.clock.is_some() && self.numbers.len() + usize::from(self.month.is_some()) == 3
    }

    fn take_number(&mut self, text: &'a str) -> &'a str {
        let (digits, rest) = split_while(text, |c| c.is_ascii_digit());
        if !rest.starts_with(':') || self.clock.is_some() {
            self.numbers.push(digits);
            return rest;
        }
        let (clock, rest) = split_while(text, |c| c.is_ascii_digit() || c == ':' || c == '.');
        self.clock = Some(clock);
        rest
    }

    /// Returns `None` for a word that has no place in a date.
    fn take_word(&mut self, word: &str) -> Option<()> {
        let abbreviates = |name: &&str| word.len() >= 3 && name.starts_with(word);
        if word == "am" || word == "pm" {
            self.is_pm = Some(word == "pm");
        } else if let Some((_, hours)) = ZONES.iter().find(|(names, _)| names.contains(&word)) {
            self.named_offset = Some(hours * 3600);
        } else if !FILLER_WORDS.contains(&word) && !WEEKDAYS.iter().any(abbreviates) {
            self.month = Some(MONTHS.iter().position(abbreviates)? as i8 + 1);
        }
        Some(())
    }

    fn date(&self, order: DateOrder) -> Option<Date> {
        let is_year = |first: &str| first.len() == 4 || order == DateOrder::YearFirst;
        let (year, month, day) = match (&self.numbers[..], self.month) {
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
            (2, year @ ..CENTURY_PIVOT) => 2000 + year,
            (2, year) => 1900 + year,
            (4, year) => year,
            _ => return None,
        };
        Date::new(year, month, day.parse().ok()?).ok()
    }

    /// Without a time of day, it is midnight.
    fn time(&self) -> Option<Time> {
        let mut fields = self.clock.unwrap_or("0:0").split(':');
        let mut hour: i8 = fields.next()?.parse().ok()?;
        let minute = fields.next()?.parse().ok()?;
        let seconds: f64 = fields.next().unwrap_or("0").parse().ok()?;
        if let Some(is_pm) = self.is_pm {
            hour = hour % 12 + if is_pm { 12 } else { 0 };
        }
        let nanos = (seconds.fract() * 1e6).round() as i32 * 1000;
        Time::new(hour, minute, seconds as i8, nanos).ok()
    }
}

/// Reads the `2`, `0200` or `02:00` after an offset's sign.
fn offset_minutes(text: &str) -> Option<i32> {
    let digits: i32 = text.replace(':', "").parse().ok()?;
    if !(0..2400).contains(&digits) {
        return None;
    }
    let is_hours = text.len() <= 2;
    Some(if is_hours {
        digits * 60
    } else {
        digits / 100 * 60 + digits % 100
    })
}

/// Splits `text` before the first character that fails the test.
fn split_while(text: &str, test: fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !test(c)).unwrap_or(text.len()))
}
