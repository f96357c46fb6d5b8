//! Finds out whether an owner still exists. Only the API server's word makes one absent.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use plimsoll_model::Uid;

use super::plan::{FOREGROUND, OwnerState, is_waiting_for_dependents};
use crate::cache::{Change, Key, Object};
use crate::engine::{Context, Event};
use crate::error::{Error, Result};
use crate::views::OwnerReference;

#[derive(Debug, thiserror::Error)]
#[error("it is kept, since its owner's {kind} is not served in {api_version}")]
struct KindNotServed {
    api_version: String,
    kind: String,
}

/// All that says which object a reference means. That an object is gone says nothing about a
/// reference that shares only its UID.
#[derive(PartialEq, Eq, Hash)]
struct OwnerId {
    api_version: String,
    kind: String,
    key: Key,
    uid: Uid,
}

impl OwnerId {
    fn of(object: &Object) -> Self {
        Self {
            api_version: object.resource.api_version.to_string(),
            kind: object.resource.kind.to_string(),
            key: object.key.clone(),
            uid: object.uid.clone(),
        }
    }

    fn named_by(owner: &OwnerReference, namespace: &str) -> Self {
        Self {
            api_version: owner.api_version.clone(),
            kind: owner.kind.clone(),
            key: Key::new(namespace, &owner.name),
            uid: Uid::new(&owner.uid),
        }
    }
}

/// The owner that the cache has. One in another namespace than its dependent doesn't count.
pub fn cached_owner(
    cx: &Context,
    dependent: &Object,
    owner: &OwnerReference,
) -> Option<Rc<Object>> {
    let found = cx.cache.by_uid(&owner.uid)?;
    let is_in_scope = !found.resource.is_namespaced || found.namespace() == dependent.namespace();
    is_in_scope.then_some(found)
}

#[derive(Default)]
pub struct OwnerLookup {
    /// The owners whose deletion the watch has shown, or that the API server has said are gone.
    /// Their kind may be gone too before the server could be asked. Each is remembered only while
    /// it has dependents, since a restore may bring it back.
    absent: RefCell<HashMap<Uid, HashSet<OwnerId>>>,
}

impl OwnerLookup {
    pub fn on_change(&self, cx: &Context, change: &Change) {
        if change.is_deletion_event {
            self.remember_absent(cx, OwnerId::of(change.object));
        }
        if let Some(old) = change.old
            && change.alters(|it| it.owner_references.clone())
        {
            for owner in old.owner_references.iter() {
                self.forget_if_unused(cx, &Uid::new(&owner.uid));
            }
        }
    }

    fn remember_absent(&self, cx: &Context, owner: OwnerId) {
        if cx.cache.has_dependents(&owner.uid) {
            let mut absent = self.absent.borrow_mut();
            absent.entry(owner.uid.clone()).or_default().insert(owner);
        }
    }

    fn forget_if_unused(&self, cx: &Context, owner: &Uid) {
        let mut absent = self.absent.borrow_mut();
        if !cx.cache.has_dependents(owner) && absent.remove(owner).is_some() && absent.is_empty() {
            absent.shrink_to_fit();
        }
    }

    fn is_known_absent(&self, dependent: &Object, owner: &OwnerReference) -> bool {
        let absent = self.absent.borrow();
        // Whether the owner's kind is namespaced may no longer be known, so both are tried.
        ["", dependent.namespace()]
            .into_iter()
            .map(|namespace| OwnerId::named_by(owner, namespace))
            .any(|id| absent.get(&id.uid).is_some_and(|ids| ids.contains(&id)))
    }

    /// After an error the dependent is kept, and reconciled again.
    pub async fn state(
        &self,
        cx: &Context,
        dependent: &Object,
        owner: &OwnerReference,
    ) -> Result<OwnerState> {
        if cached_owner(cx, dependent, owner).is_some_and(|it| !is_waiting_for_dependents(&it)) {
            return Ok(OwnerState::Present);
        }
        if self.is_known_absent(dependent, owner) {
            return Ok(OwnerState::Absent);
        }
        let discovery = &cx.cache.discovery;
        let Some(resource) = discovery.served(&owner.api_version, &owner.kind).await? else {
            return Err(Error::controller(KindNotServed {
                api_version: owner.api_version.clone(),
                kind: owner.kind.clone(),
            }));
        };
        if resource.is_namespaced && !dependent.resource.is_namespaced {
            let OwnerReference { kind, name, .. } = owner;
            let message = format!(
                "The owner {kind} {name} is namespaced, and so can't own an object of the cluster."
            );
            cx.record(
                dependent,
                Event::warning("OwnerRefInvalidNamespace", message),
            );
            return Ok(OwnerState::Unresolvable);
        }
        let namespace = if resource.is_namespaced {
            dependent.namespace()
        } else {
            ""
        };
        let id = OwnerId::named_by(owner, namespace);
        let live = cx.live_metadata(&resource, &id.key).await;
        // This 404 is about the kind, so the next try needs a new answer from discovery.
        if live.as_ref().is_err_and(|error| error.code() == Some(404)) {
            discovery.recent().await?;
        }
        let Some(live) = live?.filter(|live| live.uid == owner.uid) else {
            self.remember_absent(cx, id);
            return Ok(OwnerState::Absent);
        };
        let is_foreground = live.finalizers.iter().any(|name| name == FOREGROUND);
        if live.deletion_timestamp.is_some() && is_foreground {
            Ok(OwnerState::Waiting)
        } else {
            Ok(OwnerState::Present)
        }
    }
}
