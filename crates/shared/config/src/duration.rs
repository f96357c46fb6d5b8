//! Durations as Go spells them, in nanoseconds.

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

pub fn parse(text: &str) -> Result<i64, String> {
    let magnitude = sum(text.strip_prefix(['-', '+']).unwrap_or(text));
    let magnitude = magnitude
        .ok_or_else(|| format!("{text:?} is not a duration such as 500ms, 30s or 1h30m"))?;
    Ok(if text.starts_with('-') {
        -magnitude
    } else {
        magnitude
    })
}

/// For a duration that can't be negative.
pub fn span(text: &str) -> Result<std::time::Duration, String> {
    parse(text)?
        .try_into()
        .map(std::time::Duration::from_nanos)
        .map_err(|_| format!("{text} is negative"))
}

fn sum(mut text: &str) -> Option<i64> {
    if text == "0" {
        return Some(0);
    }
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0i64;
    loop {
        let (number, rest) = text.split_at(text.find(|c| !numeric(c))?);
        let (unit, rest) = rest.split_at(rest.find(numeric).unwrap_or(rest.len()));
        let (_, scale) = UNITS.iter().find(|(name, _)| *name == unit)?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        let nanos = digits.checked_mul((*scale).into())?
            / 10i128.checked_pow(fraction.len().try_into().ok()?)?;
        total = total.checked_add(nanos.try_into().ok()?)?;
        if rest.is_empty() {
            return Some(total);
        }
        text = rest;
    }
}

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
        ];
        for (given, canonical) in cases
            .into_iter()
            .chain([("1h1ms", "1h0m0.001s"), ("1500us", "1.5ms")])
        {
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
