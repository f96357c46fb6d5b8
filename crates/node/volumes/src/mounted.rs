//! What a starting container mounts from a volume that has been set up. Everything here blocks.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use k8s_openapi::api::core::v1::{Pod, Volume};
use plimsoll_model::items;
use plimsoll_node_pod::PodExt;

use crate::{
    claims::{BoundSource, BoundVolume},
    fs::{
        sub_path::{self, SubPathError},
        sub_path_copy,
    },
    kind::{is_claim, is_projection, is_read_only_claim},
    layout,
    plugins::provisioned::{self, ProvisionedError},
};

/// A volume that has been set up, as a container's configuration needs it.
pub struct MountedVolume {
    /// Where the volume is on the host.
    pub path: PathBuf,
    /// Whether the volume is read-only, whatever the container's `volumeMount` says.
    pub read_only: bool,
    /// Whether the runtime may give the files the container's SELinux label. It must not do that to
    /// a hostPath, whose files the host uses too.
    pub supports_relabeling: bool,
    /// Whether the agent writes the volume's files, as it does for a ConfigMap.
    pub is_projection: bool,
    /// Holds the bind mounts for this volume's subPaths.
    sub_paths_dir: PathBuf,
}

impl MountedVolume {
    /// Finds one of a pod's volumes. Returns `None` for a claim that hasn't been set up, and for a
    /// kind that has no plugin.
    ///
    /// It fails if the directory of a provisioned volume has been lost. That is checked at each
    /// start of a container, because the runtime would create an empty directory in its place.
    pub fn find(pod_dir: &Path, volume: &Volume) -> Result<Option<Self>, ProvisionedError> {
        if !is_claim(volume) {
            let path = layout::inline_volume_path(pod_dir, volume);
            return Ok(path.map(|path| Self {
                path,
                read_only: is_projection(volume),
                supports_relabeling: volume.host_path.is_none(),
                is_projection: is_projection(volume),
                sub_paths_dir: layout::sub_paths_dir(pod_dir).join(&volume.name),
            }));
        }
        let Some(bound) = BoundVolume::read(pod_dir, &volume.name) else {
            return Ok(None);
        };
        if matches!(bound.source, BoundSource::Provisioned) {
            provisioned::check_dir(&bound.path)?;
        }
        Ok(Some(Self {
            path: bound.host_path(pod_dir),
            read_only: is_read_only_claim(volume) || bound.is_read_only(),
            supports_relabeling: matches!(bound.source, BoundSource::Local { .. }),
            is_projection: false,
            // kubelet looks for a claim's subPaths under the name of its PersistentVolume.
            sub_paths_dir: layout::sub_paths_dir(pod_dir).join(&bound.name),
        }))
    }

    /// Bind-mounts `sub_path` of the volume for the `volumeMount` at `index` in `container`, and
    /// returns the path that the container mounts. A projection's subPath is a copy in memory.
    pub fn bind_sub_path(
        &self,
        sub_path: &str,
        container: &str,
        index: usize,
    ) -> Result<PathBuf, SubPathError> {
        let target = self.sub_paths_dir.join(container).join(index.to_string());
        if self.is_projection {
            sub_path_copy::bind(&self.path, sub_path, &target)?;
        } else {
            sub_path::bind(&self.path, sub_path, &target)?;
        }
        Ok(target)
    }
}

/// Lists the groups that the pod's PersistentVolumes add to its containers, with the annotation
/// `pv.beta.kubernetes.io/gid`. Each comes once, and not at all if the pod lists it itself.
pub fn supplemental_groups(pod_dir: &Path, pod: &Pod) -> Vec<i64> {
    let own = pod
        .spec()
        .security_context
        .iter()
        .flat_map(|context| items(&context.supplemental_groups));
    let mut seen: HashSet<_> = own.copied().collect();
    items(&pod.spec().volumes)
        .iter()
        .filter(|volume| is_claim(volume))
        .filter_map(|volume| BoundVolume::read(pod_dir, &volume.name)?.group)
        .filter(|group| seen.insert(*group))
        .collect()
}
