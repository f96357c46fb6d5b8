//! The node's half of the `plimsoll.io/local` provisioner. Each of its PersistentVolumes is a
//! hostPath to a directory that this plugin creates, guards and finally deletes.
//!
//! - `dir.rs` creates the directory, and checks that it is still there.
//! - `creation.rs` makes sure that it is created only once, so that lost data is never silently
//!   replaced by an empty directory.
//! - `reclaim.rs` deletes it when the controller asks.
//!
//! The node and the controller talk through annotations, which `plimsoll_model::local_volumes`
//! describes.

mod creation;
mod dir;
mod reclaim;

use std::{io, path::Path, sync::Arc};

use k8s_openapi::api::core::v1::Node;
use plimsoll_base::task::{blocking, publish};
use tokio::sync::watch;

pub use self::{
    creation::is_recorded_as_created,
    dir::{ProvisionedError, check_dir},
};
use crate::{
    host::VolumeHost,
    plugin::{MountRequest, VolumePlugin},
};

/// A PersistentVolume of our provisioner.
pub struct ProvisionedVolume {
    /// The PersistentVolume's name.
    pub name: String,
    /// Whether its directory may have yet to be created. That is ruled out if the pod has used the
    /// volume before, or if the PersistentVolume records the creation.
    pub may_be_new: bool,
}

pub struct ProvisionedPlugin {
    host: Arc<VolumeHost>,
    /// The names of the volumes that the controller has asked this node to delete.
    to_delete: watch::Sender<Vec<String>>,
}

impl ProvisionedPlugin {
    pub fn new(host: &Arc<VolumeHost>) -> Self {
        Self {
            host: host.clone(),
            to_delete: watch::Sender::default(),
        }
    }

    /// Starts to delete the volumes that the controller asks for. Once `node_seen` has completed,
    /// it also reports the directories that exist.
    pub fn start(&self, node_seen: impl Future<Output = ()> + Send + 'static) {
        let Some(client) = self.host.client.clone() else {
            return;
        };
        let host = self.host.clone();
        let to_delete = self.to_delete.subscribe();
        tokio::spawn(reclaim::run(host.clone(), client.clone(), to_delete));
        tokio::spawn(async move {
            node_seen.await;
            creation::report_existing(&host, &client).await;
        });
    }

    /// Takes the controller's requests for deletion from the Node's annotations.
    pub fn observe_node(&self, node: Option<&Node>) {
        let requested = node.map(reclaim::requested_volumes);
        publish(&self.to_delete, requested.unwrap_or_default());
    }
}

impl VolumePlugin for ProvisionedPlugin {
    type Source = ProvisionedVolume;
    type Error = ProvisionedError;

    async fn set_up(
        &self,
        source: &ProvisionedVolume,
        request: MountRequest<'_>,
    ) -> Result<(), ProvisionedError> {
        if source.may_be_new {
            creation::create_once(&self.host, &source.name, &request).await?;
        }
        let dir = request.path;
        blocking(move || check_dir(&dir)).await
    }

    /// The directory outlives the pod. Only `reclaim.rs` deletes it.
    async fn tear_down(&self, _pod_dir: &Path) -> io::Result<()> {
        Ok(())
    }
}
