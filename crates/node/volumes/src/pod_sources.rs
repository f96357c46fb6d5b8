//! The watched objects and the tokens that one pod's volumes are made from.

use std::collections::HashMap;

use plimsoll_node_objects::{ObjectKey, ObjectManager, WatchedObject};

use crate::{host::VolumeHost, tokens::PodTokens};

/// Holds a pod's sources for as long as its volumes are kept current. Dropping it ends the watches
/// that no other pod shares.
pub struct PodSources {
    manager: ObjectManager,
    objects: HashMap<ObjectKey, WatchedObject>,
    pub tokens: PodTokens,
}

impl PodSources {
    pub fn new(host: &VolumeHost) -> Self {
        Self {
            manager: host.objects.clone(),
            objects: HashMap::new(),
            tokens: PodTokens::new(host.client.clone(), host.offline_cache.clone()),
        }
    }

    /// Returns a ConfigMap or a Secret, and watches it from then on.
    pub fn object(&mut self, key: ObjectKey) -> &mut WatchedObject {
        self.objects
            .entry(key)
            .or_insert_with_key(|key| self.manager.watch(key.clone()))
    }

    /// Waits until one of the objects differs from what was last read.
    pub async fn object_changed(&mut self) {
        if self.objects.is_empty() {
            return std::future::pending().await;
        }
        let objects = self.objects.values_mut();
        futures::future::select_all(objects.map(|object| Box::pin(object.changed()))).await;
    }
}
