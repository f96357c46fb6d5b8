//! Writes the scheduler's events: Scheduled, Preempted and FailedScheduling.

use std::cell::Cell;
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;
use plimsoll_api::{Client, Error, Patch, escape};
use plimsoll_base::Limiter;
use plimsoll_placement::objects::PodInfo;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::reference::Reference;
use super::retry::{is_transient, with_retries};

const MAX_MESSAGE_BYTES: usize = 1024;
/// An event's name has at most this much of its pod's name, which leaves room for the suffix.
const MAX_NAME_PREFIX_BYTES: usize = 230;

/// The fields that are the same for all events of one kind.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct EventKind {
    r#type: &'static str,
    reason: &'static str,
    action: &'static str,
}

impl EventKind {
    pub const SCHEDULED: Self = Self {
        r#type: "Normal",
        reason: "Scheduled",
        action: "Binding",
    };
    pub(super) const PREEMPTED: Self = Self {
        r#type: "Normal",
        reason: "Preempted",
        action: "Preempting",
    };
    const FAILED_SCHEDULING: Self = Self {
        r#type: "Warning",
        reason: "FailedScheduling",
        action: "Scheduling",
    };
}

/// Something that has happened to a pod.
#[derive(Clone, Copy)]
pub(crate) struct PodEvent<'a> {
    pub scheduler_name: &'a str,
    pub pod: &'a PodInfo,
    pub time: Timestamp,
    pub message: &'a str,
}

impl PodEvent<'_> {
    fn name(&self, suffix: u64) -> String {
        let prefix = truncate(&self.pod.name, MAX_NAME_PREFIX_BYTES);
        format!("{}.{suffix:x}", prefix.trim_end_matches(['.', '-']))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct EventBody<'a> {
    metadata: Reference<'a>,
    involved_object: Reference<'a>,
    #[serde(flatten)]
    kind: EventKind,
    message: &'a str,
    count: u32,
    first_timestamp: &'a str,
    last_timestamp: &'a str,
    source: EventSource<'a>,
    reporting_component: &'a str,
    reporting_instance: &'a str,
}

#[derive(Serialize)]
struct EventSource<'a> {
    component: &'a str,
}

pub(crate) struct EventWriter {
    client: Client,
    /// As in kube-scheduler, events have a rate limit of their own.
    limiter: Limiter,
    /// While events fail, each gets only one try, so that they hold up nothing else.
    is_failing: Cell<bool>,
    hostname: String,
}

impl EventWriter {
    pub(super) fn new(client: &Client, limiter: Limiter) -> Self {
        Self {
            client: client.unlimited(),
            limiter,
            is_failing: Cell::new(false),
            hostname: rustix::system::uname().nodename().to_string_lossy().into(),
        }
    }

    /// Writes an event that happens once. A failure is only logged.
    pub async fn record(&self, kind: EventKind, event: PodEvent<'_>) {
        let name = event.name(event.time.as_nanosecond() as u64);
        // This is no warning, since a namespace that is being deleted refuses all events.
        if let Err(error) = self.create(kind, event, &name, 1).await {
            tracing::debug!("event {name} refused: {error}");
        }
    }

    /// Creates or updates the pod's one FailedScheduling event, and returns the event's count.
    /// `known_count` is 0 if this process hasn't written the event yet.
    ///
    /// The event's name follows from the pod's UID, so a later leader continues the same event.
    pub async fn record_failure(
        &self,
        event: PodEvent<'_>,
        known_count: u32,
    ) -> Result<u32, Error> {
        #[derive(Deserialize)]
        struct StoredEvent {
            count: u32,
        }

        let mut hasher = DefaultHasher::new();
        event.pod.uid.hash(&mut hasher);
        let name = event.name(hasher.finish());
        let count = known_count + 1;
        let create = || self.create(EventKind::FAILED_SCHEDULING, event, &name, count);
        let mut patch = json!({
            "message": truncate(event.message, MAX_MESSAGE_BYTES),
            "lastTimestamp": format!("{:.0}", event.time),
        });
        if known_count > 0 {
            patch["count"] = json!(count);
        } else {
            match create().await {
                Err(error) if error.is_conflict() => {}
                outcome => return outcome.map(|()| count),
            }
        }
        let namespace = escape(event.pod.namespace());
        let path = format!("/api/v1/namespaces/{namespace}/events/{}", escape(&name));
        self.limiter.acquire().await;
        match self.client.patch(&path, Patch::Merge, &patch).await {
            Err(error) if error.is_not_found() => create().await.map(|()| count),
            outcome => outcome.map(|stored: StoredEvent| stored.count),
        }
    }

    async fn create(
        &self,
        kind: EventKind,
        event: PodEvent<'_>,
        name: &str,
        count: u32,
    ) -> Result<(), Error> {
        let pod = event.pod;
        let time = format!("{:.0}", event.time);
        let body = EventBody {
            metadata: Reference {
                name,
                ..Reference::default()
            },
            involved_object: Reference {
                api_version: "v1",
                kind: "Pod",
                namespace: pod.namespace(),
                name: &pod.name,
                uid: pod.uid.as_str(),
            },
            kind,
            message: truncate(event.message, MAX_MESSAGE_BYTES),
            count,
            first_timestamp: &time,
            last_timestamp: &time,
            source: EventSource {
                component: event.scheduler_name,
            },
            reporting_component: event.scheduler_name,
            reporting_instance: &format!("{}-{}", event.scheduler_name, self.hostname),
        };
        let path = format!("/api/v1/namespaces/{}/events", escape(pod.namespace()));
        let post = async || {
            self.limiter.acquire().await;
            self.client.post::<IgnoredAny>(&path, &body).await.map(drop)
        };
        let outcome = if self.is_failing.get() {
            post().await
        } else {
            with_retries(post).await
        };
        self.is_failing
            .set(outcome.as_ref().is_err_and(is_transient));
        outcome
    }
}

fn truncate(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
