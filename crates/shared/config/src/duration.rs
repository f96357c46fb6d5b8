//! Reads and writes durations in Go's syntax, which Kubernetes' flags and fields use.

use std::time::Duration;

const SECOND: i64 = 1_000_000_000;
const UNITS: [(&str, i64); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("\u{b5}s", 1_000),
    ("\u{3bc}s", 1_000),
    ("ms", 1_000_000),
    ("s", SECOND),
    ("m", 60 * SECOND),
    ("h", 3600 * SECOND),
];

/// Text that can't be used as a duration.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
pub enum DurationError {
    #[error("{0:?} is not a duration such as 500ms, 30s or 1h30m")]
    Malformed(String),
    #[error("{0} is negative")]
    Negative(String),
}

/// Reads a duration as Go's `time.ParseDuration` does, and returns it in nanoseconds.
pub fn parse(text: &str) -> Result<i64, DurationError> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let nanos = sum_parts(unsigned).ok_or_else(|| DurationError::Malformed(text.to_owned()))?;
    Ok(if text.starts_with('-') { -nanos } else { nanos })
}

/// Reads a duration that must not be negative, such as a flag's timeout.
pub fn parse_non_negative(text: &str) -> Result<Duration, DurationError> {
    match u64::try_from(parse(text)?) {
        Ok(nanos) => Ok(Duration::from_nanos(nanos)),
        Err(_) => Err(DurationError::Negative(text.to_owned())),
    }
}

/// Adds up the parts of a text such as `1h30.5m`.
fn sum_parts(mut text: &str) -> Option<i64> {
    if text == "0" {
        return Some(0);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0i64;
    loop {
        let (number, rest) = text.split_at(text.find(|c| !is_numeric(c))?);
        let (unit, rest) = rest.split_at(rest.find(is_numeric).unwrap_or(rest.len()));
        total = total.checked_add(to_nanos(number, unit)?)?;
        if rest.is_empty() {
            return Some(total);
        }
        text = rest;
    }
}

fn to_nanos(number: &str, unit: &str) -> Option<i64> {
    let (_, unit_nanos) = UNITS.iter().find(|(name, _)| *name == unit)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10i128.checked_pow(fraction.len().try_into().ok()?)?;
    let nanos = digits.checked_mul((*unit_nanos).into())? / divisor;
    nanos.try_into().ok()
}

/// Writes nanoseconds as Go's `Duration.String` does.
pub fn format(nanos: i64) -> String {
    let seconds = (nanos % (60 * SECOND)) as f64 / 1e9;
    let minutes = nanos / (60 * SECOND);
    match nanos {
        ..0 => format!("-{}", format(nanos.saturating_neg())),
        0 => "0s".to_owned(),
        1..1_000 => format!("{nanos}ns"),
        1_000..1_000_000 => format!("{}\u{b5}s", nanos as f64 / 1e3),
        1_000_000..SECOND => format!("{}ms", nanos as f64 / 1e6),
        _ if minutes == 0 => format!("{seconds}s"),
        _ if minutes < 60 => format!("{minutes}m{seconds}s"),
        _ => format!("{}h{}m{seconds}s", minutes / 60, minutes % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_writes_as_go_does() {
        let cases = [
            ("0", "0s"),
            ("90s", "1m30s"),
            ("1.5h", "1h30m0s"),
            (".1s", "100ms"),
            ("-1m", "-1m0s"),
            ("1h1ms", "1h0m0.001s"),
            ("1500us", "1.5ms"),
        ];
        for (given, canonical) in cases {
            assert_eq!(format(parse(given).unwrap()), canonical);
        }
    }

    #[test]
    fn refuses_what_go_refuses() {
        for text in [
            "",
            "10",
            "s",
            "1d",
            "1 s",
            "1.2.3s",
            ".s",
            "--1s",
            "1m5",
            "9999999999h",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
