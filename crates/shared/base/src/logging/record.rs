//! One log record, and the line that it becomes in each format.

use std::fmt::{Debug, Write};

use jiff::Timestamp;
use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::{Event, Level};

use super::{DEBUG_VERBOSITY, Format};

/// A record's message and fields are cut to this many bytes together.
const MAX_BYTES: usize = 4096;

/// What an event said. Equal records are repeats of each other.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub(super) struct Record {
    level: Level,
    /// In the text format, the event's fields are part of the message.
    message: String,
    /// The keys and values that only the JSON format has.
    fields: Vec<(&'static str, String)>,
}

impl Record {
    pub fn of(event: &Event<'_>, format: Format) -> Self {
        let mut visitor = Visitor {
            format,
            message: String::new(),
            fields: Vec::new(),
        };
        event.record(&mut visitor);

        let mut room = MAX_BYTES;
        let message = sanitize(&visitor.message, &mut room);
        let mut fields = visitor.fields;
        for (_, value) in &mut fields {
            *value = sanitize(value, &mut room);
        }
        let metadata = event.metadata();
        if let (Format::Json, Some(file), Some(line)) = (format, metadata.file(), metadata.line()) {
            fields.insert(0, ("caller", format!("{}:{line}", short_path(file))));
        }
        Self {
            level: *metadata.level(),
            message,
            fields,
        }
    }

    pub fn warning(message: String) -> Self {
        Self {
            level: Level::WARN,
            message,
            fields: Vec::new(),
        }
    }

    /// The record that says how often this one was held back.
    pub fn repeated(mut self, count: u64) -> Self {
        let _ = write!(self.message, " ({count} more times)");
        self
    }

    /// The line to write, with its line end.
    pub fn line(&self, format: Format, time: Timestamp) -> String {
        match format {
            Format::Text => format!("{time:.3} {:5} {}\n", self.level, self.message),
            Format::Json => self.json_line(time),
        }
    }

    /// As upstream writes it: `ts` is in milliseconds, and an error is a line without `v`.
    fn json_line(&self, time: Timestamp) -> String {
        let millis = time.as_microsecond() as f64 / 1000.0;
        let message = Value::from(self.message.as_str());
        let mut line = format!(r#"{{"ts":{millis:.3},"msg":{message}"#);
        let verbosity = match self.level {
            Level::ERROR => None,
            Level::WARN | Level::INFO => Some(0),
            _ => Some(DEBUG_VERBOSITY),
        };
        if let Some(verbosity) = verbosity {
            let _ = write!(line, r#","v":{verbosity}"#);
        }
        for (key, value) in &self.fields {
            let _ = write!(line, r#","{key}":{}"#, Value::from(value.as_str()));
        }
        line + "}\n"
    }
}

/// Collects an event's message and fields.
struct Visitor {
    format: Format,
    message: String,
    fields: Vec<(&'static str, String)>,
}

impl Visit for Visitor {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        match (field.name(), self.format) {
            ("message", _) => _ = write!(self.message, "{value:?}"),
            (name, Format::Text) => _ = write!(self.message, " {name}={value:?}"),
            ("error", Format::Json) => self.fields.push(("err", format!("{value:?}"))),
            (name, Format::Json) => self.fields.push((name, format!("{value:?}"))),
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match self.format {
            Format::Text => self.record_debug(field, &value),
            // JSON adds quotes of its own.
            Format::Json => self.record_debug(field, &format_args!("{value}")),
        }
    }
}

/// Cuts `text` to fit `room`, and subtracts what it uses. Control characters become spaces, so that
/// what a container printed can't pose as a line of ours.
fn sanitize(text: &str, room: &mut usize) -> String {
    let text = text[..text.floor_char_boundary(*room)].trim_end();
    *room -= text.len();
    text.replace(char::is_control, " ")
}

/// The last folder and the file's name. For a file directly in `src`, that folder is its crate's.
fn short_path(file: &str) -> String {
    let mut parts = file.rsplit('/').filter(|part| *part != "src");
    let name = parts.next().unwrap_or_default();
    match parts.next() {
        Some(folder) => format!("{folder}/{name}"),
        None => name.into(),
    }
}

#[test]
fn a_short_path_tells_the_crates_apart() {
    assert_eq!(short_path("crates/node/agent/src/lib.rs"), "agent/lib.rs");
    assert_eq!(short_path("crates/node/agent/src/pod/mod.rs"), "pod/mod.rs");
}
