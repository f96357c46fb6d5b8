//! Turns JSON objects into runs, one for each.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;

use super::flat::{FlatObject, Scalar};
use super::split::RawObject;
use crate::read::collector::{Collector, TableKey};
use crate::read::dates;
use crate::read::error::{Error, Position, Problem, Quoted, quote};
use crate::read::hints::{Decimal, Hints};
use crate::read::numbers::{Number, is_missing};
use crate::read::role::Role;
use crate::table::Run;

/// The version of `plimsoll load`'s records that we can read.
const RECORD_VERSION: f64 = 1.0;

/// Which program wrote an object, as far as that decides how to read it.
struct Schema {
    /// Whether it has a `metrics` object. Numbers outside that are then no metrics.
    has_metrics_key: bool,
    is_load_record: bool,
    is_orion: bool,
}

impl Schema {
    fn of(object: &FlatObject) -> Self {
        let has_metrics_key = object
            .entries()
            .any(|(path, _)| path.starts_with("metrics."));
        Self {
            has_metrics_key,
            is_load_record: has_metrics_key
                && object.text("workload").is_some()
                && object.number("version").is_some(),
            is_orion: object.get("is_changepoint").is_some(),
        }
    }

    /// Whether the entry is the program's own bookkeeping, and nothing to show in a report.
    fn is_ignored(&self, path: &str) -> bool {
        let is_orions_result = path == "is_changepoint"
            || path
                .strip_prefix("metrics.")
                .is_some_and(|it| !it.ends_with(".value"));
        (self.is_orion && is_orions_result)
            || (self.is_load_record && matches!(path, "version" | "workload"))
    }

    /// The metric that the entry at `path` belongs to, if its value is a number.
    fn metric_name<'a>(&self, path: &'a str) -> Option<&'a str> {
        match path.strip_prefix("metrics.") {
            Some(name) if self.is_orion => name.strip_suffix(".value"),
            Some(name) => Some(name),
            None => (!self.has_metrics_key && Role::of(path).may_be_metric()).then_some(path),
        }
    }

    /// The rest of `path` after `prefix`, if this is a record of `plimsoll load`.
    fn in_load_record<'a>(&self, prefix: &str, path: &'a str) -> Option<&'a str> {
        path.strip_prefix(prefix).filter(|_| self.is_load_record)
    }
}

/// Reads the runs of one file.
pub struct RunReader<'a> {
    objects: &'a [RawObject<'a>],
    hints: Hints,
    /// The times of all the objects, by their text. It is filled only if one can't be read alone.
    times: HashMap<String, Option<Timestamp>>,
    /// The metrics that have had a number.
    numeric: HashSet<String>,
    /// The first text of each name that could be a metric, in case it has numbers elsewhere.
    first_texts: BTreeMap<String, (Position, Quoted)>,
}

impl<'a> RunReader<'a> {
    pub fn new(objects: &'a [RawObject<'a>], hints: Hints) -> Self {
        Self {
            objects,
            hints,
            times: HashMap::new(),
            numeric: HashSet::new(),
            first_texts: BTreeMap::new(),
        }
    }

    pub fn add(
        &mut self,
        position: Position,
        object: &FlatObject,
        collector: &mut Collector,
    ) -> Result<(), Error> {
        let schema = Schema::of(object);
        if schema.is_load_record && object.number("version") != Some(RECORD_VERSION) {
            return Err(position.error(Problem::LaterRecordVersion));
        }
        let time = time_entry(object);
        let mut run = Run::default();
        let mut metrics = Vec::new();
        let mut parameters = Vec::new();
        for (path, value) in object.entries() {
            let metric = schema.metric_name(path);
            if let Some(name) = metric
                && let Some(number) = number(value)
            {
                self.note_number(name, number);
                metrics.push((name, number));
            } else if schema.is_ignored(path) || time.is_some_and(|(at, _)| at == path) {
                continue;
            } else if Role::of(path) == Role::Uuid {
                run.uuid = value.text().into();
            } else if let Some(name) = schema.in_load_record("parameters.", path) {
                parameters.push(format!("{name}={}", value.text()));
            } else {
                if let Some(name) = metric {
                    let first = || (position.clone(), quote(&value.text()));
                    self.first_texts.entry(name.into()).or_insert_with(first);
                }
                let name = schema.in_load_record("labels.", path).unwrap_or(path);
                run.fields.push((name.into(), value.text().into()));
            }
        }
        if let Some((_, value)) = time {
            run.timestamp = self.timestamp(&position, &value.text())?;
        }
        parameters.sort();
        let key = TableKey {
            name: object.text("workload").unwrap_or_default().into(),
            parameters: parameters.join(" "),
        };
        collector.add(key, position, run, metrics)
    }

    /// Fails if a metric had text in one run and a number in another.
    pub fn finish(self) -> Result<(), Error> {
        for (name, (position, text)) in self.first_texts {
            if self.numeric.contains(&name) {
                return Err(position.error(Problem::TextInMetric {
                    metric: quote(&name),
                    text,
                }));
            }
        }
        Ok(())
    }

    fn note_number(&mut self, metric: &str, number: f64) {
        if !number.is_nan() && !self.numeric.contains(metric) {
            self.numeric.insert(metric.into());
        }
    }

    fn timestamp(&mut self, position: &Position, text: &str) -> Result<Option<Timestamp>, Error> {
        // No spreadsheet wrote this file, so a small number counts seconds and not days.
        if let Ok(seconds @ 0..100_000) = text.parse() {
            return Ok(Timestamp::from_second(seconds).ok());
        }
        let begins_with_year = text.bytes().take_while(u8::is_ascii_digit).count() >= 4;
        if begins_with_year && let Ok(times) = dates::column(&[text], self.hints.dates) {
            return Ok(times[0]);
        }
        // The file's other dates may tell the day from the month.
        if self.times.is_empty() {
            let texts: Vec<_> = self.objects.iter().map(time_text).collect();
            let times = dates::column(&texts, self.hints.dates).map_err(|error| {
                position
                    .at(self.objects[error.index].line)
                    .error(error.problem)
            })?;
            self.times = texts.into_iter().zip(times).collect();
        }
        Ok(self.times.get(text).copied().flatten())
    }
}

/// The text of an object's time, or an empty string.
fn time_text(object: &RawObject) -> String {
    let mut flat = FlatObject::default();
    if flat.parse(object.text).is_err() {
        return String::new();
    }
    time_entry(&flat).map_or_else(String::new, |(_, value)| value.text().into_owned())
}

/// The path and the value of the entry that holds the run's time.
fn time_entry(object: &FlatObject) -> Option<(&str, &Scalar)> {
    let is_timestamp = |(path, _): &(&str, &Scalar)| Role::of(path) == Role::Timestamp;
    let is_date = |(path, value): &(&str, &Scalar)| match value {
        Scalar::Text(text) => Role::of(path) == Role::Date && dates::is_date(text),
        Scalar::Number(_) => false,
    };
    object
        .entries()
        .find(is_timestamp)
        .or_else(|| object.entries().find(is_date))
}

/// The value as a number, or NaN for a missing one. Some programs put their numbers in quotes.
fn number(value: &Scalar) -> Option<f64> {
    match value {
        Scalar::Number(number) => Some(*number),
        Scalar::Text(text) if is_missing(text) => Some(f64::NAN),
        Scalar::Text(text) => {
            let number = Number::parse(text).filter(|number| number.unit.is_empty())?;
            number.value(Decimal::Point)
        }
    }
}
