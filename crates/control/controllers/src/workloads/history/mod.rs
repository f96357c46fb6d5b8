//! The ControllerRevisions of a StatefulSet or a DaemonSet, in the form that `kubectl rollout`
//! reads. This file makes the requests, and [`plan`] decides on them.

mod plan;

use std::rc::Rc;

pub use self::plan::{History, Revision};
use crate::cache::Object;
use crate::cache::resource::CONTROLLER_REVISIONS;
use crate::engine::{Context, concurrently};
use crate::error::Result;
use crate::pods::ownership;
use crate::views::StringMap;
use crate::views::pod_template::PodTemplate;

/// The label that names a pod's revision.
pub const REVISION_LABEL: &str = "controller-revision-hash";

/// Claims the owner's revisions, and sees to it that the latest has `template`.
///
/// A new revision gets the owner's `annotations`, and has its hash in the label `hash_label`.
pub async fn sync(
    cx: &Context,
    owner: &Object,
    template: &PodTemplate,
    annotations: &StringMap,
    hash_label: &str,
) -> Result<History> {
    let claimed = ownership::claim(cx, owner, CONTROLLER_REVISIONS).await?;
    let history = History::new(template, &claimed)?;
    if history.is_up_to_date() {
        return Ok(history);
    }
    if let Some(update) = history.rollback() {
        match cx.update(&update).await {
            // A revision's data must stay the same to the byte, and another writer may have spelled
            // the JSON differently. As upstream does, we then make a new revision.
            Err(error) if error.code() == Some(422) => {}
            updated => return history.with_latest(&updated?),
        }
    }
    let is_name_taken = |name: &str| {
        let key = owner.key.with_name(name);
        cx.cache.get(CONTROLLER_REVISIONS, &key).is_some()
    };
    let revision = history.new_revision(owner, annotations, hash_label, is_name_taken)?;
    let created = cx.create_dependent(owner, CONTROLLER_REVISIONS, &revision);
    history.with_latest(&created.await?)
}

/// Deletes the revisions that [`History::expired`] has chosen.
pub async fn delete(cx: &Context, expired: &[Rc<Object>]) -> Result {
    concurrently(expired.iter().map(|revision| cx.delete(revision))).await
}
