//! JSON Lines, or an array, with an object for each run: `plimsoll load`'s records, Orion's output,
//! or anyone's.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap, HashSet},
};

use serde_json::value::RawValue;

use super::{
    Collector, Decimal, Error, Hints, MAX_OBJECTS, Place, Role,
    collector::{Key, too_many},
    dates,
    flat::{Flat, Leaf},
    numbers::{Number, is_missing},
    quote,
};
use crate::Run;

/// How each record of `plimsoll load` begins.
const RECORD: &str = "{\"version\":";
const RECORD_VERSION: f64 = 1.0;

pub fn is_json(text: &str) -> bool {
    let text = skip_filler(text);
    let after_bracket = text.strip_prefix('[').map(str::trim_start);
    text.starts_with('{') || after_bracket.is_some_and(|rest| rest.starts_with(['{', '[', ']']))
}

/// Past white space and comments.
fn skip_filler(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if !["#", "//", "```"].iter().any(|mark| text.starts_with(mark)) {
            return text;
        }
        text = &text[text.find('\n').unwrap_or(text.len())..];
    }
}

/// Python writes a bare `NaN` for a missing number, which JSON doesn't allow.
fn without_nan(text: &str) -> Cow<'_, str> {
    if !text.contains("NaN") {
        return text.into();
    }
    let (mut mended, mut quoted) = (String::with_capacity(text.len()), false);
    for piece in text.split_inclusive('"') {
        mended += &if quoted {
            piece.into()
        } else {
            Cow::from(piece.replace("NaN", "null"))
        };
        let backslashes = piece
            .bytes()
            .rev()
            .skip(1)
            .take_while(|byte| *byte == b'\\')
            .count();
        quoted ^= backslashes % 2 == 0;
    }
    mended.into()
}

pub fn read(
    place: &Place,
    text: &str,
    hints: Hints,
    only_burner: bool,
    to: &mut Collector,
) -> Result<(), Error> {
    let text = without_nan(text);
    let objects = objects(place, &text, to)?;
    let mut file = File {
        hints,
        objects: &objects,
        times: HashMap::new(),
        numeric: HashSet::new(),
        texts: BTreeMap::new(),
    };
    let mut flat = Flat::default();
    for &(line, object) in &objects {
        let place = place.at(line);
        match flat.parse(object) {
            Err(_) if only_burner => {}
            Err(error) => return Err(malformed(&place, line, &error)),
            Ok(()) if flat.text("metricName").is_some() => to.burner.add(&place, &flat)?,
            Ok(()) if only_burner => {}
            Ok(()) => file.add(place, &flat, to)?,
        }
    }
    match file
        .texts
        .iter()
        .find(|(name, _)| file.numeric.contains(*name))
    {
        Some((name, (place, text))) => Err(place.error(format!(
            "{} is {text} here, and a number in other runs",
            quote(name)
        ))),
        None => Ok(()),
    }
}

/// Each object's line and text.
fn objects<'a>(
    place: &Place,
    text: &'a str,
    collector: &mut Collector,
) -> Result<Vec<(usize, &'a str)>, Error> {
    let (mut found, mut rest, mut counted, mut line) = (Vec::new(), text, 0, 1);
    let mut line_of = |part: &str| {
        let start = part.as_ptr().addr() - text.as_ptr().addr();
        line += text.as_bytes()[counted..start]
            .iter()
            .filter(|byte| **byte == b'\n')
            .count();
        counted = start;
        line
    };
    loop {
        rest = skip_filler(rest);
        let (start, mut values) = (
            line_of(rest),
            serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>(),
        );
        match values.next() {
            _ if found.len() > MAX_OBJECTS => {
                return Err(too_many(&place.at(start), MAX_OBJECTS, "objects"));
            }
            None => return Ok(found),
            Some(Ok(value)) if value.get().starts_with('[') => {
                let items: Vec<&RawValue> = serde_json::from_str(value.get())
                    .map_err(|error| malformed(place, start, &error))?;
                found.extend(
                    items
                        .into_iter()
                        .map(|item| (line_of(item.get()), item.get())),
                );
            }
            Some(Ok(value)) => found.push((start, value.get())),
            Some(Err(error)) => {
                // A run that was killed while it wrote mustn't stop the gate for good.
                let (first, after) = rest.split_once('\n').unwrap_or((rest, &rest[rest.len()..]));
                let is_cut =
                    serde_json::from_str::<&RawValue>(first).is_err_and(|error| error.is_eof());
                if !is_cut || !first.starts_with(RECORD) {
                    return Err(malformed(place, start, &error));
                }
                collector.warn(&place.at(start), "left out an unfinished record");
                rest = after;
                continue;
            }
        }
        rest = &rest[values.byte_offset()..];
    }
}

/// `start` is the line at which the parser began.
fn malformed(place: &Place, start: usize, error: &serde_json::Error) -> Error {
    let said = error.to_string();
    let cause = said
        .rsplit_once(" at line ")
        .map_or(&*said, |(cause, _)| cause);
    place
        .at(start + error.line().saturating_sub(1))
        .error(format!("bad JSON: {cause}"))
}

struct File<'a> {
    hints: Hints,
    objects: &'a [(usize, &'a str)],
    /// Every object's time, once one has needed the others to be understood.
    times: HashMap<String, Option<jiff::Timestamp>>,
    numeric: HashSet<String>,
    /// Where a name first had text, in case that it is a metric elsewhere.
    texts: BTreeMap<String, (Place, String)>,
}

impl File<'_> {
    fn add(&mut self, place: Place, flat: &Flat, collector: &mut Collector) -> Result<(), Error> {
        let nested = flat.entries().any(|(path, _)| path.starts_with("metrics."));
        let is_record =
            nested && flat.text("workload").is_some() && flat.number("version").is_some();
        if is_record && flat.number("version") != Some(RECORD_VERSION) {
            return Err(
                place.error("this record is of a later version: read it with a later plimsoll")
            );
        }
        let is_orion = flat.get("is_changepoint").is_some();
        let (mut run, mut metrics, mut parameters) = (Run::default(), Vec::new(), Vec::new());
        let time = time(flat);
        for (path, leaf) in flat.entries() {
            let name = match path.strip_prefix("metrics.") {
                Some(name) if is_orion => match name.strip_suffix(".value") {
                    Some(name) => Some(name),
                    None => continue,
                },
                Some(name) => Some(name),
                None => {
                    (!nested && matches!(Role::of(path), Role::Other | Role::Date)).then_some(path)
                }
            };
            match (name, number(leaf)) {
                (Some(name), Some(value)) => metrics.push((name, value)),
                _ if time.is_some_and(|(each, _)| each == path) => {}
                _ if Role::of(path) == Role::Uuid => run.uuid = leaf.text().into(),
                _ if is_record && path.starts_with("parameters.") => {
                    parameters.push(format!("{}={}", &path["parameters.".len()..], leaf.text()));
                }
                _ if is_orion && path == "is_changepoint"
                    || is_record && ["version", "workload"].contains(&path) => {}
                _ => {
                    if let Some(name) = name {
                        self.texts
                            .entry(name.into())
                            .or_insert_with(|| (place.clone(), quote(&leaf.text())));
                    }
                    let short = path.strip_prefix("labels.").filter(|_| is_record);
                    run.fields
                        .push((short.unwrap_or(path).into(), leaf.text().into()));
                }
            }
        }
        for (name, value) in &metrics {
            if !value.is_nan() && !self.numeric.contains(*name) {
                self.numeric.insert((*name).into());
            }
        }
        if let Some((_, leaf)) = time {
            run.timestamp = self.timestamp(&place, &leaf.text())?;
        }
        parameters.sort();
        let name = flat.text("workload").unwrap_or_default().into();
        collector.add(
            Key {
                name,
                parameters: parameters.join(" "),
            },
            place,
            run,
            metrics,
        )
    }

    fn timestamp(&mut self, place: &Place, cell: &str) -> Result<Option<jiff::Timestamp>, Error> {
        // A small number is a count of seconds here, since no spreadsheet wrote it.
        if let Ok(seconds @ 0..100_000) = cell.parse() {
            return Ok(jiff::Timestamp::from_second(seconds).ok());
        }
        let begins_with_year = cell.bytes().take_while(u8::is_ascii_digit).count() >= 4;
        if begins_with_year && let Ok(times) = dates::column(&[cell], self.hints.dates) {
            return Ok(times[0]);
        }
        // The file's other dates may tell the day from the month.
        let spell = |&(_, object): &(usize, &str)| {
            let mut flat = Flat::default();
            flat.parse(object)
                .ok()
                .and_then(|()| Some(time(&flat)?.1.text().into_owned()))
                .unwrap_or_default()
        };
        if self.times.is_empty() {
            let cells: Vec<String> = self.objects.iter().map(spell).collect();
            let times = dates::column(
                &cells.iter().map(String::as_str).collect::<Vec<_>>(),
                self.hints.dates,
            );
            let times =
                times.map_err(|(at, problem)| place.at(self.objects[at].0).error(problem))?;
            self.times = cells.into_iter().zip(times).collect();
        }
        Ok(self.times.get(cell).copied().flatten())
    }
}

/// The entry that holds the run's time.
fn time(flat: &Flat) -> Option<(&str, &Leaf)> {
    let is_date = |(path, leaf): &(&str, &Leaf)| matches!(leaf, Leaf::Text(text) if Role::of(path) == Role::Date && dates::is_date(text));
    flat.entries()
        .find(|(path, _)| Role::of(path) == Role::Timestamp)
        .or_else(|| flat.entries().find(is_date))
}

/// Some programs put their numbers in quotes.
fn number(leaf: &Leaf) -> Option<f64> {
    match leaf {
        Leaf::Number(value) => Some(*value),
        Leaf::Text(text) if is_missing(text) => Some(f64::NAN),
        Leaf::Text(text) => Number::parse(text)
            .filter(|number| number.unit.is_empty())?
            .value(Decimal::Point),
    }
}
