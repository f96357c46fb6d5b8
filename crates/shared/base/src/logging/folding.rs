//! The layer that queues log records, and the thread that folds repeats and writes the rest.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

use super::Format;
use super::record::Record;

/// When this many records wait for the output, further ones are dropped and counted.
const QUEUE_LENGTH: usize = 256;
/// Within one window a line is written once, and at most `LINES_PER_WINDOW` different ones are.
const WINDOW: Duration = Duration::from_secs(60);
const LINES_PER_WINDOW: usize = 1000;

enum Message {
    Record(Record),
    /// Asks the writer to close its window, and to answer when all is written.
    Flush(SyncSender<()>),
}

/// Hands events to the writer's thread without ever waiting for it.
#[derive(Clone)]
pub(super) struct FoldingLayer {
    queue: SyncSender<Message>,
    format: Format,
    /// The number of records that found the queue full.
    dropped: Arc<AtomicU64>,
}

impl FoldingLayer {
    /// Starts the thread that writes to `output`.
    pub fn spawn(output: Box<dyn Write + Send>, format: Format) -> Self {
        let (queue, messages) = mpsc::sync_channel(QUEUE_LENGTH);
        let dropped = Arc::<AtomicU64>::default();
        let writer = Writer {
            output,
            format,
            dropped: dropped.clone(),
        };
        std::thread::spawn(move || writer.run(&messages));
        Self {
            queue,
            format,
            dropped,
        }
    }

    /// Waits until the queued records, and the counts of repeats, are written.
    pub fn flush(&self, timeout: Duration) {
        let (done, flushed) = mpsc::sync_channel(1);
        if self.queue.try_send(Message::Flush(done)).is_ok() {
            let _ = flushed.recv_timeout(timeout);
        }
    }
}

impl<S: Subscriber> Layer<S> for FoldingLayer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let record = Record::of(event, self.format);
        if self.queue.try_send(Message::Record(record)).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }
}

struct Writer {
    output: Box<dyn Write + Send>,
    format: Format,
    dropped: Arc<AtomicU64>,
}

impl Writer {
    /// A window opens with its first record, so the thread never wakes while nothing is logged.
    fn run(mut self, messages: &Receiver<Message>) {
        while let Ok(first) = messages.recv() {
            let mut window = Window::default();
            let end = Instant::now() + WINDOW;
            let mut next = Some(first);
            while let Some(Message::Record(record)) = next {
                if window.admit(&record) {
                    self.write(&record);
                }
                next = end
                    .checked_duration_since(Instant::now())
                    .and_then(|left| messages.recv_timeout(left).ok());
            }
            for summary in window.close(self.dropped.swap(0, Ordering::Relaxed)) {
                self.write(&summary);
            }
            if let Some(Message::Flush(done)) = next {
                let _ = done.send(());
            }
        }
    }

    fn write(&mut self, record: &Record) {
        let line = record.line(self.format, jiff::Timestamp::now());
        // There is nowhere to report that the log can't be written.
        let _ = self.output.write_all(line.as_bytes());
    }
}

/// The records of the current window.
#[derive(Default)]
struct Window {
    /// Each record that was written, and how often it came again.
    repeats: HashMap<Record, u64>,
    /// The number of records that came after the window was full.
    excess: u64,
}

impl Window {
    /// Counts the record, and returns whether to write it.
    fn admit(&mut self, record: &Record) -> bool {
        if let Some(count) = self.repeats.get_mut(record) {
            *count += 1;
            return false;
        }
        if self.repeats.len() >= LINES_PER_WINDOW {
            self.excess += 1;
            return false;
        }
        self.repeats.insert(record.clone(), 0);
        true
    }

    /// Returns the records that sum up what was held back.
    fn close(self, dropped: u64) -> Vec<Record> {
        let mut summaries: Vec<_> = self
            .repeats
            .into_iter()
            .filter(|(_, count)| *count > 0)
            .map(|(record, count)| record.repeated(count))
            .collect();
        let lost = self.excess + dropped;
        if lost > 0 {
            summaries.push(Record::warning(format!("{lost} log lines were dropped")));
        }
        summaries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_becomes_a_bounded_number_of_lines() {
        let mut window = Window::default();
        let same = std::iter::repeat_n("same".to_owned(), 500);
        let different = (0..5000).map(|number| number.to_string());
        let records = same.chain(different).map(Record::warning);
        let written = records.filter(|record| window.admit(record)).count();
        assert_eq!(written, LINES_PER_WINDOW);

        let summaries = ["same (499 more times)", "4010 log lines were dropped"];
        assert_eq!(
            window.close(9),
            summaries.map(|text| Record::warning(text.into()))
        );
    }
}
