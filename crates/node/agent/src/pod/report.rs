//! Keeps the API's copy of one pod's status equal to ours. One write is in flight at a time and
//! always carries the latest status, so writes are merged and ordered for each pod, and parallel
//! across pods.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{Pod, PodStatus};
use plimsoll_api::{Client, Error};
use plimsoll_base::Backoff;
use plimsoll_model::{Uid, items};
use plimsoll_node_pod::{PodExt, after};
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::{Remote, adopt::container_statuses, patch};

/// Mere progress towards running is held back this long. A quick start then costs one write.
const HOLD: Duration = Duration::from_millis(500);
/// While the runtime is busy with starts, such writes would only slow them, and are held back up to
/// this long.
const HOLD_IN_RUSH: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub enum Write {
    Status {
        remote: Arc<Remote>,
        status: Arc<PodStatus>,
    },
    /// Ends a graceful deletion.
    Delete { remote: Arc<Remote> },
}

#[derive(Debug)]
pub enum Written {
    /// What the server stored for what we sent.
    Stored {
        sent: Arc<PodStatus>,
        remote: Arc<Remote>,
    },
    /// Someone else wrote first.
    Outdated(Arc<Remote>),
    Gone(Uid),
    Failed,
}

#[derive(Default)]
pub struct Reporter {
    remote: Option<Arc<Remote>>,
    /// The server tidies what it stores, so the two need not be equal to agree.
    agreed: Option<(Arc<PodStatus>, Arc<Remote>)>,
    busy: bool,
    gone: bool,
    held_since: Option<Instant>,
    retry_at: Option<Instant>,
    pauses: Backoff,
}

impl Reporter {
    pub fn remote(&self) -> Option<&Arc<Remote>> {
        self.remote.as_ref()
    }

    /// Takes what the watch shows, unless the answer to our own write was newer.
    pub fn see(&mut self, seen: Option<&Arc<Remote>>) {
        let number = |remote: &Remote| remote.version.parse::<u64>().ok();
        match (seen, &self.remote) {
            (Some(seen), Some(known)) if seen.uid == known.uid => {
                // A newer version disproves a 404, such as a proxy's.
                self.gone &= number(seen) <= number(known);
                if number(seen).is_none() || number(seen) >= number(known) {
                    self.remote = Some(seen.clone());
                }
            }
            _ => (self.remote, self.gone) = (seen.cloned(), false),
        }
    }

    /// The write to make now, or else when to ask again. With `delete`, the pod goes once its
    /// status is stored.
    pub fn next(
        &mut self,
        status: &Arc<PodStatus>,
        delete: bool,
        urgent_work: bool,
        now: Instant,
    ) -> Result<Write, Option<Instant>> {
        let remote = self
            .remote
            .clone()
            .filter(|_| !self.busy && !self.gone)
            .ok_or(None)?;
        // A copy from the offline cache has no version, and says nothing of what the API holds now.
        if remote.version.is_empty() {
            return Err(None);
        }
        if let Some(at) = self.retry_at.filter(|at| *at > now) {
            return Err(Some(at));
        }
        let agreed = self
            .agreed
            .take()
            .filter(|(sent, stored)| sent == status && stored.status == remote.status);
        let write = if remote.status == **status || agreed.is_some() {
            // Holding the live copies lets the older ones go.
            (self.agreed, self.held_since) = (Some((status.clone(), remote.clone())), None);
            delete.then_some(Write::Delete { remote }).ok_or(None)?
        } else {
            let due = after(
                *self.held_since.get_or_insert(now),
                if urgent_work { HOLD_IN_RUSH } else { HOLD },
            );
            if due > now && is_mere_progress(&remote.status, status) {
                return Err(Some(due.min(after(now, HOLD.saturating_mul(2)))));
            }
            Write::Status {
                remote,
                status: status.clone(),
            }
        };
        (self.busy, self.held_since) = (true, None);
        Ok(write)
    }

    pub fn finish(&mut self, written: Written, now: Instant) {
        self.busy = false;
        let remote = match written {
            Written::Stored { sent, remote } => {
                self.pauses.reset();
                self.agreed = Some((sent, remote.clone()));
                return self.see_own(&remote);
            }
            // A mirror pod may have been replaced since the write began.
            Written::Gone(uid) => {
                return self.gone |= self.remote.as_ref().is_some_and(|known| known.uid == uid);
            }
            Written::Outdated(remote) => Some(remote),
            Written::Failed => None,
        };
        // Taken whatever its version: after a restore of the cluster's data, the truth may be older
        // than we knew.
        if let Some(remote) = remote.filter(|new| {
            self.remote
                .as_ref()
                .is_some_and(|known| known.uid == new.uid)
        }) {
            self.remote = Some(remote);
        }
        self.retry_at = Some(after(now, self.pauses.step()));
    }

    fn see_own(&mut self, remote: &Arc<Remote>) {
        if self
            .remote
            .as_ref()
            .is_some_and(|known| known.uid == remote.uid)
        {
            self.see(Some(remote));
        }
    }
}

fn is_mere_progress(old: &PodStatus, new: &PodStatus) -> bool {
    let troubled = container_statuses(new)
        .filter_map(|container| container.state.as_ref()?.waiting.as_ref())
        .any(|waiting| waiting.message.is_some());
    let pending = |status: &PodStatus| status.phase.as_deref() == Some("Pending");
    pending(old)
        && pending(new)
        && !troubled
        && items(&new.init_container_statuses)
            .iter()
            .all(|init| init.restart_count == 0)
}

/// A pod as the server returns it, without the spec.
#[derive(Deserialize)]
struct Answer {
    metadata: Metadata,
    status: PodStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    uid: String,
    resource_version: String,
}

impl From<Answer> for Arc<Remote> {
    fn from(answer: Answer) -> Self {
        Arc::new(Remote {
            uid: answer.metadata.uid.into(),
            version: answer.metadata.resource_version,
            status: answer.status,
        })
    }
}

impl Write {
    pub async fn send(self, client: &Client, pod: &Pod) -> Written {
        let path = pod.api_path();
        let (uid, result) = match self {
            Self::Status { remote, status } => {
                let (kind, patch) = patch::build(&remote, &status);
                let answer = client
                    .patch::<Answer>(&format!("{path}/status"), kind, &patch)
                    .await;
                (
                    remote.uid.clone(),
                    answer.map(|answer| Written::Stored {
                        sent: status,
                        remote: answer.into(),
                    }),
                )
            }
            Self::Delete { remote } => {
                let options =
                    json!({"gracePeriodSeconds": 0, "preconditions": {"uid": remote.uid.as_str()}});
                (
                    remote.uid.clone(),
                    client
                        .delete(&path, &options)
                        .await
                        .map(|()| Written::Gone(remote.uid.clone())),
                )
            }
        };
        let result = match result {
            Err(error) if error.code() == Some(409) => {
                client
                    .get::<Answer>(&path)
                    .await
                    .map(|answer| match Arc::<Remote>::from(answer) {
                        remote if remote.uid == uid => Written::Outdated(remote),
                        _ => Written::Gone(uid.clone()),
                    })
            }
            other => other,
        };
        result.unwrap_or_else(|error| {
            match error {
                Error::Status { code: 404, .. } => return Written::Gone(uid),
                Error::Unreachable(_) => tracing::warn!("{error}"),
                _ => tracing::warn!("pod {}: can't report its status: {error}", pod.full_name()),
            }
            Written::Failed
        })
    }
}
