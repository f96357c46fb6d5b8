//! Splits a file into its JSON objects, whether they are in arrays or follow one another.

use std::borrow::Cow;

use serde_json::value::RawValue;

use crate::read::collector::Collector;
use crate::read::error::{Error, Position, Problem};
use crate::read::limits::MAX_OBJECTS;

/// How each record of `plimsoll load` begins.
const RECORD_START: &str = "{\"version\":";
/// A line that starts with one of these is skipped. The last is Markdown's code fence.
const COMMENT_STARTS: [&str; 3] = ["#", "//", "```"];

/// An object's JSON, and the line on which it starts.
pub struct RawObject<'a> {
    pub line: usize,
    pub text: &'a str,
}

/// Whether the text starts as JSON does. A CSV file may start with a bracket too.
pub fn is_json(text: &str) -> bool {
    let text = skip_comments(text);
    let after_bracket = text.strip_prefix('[').map(str::trim_start);
    text.starts_with('{') || after_bracket.is_some_and(|rest| rest.starts_with(['{', '[', ']']))
}

/// Skips white space and comments, and the byte-order marks of files that were joined together.
fn skip_comments(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if !COMMENT_STARTS.iter().any(|start| text.starts_with(start)) {
            return text;
        }
        text = &text[text.find('\n').unwrap_or(text.len())..];
    }
}

/// Replaces each `NaN` outside strings with `null`. Python writes it for a missing number, although
/// JSON doesn't allow it.
pub fn without_nan(text: &str) -> Cow<'_, str> {
    if !text.contains("NaN") {
        return text.into();
    }
    let mut replaced = String::with_capacity(text.len());
    let mut is_in_string = false;
    for piece in text.split_inclusive('"') {
        if is_in_string {
            replaced += piece;
        } else {
            replaced += &piece.replace("NaN", "null");
        }
        // A quote after an odd number of backslashes is escaped.
        let backslashes = piece.bytes().rev().skip(1).take_while(|it| *it == b'\\');
        if backslashes.count() % 2 == 0 {
            is_in_string = !is_in_string;
        }
    }
    replaced.into()
}

pub fn split_objects<'a>(
    file: &Position,
    text: &'a str,
    collector: &mut Collector,
) -> Result<Vec<RawObject<'a>>, Error> {
    let mut lines = LineCounter {
        text,
        counted: 0,
        line: 1,
    };
    let mut objects = Vec::new();
    let mut rest = text;
    loop {
        rest = skip_comments(rest);
        let line = lines.line_of(rest);
        if objects.len() > MAX_OBJECTS {
            return Err(file.at(line).too_many("objects", MAX_OBJECTS));
        }
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>();
        let value = match values.next() {
            None => return Ok(objects),
            Some(Ok(value)) => value.get(),
            Some(Err(error)) => {
                rest = after_unfinished_record(rest).ok_or_else(|| malformed(file, line, error))?;
                collector.warn(&file.at(line), "left out an unfinished record");
                continue;
            }
        };
        if value.starts_with('[') {
            let items = serde_json::from_str::<Vec<&RawValue>>(value);
            for item in items.map_err(|error| malformed(file, line, error))? {
                let text = item.get();
                objects.push(RawObject {
                    line: lines.line_of(text),
                    text,
                });
            }
        } else {
            objects.push(RawObject { line, text: value });
        }
        rest = &rest[values.byte_offset()..];
    }
}

/// If the first line is a record of `plimsoll load` that was cut short, returns what follows it. A
/// run that was killed while it wrote must not make the history unreadable for good.
fn after_unfinished_record(text: &str) -> Option<&str> {
    let (first, rest) = text.split_at(text.find('\n').unwrap_or(text.len()));
    let is_cut_short = serde_json::from_str::<&RawValue>(first).is_err_and(|error| error.is_eof());
    (is_cut_short && first.starts_with(RECORD_START)).then_some(rest)
}

/// The error for JSON whose parsing began on `start_line`.
pub fn malformed(file: &Position, start_line: usize, error: serde_json::Error) -> Error {
    let line = start_line + error.line().saturating_sub(1);
    file.at(line).error(Problem::Json(error))
}

/// Counts the lines of a text only once, however many positions are asked for.
struct LineCounter<'a> {
    text: &'a str,
    /// The number of bytes that are counted, and the line at that point.
    counted: usize,
    line: usize,
}

impl LineCounter<'_> {
    /// The line on which `part` starts. It must be a slice of the text, and not start before the
    /// last.
    fn line_of(&mut self, part: &str) -> usize {
        let offset = part.as_ptr().addr() - self.text.as_ptr().addr();
        let skipped = &self.text.as_bytes()[self.counted..offset];
        self.line += skipped.iter().filter(|byte| **byte == b'\n').count();
        self.counted = offset;
        self.line
    }
}
