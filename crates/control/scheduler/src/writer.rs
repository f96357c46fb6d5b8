//! The scheduler's requests to the API server. Each names the UID or the version that it was
//! decided on, so one that arrives late does no harm.

use std::cell::Cell;
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;
use plimsoll_api::{Client, Error, Patch, escape};
use plimsoll_base::{Backoff, Limiter};
use plimsoll_model::storage::SELECTED_NODE;
use plimsoll_placement::storage::Reservation;
use plimsoll_placement::{Condition, Pod};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::config::Settings;

const MAX_MESSAGE: usize = 1024;
const TRIES: usize = 8;

pub(crate) struct Writer {
    client: Client,
    /// As upstream's, events have an allowance of their own.
    event_client: Client,
    event_limiter: Limiter,
    /// While events fail, each gets one try, so that they hold nothing else up.
    events_fail: Cell<bool>,
    host: String,
}

/// An event about a pod.
#[derive(Clone, Copy)]
pub(crate) struct Note<'a> {
    pub scheduler: &'a str,
    pub pod: &'a Pod,
    pub at: Timestamp,
    pub message: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Event<'a> {
    metadata: Reference<'a>,
    involved_object: Reference<'a>,
    r#type: &'a str,
    reason: &'a str,
    action: &'a str,
    message: &'a str,
    count: u32,
    first_timestamp: &'a str,
    last_timestamp: &'a str,
    source: Source<'a>,
    reporting_component: &'a str,
    reporting_instance: &'a str,
}

#[derive(Serialize)]
struct Source<'a> {
    component: &'a str,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Reference<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    api_version: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    kind: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    namespace: &'a str,
    name: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    uid: &'a str,
}

#[derive(Serialize)]
struct Binding<'a> {
    metadata: Reference<'a>,
    target: Reference<'a>,
}

impl Writer {
    pub fn new(client: &Client, settings: &Settings) -> Self {
        Self {
            client: client.clone(),
            event_client: client.unlimited(),
            event_limiter: Limiter::new(settings.qps, settings.burst),
            events_fail: Cell::new(false),
            host: rustix::system::uname().nodename().to_string_lossy().into(),
        }
    }

    pub async fn bind(&self, pod: &Pod, node: &str) -> Result<(), Error> {
        let binding = Binding {
            metadata: Reference {
                name: &pod.name,
                uid: pod.uid.as_str(),
                ..Reference::default()
            },
            target: Reference {
                kind: "Node",
                name: node,
                ..Reference::default()
            },
        };
        self.client
            .post::<IgnoredAny>(&path(pod, "/binding"), &binding)
            .await
            .map(drop)
    }

    pub async fn reserve(&self, reservation: &Reservation, node: &str) -> Result<(), Error> {
        let Reservation {
            namespace,
            claim,
            claim_uid,
            volume,
            version: Some(version),
        } = reservation
        else {
            return Ok(());
        };
        let metadata = |key: &str, value: &str| json!({"resourceVersion": version, "annotations": {key: value}});
        let (path, patch) = match volume {
            Some(volume) => {
                let to = json!({
                    "apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": claim, "uid": claim_uid,
                });
                let metadata = metadata("pv.kubernetes.io/bound-by-controller", "yes");
                (
                    format!("/api/v1/persistentvolumes/{}", escape(volume)),
                    json!({"metadata": metadata, "spec": {"claimRef": to}}),
                )
            }
            None => (
                format!(
                    "/api/v1/namespaces/{}/persistentvolumeclaims/{}",
                    escape(namespace),
                    escape(claim)
                ),
                json!({"metadata": metadata(SELECTED_NODE, node)}),
            ),
        };
        self.client
            .patch::<IgnoredAny>(&path, Patch::Merge, &patch)
            .await
            .map(drop)
    }

    /// Sets `PodScheduled` to false, unless the pod has changed since `version`: it might have been
    /// bound.
    pub async fn mark(&self, pod: &Pod, version: &str, mark: &Mark) -> Result<(), Error> {
        let Condition { reason, message } = &mark.condition;
        let mut condition = json!({"type": "PodScheduled", "status": "False", "reason": reason, "message": message});
        if mark.is_first {
            condition["lastTransitionTime"] = json!(format!("{:.0}", Timestamp::now()));
        }
        let status = json!({"conditions": [condition], "nominatedNodeName": mark.nominated});
        self.patch_status(
            pod,
            json!({"metadata": {"resourceVersion": version}, "status": status}),
        )
        .await
    }

    pub async fn preempt(
        &self,
        scheduler: &str,
        victim: &Pod,
        pod: &Pod,
        node: &str,
    ) -> Result<(), Error> {
        let condition = json!({
            "type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler",
            "message": format!("{scheduler}: preempting to accommodate a higher priority pod"),
            "lastTransitionTime": format!("{:.0}", Timestamp::now()),
        });
        let (only_this, path) = (json!({"uid": victim.uid.as_str()}), path(victim, ""));
        let (patch, options) = (
            json!({"metadata": only_this, "status": {"conditions": [condition]}}),
            json!({"preconditions": only_this}),
        );
        self.insist(async || self.patch_status(victim, patch.clone()).await)
            .await?;
        self.insist(async || self.client.delete(&path, &options).await)
            .await?;
        let message = &format!("Preempted by pod {} on node {node}", pod.uid);
        self.announce(
            Note {
                scheduler,
                pod: victim,
                at: Timestamp::now(),
                message,
            },
            "Preempted",
            "Preempting",
        )
        .await;
        Ok(())
    }

    /// A Normal event.
    pub async fn announce(&self, note: Note<'_>, reason: &str, action: &str) {
        let name = event_name(note.pod, note.at.as_nanosecond() as u64);
        // A namespace that is being deleted refuses events, which is no one's fault.
        if let Err(error) = self
            .create_event(note, &name, ["Normal", reason, action], 1)
            .await
        {
            tracing::debug!("event {name} refused: {error}");
        }
    }

    /// Raises the count of the pod's one FailedScheduling event, and returns it. `known` is 0 if
    /// this process hasn't written it. Its name comes from the pod's UID, so that a later leader
    /// goes on with the same one.
    pub async fn complain(&self, note: Note<'_>, known: u32) -> Result<u32, Error> {
        #[derive(Deserialize)]
        struct Counted {
            count: u32,
        }
        let mut hasher = DefaultHasher::new();
        note.pod.uid.hash(&mut hasher);
        let name = event_name(note.pod, hasher.finish());
        let create = || {
            self.create_event(
                note,
                &name,
                ["Warning", "FailedScheduling", "Scheduling"],
                known + 1,
            )
        };
        let mut patch =
            json!({"message": cut(note.message), "lastTimestamp": format!("{:.0}", note.at)});
        if known > 0 {
            patch["count"] = json!(known + 1);
        } else {
            match create().await {
                Err(error) if error.code() == Some(409) => {}
                done => return done.map(|()| 1),
            }
        }
        let path = format!(
            "/api/v1/namespaces/{}/events/{}",
            escape(note.pod.namespace()),
            escape(&name)
        );
        self.event_limiter.acquire().await;
        match self.event_client.patch(&path, Patch::Merge, &patch).await {
            Err(error) if error.code() == Some(404) => create().await.map(|()| known + 1),
            done => done.map(|Counted { count }| count),
        }
    }

    async fn create_event(
        &self,
        note: Note<'_>,
        name: &str,
        words: [&str; 3],
        count: u32,
    ) -> Result<(), Error> {
        let (Note { scheduler, pod, .. }, [r#type, reason, action]) = (note, words);
        let (time, namespace) = (&format!("{:.0}", note.at), pod.namespace());
        let event = Event {
            metadata: Reference {
                name,
                ..Reference::default()
            },
            involved_object: Reference {
                api_version: "v1",
                kind: "Pod",
                namespace,
                name: &pod.name,
                uid: pod.uid.as_str(),
            },
            r#type,
            reason,
            action,
            message: cut(note.message),
            count,
            first_timestamp: time,
            last_timestamp: time,
            source: Source {
                component: scheduler,
            },
            reporting_component: scheduler,
            reporting_instance: &format!("{scheduler}-{}", self.host),
        };
        let path = format!("/api/v1/namespaces/{}/events", escape(namespace));
        let post = async || {
            self.event_limiter.acquire().await;
            self.event_client
                .post::<IgnoredAny>(&path, &event)
                .await
                .map(drop)
        };
        let outcome = if self.events_fail.get() {
            post().await
        } else {
            self.insist(post).await
        };
        self.events_fail
            .set(outcome.as_ref().is_err_and(is_passing));
        outcome
    }

    async fn patch_status(&self, pod: &Pod, patch: Value) -> Result<(), Error> {
        self.client
            .patch::<IgnoredAny>(&path(pod, "/status"), Patch::Strategic, &patch)
            .await
            .map(drop)
    }

    /// Tries a few times over while the failure is of a passing kind.
    async fn insist(&self, request: impl AsyncFn() -> Result<(), Error>) -> Result<(), Error> {
        let (mut backoff, mut tries) = (Backoff::default(), 0);
        loop {
            tries += 1;
            match request().await {
                Err(error) if is_passing(&error) && tries < TRIES => backoff.wait().await,
                done => return done,
            }
        }
    }
}

/// What a pod's status is to say of why it has no node.
pub(crate) struct Mark {
    pub condition: Condition,
    pub nominated: Option<Box<str>>,
    pub is_first: bool,
}

/// Whether the server failed or was away, rather than refusing.
pub(crate) fn is_passing(error: &Error) -> bool {
    error
        .code()
        .is_none_or(|code| matches!(code, 401 | 429 | 500..))
}

fn path(pod: &Pod, part: &str) -> String {
    format!(
        "/api/v1/namespaces/{}/pods/{}{part}",
        escape(pod.namespace()),
        escape(&pod.name)
    )
}

fn event_name(pod: &Pod, number: u64) -> String {
    format!(
        "{}.{number:x}",
        pod.name[..pod.name.floor_char_boundary(230)].trim_end_matches(['.', '-'])
    )
}

fn cut(message: &str) -> &str {
    &message[..message.floor_char_boundary(MAX_MESSAGE)]
}
