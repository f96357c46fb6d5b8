//! The volume plugins: one for each kind of volume, all behind [`VolumePlugin`].
//!
//! To add a kind:
//!
//! 1. Implement [`VolumePlugin`] in a module here, and add it to [`Plugins`].
//! 2. Add its source to `InlineSource` (`kind.rs`) if a pod can name it directly, and to
//!    `BoundSource` (`claims/`) if a PersistentVolume can. The compiler then points at the matches
//!    that need an arm, in `manager.rs` and `layout.rs`.
//! 3. If it has a directory in the pod's, list that in `layout::is_own_plugin_dir`.

pub mod empty_dir;
pub mod host_path;
pub mod local;
pub mod projection;
pub mod provisioned;

use std::{io, path::Path, sync::Arc};

use self::{
    empty_dir::EmptyDirPlugin, host_path::HostPathPlugin, local::LocalPlugin,
    projection::ProjectionPlugin, provisioned::ProvisionedPlugin,
};
use crate::{host::VolumeHost, plugin::VolumePlugin};

/// The node's one instance of each plugin.
pub struct Plugins {
    pub empty_dir: EmptyDirPlugin,
    pub host_path: HostPathPlugin,
    pub local: LocalPlugin,
    pub projection: ProjectionPlugin,
    pub provisioned: ProvisionedPlugin,
}

impl Plugins {
    pub fn new(host: &Arc<VolumeHost>) -> Self {
        Self {
            empty_dir: EmptyDirPlugin::new(host),
            host_path: HostPathPlugin,
            local: LocalPlugin,
            projection: ProjectionPlugin::new(host),
            provisioned: ProvisionedPlugin::new(host),
        }
    }

    /// Has each plugin tear down its volumes of one pod, and stops at the first that fails.
    pub async fn tear_down(&self, pod_dir: &Path) -> io::Result<()> {
        // Naming every field makes the compiler point here when a plugin is added.
        let Self {
            empty_dir,
            host_path,
            local,
            projection,
            provisioned,
        } = self;
        // Persistent data is unmounted before any file of the pod is deleted.
        local.tear_down(pod_dir).await?;
        provisioned.tear_down(pod_dir).await?;
        host_path.tear_down(pod_dir).await?;
        projection.tear_down(pod_dir).await?;
        empty_dir.tear_down(pod_dir).await
    }
}
