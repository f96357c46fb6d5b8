//! The log of a long-running part. Writing a line never blocks, repeats collapse into a count, and
//! the rate is bounded.

use std::{
    collections::HashMap,
    fmt::Write as _,
    io::Write,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc::{self, Receiver, SyncSender},
    },
    time::{Duration, Instant},
};

use tracing::{Level, Metadata, field::Field, span};

const QUEUE: usize = 256;
const MAX_LINE: usize = 4096;
/// Within one window a line is written once, and at most `LINES_PER_WINDOW` different ones are.
const WINDOW: Duration = Duration::from_secs(60);
const LINES_PER_WINDOW: usize = 1000;

enum Entry {
    Line(Level, String),
    Flush(SyncSender<()>),
}

/// Writes what is still queued when it is dropped.
pub struct Guard(SyncSender<Entry>);

/// Logs to standard error. A verbosity of 4 or more adds debugging lines, as it does upstream.
pub fn start(verbosity: u32) -> Guard {
    start_to(Box::new(std::io::stderr()), verbosity)
}

pub fn start_to(output: Box<dyn Write + Send>, verbosity: u32) -> Guard {
    let (queue, entries) = mpsc::sync_channel(QUEUE);
    let dropped = Arc::<AtomicU64>::default();
    let level = if verbosity >= 4 {
        Level::DEBUG
    } else {
        Level::INFO
    };
    // It fails only if there is a logger already, which then serves.
    let _ = tracing::subscriber::set_global_default(Logger {
        level,
        queue: queue.clone(),
        dropped: dropped.clone(),
    });
    std::thread::spawn(move || write(output, &entries, &dropped));
    Guard(queue)
}

impl Drop for Guard {
    fn drop(&mut self) {
        let (done, flushed) = mpsc::sync_channel(1);
        if self.0.try_send(Entry::Flush(done)).is_ok() {
            let _ = flushed.recv_timeout(Duration::from_secs(1));
        }
    }
}

struct Logger {
    level: Level,
    queue: SyncSender<Entry>,
    dropped: Arc<AtomicU64>,
}

impl tracing::Subscriber for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        let level = if metadata.target().starts_with("plimsoll") {
            self.level
        } else {
            Level::WARN
        };
        metadata.is_event() && *metadata.level() <= level
    }

    fn event(&self, event: &tracing::Event) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        text.truncate(text.floor_char_boundary(MAX_LINE));
        // What a container printed must not be able to pose as a line of ours.
        let text = text.trim_end().replace(char::is_control, " ");
        if self
            .queue
            .try_send(Entry::Line(*event.metadata().level(), text))
            .is_err()
        {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

/// The lines of the present window, each with how often it came again.
#[derive(Default)]
struct Window {
    repeats: HashMap<(Level, String), u64>,
    excess: u64,
}

impl Window {
    /// Whether the line is to be written.
    fn admit(&mut self, line: &(Level, String)) -> bool {
        if let Some(count) = self.repeats.get_mut(line) {
            *count += 1;
            return false;
        }
        let room = self.repeats.len() < LINES_PER_WINDOW;
        if room {
            self.repeats.insert(line.clone(), 0);
        }
        self.excess += u64::from(!room);
        room
    }

    /// The lines that sum up what was held back.
    fn close(self, dropped: u64) -> impl Iterator<Item = (Level, String)> {
        let repeated = self.repeats.into_iter().filter(|(_, count)| *count > 0);
        let lost = Some(self.excess + dropped).filter(|lost| *lost > 0);
        repeated
            .map(|((level, text), count)| (level, format!("{text} ({count} more times)")))
            .chain(lost.map(|lost| (Level::WARN, format!("{lost} log lines were dropped"))))
    }
}

fn write(mut output: Box<dyn Write + Send>, entries: &Receiver<Entry>, dropped: &AtomicU64) {
    let mut print = |(level, text): (Level, String)| {
        let _ = output
            .write_all(format!("{:.3} {level:5} {text}\n", jiff::Timestamp::now()).as_bytes());
    };
    while let Ok(first) = entries.recv() {
        let (mut window, end, mut next) = (Window::default(), Instant::now() + WINDOW, Some(first));
        while let Some(Entry::Line(level, text)) = next {
            let line = (level, text);
            if window.admit(&line) {
                print(line);
            }
            next = end
                .checked_duration_since(Instant::now())
                .and_then(|left| entries.recv_timeout(left).ok());
        }
        window
            .close(dropped.swap(0, Ordering::Relaxed))
            .for_each(&mut print);
        if let Some(Entry::Flush(done)) = next {
            let _ = done.send(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_becomes_a_bounded_number_of_lines() {
        let mut window = Window::default();
        let texts =
            std::iter::repeat_n("same".to_owned(), 500).chain((0..5000).map(|n| n.to_string()));
        assert_eq!(
            texts
                .filter(|text| window.admit(&(Level::WARN, text.clone())))
                .count(),
            LINES_PER_WINDOW
        );
        let summary: Vec<_> = window.close(9).map(|(_, text)| text).collect();
        assert_eq!(
            summary,
            ["same (499 more times)", "4010 log lines were dropped"]
        );
    }
}
