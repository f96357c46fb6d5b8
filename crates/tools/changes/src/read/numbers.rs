//! Numbers as people write them: with a decimal point or comma, thousands apart, and a unit.

const MISSING: [&str; 10] = ["", "-", "–", "—", "?", "na", "n/a", "#n/a", "nan", "null"];
const UNITS: &str = "% ns us µs μs ms s sec secs seconds m min h B kB KB MB GB TB Ki Mi Gi Ti KiB \
                     MiB GiB TiB bytes cores mcores millicores /s ops/s req/s rps qps B/s kB/s \
                     MB/s MiB/s GB/s Mbps Gbps";
/// These only ever set thousands apart.
const SPACERS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decimal {
    Point,
    Comma,
}

/// A cell that is a number in at least one convention.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Number<'a> {
    with_point: Option<f64>,
    with_comma: Option<f64>,
    pub unit: &'a str,
}

pub fn is_missing(cell: &str) -> bool {
    cell.len() <= 4
        && (cell.eq_ignore_ascii_case("none")
            || MISSING.iter().any(|it| cell.eq_ignore_ascii_case(it)))
}

/// Whether text begins as an amount does, such as `$12`, `3 apples` or `1m30s`, and is no version
/// or hash.
pub fn is_like_amount(cell: &str) -> bool {
    let body = cell.trim_start_matches(|c: char| !c.is_alphanumeric());
    let is_hash = body.len() >= 7 && body.chars().all(|c| c.is_ascii_hexdigit());
    let is_plain = Number::parse(cell).is_some_and(|number| number.unit.is_empty());
    let is_version = body.matches('.').count() > 1 || body.contains('-');
    body.starts_with(|c: char| c.is_ascii_digit()) && !is_hash && !is_plain && !is_version
}

impl<'a> Number<'a> {
    pub fn parse(cell: &'a str) -> Option<Self> {
        let end = cell.rfind(|c: char| c.is_ascii_digit())? + 1;
        let (digits, unit) = (&cell[..end], cell[end..].trim_start());
        if !unit.is_empty() && !UNITS.split(' ').any(|known| known == unit) {
            return None;
        }
        let number = match digits.parse::<f64>() {
            Ok(value) if !digits.contains('.') => Self {
                with_point: Some(value),
                with_comma: Some(value),
                unit,
            },
            // The usual case, which needs no second look: only three digits after the point could
            // be thousands.
            Ok(value) if end < 5 || digits.as_bytes()[end - 4] != b'.' => Self {
                with_point: Some(value),
                with_comma: None,
                unit,
            },
            plain => {
                let with_point = plain.ok().or_else(|| read(digits, '.', ','));
                Self {
                    with_point,
                    with_comma: read(digits, ',', '.'),
                    unit,
                }
            }
        };
        number.with_point.or(number.with_comma).map(|_| number)
    }

    pub fn value(self, decimal: Decimal) -> Option<f64> {
        if decimal == Decimal::Point {
            self.with_point
        } else {
            self.with_comma
        }
    }

    /// The convention, if it fits only one.
    pub fn proves(self) -> Option<Decimal> {
        match (self.with_point, self.with_comma) {
            (Some(_), None) => Some(Decimal::Point),
            (None, Some(_)) => Some(Decimal::Comma),
            _ => None,
        }
    }

    /// Such as `1,234`.
    pub fn is_ambiguous(self) -> bool {
        self.proves().is_none() && self.with_point != self.with_comma
    }
}

fn read(text: &str, decimal: char, thousands: char) -> Option<f64> {
    let (sign, text) = text
        .strip_prefix(['-', '−'])
        .map_or((1.0, text.trim_start_matches('+')), |rest| (-1.0, rest));
    let (whole, fraction) = text.split_once(decimal).unwrap_or((text, ""));
    let mut groups = whole
        .split(|c| c == thousands || SPACERS.contains(&c))
        .peekable();
    let (first, grouped) = (groups.next()?, groups.peek().is_some());
    if !first.bytes().all(|byte| byte.is_ascii_digit())
        || grouped
            && (!(1..=3).contains(&first.len())
                || first.starts_with('0')
                || groups.any(|it| it.len() != 3))
        || whole.contains(|c: char| c.is_alphabetic() || c == '-' || c == '+')
    {
        return None;
    }
    let mut plain: String = whole.chars().filter(char::is_ascii_digit).collect();
    plain.extend([".", fraction]);
    plain.parse::<f64>().ok().map(|value| sign * value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_convention_gives_its_own_reading() {
        for (cell, point, comma) in [
            ("12", Some(12.0), Some(12.0)),
            ("-1.5e3", Some(-1500.0), None),
            ("−1,5", None, Some(-1.5)),
            ("1,5E+03", None, Some(1500.0)),
            ("1,234", Some(1234.0), Some(1.234)),
            ("0,234", None, Some(0.234)),
            ("1.234,5 ms", None, Some(1234.5)),
            ("1\u{a0}234.5%", Some(1234.5), None),
            ("1'234'567", Some(1_234_567.0), Some(1_234_567.0)),
        ] {
            let number = Number::parse(cell).unwrap();
            assert_eq!(
                (number.with_point, number.with_comma),
                (point, comma),
                "{cell}"
            );
        }
        for cell in [
            "4.20.1",
            "1,2,3",
            "2025-07-01",
            "12 apples",
            "inf",
            "1a2b3c4",
            "12:30",
            "1 a2b",
        ] {
            assert_eq!(Number::parse(cell), None, "{cell}");
        }
    }
}
