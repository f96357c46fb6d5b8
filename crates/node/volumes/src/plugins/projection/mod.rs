//! `configMap`, `secret`, `downwardAPI` and `projected`: the volumes whose files the agent writes.
//!
//! Each is a list of parts (`parts.rs`), which are turned into files in memory (`render.rs`) and
//! then written in one atomic step. That is repeated whenever a source changes.

mod parts;
mod render;

use std::{io, path::Path, sync::Arc};

use k8s_openapi::api::core::v1::{Pod, Volume};
use plimsoll_base::{files, task::blocking};
use plimsoll_node_objects::ObjectKey;
use plimsoll_node_pod::PodExt;

use self::{
    parts::{Projection, ProjectionPart},
    render::RenderError,
};
use crate::{
    fs::{
        atomic_writer::{self, Payload, WriteError},
        erase, mounts, volume_dir,
    },
    host::VolumeHost,
    kind::ProjectionKind,
    layout,
    plugin::{MountRequest, VolumePlugin},
    pod_sources::PodSources,
};

#[derive(Debug, thiserror::Error)]
pub enum ProjectionError {
    #[error(transparent)]
    Render(#[from] RenderError),
    #[error("its {bytes} bytes are more than the {max_bytes} of memory that the pod may use")]
    TooLarge { bytes: usize, max_bytes: i64 },
    #[error(transparent)]
    Write(#[from] WriteError),
}

pub struct ProjectionPlugin {
    host: Arc<VolumeHost>,
}

impl ProjectionPlugin {
    pub fn new(host: &Arc<VolumeHost>) -> Self {
        Self { host: host.clone() }
    }
}

impl VolumePlugin for ProjectionPlugin {
    type Source = ProjectionKind;
    type Error = ProjectionError;

    async fn set_up(
        &self,
        kind: &ProjectionKind,
        mut request: MountRequest<'_>,
    ) -> Result<(), ProjectionError> {
        let payload = render::render(&mut request, &self.host).await?;
        // As under kubelet, only a ConfigMap is on disk. The other kinds may hold secrets.
        let tmpfs_size = match kind {
            ProjectionKind::ConfigMap => None,
            _ => Some(self.host.max_tmpfs_size(request.pod)),
        };
        if let Some(max_bytes) = tmpfs_size {
            check_size(&payload, max_bytes)?;
        }
        let group = request.fs_group();
        let dir = request.path;
        let written = blocking(move || {
            match tmpfs_size {
                Some(size) => volume_dir::mount_tmpfs(&dir, size, group)?,
                None => volume_dir::create_on_disk(&dir, group)?,
            }
            atomic_writer::write(&dir, &payload, group)
        });
        Ok(written.await?)
    }

    async fn tear_down(&self, pod_dir: &Path) -> io::Result<()> {
        let dir = |kind| layout::plugin_dir(pod_dir, layout::projection_dir_name(kind));
        mounts::remove_async(ProjectionKind::ALL.map(dir).into()).await
    }
}

/// Erases the files of a pod's projections, and the copies for their subPaths.
pub fn erase_files(pod_dir: &Path) {
    for kind in ProjectionKind::ALL {
        let dir = layout::plugin_dir(pod_dir, layout::projection_dir_name(kind));
        for name in files::names(&dir) {
            erase::copies(&layout::sub_paths_dir(pod_dir).join(&name));
            erase::volume(&dir.join(name));
        }
    }
}

/// Starts to fetch the objects and certificates that `volume` is made from, without waiting.
pub fn watch_objects(pod: &Arc<Pod>, volume: &Volume, sources: &mut PodSources) {
    for (index, part) in Projection::of(volume).parts.into_iter().enumerate() {
        match part {
            ProjectionPart::Object(object) => {
                sources.object(ObjectKey::new(object.kind, pod.namespace(), object.name));
            }
            ProjectionPart::TrustBundle(bundle) => {
                if let Some(key) = ObjectKey::of_trust_bundles(bundle) {
                    sources.object(key);
                }
            }
            ProjectionPart::PodCertificate(certificate) => {
                sources.start_certificate(pod, &volume.name, index, certificate);
            }
            ProjectionPart::DownwardApi(_) | ProjectionPart::Token(_) => {}
        }
    }
}

fn check_size(payload: &Payload, max_bytes: i64) -> Result<(), ProjectionError> {
    let sizes = payload.values().map(|file| file.content.len());
    let bytes = sizes.fold(0, usize::saturating_add);
    if i64::try_from(bytes).unwrap_or(i64::MAX) > max_bytes {
        return Err(ProjectionError::TooLarge { bytes, max_bytes });
    }
    Ok(())
}
