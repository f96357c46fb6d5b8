//! What becomes of an object, given its owners and its dependents. None of it depends on the time.

use std::rc::Rc;

use crate::cache::Object;
use crate::engine::{Patch, Propagation};
use crate::views::OwnerReference;

/// The finalizer of an object that is to go only after its dependents.
pub const FOREGROUND: &str = "foregroundDeletion";
/// The finalizer of an object whose dependents are to stay.
pub const ORPHAN: &str = "orphan";

/// What is known of the object that an owner reference names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OwnerState {
    Present,
    /// It is being deleted in the foreground, and waits for its dependents.
    Waiting,
    Absent,
    /// It is of a namespaced kind, and its dependent has no namespace to look for it in.
    Unresolvable,
}

/// Whether an object has dependents of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dependents {
    None,
    Some,
    /// At least one is being deleted in the foreground.
    SomeWaiting,
}

/// A write that must fail if its object has changed.
#[derive(Debug, PartialEq)]
pub enum Edit {
    Patch(Rc<Object>, Patch),
    Delete(Rc<Object>, Propagation),
}

pub fn is_waiting_for_dependents(object: &Object) -> bool {
    object.is_being_deleted() && object.has_finalizer(FOREGROUND)
}

/// The finalizer that the garbage collector has to act on next.
pub fn pending_finalizer(object: &Object) -> Option<&'static str> {
    [ORPHAN, FOREGROUND]
        .into_iter()
        .find(|name| object.has_finalizer(name))
}

/// Whether a deletion of `owner` in the foreground must wait for `dependent`.
pub fn blocks(dependent: &Object, owner: &Object) -> bool {
    let mut references = dependent.owner_references.iter();
    references.any(|it| it.uid == owner.uid.as_str() && it.block_owner_deletion)
}

/// Plans for an object that isn't being deleted. `owners` are in the order of its references.
pub fn plan(object: &Rc<Object>, owners: &[OwnerState], dependents: Dependents) -> Option<Edit> {
    let are_all_present = owners.iter().all(|state| *state == OwnerState::Present);
    if are_all_present || owners.contains(&OwnerState::Unresolvable) {
        return None;
    }
    let references = object.owner_references.iter();
    if owners.contains(&OwnerState::Present) {
        let present = references
            .zip(owners)
            .filter(|(_, state)| **state == OwnerState::Present);
        return Some(set_owners(object, present.map(|(owner, _)| owner.clone())));
    }
    if owners.contains(&OwnerState::Waiting) && dependents != Dependents::None {
        // The owners may form a cycle, in which each would wait for the next for ever.
        let blocks_an_owner = references.clone().any(|owner| owner.block_owner_deletion);
        if dependents == Dependents::SomeWaiting && blocks_an_owner {
            let unblocked = references.map(|owner| OwnerReference {
                block_owner_deletion: false,
                ..owner.clone()
            });
            return Some(set_owners(object, unblocked));
        }
        return Some(Edit::Delete(object.clone(), Propagation::Foreground));
    }
    let policy = match pending_finalizer(object) {
        Some(ORPHAN) => Propagation::Orphan,
        Some(_) => Propagation::Foreground,
        None => Propagation::Background,
    };
    Some(Edit::Delete(object.clone(), policy))
}

/// What is known of an object that is being deleted.
pub struct Finalizing {
    /// Its [`pending_finalizer`].
    pub finalizer: &'static str,
    /// A controller of ours is creating a dependent, which the cache doesn't have yet.
    pub is_creating_dependent: bool,
    pub has_blocking_dependent: bool,
    /// Its dependents, if the finalizer is [`ORPHAN`].
    pub to_orphan: Vec<Rc<Object>>,
}

#[derive(Debug, Default, PartialEq)]
pub struct FinalizingPlan {
    pub edits: Vec<Edit>,
    /// Whether to plan again in a moment, without waiting for a change.
    pub recheck: bool,
}

/// Plans for an object that is being deleted. Its finalizer goes last.
pub fn plan_finalizing(owner: &Rc<Object>, state: &Finalizing) -> FinalizingPlan {
    let mut plan = FinalizingPlan::default();
    if state.is_creating_dependent {
        plan.recheck = true;
    } else if !state.to_orphan.is_empty() {
        for dependent in &state.to_orphan {
            let references = dependent.owner_references.iter();
            let others = references.filter(|it| it.uid != owner.uid.as_str());
            plan.edits.push(set_owners(dependent, others.cloned()));
        }
        plan.recheck = true;
    } else if !state.has_blocking_dependent {
        let others = owner
            .finalizers
            .iter()
            .filter(|name| *name != state.finalizer);
        let patch = Patch::SetFinalizers(others.cloned().collect());
        plan.edits.push(Edit::Patch(owner.clone(), patch));
    }
    plan
}

fn set_owners(object: &Rc<Object>, owners: impl Iterator<Item = OwnerReference>) -> Edit {
    Edit::Patch(object.clone(), Patch::SetOwners(owners.collect()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::OwnerState::{Absent, Present, Unresolvable, Waiting};
    use super::*;
    use crate::cache::resource::PERSISTENT_VOLUME_CLAIMS;
    use crate::testing;

    /// An object whose UID is its name. It blocks the deletion of its owners, `a` and `b`.
    fn object(name: &str, finalizers: &[&str]) -> Rc<Object> {
        let owners = ["a", "b"].map(|uid| json!({"uid": uid, "blockOwnerDeletion": true}));
        let metadata =
            json!({"name": name, "uid": name, "ownerReferences": owners, "finalizers": finalizers});
        testing::object(PERSISTENT_VOLUME_CLAIMS, &json!({"metadata": metadata}))
    }

    fn describe(edit: &Edit) -> String {
        match edit {
            Edit::Delete(_, policy) => format!("delete {policy:?}"),
            Edit::Patch(object, Patch::SetOwners(owners)) => {
                let owner = |it: &OwnerReference| match it.block_owner_deletion {
                    true => it.uid.clone(),
                    false => format!("{} (unblocked)", it.uid),
                };
                let owners: Vec<_> = owners.iter().map(owner).collect();
                format!("owners of {}: {}", object.name(), owners.join(", "))
            }
            Edit::Patch(_, patch) => format!("{patch:?}"),
        }
    }

    #[test]
    fn an_object_goes_only_when_no_owner_is_left_or_in_doubt() {
        use Dependents::{None as Leaf, Some as Owning, SomeWaiting};
        let cases: [(&[&str], _, _, _); 12] = [
            (&[], [Present, Present], Leaf, "keep"),
            (&[], [Absent, Unresolvable], Leaf, "keep"),
            (&[], [Waiting, Unresolvable], Owning, "keep"),
            (&[], [Absent, Present], Leaf, "owners of x: b"),
            (&[], [Present, Waiting], Owning, "owners of x: a"),
            (&[], [Absent, Absent], Owning, "delete Background"),
            (&[], [Absent, Waiting], Leaf, "delete Background"),
            (&[FOREGROUND], [Absent, Absent], Owning, "delete Foreground"),
            (&[ORPHAN], [Absent, Absent], Owning, "delete Orphan"),
            (
                &[FOREGROUND, ORPHAN],
                [Absent, Absent],
                Leaf,
                "delete Orphan",
            ),
            (&[ORPHAN], [Absent, Waiting], Owning, "delete Foreground"),
            (
                &[],
                [Absent, Waiting],
                SomeWaiting,
                "owners of x: a (unblocked), b (unblocked)",
            ),
        ];
        for (finalizers, owners, dependents, expected) in cases {
            let edit = plan(&object("x", finalizers), &owners, dependents);
            let planned = edit.as_ref().map_or("keep".into(), describe);
            assert_eq!(
                planned, expected,
                "{finalizers:?} {owners:?} {dependents:?}"
            );
        }
    }

    #[test]
    fn an_object_without_owners_is_kept() {
        let object = testing::object(PERSISTENT_VOLUME_CLAIMS, &json!({"metadata": {}}));
        assert_eq!(plan(&object, &[], Dependents::None), None);
    }

    #[test]
    fn a_deleted_owner_keeps_its_finalizer_until_its_dependents_are_dealt_with() {
        let state = |finalizer| Finalizing {
            finalizer,
            is_creating_dependent: false,
            has_blocking_dependent: false,
            to_orphan: Vec::new(),
        };
        let creating = Finalizing {
            is_creating_dependent: true,
            to_orphan: vec![object("x", &[])],
            ..state(ORPHAN)
        };
        let orphaning = Finalizing {
            has_blocking_dependent: true,
            to_orphan: vec![object("x", &[]), object("y", &[])],
            ..state(ORPHAN)
        };
        let blocked = Finalizing {
            has_blocking_dependent: true,
            ..state(FOREGROUND)
        };
        let cases: [(_, &[&str], _); 5] = [
            (creating, &[], true),
            (orphaning, &["owners of x: b", "owners of y: b"], true),
            (blocked, &[], false),
            (state(ORPHAN), &[r#"SetFinalizers(["other"])"#], false),
            (state(FOREGROUND), &[r#"SetFinalizers(["other"])"#], false),
        ];
        for (state, edits, recheck) in cases {
            let plan = plan_finalizing(&object("a", &["other", state.finalizer]), &state);
            assert_eq!(Vec::from_iter(plan.edits.iter().map(describe)), edits);
            assert_eq!(plan.recheck, recheck, "{edits:?}");
        }
    }
}
