//! Events, written in the background. Repeats collapse into a count, and a flood is dropped rather
//! than queued.

use std::{borrow::Cow, collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Serialize, de::IgnoredAny};
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::Instant};

use crate::{Client, Error, Patch, UrgentWork, escape};
use plimsoll_base::{Backoff, Limiter};

const QUEUE: usize = 1000;
const IN_FLIGHT: usize = 8;
const REMEMBERED: usize = 512;
const MAX_MESSAGE: usize = 4096;
/// A repeat is written at once this many times, and from then on at most once per `SLOW`.
const PROMPT_REPEATS: u32 = 10;
const SLOW: Duration = Duration::from_secs(60);
/// One object gets at most this many different messages for one reason. Further ones update the
/// last.
const VARIANTS: usize = 10;
/// Normal events wait this long at most for a rush to end, so that the API server's work on them
/// doesn't compete with the pod starts that they describe. They keep their times.
const PATIENCE: Duration = Duration::from_secs(15);

/// What an event is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InvolvedObject {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub field_path: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum EventType {
    Normal,
    Warning,
}

struct Note {
    subject: InvolvedObject,
    severity: EventType,
    reason: Cow<'static, str>,
    message: String,
    at: Timestamp,
    due: Instant,
}

#[derive(Clone, Default)]
pub struct Recorder(Option<Queues>);

#[derive(Clone)]
struct Queues {
    warnings: mpsc::Sender<Box<Note>>,
    normal: mpsc::Sender<Box<Note>>,
}

impl Recorder {
    pub fn start(
        client: &Client,
        component: &'static str,
        host: &str,
        limiter: Limiter,
        urgent_work: UrgentWork,
    ) -> Self {
        let (recorder, writing) =
            Self::detached(client, component, host, limiter, urgent_work, QUEUE);
        tokio::spawn(writing);
        recorder
    }

    /// Events are written only while the caller polls the future. Up to `room` wait, of each
    /// severity.
    pub fn detached(
        client: &Client,
        component: &'static str,
        host: &str,
        limiter: Limiter,
        urgent_work: UrgentWork,
        room: usize,
    ) -> (Self, impl Future<Output = ((), ())> + use<>) {
        let ((warnings, due), (normal, waiting)) = (mpsc::channel(room), mpsc::channel(room));
        let writer = Writer {
            client: client.unlimited(),
            component,
            host: host.into(),
            limiter,
            seen: Seen::default(),
        };
        let writing = futures::future::join(
            defer(waiting, urgent_work, warnings.clone()),
            writer.run(due),
        );
        (Self(Some(Queues { warnings, normal })), writing)
    }

    /// Never waits.
    pub fn record(
        &self,
        subject: InvolvedObject,
        severity: EventType,
        reason: Cow<'static, str>,
        mut message: String,
    ) {
        let Some(queues) = &self.0 else { return };
        let sender = if severity == EventType::Warning {
            &queues.warnings
        } else {
            &queues.normal
        };
        message.truncate(message.floor_char_boundary(MAX_MESSAGE));
        let note = Note {
            subject,
            severity,
            reason,
            message,
            at: Timestamp::now(),
            due: Instant::now() + PATIENCE,
        };
        if sender.try_send(Box::new(note)).is_err() {
            tracing::warn!(
                "dropping events: {} are waiting for the API server",
                sender.max_capacity()
            );
        }
    }
}

async fn defer(
    mut waiting: mpsc::Receiver<Box<Note>>,
    urgent_work: UrgentWork,
    writer: mpsc::Sender<Box<Note>>,
) {
    while let Some(note) = waiting.recv().await {
        let _ = tokio::time::timeout_at(note.due, urgent_work.finished()).await;
        if writer.send(note).await.is_err() {
            return;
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
    severity: EventType,
}

impl Series {
    /// A normal event that happened once is unlikely to happen again. A warning often does, and
    /// soon.
    fn may_repeat(&self, now: Instant) -> bool {
        let age = now - self.written;
        if self.count > 1 {
            age < SLOW * 10
        } else {
            self.severity == EventType::Warning && age < SLOW
        }
    }
}

#[derive(Default)]
struct Seen(HashMap<(InvolvedObject, Cow<'static, str>), Vec<Series>>);

impl Seen {
    /// Counts the note, and returns its series if that is to be written now.
    fn count(&mut self, note: &Note, now: Instant) -> Option<&Series> {
        if self.0.len() >= REMEMBERED {
            self.0
                .retain(|_, all| all.iter().any(|series| series.may_repeat(now)));
            if self.0.len() > REMEMBERED / 2 {
                self.0.clear();
            }
        }
        let all = self
            .0
            .entry((note.subject.clone(), note.reason.clone()))
            .or_default();
        let known = all.iter().position(|series| series.message == note.message);
        if known.is_none() && all.len() < VARIANTS {
            let stem = &note.subject.name[..note.subject.name.floor_char_boundary(230)];
            let name = format!(
                "{}.{:x}",
                stem.trim_end_matches(['.', '-']),
                note.at.as_nanosecond()
            );
            all.reserve_exact(1);
            all.push(Series {
                message: String::new(),
                name,
                first: note.at,
                count: 0,
                written: now,
                severity: note.severity,
            });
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
        let mut batch = Vec::new();
        while notes.recv_many(&mut batch, IN_FLIGHT).await > 0 {
            // By name, so that a repeat replaces the write before it and can't overtake it.
            let writes: HashMap<_, _> = batch
                .drain(..)
                .filter_map(|note| self.render(&note))
                .collect();
            futures::future::join_all(writes.values().map(|event| self.deliver(event))).await;
        }
    }

    /// The Event's name and content, if it is to be written now.
    fn render(&mut self, note: &Note) -> Option<(String, Value)> {
        let series = self.seen.count(note, Instant::now())?;
        let namespace = if note.subject.namespace.is_empty() {
            "default"
        } else {
            &note.subject.namespace
        };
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
        Some((series.name.clone(), event))
    }

    async fn deliver(&self, event: &Value) {
        let mut backoff = Backoff::default();
        loop {
            self.limiter.acquire().await;
            match self.write(event).await {
                Err(
                    Error::Unreachable(_)
                    | Error::Status {
                        code: 401 | 429 | 503,
                        ..
                    },
                ) => backoff.wait().await,
                // A namespace that is being deleted refuses events, which is no one's fault.
                Err(error) => return tracing::debug!("event {} refused: {error}", event["reason"]),
                Ok(_) => return,
            }
        }
    }

    async fn write(&self, event: &Value) -> Result<IgnoredAny, Error> {
        let segment =
            |field: &str| escape(event["metadata"][field].as_str().unwrap_or_default()).to_string();
        let collection = format!("/api/v1/namespaces/{}/events", segment("namespace"));
        if event["count"] != 1 {
            match self
                .client
                .patch(
                    &format!("{collection}/{}", segment("name")),
                    Patch::Merge,
                    event,
                )
                .await
            {
                Err(error) if error.code() == Some(404) => {}
                done => return done,
            }
        }
        self.client.post(&collection, event).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn note(message: &str) -> Note {
        let subject = InvolvedObject {
            name: "web".into(),
            ..InvolvedObject::default()
        };
        let (at, due) = (Timestamp::now(), Instant::now());
        Note {
            subject,
            severity: EventType::Warning,
            reason: "Unhealthy".into(),
            message: message.into(),
            at,
            due,
        }
    }

    #[test]
    fn repeats_become_a_count_that_is_written_less_and_less() {
        let (mut seen, now) = (Seen::default(), Instant::now());
        let written = (0..1000)
            .filter(|_| seen.count(&note("down"), now).is_some())
            .count();
        assert_eq!(written, PROMPT_REPEATS as usize);
        assert_eq!(
            seen.count(&note("down"), now + SLOW)
                .map(|series| series.count),
            Some(1001)
        );
    }

    #[test]
    fn a_warning_is_counted_across_a_flood_of_normal_events() {
        let (mut seen, now) = (Seen::default(), Instant::now());
        seen.count(&note("down"), now);
        for pod in 0..REMEMBERED * 2 {
            let subject = InvolvedObject {
                name: pod.to_string(),
                ..InvolvedObject::default()
            };
            seen.count(
                &Note {
                    subject,
                    severity: EventType::Normal,
                    ..note("started")
                },
                now,
            );
        }
        assert_eq!(
            seen.count(&note("down"), now).map(|series| series.count),
            Some(2)
        );
    }

    #[test]
    fn ever_new_messages_make_few_objects() {
        let (mut seen, now) = (Seen::default(), Instant::now());
        let created = (0..1000).filter(|n| {
            seen.count(&note(&n.to_string()), now)
                .is_some_and(|series| series.count == 1)
        });
        assert_eq!(created.count(), VARIANTS);
    }
}
