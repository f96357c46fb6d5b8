//! Where volumes are on disk. All but the claim records are at kubelet's paths, so that either
//! agent can take over a running pod from the other.
//!
//! ```text
//! ROOT/pods/UID/
//!   volumes/PLUGIN/VOLUME/                    what containers mount
//!   volume-subpaths/VOLUME/CONTAINER/INDEX    the bind mount for a subPath
//!   plimsoll-claims/VOLUME                    which PersistentVolume a claim led to
//! ```

use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::Volume;
use plimsoll_model::local_volumes::FOLDER;

use crate::kind::{InlineSource, ProjectionKind};

pub const EMPTY_DIR: &str = "kubernetes.io~empty-dir";
pub const LOCAL_VOLUME: &str = "kubernetes.io~local-volume";

/// Returns the name of the directory for one kind of projection.
pub fn projection_dir_name(kind: ProjectionKind) -> &'static str {
    match kind {
        ProjectionKind::ConfigMap => "kubernetes.io~configmap",
        ProjectionKind::Secret => "kubernetes.io~secret",
        ProjectionKind::DownwardApi => "kubernetes.io~downward-api",
        ProjectionKind::Projected => "kubernetes.io~projected",
    }
}

/// Whether `name` is the directory of one of our plugins, rather than of one that only kubelet has.
pub fn is_own_plugin_dir(name: &str) -> bool {
    [EMPTY_DIR, LOCAL_VOLUME].contains(&name)
        || ProjectionKind::ALL.map(projection_dir_name).contains(&name)
}

/// Returns the directory that holds every [`plugin_dir`] of a pod.
pub fn volumes_dir(pod_dir: &Path) -> PathBuf {
    pod_dir.join("volumes")
}

/// Returns the directory that holds a pod's volumes of one kind.
pub fn plugin_dir(pod_dir: &Path, plugin: &str) -> PathBuf {
    volumes_dir(pod_dir).join(plugin)
}

pub fn sub_paths_dir(pod_dir: &Path) -> PathBuf {
    pod_dir.join("volume-subpaths")
}

pub fn claim_records_dir(pod_dir: &Path) -> PathBuf {
    pod_dir.join("plimsoll-claims")
}

/// Returns where on the host a volume is. That is `None` for a claim, and for a kind that has no
/// plugin.
pub fn inline_volume_path(pod_dir: &Path, volume: &Volume) -> Option<PathBuf> {
    InlineSource::of(volume).map(|source| inline_path(pod_dir, &volume.name, source))
}

/// Returns where on the host the volume `name` is.
pub fn inline_path(pod_dir: &Path, name: &str, source: InlineSource) -> PathBuf {
    let plugin = match source {
        InlineSource::HostPath(host_path) => return host_path.path.clone().into(),
        InlineSource::EmptyDir(_) => EMPTY_DIR,
        InlineSource::Projection(kind) => projection_dir_name(kind),
    };
    plugin_dir(pod_dir, plugin).join(name)
}

/// Returns the directory of a PersistentVolume that our provisioner made.
///
/// It is `None` unless `name` is `pvc-` and a UID. The name comes from the API, and must never lead
/// to another directory, which could then be deleted.
pub fn provisioned_dir(name: &str) -> Option<PathBuf> {
    let groups = name.strip_prefix("pvc-")?.split('-');
    let is_hex = |group: &str| group.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_uid = groups.clone().map(str::len).eq([8, 4, 4, 4, 12]) && groups.clone().all(is_hex);
    is_uid.then(|| Path::new(FOLDER).join(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_claims_uid_names_a_provisioned_directory() {
        let name = "pvc-0a1b2c3d-0000-4000-8000-0123456789ab";
        assert_eq!(provisioned_dir(name), Some(Path::new(FOLDER).join(name)));
        for bad in [
            "",
            "..",
            "pvc-",
            &name[4..],
            &format!("{name}/.."),
            &name.replace("0a1b2c3d", "/../../."),
        ] {
            assert_eq!(provisioned_dir(bad), None, "{bad}");
        }
    }
}
