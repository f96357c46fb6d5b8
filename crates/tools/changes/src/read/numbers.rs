//! Reads numbers as people write them: with a decimal point or comma, with separators between the
//! thousands, and with a unit.

use super::hints::Decimal;

/// The ways of saying that a run has no value.
const MISSING: [&str; 10] = ["", "-", "–", "—", "?", "na", "n/a", "#n/a", "nan", "null"];
const UNITS: &str = "% ns us µs μs ms s sec secs seconds m min h B kB KB MB GB TB Ki Mi Gi Ti KiB \
                     MiB GiB TiB bytes cores mcores millicores /s ops/s req/s rps qps B/s kB/s \
                     MB/s MiB/s GB/s Mbps Gbps";
/// Unlike the point and the comma, these can only separate thousands.
const GROUP_SEPARATORS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

/// A cell that is a number with at least one of the two decimal marks. It holds both readings,
/// since only the rest of its column can tell which is right.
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
        let digits = &cell[..end];
        let unit = cell[end..].trim_start();
        if !unit.is_empty() && !UNITS.split(' ').any(|known| known == unit) {
            return None;
        }
        let number = match digits.parse::<f64>() {
            Ok(value) if !digits.contains('.') => Self {
                with_point: Some(value),
                with_comma: Some(value),
                unit,
            },
            // This is the usual case. The point could separate thousands only if exactly three
            // digits followed it.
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
        match decimal {
            Decimal::Point => self.with_point,
            Decimal::Comma => self.with_comma,
        }
    }

    /// The decimal mark that the number has, if only one is possible.
    pub fn only_decimal(self) -> Option<Decimal> {
        match (self.with_point, self.with_comma) {
            (Some(_), None) => Some(Decimal::Point),
            (None, Some(_)) => Some(Decimal::Comma),
            _ => None,
        }
    }

    /// Whether the two marks give different values, as for `1,234`.
    pub fn is_ambiguous(self) -> bool {
        self.only_decimal().is_none() && self.with_point != self.with_comma
    }
}

/// Reads a number that has these marks for its fraction and for its thousands.
fn read(text: &str, decimal: char, thousands: char) -> Option<f64> {
    let (sign, text) = match text.strip_prefix(['-', '−']) {
        Some(rest) => (-1.0, rest),
        None => (1.0, text.trim_start_matches('+')),
    };
    let (whole, fraction) = text.split_once(decimal).unwrap_or((text, ""));
    if !is_well_grouped(whole, thousands) {
        return None;
    }
    let mut plain: String = whole.chars().filter(char::is_ascii_digit).collect();
    plain.extend([".", fraction]);
    plain.parse::<f64>().ok().map(|value| sign * value)
}

/// Whether a number's whole part is plain digits, or has them in groups of three.
fn is_well_grouped(whole: &str, thousands: char) -> bool {
    if whole.contains(|c: char| c.is_alphabetic() || c == '-' || c == '+') {
        return false;
    }
    let is_separator = |c| c == thousands || GROUP_SEPARATORS.contains(&c);
    let mut groups = whole.split(is_separator).peekable();
    let first = groups.next().unwrap_or_default();
    if !first.bytes().all(|byte| byte.is_ascii_digit()) {
        return false;
    }
    if groups.peek().is_none() {
        return true;
    }
    (1..=3).contains(&first.len()) && !first.starts_with('0') && groups.all(|it| it.len() == 3)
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
