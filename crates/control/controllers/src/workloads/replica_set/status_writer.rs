//! Writes ReplicaSets' status, and learns from the answers whether the API server stores
//! `terminatingReplicas`.
//!
//! That depends on a feature gate, of which no API tells. A server that drops the field must not
//! get a write for it in every reconcile. One that stores it needs it from every set, even an idle
//! one, since a Deployment has no sum until then.

use std::cell::Cell;

use crate::cache::Update;
use crate::cache::resource::REPLICA_SETS;
use crate::engine::Context;
use crate::error::Result;
use crate::views::replica_set::{ReplicaSet, ReplicaSetStatus};
use crate::views::view;

view! {
    struct Answer {
        status: ReplicaSetStatus,
    }
}

#[derive(Default)]
pub struct StatusWriter {
    server_keeps_terminating: Cell<bool>,
}

impl StatusWriter {
    /// Whether the last write that added the field to a set was stored with it.
    pub fn server_keeps_terminating(&self) -> bool {
        self.server_keeps_terminating.get()
    }

    pub async fn write(&self, cx: &Context, update: Option<Update<ReplicaSet>>) -> Result {
        let Some(update) = update else { return Ok(()) };
        let stored = match cx.update_subresource(&update, "/status").await {
            Err(error) if error.code() == Some(404) => return Ok(()),
            answer => answer?,
        };
        // Only a write that adds the field tells. A set that has it keeps it with the gate off too.
        let has_field = |status: &ReplicaSetStatus| status.terminating_replicas.is_some();
        if !has_field(&update.current.status) && has_field(&update.wanted.status) {
            let is_kept = has_field(&stored.parse::<Answer>()?.status);
            let was_kept = self.server_keeps_terminating.replace(is_kept);
            if is_kept && !was_kept {
                cx.enqueue_all(cx.cache.list(REPLICA_SETS));
            }
        }
        Ok(())
    }
}
