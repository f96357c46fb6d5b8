//! Times, which the controllers hold as seconds since 1970.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// The start of the year 0, before which the API server reads no time.
const EARLIEST: i64 = -62_167_219_200;
/// It has every day that any year has.
const LEAP_YEAR: i64 = 2000;

pub fn now() -> i64 {
    Timestamp::now().as_second()
}

/// Reads RFC 3339 as Go writes and reads it. The usual "never" of `9999-12-31T23:59:59Z` is past
/// `Timestamp`'s range, and a client that speaks protobuf can store any year at all. A time past
/// either end reads as that end.
pub fn parse_time(text: &str) -> Option<i64> {
    text.parse()
        .ok()
        .map(Timestamp::as_second)
        .or_else(|| parse_unusual_time(text))
}

/// Go also takes an hour of one digit, and a fraction of any length.
fn parse_unusual_time(text: &str) -> Option<i64> {
    let (date, time) = text.split_once('T')?;
    let (year, month_and_day) = date.split_at_checked(date.len().checked_sub("-MM-DD".len())?)?;
    let (clock, offset) = time.split_at_checked(time.find(['Z', '+', '-'])?)?;
    let clock = clock.split(['.', ',']).next()?;
    let in_year = |year: i64| {
        format!("{year:04}{month_and_day}T{clock:0>8}{offset}")
            .parse::<Timestamp>()
            .ok()
    };
    match year.parse::<i64>().ok()? {
        ..0 => in_year(LEAP_YEAR).map(|_| EARLIEST),
        9999.. => in_year(LEAP_YEAR).map(|_| Timestamp::MAX.as_second()),
        year => in_year(year).map(Timestamp::as_second),
    }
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
        parse_time(&text)
            .map(Self)
            .ok_or_else(|| serde::de::Error::custom("expected a time"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_time_that_the_api_server_writes_is_read_on_the_right_side_of_now() {
        let by_protobuf = ["33658-09-27T01:46:40Z", "292277026596-12-04T15:30:07Z"];
        let by_json = [
            "9999-12-31T23:59:59Z",
            "10000-01-01T23:58:59Z",
            "9999-12-31T23:59:59.999999-08:00",
        ];
        for text in by_json.into_iter().chain(by_protobuf) {
            assert_eq!(
                parse_time(text).map(stamp).unwrap(),
                "9999-12-30T22:00:00Z",
                "{text}"
            );
        }
        for text in ["-0001-12-31T23:00:00Z", "-29719-04-05T22:13:20Z"] {
            assert_eq!(
                parse_time(text).map(stamp).unwrap(),
                "0000-01-01T00:00:00Z",
                "{text}"
            );
        }
        assert_eq!(
            parse_time("0001-01-01T00:00:01Z").map(stamp).unwrap(),
            "0001-01-01T00:00:01Z"
        );
        assert_eq!(
            [stamp(i64::MIN), stamp(i64::MAX)],
            ["0000-01-01T00:00:00Z", "9999-12-30T22:00:00Z"]
        );
        assert_eq!(
            ["9999-12-31", "9999-12-32T00:00:00Z", "soon", ""].map(parse_time),
            [None; 4]
        );
    }
}
