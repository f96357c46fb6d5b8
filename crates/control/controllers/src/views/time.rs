//! Times as the API has them: whole seconds, in any year.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::borrow::Cow;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The start of the year 0. The API server reads no earlier time.
const EARLIEST: i64 = -62_167_219_200;
/// A year that has every day that any year has.
const LEAP_YEAR: i64 = 2000;

/// A point in time. Sums saturate, because users choose the times and the durations.
///
/// It has no way to read the clock. A controller's shell gets the time from its context, and passes
/// it to the plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

impl Time {
    pub const fn from_unix_seconds(seconds: i64) -> Self {
        Self(seconds)
    }

    pub const fn unix_seconds(self) -> i64 {
        self.0
    }

    pub const fn plus_seconds(self, seconds: i64) -> Self {
        Self(self.0.saturating_add(seconds))
    }

    /// Negative if `earlier` is in fact later.
    pub const fn seconds_since(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }

    /// Reads RFC 3339 as Go writes and reads it.
    ///
    /// The usual "never" of `9999-12-31T23:59:59Z` is past [`Timestamp`]'s range, and a client that
    /// speaks protobuf can store any year at all. A time past either end reads as that end.
    pub fn parse(text: &str) -> Option<Self> {
        let usual = text.parse().ok().map(Timestamp::as_second);
        usual.or_else(|| parse_unusual(text)).map(Self)
    }
}

/// Go also takes an hour of one digit, and a fraction of any length.
fn parse_unusual(text: &str) -> Option<i64> {
    let (date, time) = text.split_once('T')?;
    let (year, month_and_day) = date.split_at_checked(date.len().checked_sub("-MM-DD".len())?)?;
    let (clock, offset) = time.split_at_checked(time.find(['Z', '+', '-'])?)?;
    let clock = clock.split(['.', ',']).next()?;
    let in_year = |year: i64| {
        let text = format!("{year:04}{month_and_day}T{clock:0>8}{offset}");
        text.parse::<Timestamp>().ok()
    };
    match year.parse::<i64>().ok()? {
        ..0 => in_year(LEAP_YEAR).map(|_| EARLIEST),
        9999.. => in_year(LEAP_YEAR).map(|_| Timestamp::MAX.as_second()),
        year => in_year(year).map(Timestamp::as_second),
    }
}

/// As an object's field holds it.
impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = Timestamp::from_second(self.0.max(EARLIEST)).unwrap_or(Timestamp::MAX);
        time.strftime("%Y-%m-%dT%H:%M:%SZ").fmt(out)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Cow::<str>::deserialize(deserializer)?;
        Self::parse(&text).ok_or_else(|| serde::de::Error::custom("expected a time"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = "0000-01-01T00:00:00Z";
    const LAST: &str = "9999-12-30T22:00:00Z";

    #[test]
    fn every_time_that_the_api_server_writes_is_read_on_the_right_side_of_now() {
        for (text, expected) in [
            ("9999-12-31T23:59:59Z", LAST),
            ("10000-01-01T23:58:59Z", LAST),
            ("9999-12-31T23:59:59.999999-08:00", LAST),
            ("33658-09-27T01:46:40Z", LAST),
            ("292277026596-12-04T15:30:07Z", LAST),
            ("-0001-12-31T23:00:00Z", FIRST),
            ("-29719-04-05T22:13:20Z", FIRST),
            ("0001-01-01T00:00:01Z", "0001-01-01T00:00:01Z"),
        ] {
            assert_eq!(Time::parse(text).unwrap().to_string(), expected, "{text}");
        }
        assert_eq!(Time(i64::MIN).to_string(), FIRST);
        assert_eq!(Time(i64::MAX).to_string(), LAST);
        for text in ["9999-12-31", "9999-12-32T00:00:00Z", "soon", ""] {
            assert_eq!(Time::parse(text), None, "{text}");
        }
    }
}
