//! Where pods' files are on the node. The paths are kubelet's, so that log shippers find the logs
//! and either agent can take over from the other.

use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::Pod;
use plimsoll_model::Uid;

use crate::pod_ext::PodExt;

/// Where device plugins register. They have this path built in, so `--root-dir` doesn't move it.
pub const DEVICE_PLUGINS_DIR: &str = "/var/lib/kubelet/device-plugins";
const LOG_LINKS_DIR: &str = "/var/log/containers";
const MAX_FILE_NAME: usize = 255;
const MAX_LINK_STEM: usize = MAX_FILE_NAME - ".log".len();

/// The node's two configurable directories, and the paths below them.
#[derive(Clone, Debug)]
pub struct Paths {
    /// `--root-dir`, with symbolic links resolved so that it matches the mount table.
    pub root: PathBuf,
    /// The setting `podLogsDir`.
    pub pod_logs: PathBuf,
}

impl Paths {
    /// Returns the directory that holds every [`Self::pod_dir`].
    pub fn pods_dir(&self) -> PathBuf {
        self.root.join("pods")
    }

    /// Returns the directory for a pod's volumes, hosts file and termination messages.
    pub fn pod_dir(&self, uid: &Uid) -> PathBuf {
        self.pods_dir().join(uid.as_str())
    }

    /// Returns the directory for a pod's logs. The pod's name is shortened if the directory's name
    /// would be too long, and the UID still keeps it unique.
    pub fn pod_log_dir(&self, pod: &Pod) -> PathBuf {
        let namespace = pod.namespace();
        let uid = pod.uid();
        let room = MAX_FILE_NAME.saturating_sub(format!("{namespace}__{uid}").len());
        let name = truncated(pod.name(), room);
        self.pod_logs.join(format!("{namespace}_{name}_{uid}"))
    }

    /// Returns the directory that holds every [`Self::log_link`].
    pub fn log_links_dir(&self) -> &Path {
        Path::new(LOG_LINKS_DIR)
    }

    /// Returns the symbolic link by which log shippers find a container's log.
    pub fn log_link(&self, pod: &Pod, container: &str, id: &str) -> PathBuf {
        let namespace = pod.namespace();
        let suffix = format!("_{namespace}_{container}-{id}");
        let mut name = pod.name();
        // kubelet cuts the end off a link's name. With a pod's name that is too long even for the
        // log directory, all its containers would then share one link, so the name is cut instead.
        if format!("{namespace}_{name}_{}", pod.uid()).len() > MAX_FILE_NAME {
            name = truncated(name, MAX_LINK_STEM.saturating_sub(suffix.len()));
        }
        let stem = format!("{name}{suffix}");
        let file = format!("{}.log", truncated(&stem, MAX_LINK_STEM));
        self.log_links_dir().join(file)
    }

    /// Returns the file that keeps a device plugin's answer to `Allocate` for one container.
    pub fn device_allocation(&self, uid: &Uid, container: &str, resource: &str) -> PathBuf {
        // A resource's name has a slash in it, and may be too long for a file's name.
        let file = format!("{container}_{}", digest(resource.as_bytes()));
        self.pod_dir(uid).join("plimsoll-devices").join(file)
    }

    /// Returns the path for a cache that only Plimsoll keeps, which may be a file or a directory.
    pub fn cache(&self, name: &str) -> PathBuf {
        self.root.join("plimsoll").join(name)
    }
}

/// Hashes `content` to 32 hexadecimal digits, which are safe in a file's name. Stored names and
/// static pods' UIDs are made with it, so its results must never change.
pub fn digest(content: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, content);
    let first_half = digest.as_ref().iter().take(16);
    first_half.map(|byte| format!("{byte:02x}")).collect()
}

fn truncated(text: &str, max_bytes: usize) -> &str {
    text.split_at(text.floor_char_boundary(max_bytes)).0
}
