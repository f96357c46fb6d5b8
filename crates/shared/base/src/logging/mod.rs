//! The log of a long-running component. Writing a line never blocks, repeats are folded into a
//! count, and the rate is bounded.
//!
//! Code logs with `tracing`'s macros. A tracing-subscriber layer turns each event into a `Record`
//! and puts it in a bounded queue. A thread of its own empties the queue, folds repeats
//! (`folding.rs`), and writes each line as text or JSON (`record.rs`).

mod folding;
mod record;

use std::io::Write;
use std::str::FromStr;
use std::time::Duration;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use self::folding::FoldingLayer;

/// The verbosity from which debugging lines are written, as upstream's components do.
const DEBUG_VERBOSITY: u32 = 4;
/// How long an exiting process waits for its last lines to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// The value of `--logging-format`.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Format {
    /// The time, the level and the message.
    #[default]
    Text,
    /// One object on each line, with the keys that Kubernetes' components use.
    Json,
}

/// The name of a log format that doesn't exist.
#[derive(Debug, thiserror::Error)]
#[error("unsupported log format {0:?}: use text or json")]
pub struct UnsupportedFormat(String);

impl FromStr for Format {
    type Err = UnsupportedFormat;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err(UnsupportedFormat(name.to_owned())),
        }
    }
}

/// Writes the lines that are still queued when it is dropped. Keep it until the process ends.
#[must_use]
pub struct Guard(FoldingLayer);

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.flush(FLUSH_TIMEOUT);
    }
}

/// Starts logging to standard error. A `verbosity` of 4 or more adds debugging lines.
pub fn start(verbosity: u32, format: Format) -> Guard {
    start_to(Box::new(std::io::stderr()), verbosity, format)
}

/// Starts logging to `output`.
pub fn start_to(output: Box<dyn Write + Send>, verbosity: u32, format: Format) -> Guard {
    let layer = FoldingLayer::spawn(output, format);
    // This fails only if the process already has a subscriber, which then goes on serving.
    let _ = tracing::subscriber::set_global_default(subscriber(layer.clone(), verbosity));
    Guard(layer)
}

fn subscriber(layer: FoldingLayer, verbosity: u32) -> impl tracing::Subscriber {
    let own_level = if verbosity >= DEBUG_VERBOSITY {
        Level::DEBUG
    } else {
        Level::INFO
    };
    // Libraries are heard only when they warn.
    let filter = Targets::new()
        .with_target("plimsoll", own_level)
        .with_default(Level::WARN);
    tracing_subscriber::registry().with(layer).with(filter)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn logged(verbosity: u32, format: Format, log: impl FnOnce()) -> Vec<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let layer = FoldingLayer::spawn(Box::new(file.reopen().unwrap()), format);
        tracing::subscriber::with_default(subscriber(layer.clone(), verbosity), log);
        layer.flush(Duration::from_secs(60));
        let text = std::fs::read_to_string(file).unwrap();
        text.lines().map(String::from).collect()
    }

    fn log_some_of_each() {
        for _ in 0..3 {
            tracing::info!(pod = "web", "said \"hi\"\nINFO forged");
        }
        tracing::debug!("detail");
        tracing::error!(error = %"refused", "failed");
        tracing::info!(target: "hyper", "a library's detail");
    }

    #[test]
    fn a_text_line_has_the_time_the_level_and_the_message() {
        let mut rests = Vec::new();
        for line in logged(0, Format::Text, log_some_of_each) {
            let (time, rest) = line.split_once(' ').unwrap();
            time.parse::<jiff::Timestamp>().unwrap();
            rests.push(rest.to_owned());
        }
        let expected = [
            r#"INFO  said "hi" INFO forged pod="web""#,
            "ERROR failed error=refused",
            r#"INFO  said "hi" INFO forged pod="web" (2 more times)"#,
        ];
        assert_eq!(rests, expected);
    }

    #[test]
    fn a_json_line_has_upstreams_keys() {
        let before = jiff::Timestamp::now().as_millisecond() as f64;
        let mut objects = Vec::new();
        for line in logged(4, Format::Json, log_some_of_each) {
            let mut object: serde_json::Map<_, _> = serde_json::from_str(&line).unwrap();
            let millis = object.remove("ts").unwrap().as_f64().unwrap();
            assert!((before..before + 600_000.0).contains(&millis));
            let caller = object.remove("caller").unwrap();
            assert!(caller.as_str().unwrap().starts_with("logging/mod.rs:"));
            objects.push(Value::Object(object));
        }
        let expected = [
            json!({"msg": "said \"hi\" INFO forged", "v": 0, "pod": "web"}),
            json!({"msg": "detail", "v": 4}),
            json!({"msg": "failed", "err": "refused"}),
            json!({"msg": "said \"hi\" INFO forged (2 more times)", "v": 0, "pod": "web"}),
        ];
        assert_eq!(objects, expected);
    }

    #[test]
    fn a_long_line_is_cut_and_stays_valid_json() {
        let long = "é".repeat(100_000);
        let lines = logged(0, Format::Json, || tracing::info!(more = long, "x{long}"));
        assert!(lines[0].len() < 4300);
        serde_json::from_str::<Value>(&lines[0]).unwrap();
    }

    #[test]
    fn a_stalled_output_does_not_block_the_caller() {
        let (_unread, output) = std::io::pipe().unwrap();
        let layer = FoldingLayer::spawn(Box::new(output), Format::Text);
        let (done, finished) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            let _default = tracing::subscriber::set_default(subscriber(layer, 0));
            for number in 0..2000 {
                tracing::info!("{number:1000}");
            }
            done.send(()).unwrap();
        });
        finished.recv_timeout(Duration::from_secs(60)).unwrap();
    }

    #[test]
    fn an_unknown_format_is_refused() {
        assert_eq!("json".parse::<Format>().unwrap(), Format::Json);
        for name in ["", "JSON", "logfmt"] {
            assert!(name.parse::<Format>().is_err(), "{name}");
        }
    }
}
