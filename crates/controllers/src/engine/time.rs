//! Times, which the controllers hold as seconds since 1970.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// The start of the year 0, before which the API server reads no time.
const EARLIEST: i64 = -62_167_219_200;

pub fn now() -> i64 {
    Timestamp::now().as_second()
}

/// Reads RFC 3339. The API server's range of times is a little wider than `Timestamp`'s, and includes the usual
/// "never" of `9999-12-31T23:59:59Z`. A time past either end reads as that end.
pub fn parse_time(text: &str) -> Option<i64> {
    if let Ok(time) = text.parse::<Timestamp>() {
        return Some(time.as_second());
    }
    let latest = Timestamp::MAX.as_second();
    [("9999-12", latest), ("10000-01", latest), ("-0001-12", EARLIEST)].into_iter().find_map(|(month, end)| {
        let day_and_time = text.strip_prefix(month)?;
        format!("2000-01{day_and_time}").parse::<Timestamp>().ok().map(|_| end)
    })
}

/// The time as an object's field holds it.
pub fn stamp(time: i64) -> Value {
    Timestamp::from_second(time.max(EARLIEST))
        .unwrap_or(Timestamp::MAX)
        .strftime("%Y-%m-%dT%H:%M:%SZ")
        .to_string()
        .into()
}

/// A field of a typed object that is read by [`parse_time`].
#[derive(Clone, Copy)]
pub(super) struct Time(pub i64);

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Cow::<str>::deserialize(deserializer)?;
        parse_time(&text).map(Self).ok_or_else(|| serde::de::Error::custom("expected a time"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_time_that_the_api_server_writes_is_read_on_the_right_side_of_now() {
        for text in ["9999-12-31T23:59:59Z", "10000-01-01T23:58:59Z", "9999-12-31T23:59:59.999999-08:00"] {
            assert_eq!(parse_time(text).map(stamp).unwrap(), "9999-12-30T22:00:00Z", "{text}");
        }
        assert_eq!(parse_time("-0001-12-31T23:00:00Z").map(stamp).unwrap(), "0000-01-01T00:00:00Z");
        assert_eq!(parse_time("0001-01-01T00:00:01Z").map(stamp).unwrap(), "0001-01-01T00:00:01Z");
        assert_eq!([stamp(i64::MIN), stamp(i64::MAX)], ["0000-01-01T00:00:00Z", "9999-12-30T22:00:00Z"]);
        assert_eq!(["9999-12-31", "9999-12-32T00:00:00Z", "soon", ""].map(parse_time), [None; 4]);
    }
}
