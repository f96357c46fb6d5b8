//! What becomes of an object, given the standing of each of its owners.

use super::{FOREGROUND, ORPHAN};
use crate::engine::{Object, Owner, Propagation};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Present,
    /// It is being deleted, and waits for its dependents.
    Waiting,
    Absent,
    /// It is of a namespaced kind, and its dependent has no namespace to look for it in.
    Unresolvable,
}

/// The object's own dependents.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dependents {
    None,
    Some,
    /// At least one is being deleted, and waits for dependents of its own.
    SomeWaiting,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Keep,
    SetOwners(Vec<Owner>),
    Delete(Propagation),
}

/// `standings` are in the order of the object's owners.
pub fn plan(object: &Object, standings: &[Standing], dependents: Dependents) -> Step {
    if standings.contains(&Standing::Unresolvable)
        || standings
            .iter()
            .all(|standing| *standing == Standing::Present)
    {
        return Step::Keep;
    }
    if standings.contains(&Standing::Present) {
        let present = object
            .owners
            .iter()
            .zip(standings)
            .filter(|(_, standing)| **standing == Standing::Present);
        return Step::SetOwners(present.map(|(owner, _)| owner.clone()).collect());
    }
    if standings.contains(&Standing::Waiting) && dependents != Dependents::None {
        // This may be a circle, in which each would wait for the next for ever.
        if dependents == Dependents::SomeWaiting
            && object.owners.iter().any(|owner| owner.block_owner_deletion)
        {
            let unblocked = object.owners.iter().map(|owner| Owner {
                block_owner_deletion: false,
                ..owner.clone()
            });
            return Step::SetOwners(unblocked.collect());
        }
        return Step::Delete(Propagation::Foreground);
    }
    Step::Delete(if object.has_finalizer(ORPHAN) {
        Propagation::Orphan
    } else if object.has_finalizer(FOREGROUND) {
        Propagation::Foreground
    } else {
        Propagation::Background
    })
}

#[cfg(test)]
mod tests {
    use super::Standing::*;
    use super::*;
    use crate::engine::{CLAIMS, json};

    #[test]
    fn an_object_goes_only_when_no_owner_is_left_or_in_doubt() {
        let owners = ["a", "b"].map(|uid| json!({"uid": uid, "blockOwnerDeletion": true}));
        let object = Object::fixture(
            CLAIMS,
            &json!({"metadata": {"ownerReferences": owners, "finalizers": [ORPHAN]}}),
        );
        assert_eq!(
            plan(&object, &[Absent, Unresolvable], Dependents::None),
            Step::Keep
        );
        assert_eq!(
            plan(&object, &[Absent, Present], Dependents::None),
            Step::SetOwners(object.owners[1..].to_vec())
        );
        assert_eq!(
            plan(&object, &[Absent, Absent], Dependents::Some),
            Step::Delete(Propagation::Orphan)
        );
        assert_eq!(
            plan(&object, &[Absent, Waiting], Dependents::Some),
            Step::Delete(Propagation::Foreground)
        );
        let Step::SetOwners(unblocked) = plan(&object, &[Absent, Waiting], Dependents::SomeWaiting)
        else {
            panic!()
        };
        assert!(unblocked.len() == 2 && unblocked.iter().all(|owner| !owner.block_owner_deletion));
    }
}
