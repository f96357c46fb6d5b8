//! Finds the volumes that have no plugin, in what kubelet left on disk.

use std::path::Path;

use plimsoll_base::files;

use crate::layout;

/// Where, below its root directory, kubelet mounts the local volumes that are block devices.
const LOCAL_DEVICE_MOUNTS: &str = "plugins/kubernetes.io/local-volume/mounts";

/// Lists the kinds of volume in a pod's directory that only kubelet can tear down. It blocks.
pub fn unsupported_kinds(pod_dir: &Path) -> Vec<String> {
    let mut kinds = Vec::new();
    for parent in [layout::volumes_dir(pod_dir), pod_dir.join("volumeDevices")] {
        let has_volumes = |plugin: &str| !files::names(&parent.join(plugin)).is_empty();
        let plugins = files::names(&parent).into_iter();
        kinds.extend(plugins.filter(|name| !layout::is_own_plugin_dir(name) && has_volumes(name)));
    }
    if has_local_device(pod_dir) {
        kinds.push(format!("{} device", layout::LOCAL_VOLUME));
    }
    kinds
}

/// Whether kubelet mounted a block device for one of the pod's local volumes.
fn has_local_device(pod_dir: &Path) -> bool {
    let root = pod_dir.ancestors().nth(2).unwrap_or(pod_dir);
    files::names(&layout::plugin_dir(pod_dir, layout::LOCAL_VOLUME))
        .iter()
        .any(|name| root.join(LOCAL_DEVICE_MOUNTS).join(name).exists())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_local_volume_is_kubelets_alone_only_if_it_is_a_device() {
        let root = tempfile::tempdir().unwrap();
        let pod = root.path().join("pods/uid");
        fs::create_dir_all(layout::plugin_dir(&pod, layout::LOCAL_VOLUME).join("disk")).unwrap();
        assert_eq!(unsupported_kinds(&pod), [""; 0]);
        fs::create_dir_all(root.path().join(LOCAL_DEVICE_MOUNTS).join("disk")).unwrap();
        assert_eq!(
            unsupported_kinds(&pod),
            ["kubernetes.io~local-volume device"]
        );
    }
}
