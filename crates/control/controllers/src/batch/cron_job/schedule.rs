//! Reads a cron schedule, in the dialect that the API server accepts, and finds its times.

use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};
use plimsoll_config::duration::{self, DurationError};

use super::time_zone::{self, UnknownTimeZone};
use crate::views::Time;

/// A schedule with no time in this many seconds has none at all, like the 30th of February.
const HORIZON: i64 = 9 * 366 * 86400;
const NANOS_PER_SECOND: i64 = 1_000_000_000;

const MINUTES: Bounds = Bounds::new(0, 59, "");
const HOURS: Bounds = Bounds::new(0, 23, "");
const DAYS: Bounds = Bounds::new(1, 31, "");
const MONTHS: Bounds = Bounds::new(1, 12, "jan feb mar apr may jun jul aug sep oct nov dec");
const WEEKDAYS: Bounds = Bounds::new(0, 6, "sun mon tue wed thu fri sat");

#[derive(Debug, thiserror::Error)]
pub enum ScheduleError {
    #[error("{0:?} is not a schedule")]
    Fields(String),
    #[error(transparent)]
    Period(#[from] DurationError),
    #[error(transparent)]
    TimeZone(#[from] UnknownTimeZone),
}

pub enum Schedule {
    Calendar(Calendar),
    /// `@every`, with its period in seconds.
    Every(i64),
}

/// Cron's five fields, and the zone whose clocks they are matched against.
pub struct Calendar {
    minutes: Field,
    hours: Field,
    days: Field,
    months: Field,
    weekdays: Field,
    zone: TimeZone,
}

impl Schedule {
    /// A zone in the text overrides `zone`. With neither, the zone is this process's.
    pub fn parse(text: &str, zone: Option<&str>) -> Result<Self, ScheduleError> {
        let after_prefix = text.strip_prefix("TZ=").or(text.strip_prefix("CRON_TZ="));
        let (zone, text) = match after_prefix.and_then(|rest| rest.split_once(' ')) {
            Some((own_zone, rest)) => (Some(own_zone), rest),
            None => (zone, text),
        };
        if let Some(period) = text.trim().strip_prefix("@every ") {
            // A period of less than a second, even a negative one, is taken for a second.
            let seconds = duration::parse(period)? / NANOS_PER_SECOND;
            return Ok(Self::Every(seconds.max(1)));
        }
        let fields = match text.trim() {
            "@yearly" | "@annually" => "0 0 1 1 *",
            "@monthly" => "0 0 1 * *",
            "@weekly" => "0 0 * * 0",
            "@daily" | "@midnight" => "0 0 * * *",
            "@hourly" => "0 * * * *",
            fields => fields,
        };
        Calendar::parse(fields, zone).map(Self::Calendar)
    }

    /// The first time after this one. A time that the clocks skip doesn't come, and one that they
    /// repeat comes twice.
    pub fn next(&self, after: Time) -> Option<Time> {
        let after = after.unix_seconds();
        let next = match self {
            Self::Every(period) => after.checked_add(*period),
            Self::Calendar(calendar) => calendar.next(after),
        };
        next.map(Time::from_unix_seconds)
    }

    /// The last time after `after` that isn't later than `now`. It takes few steps, however many
    /// times lie between the two.
    pub fn latest(&self, after: Time, now: Time) -> Option<Time> {
        if let Self::Every(period) = self {
            let elapsed = Some(now.seconds_since(after)).filter(|elapsed| elapsed >= period)?;
            let overdue = elapsed.checked_rem(*period)?;
            return Some(now.plus_seconds(overdue.saturating_neg()));
        }
        let due_after = |time| self.next(time).filter(|next| *next <= now);
        // This is a bisection: `latest` is due, and nothing after `bound` is.
        let mut latest = due_after(after.max(now.plus_seconds(-HORIZON)))?;
        let mut bound = now;
        while latest < bound {
            let middle = latest.plus_seconds(bound.seconds_since(latest) / 2);
            match due_after(middle) {
                Some(later) => latest = later,
                None => bound = middle,
            }
        }
        Some(latest)
    }
}

impl Calendar {
    fn parse(text: &str, zone: Option<&str>) -> Result<Self, ScheduleError> {
        let malformed = || ScheduleError::Fields(text.into());
        let fields: Vec<_> = text.split_whitespace().collect();
        let [minutes, hours, days, months, weekdays] = *fields.as_slice() else {
            return Err(malformed());
        };
        let field = |text, bounds| Field::parse(text, bounds).ok_or_else(malformed);
        Ok(Self {
            minutes: field(minutes, MINUTES)?,
            hours: field(hours, HOURS)?,
            days: field(days, DAYS)?,
            months: field(months, MONTHS)?,
            weekdays: field(weekdays, WEEKDAYS)?,
            zone: time_zone::load(zone)?,
        })
    }

    /// Both times are in seconds since 1970.
    fn next(&self, after: i64) -> Option<i64> {
        // A field of only commas matches nothing, and the search would go through every minute to
        // find that out.
        if self.minutes.values == 0 || self.hours.values == 0 {
            return None;
        }
        let mut time = after.checked_sub(after.rem_euclid(60))?.checked_add(60)?;
        while time < after.saturating_add(HORIZON) {
            let local = Timestamp::from_second(time).ok()?;
            let local = local.to_zoned(self.zone.clone());
            let next_minute = time.checked_add(60)?;
            time = if !self.has_date(&local) {
                let tomorrow = local.date().tomorrow().ok()?;
                let midnight = tomorrow.to_zoned(self.zone.clone()).ok()?;
                midnight.timestamp().as_second().max(next_minute)
            } else if !self.hours.has(local.hour()) {
                let into_hour = i64::from(local.minute()).checked_mul(60)?;
                time.checked_add(3600)?.checked_sub(into_hour)?
            } else if !self.minutes.has(local.minute()) {
                next_minute
            } else {
                return Some(time);
            };
        }
        None
    }

    fn has_date(&self, local: &Zoned) -> bool {
        let has_day = self.days.has(local.day());
        let has_weekday = self.weekdays.has(local.weekday().to_sunday_zero_offset());
        // If both the day and the weekday are restricted, either will do.
        let matches = if self.days.is_wildcard || self.weekdays.is_wildcard {
            has_day && has_weekday
        } else {
            has_day || has_weekday
        };
        matches && self.months.has(local.month())
    }
}

/// The values that a field may have.
#[derive(Clone, Copy)]
struct Bounds {
    low: usize,
    high: usize,
    /// Words that stand for the values from `low` on.
    names: &'static str,
}

impl Bounds {
    const fn new(low: usize, high: usize, names: &'static str) -> Self {
        Self { low, high, names }
    }

    fn parse_value(self, word: &str) -> Option<usize> {
        let mut names = self.names.split_whitespace().zip(self.low..);
        match names.find(|(name, _)| name.eq_ignore_ascii_case(word)) {
            Some((_, value)) => Some(value),
            None => word.parse().ok(),
        }
    }
}

#[derive(Default)]
struct Field {
    /// One bit for each value that matches.
    values: u64,
    /// Whether it has a `*` or a `?`, with no step but 1.
    is_wildcard: bool,
}

impl Field {
    /// Reads a list of items, of which the empty ones count for nothing.
    fn parse(text: &str, bounds: Bounds) -> Option<Self> {
        let mut field = Self::default();
        for item in text.split(',').filter(|item| !item.is_empty()) {
            field.add_item(item, bounds)?;
        }
        Some(field)
    }

    /// Adds an item such as `5`, `mon-fri` or `*/15`. `None` if it is malformed.
    fn add_item(&mut self, item: &str, bounds: Bounds) -> Option<()> {
        let (range, step) = split_optional(item, '/');
        let (start, end) = split_optional(range, '-');
        // Upstream reads `*-5` as `*`.
        let is_wildcard = ["*", "?"].contains(&start);
        let (first, last) = match end {
            _ if is_wildcard => (bounds.low, bounds.high),
            Some(end) => (bounds.parse_value(start)?, bounds.parse_value(end)?),
            None if step.is_some() => (bounds.parse_value(start)?, bounds.high),
            None => bounds.parse_value(start).map(|only| (only, only))?,
        };
        let step: usize = step.unwrap_or("1").parse().ok()?;
        if step == 0 || first < bounds.low || last < first || bounds.high < last {
            return None;
        }
        self.is_wildcard |= is_wildcard && step == 1;
        for value in (first..=last).step_by(step) {
            self.values |= 1 << value;
        }
        Some(())
    }

    fn has(&self, value: i8) -> bool {
        self.values >> value & 1 == 1
    }
}

fn split_optional(text: &str, separator: char) -> (&str, Option<&str>) {
    match text.split_once(separator) {
        Some((before, after)) => (before, Some(after)),
        None => (text, None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::NOW;
    use crate::testing::extremes::{self, pick};

    fn minute(time: &str) -> Time {
        Time::parse(&format!("{time}:00Z")).unwrap()
    }

    #[test]
    fn finds_the_next_time_in_its_zone() {
        for (text, zone, after, next) in [
            (
                "*/15 * * * *",
                "UTC",
                "2026-01-01T00:15",
                "2026-01-01T00:30",
            ),
            (
                "0 9 * * MON-fri",
                "Asia/Kolkata",
                "2026-01-02T04:00",
                "2026-01-05T03:30",
            ),
            ("0 0 13 * 5", "UTC", "2026-01-09T01:00", "2026-01-13T00:00"),
            (
                "0 0 29 feb ?",
                "UTC",
                "2026-01-01T00:00",
                "2028-02-29T00:00",
            ),
            (
                "30 2 * * *",
                "Europe/Berlin",
                "2026-03-28T12:00",
                "2026-03-30T00:30",
            ),
            ("@every 90m", "UTC", "2026-01-01T00:00", "2026-01-01T01:30"),
            (
                ",5,,7, * * * *",
                "UTC",
                "2026-01-01T00:05",
                "2026-01-01T00:07",
            ),
            (
                "*-5/20 +3 * * *",
                "UTC",
                "2026-01-01T03:20",
                "2026-01-01T03:40",
            ),
            ("0 0 , * mon", "UTC", "2026-01-01T00:00", "2026-01-05T00:00"),
            (
                "TZ= 0 9 * * *",
                "Asia/Kolkata",
                "2026-01-01T00:00",
                "2026-01-01T09:00",
            ),
            (
                "CRON_TZ=Asia/Tokyo   @daily",
                "UTC",
                "2026-01-01T00:00",
                "2026-01-01T15:00",
            ),
        ] {
            let schedule = Schedule::parse(text, Some(zone)).unwrap();
            assert_eq!(schedule.next(minute(after)), Some(minute(next)), "{text}");
        }
    }

    #[test]
    fn finds_the_latest_of_years_of_missed_times_or_none() {
        let long_ago = minute("2001-01-01T00:00");
        let now = minute("2026-06-15T12:34");
        for (text, expected) in [
            ("* * * * *", Some("2026-06-15T12:34")),
            ("@yearly", Some("2026-01-01T00:00")),
            ("0 0 30 2 *", None),
            // Each of these has millions of times since then, and none in the last month.
            ("* * * 1-3,7-12 *", Some("2026-03-31T23:59")),
            ("* * * 7-12 *", Some("2025-12-31T23:59")),
        ] {
            let schedule = Schedule::parse(text, Some("UTC")).unwrap();
            assert_eq!(
                schedule.latest(long_ago, now),
                expected.map(minute),
                "{text}"
            );
        }
    }

    #[test]
    fn the_shortest_period_is_a_second() {
        for text in ["@every -5m", "@every 0", "@every 1999ms"] {
            let schedule = Schedule::parse(text, None).unwrap();
            assert_eq!(schedule.next(NOW), Some(NOW.plus_seconds(1)), "{text}");
        }
    }

    #[test]
    fn any_schedule_gives_times_in_order_from_any_time() {
        let fields = [
            "*",
            "?",
            ",",
            "1",
            "2,",
            "1-6/9223372036854775807",
            "*/2",
            "3/1",
            "?-x",
        ];
        let zones = ["UTC", "Local", "Australia/Lord_Howe", "Pacific/Apia"];
        // The first is in the year 1, and the last in the year 9999.
        let times = [-62_135_596_800, 0, 1_325_000_000, 253_402_300_799];
        extremes::for_seeds(150, |rng| {
            let text = [(); 5].map(|()| pick(rng, &fields)).join(" ");
            let text = pick(rng, &[&text, &text, &text, "@every 2562047h", "@every 1s"]);
            let schedule = Schedule::parse(text, Some(pick(rng, &zones))).unwrap();
            let after = Time::from_unix_seconds(pick(rng, &times));
            assert!(
                schedule.next(after).is_none_or(|next| next > after),
                "{text}"
            );
            if let Some(latest) = schedule.latest(after, NOW) {
                assert!(after < latest && latest <= NOW, "{text}");
                assert!(
                    schedule.next(latest).is_none_or(|next| next > NOW),
                    "{text}"
                );
            }
        });
    }

    #[test]
    fn refuses_the_rest() {
        for (text, zone) in [
            ("* * * *", "UTC"),
            ("* * * * * *", "UTC"),
            ("60 * * * *", "UTC"),
            ("*/0 * * * *", "UTC"),
            ("@daily", "../x"),
        ] {
            assert!(Schedule::parse(text, Some(zone)).is_err(), "{text}");
        }
    }
}
