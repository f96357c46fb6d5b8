//! Decides when to write a pod's status to the API server. It does no I/O.
//!
//! One write for each pod is in flight at a time, and it always carries the latest status. So the
//! writes of one pod are merged and ordered, and those of different pods run in parallel.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::PodStatus;
use plimsoll_base::Backoff;
use plimsoll_model::{PodPhase, Uid, items};
use plimsoll_node_pod::after;
use tokio::time::Instant;

use super::write::{StatusWrite, WriteResult};
use crate::pod::api_status::{ApiStatus, container_statuses};

/// A status that only shows progress towards running is held back this long, so that a quick start
/// costs one write.
const PROGRESS_DELAY: Duration = Duration::from_millis(500);
/// While the runtime is busy with starts, such writes would only slow them, and are held back up to
/// this long.
const PROGRESS_DELAY_WHEN_BUSY: Duration = Duration::from_secs(15);
/// How often a status that is held back is looked at again, in case the runtime is no longer busy.
const RECHECK_PERIOD: Duration = Duration::from_secs(1);

/// What to do about a pod's status now.
pub enum NextWrite {
    Now(StatusWrite),
    /// Ask again at this time.
    Later(Instant),
    Nothing,
}

/// Keeps the API server's copy of one pod's status equal to the worker's.
#[derive(Default)]
pub struct StatusManager {
    api_status: Option<Arc<ApiStatus>>,
    /// A status of ours, and what the server stored for it. The server tidies what it stores, so
    /// the two may differ although nothing needs writing.
    last_stored: Option<(Arc<PodStatus>, Arc<ApiStatus>)>,
    is_writing: bool,
    /// Whether the API object is known to be deleted.
    is_gone: bool,
    held_back_since: Option<Instant>,
    retry_at: Option<Instant>,
    back_off: Backoff,
}

impl StatusManager {
    /// The newest status that the API server is known to hold.
    pub fn api_status(&self) -> Option<&ApiStatus> {
        self.api_status.as_deref()
    }

    /// Takes in what the watch shows, unless the response to our own write was newer.
    pub fn observe(&mut self, seen: Option<&Arc<ApiStatus>>) {
        let version = |api: &ApiStatus| api.resource_version.parse::<u64>().ok();
        match (seen, &self.api_status) {
            (Some(seen), Some(known)) if seen.uid == known.uid => {
                // A newer version disproves a 404, which may have come from a proxy.
                self.is_gone &= version(seen) <= version(known);
                if version(seen).is_none() || version(seen) >= version(known) {
                    self.api_status = Some(seen.clone());
                }
            }
            _ => {
                self.api_status = seen.cloned();
                self.is_gone = false;
            }
        }
    }

    /// Decides on the next write, which then counts as in flight until [`Self::finish`]. With
    /// `then_delete`, the pod is deleted once its status is stored.
    pub fn next_write(
        &mut self,
        status: &Arc<PodStatus>,
        then_delete: bool,
        is_runtime_busy: bool,
        now: Instant,
    ) -> NextWrite {
        let Some(api) = self.api_status.clone() else {
            return NextWrite::Nothing;
        };
        // A copy from the offline cache has no version, and says nothing of what the API holds now.
        if self.is_writing || self.is_gone || api.resource_version.is_empty() {
            return NextWrite::Nothing;
        }
        if let Some(time) = self.retry_at.filter(|time| *time > now) {
            return NextWrite::Later(time);
        }
        let was_stored = self
            .last_stored
            .take()
            .is_some_and(|(sent, stored)| sent == *status && stored.status == api.status);
        let write = if was_stored || api.status == **status {
            // Holding the current copies lets the older ones be freed.
            self.last_stored = Some((status.clone(), api.clone()));
            self.held_back_since = None;
            if !then_delete {
                return NextWrite::Nothing;
            }
            StatusWrite::Delete {
                uid: api.uid.clone(),
            }
        } else {
            let delay = if is_runtime_busy {
                PROGRESS_DELAY_WHEN_BUSY
            } else {
                PROGRESS_DELAY
            };
            let due = after(*self.held_back_since.get_or_insert(now), delay);
            if due > now && only_shows_progress(&api.status, status) {
                return NextWrite::Later(due.min(after(now, RECHECK_PERIOD)));
            }
            StatusWrite::Patch {
                old: api,
                new: status.clone(),
            }
        };
        self.is_writing = true;
        self.held_back_since = None;
        NextWrite::Now(write)
    }

    pub fn finish(&mut self, result: WriteResult, now: Instant) {
        self.is_writing = false;
        match result {
            WriteResult::Stored { sent, stored } => {
                self.back_off.reset();
                if self.is_current_object(&stored.uid) {
                    self.observe(Some(&stored));
                }
                self.last_stored = Some((sent, stored));
            }
            WriteResult::Gone(uid) => self.is_gone |= self.is_current_object(&uid),
            WriteResult::Conflict(current) => {
                // Its version doesn't matter: after a restore of the cluster's data, the truth may
                // be older than what we knew.
                if self.is_current_object(&current.uid) {
                    self.api_status = Some(current);
                }
                self.retry_at = Some(after(now, self.back_off.step()));
            }
            WriteResult::Failed => self.retry_at = Some(after(now, self.back_off.step())),
        }
    }

    /// A mirror pod may have been replaced since a write began.
    fn is_current_object(&self, uid: &Uid) -> bool {
        self.api_status().is_some_and(|known| known.uid == *uid)
    }
}

/// Whether a pod that is still pending has merely come further, with no trouble to report.
fn only_shows_progress(old: &PodStatus, new: &PodStatus) -> bool {
    let is_troubled = container_statuses(new)
        .filter_map(|container| container.state.as_ref()?.waiting.as_ref())
        .any(|waiting| waiting.message.is_some());
    let has_restarts = items(&new.init_container_statuses)
        .iter()
        .any(|init| init.restart_count != 0);
    PodPhase::of(old) == PodPhase::Pending
        && PodPhase::of(new) == PodPhase::Pending
        && !is_troubled
        && !has_restarts
}
