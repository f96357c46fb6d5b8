//! Events, written in the background. Repeats collapse into a count, and a flood is dropped rather than queued.

use std::{borrow::Cow, collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Serialize, de::IgnoredAny};
use serde_json::json;
use tokio::{sync::mpsc, time::Instant};

use crate::{Backoff, Client, Error, Limiter, Patch, escape};

const QUEUE: usize = 1000;
const REMEMBERED: usize = 512;
const MAX_MESSAGE: usize = 4096;
/// A repeat is written at once this many times, and from then on at most once per `SLOW`.
const PROMPT_REPEATS: u32 = 10;
const SLOW: Duration = Duration::from_secs(60);
/// One object gets at most this many different messages for one reason. Further ones update the last.
const VARIANTS: usize = 10;
/// Events wait this long, so that the API server's work on them doesn't compete with the pod start that they describe.
const DELAY: Duration = Duration::from_millis(300);

/// What an event is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub field_path: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Severity {
    Normal,
    Warning,
}

struct Note {
    subject: Subject,
    severity: Severity,
    reason: Cow<'static, str>,
    message: String,
    at: Timestamp,
    due: Instant,
}

#[derive(Clone, Default)]
pub struct Recorder(Option<mpsc::Sender<Box<Note>>>);

impl Recorder {
    pub fn start(client: &Client, component: &'static str, host: &str, limiter: Limiter) -> Self {
        let (sender, notes) = mpsc::channel(QUEUE);
        let writer =
            Writer { client: client.unlimited(), component, host: host.into(), limiter, seen: Seen::default() };
        tokio::spawn(writer.run(notes));
        Self(Some(sender))
    }

    /// Never waits.
    pub fn record(&self, subject: Subject, severity: Severity, reason: Cow<'static, str>, mut message: String) {
        let Some(sender) = &self.0 else { return };
        message.truncate(message.floor_char_boundary(MAX_MESSAGE));
        let note = Note { subject, severity, reason, message, at: Timestamp::now(), due: Instant::now() + DELAY };
        if sender.try_send(Box::new(note)).is_err() {
            tracing::warn!("dropping events: {QUEUE} are waiting for the API server");
        }
    }
}

/// One Event object.
struct Series {
    message: String,
    name: String,
    first: Timestamp,
    count: u32,
    written: Instant,
}

#[derive(Default)]
struct Seen(HashMap<(Subject, Cow<'static, str>), Vec<Series>>);

impl Seen {
    /// Counts the note, and returns its series if that is to be written now.
    fn count(&mut self, note: &Note, now: Instant) -> Option<&Series> {
        if self.0.len() >= REMEMBERED {
            // What happened once is unlikely to repeat.
            self.0.retain(|_, all| all.iter().any(|series| series.count > 1 && now - series.written < SLOW * 10));
            if self.0.len() > REMEMBERED / 2 {
                self.0.clear();
            }
        }
        let all = self.0.entry((note.subject.clone(), note.reason.clone())).or_default();
        let known = all.iter().position(|series| series.message == note.message);
        if known.is_none() && all.len() < VARIANTS {
            let stem = &note.subject.name[..note.subject.name.floor_char_boundary(230)];
            let name = format!("{}.{:x}", stem.trim_end_matches(['.', '-']), note.at.as_nanosecond());
            all.reserve_exact(1);
            all.push(Series { message: String::new(), name, first: note.at, count: 0, written: now });
        }
        let index = known.unwrap_or(all.len() - 1);
        let series = &mut all[index];
        series.message.clone_from(&note.message);
        series.count += 1;
        if series.count > PROMPT_REPEATS && now - series.written < SLOW {
            return None;
        }
        series.written = now;
        Some(series)
    }
}

struct Writer {
    client: Client,
    component: &'static str,
    host: Arc<str>,
    limiter: Limiter,
    seen: Seen,
}

impl Writer {
    async fn run(mut self, mut notes: mpsc::Receiver<Box<Note>>) {
        while let Some(note) = notes.recv().await {
            tokio::time::sleep_until(note.due).await;
            let Some(series) = self.seen.count(&note, Instant::now()) else { continue };
            let namespace = if note.subject.namespace.is_empty() { "default" } else { &note.subject.namespace };
            let event = json!({
                "metadata": {"name": series.name, "namespace": namespace},
                "involvedObject": note.subject,
                "type": note.severity,
                "reason": note.reason,
                "message": note.message,
                "count": series.count,
                "firstTimestamp": format!("{:.0}", series.first),
                "lastTimestamp": format!("{:.0}", note.at),
                "source": {"component": self.component, "host": self.host},
                "reportingComponent": self.component,
                "reportingInstance": self.host,
            });
            let collection = format!("/api/v1/namespaces/{}/events", escape(namespace));
            let existing = (series.count > 1).then(|| format!("{collection}/{}", escape(&series.name)));
            let mut backoff = Backoff::default();
            loop {
                self.limiter.acquire().await;
                match write(&self.client, &collection, existing.as_deref(), &event).await {
                    Err(Error::Unreachable(_) | Error::Status { code: 401 | 429 | 503, .. }) => backoff.wait().await,
                    // A namespace that is being deleted refuses events, which is no one's fault.
                    Err(error) => break tracing::debug!("event {} refused: {error}", note.reason),
                    Ok(_) => break,
                }
            }
        }
    }
}

async fn write(
    client: &Client,
    collection: &str,
    existing: Option<&str>,
    event: &serde_json::Value,
) -> Result<IgnoredAny, Error> {
    if let Some(path) = existing {
        match client.patch(path, Patch::Merge, event).await {
            Err(error) if error.code() == Some(404) => {}
            done => return done,
        }
    }
    client.post(collection, event).await
}

#[cfg(test)]
mod tests {
    use super::*;

    fn note(message: &str) -> Note {
        let subject = Subject { name: "web".into(), ..Subject::default() };
        let (at, due) = (Timestamp::now(), Instant::now());
        Note { subject, severity: Severity::Warning, reason: "Unhealthy".into(), message: message.into(), at, due }
    }

    #[test]
    fn repeats_become_a_count_that_is_written_less_and_less() {
        let (mut seen, now) = (Seen::default(), Instant::now());
        let written = (0..1000).filter(|_| seen.count(&note("down"), now).is_some()).count();
        assert_eq!(written, PROMPT_REPEATS as usize);
        assert_eq!(seen.count(&note("down"), now + SLOW).map(|series| series.count), Some(1001));
    }

    #[test]
    fn ever_new_messages_make_few_objects() {
        let (mut seen, now) = (Seen::default(), Instant::now());
        let created =
            (0..1000).filter(|n| seen.count(&note(&n.to_string()), now).is_some_and(|series| series.count == 1));
        assert_eq!(created.count(), VARIANTS);
    }
}
