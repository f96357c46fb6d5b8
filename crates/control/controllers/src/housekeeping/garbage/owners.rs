//! Finding out whether an owner still exists. Only the API server's word makes one absent.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use plimsoll_model::Uid;

use super::plan::Standing;
use super::{FOREGROUND, is_waiting};
use crate::engine::*;

/// All that says which object is meant. That an object is gone says nothing about a reference that
/// shares only its UID.
#[derive(PartialEq, Eq, Hash)]
struct Identity {
    api_version: String,
    kind: String,
    key: Key,
    uid: Uid,
}

impl Identity {
    fn of(object: &Object) -> Self {
        let Resource {
            api_version, kind, ..
        } = &*object.resource;
        let (key, uid) = (object.key.clone(), object.uid.clone());
        Self {
            api_version: api_version.to_string(),
            kind: kind.to_string(),
            key,
            uid,
        }
    }

    fn named_by(owner: &Owner, namespace: &str) -> Self {
        let (key, uid) = (Key::new(namespace, &owner.name), Uid::new(&owner.uid));
        Self {
            api_version: owner.api_version.clone(),
            kind: owner.kind.clone(),
            key,
            uid,
        }
    }
}

#[derive(Default)]
pub struct Owners {
    /// Those whose deletion the watch has shown, or that the API server has said are gone: their
    /// kind may be gone too before it could be asked. Each is kept only while it has dependents,
    /// since a restore may bring it back.
    absent: RefCell<HashMap<Uid, HashSet<Identity>>>,
}

/// An owner in another namespace doesn't count.
pub fn cached(cx: &Context, dependent: &Object, owner: &Owner) -> Option<Rc<Object>> {
    cx.store
        .by_uid(&owner.uid)
        .filter(|it| !it.resource.is_namespaced || it.key.namespace == dependent.key.namespace)
}

impl Owners {
    pub fn notice(&self, cx: &Context, change: &Change) {
        if change.is_witnessed_deletion {
            self.note_absent(cx, Identity::of(change.object));
        }
        if change.alters(|it| it.owners.clone()) {
            let mut absent = self.absent.borrow_mut();
            for owner in change
                .old
                .iter()
                .flat_map(|old| old.owners.iter())
                .map(|owner| Uid::new(&owner.uid))
            {
                if !cx.store.has_dependents(&owner)
                    && absent.remove(&owner).is_some()
                    && absent.is_empty()
                {
                    absent.shrink_to_fit();
                }
            }
        }
    }

    fn note_absent(&self, cx: &Context, owner: Identity) {
        if cx.store.has_dependents(&owner.uid) {
            self.absent
                .borrow_mut()
                .entry(owner.uid.clone())
                .or_default()
                .insert(owner);
        }
    }

    fn is_known_absent(&self, dependent: &Object, owner: &Owner) -> bool {
        // Whether its kind has namespaces may no longer be known.
        ["", &dependent.key.namespace]
            .into_iter()
            .map(|namespace| Identity::named_by(owner, namespace))
            .any(|it| {
                self.absent
                    .borrow()
                    .get(&it.uid)
                    .is_some_and(|absent| absent.contains(&it))
            })
    }

    /// An error keeps the dependent, which is then looked at again.
    pub async fn standing(
        &self,
        cx: &Context,
        dependent: &Object,
        owner: &Owner,
    ) -> Result<Standing, Error> {
        if cached(cx, dependent, owner).is_some_and(|it| !is_waiting(&it)) {
            return Ok(Standing::Present);
        }
        if self.is_known_absent(dependent, owner) {
            return Ok(Standing::Absent);
        }
        let Owner {
            api_version,
            kind,
            name,
            ..
        } = owner;
        let Some(resource) = cx
            .store
            .find_kind(|kinds| kinds.served(api_version, kind))
            .await?
        else {
            return Err(Error::Malformed(format!(
                "it is kept, since its owner's {kind} is not served in {api_version}"
            )));
        };
        if resource.is_namespaced && !dependent.resource.is_namespaced {
            let message = format!(
                "The owner {kind} {name} is namespaced, and so can't own an object of the cluster."
            );
            cx.warn(dependent, "OwnerRefInvalidNamespace", message);
            return Ok(Standing::Unresolvable);
        }
        let identity = Identity::named_by(
            owner,
            if resource.is_namespaced {
                &dependent.key.namespace
            } else {
                ""
            },
        );
        let live = cx.live(&resource, &identity.key).await;
        if live.as_ref().is_err_and(|error| error.code() == Some(404)) {
            cx.store.recent_kinds().await?;
        }
        let Some(live) = live?.filter(|it| it["uid"] == owner.uid) else {
            self.note_absent(cx, identity);
            return Ok(Standing::Absent);
        };
        let waits = !live["deletionTimestamp"].is_null()
            && live["finalizers"].items().contains(&json!(FOREGROUND));
        Ok(if waits {
            Standing::Waiting
        } else {
            Standing::Present
        })
    }
}
