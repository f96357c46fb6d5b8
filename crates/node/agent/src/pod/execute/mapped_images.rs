//! Works around containerd 2.1's image volumes in a user namespace.
//!
//! containerd maps an image's IDs when it first mounts the image for a sandbox. If a later mount has
//! mappings too, it passes them on to runc, which then fails.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, Weak},
};

use plimsoll_base::lock;
use plimsoll_cri::{Error, RuntimeClient, v1::Mount};
use tokio::sync::{Mutex as Turn, OwnedMutexGuard};

/// Lets each sandbox create one container with image volumes at a time.
#[derive(Default)]
pub struct MappedImages(Mutex<HashMap<String, Weak<Turn<()>>>>);

impl MappedImages {
    /// Takes the ID mappings off each mount of an image that the sandbox has mounted already. Keep
    /// the result until the container is created.
    pub async fn map_only_once(
        &self,
        runtime: &RuntimeClient,
        sandbox: &str,
        mounts: &mut [Mount],
    ) -> Result<Option<OwnedMutexGuard<()>>, Error> {
        if mounts.iter().all(|mount| mount.image.is_none()) {
            return Ok(None);
        }
        let turn = self.turn_of(sandbox).lock_owned().await;
        let mut mounted = mounted_images(runtime, sandbox).await?;
        for mount in mounts {
            if let Some(image) = &mount.image
                && !mounted.insert(image.image.clone())
            {
                mount.uid_mappings.clear();
                mount.gid_mappings.clear();
            }
        }
        Ok(Some(turn))
    }

    fn turn_of(&self, sandbox: &str) -> Arc<Turn<()>> {
        let mut turns = lock(&self.0);
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns
            .get(sandbox)
            .and_then(Weak::upgrade)
            .unwrap_or_default();
        turns.insert(sandbox.into(), Arc::downgrade(&turn));
        turn
    }
}

/// The runtime is asked anew, since another container may have been created during our pulls.
async fn mounted_images(runtime: &RuntimeClient, sandbox: &str) -> Result<HashSet<String>, Error> {
    let mut images = HashSet::new();
    for container in runtime.list_containers().await? {
        if container.pod_sandbox_id == sandbox {
            let status = runtime.container_status(&container.id).await?;
            let mounts = status.into_iter().flat_map(|status| status.mounts);
            images.extend(mounts.filter_map(|mount| Some(mount.image?.image)));
        }
    }
    Ok(images)
}
