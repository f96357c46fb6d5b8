//! The controllers of persistent volumes and their claims.

pub mod binder;
pub mod ephemeral;
pub mod local;
pub mod protection;

use crate::engine::{Json, Key, Value};

const PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const BETA_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";

/// Of a claim or a volume.
pub fn class_of(object: &Value) -> &str {
    object["metadata"]["annotations"][BETA_CLASS]
        .as_str()
        .unwrap_or(object["spec"]["storageClassName"].text())
}

/// The claim that a volume is bound or promised to.
fn claim_of(volume: &Value) -> Option<Key> {
    let claim = &volume["spec"]["claimRef"];
    claim
        .is_object()
        .then(|| Key::new(claim["namespace"].text(), claim["name"].text()))
}
