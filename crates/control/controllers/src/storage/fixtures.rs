//! A claim, a volume and a class that fit each other, for tests to change.

use std::rc::Rc;

use serde_json::{Value, json};

use crate::cache::resource::{PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, STORAGE_CLASSES};
use crate::cache::{Object, Typed};
use crate::testing::{self, with};
use crate::views::persistent_volume::PersistentVolume;
use crate::views::persistent_volume_claim::PersistentVolumeClaim;

/// The pending claim `n/data`, whose UID is `c`.
pub fn claim(changes: Value) -> Typed<PersistentVolumeClaim> {
    let claim = json!({
        "metadata": {"namespace": "n", "name": "data", "uid": "c"},
        "spec": {
            "storageClassName": "fast",
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "2Gi"}},
        },
        "status": {"phase": "Pending"},
    });
    testing::typed(PERSISTENT_VOLUME_CLAIMS, &with(claim, changes))
}

/// The available volume `v`.
pub fn volume(changes: Value) -> Typed<PersistentVolume> {
    let volume = json!({
        "metadata": {"name": "v"},
        "spec": {
            "storageClassName": "fast",
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "2Gi"},
        },
        "status": {"phase": "Available"},
    });
    testing::typed(PERSISTENT_VOLUMES, &with(volume, changes))
}

/// The `claimRef` that names [`claim`], or with another UID a claim of the same name.
pub fn claim_ref(uid: &str) -> Value {
    json!({"namespace": "n", "name": "data", "uid": uid})
}

/// The class `fast`.
pub fn class(changes: Value) -> Rc<Object> {
    let class = json!({"metadata": {"name": "fast"}, "provisioner": "example.com/disks"});
    testing::object(STORAGE_CLASSES, &with(class, changes))
}
