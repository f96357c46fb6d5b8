//! Where a pod's files live. These are kubelet's places, so that log shippers work and either agent
//! can take over.

use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::{Pod, Volume};
use plimsoll_model::Uid;

use crate::{files, manifest::Manifest, volumes};

const LONGEST_FILE_NAME: usize = 255;
const LONGEST_LINK_STEM: usize = LONGEST_FILE_NAME - ".log".len();
const CONTAINER_LOGS: &str = "/var/log/containers";
/// Plugins have this built in, so it doesn't move with `--root-dir`.
pub const DEVICE_PLUGINS: &str = "/var/lib/kubelet/device-plugins";

#[derive(Clone, Debug)]
pub struct Paths {
    /// With symbolic links resolved, as the mount table shows it.
    pub root: PathBuf,
    pub pod_logs: PathBuf,
}

impl Paths {
    pub fn pods(&self) -> PathBuf {
        self.root.join("pods")
    }

    pub fn pod(&self, uid: &Uid) -> PathBuf {
        self.pods().join(uid.as_str())
    }

    /// The pod's name is cut short where the folder's name would otherwise be too long. The UID
    /// keeps it unique.
    pub fn logs(&self, pod: &Pod) -> PathBuf {
        let (namespace, name, uid) = (pod.namespace(), pod.name(), pod.uid());
        let room = LONGEST_FILE_NAME.saturating_sub(format!("{namespace}__{uid}").len());
        self.pod_logs.join(format!(
            "{namespace}_{}_{uid}",
            &name[..name.floor_char_boundary(room)]
        ))
    }

    pub fn log_links(&self) -> &Path {
        Path::new(CONTAINER_LOGS)
    }

    /// The link by which log shippers find a container's log.
    pub fn log_link(&self, pod: &Pod, container: &str, id: &str) -> PathBuf {
        let (mut name, rest) = (pod.name(), format!("_{}_{container}-{id}", pod.namespace()));
        // kubelet cuts off the end, which would give all the containers of a pod with so long a
        // name one link.
        if format!("{}_{name}_{}", pod.namespace(), pod.uid()).len() > LONGEST_FILE_NAME {
            name = name
                .split_at(name.floor_char_boundary(LONGEST_LINK_STEM.saturating_sub(rest.len())))
                .0;
        }
        let mut stem = format!("{name}{rest}");
        stem.truncate(stem.floor_char_boundary(LONGEST_LINK_STEM));
        self.log_links().join(stem + ".log")
    }

    /// Where a device plugin's answer to `Allocate` is kept.
    pub fn allocation(&self, uid: &Uid, container: &str, resource: &str) -> PathBuf {
        // A resource's name has a slash, and may be longer than a file's.
        self.pod(uid).join("plimsoll-devices").join(format!(
            "{container}_{}",
            files::digest(resource.as_bytes())
        ))
    }

    /// A folder for one of our own caches.
    pub fn cache(&self, name: &str) -> PathBuf {
        self.root.join("plimsoll").join(name)
    }
}

impl plimsoll_node_stats::PodDirectories for Paths {
    fn root(&self) -> &Path {
        &self.root
    }

    fn logs(&self, pod: &Pod) -> PathBuf {
        Paths::logs(self, pod)
    }

    fn volume(&self, pod: &Pod, volume: &Volume) -> Option<PathBuf> {
        volumes::path(&self.pod(&pod.uid()), volume)
    }
}
