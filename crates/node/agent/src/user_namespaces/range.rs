//! A range of IDs, and how CRI's messages hold one.

use plimsoll_cri::v1::{
    ContainerConfig, IdMapping, NamespaceMode, NamespaceOption, PodSandboxConfig, PodSandboxStatus,
    UserNamespace,
};

/// Consecutive IDs of the node, for users and groups alike. In a pod, the first is root's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct IdRange {
    pub first: u32,
    pub count: u32,
}

impl IdRange {
    /// The first ID after the range.
    pub(super) fn end(self) -> u64 {
        u64::from(self.first).saturating_add(self.count.into())
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        u64::from(self.first) < other.end() && u64::from(other.first) < self.end()
    }

    /// Returns `None` for a sandbox in the node's user namespace.
    pub(super) fn of_sandbox(status: PodSandboxStatus) -> Option<Self> {
        let namespace = status.linux?.namespaces?.options?.userns_options?;
        namespace.uids.first().map(|mapping| Self {
            first: mapping.host_id,
            count: mapping.length,
        })
    }

    pub fn apply_to_sandbox(self, config: &mut PodSandboxConfig) {
        let linux = config.linux.get_or_insert_default();
        let security = linux.security_context.get_or_insert_default();
        self.apply_to_namespaces(&mut security.namespace_options);
    }

    /// Call it once the container has all its mounts. Each becomes an idmapped mount, so that a
    /// file has the same owner on disk as in the container, whichever range the pod has.
    pub fn apply_to_container(self, config: &mut ContainerConfig) {
        let linux = config.linux.get_or_insert_default();
        let security = linux.security_context.get_or_insert_default();
        self.apply_to_namespaces(&mut security.namespace_options);
        for mount in &mut config.mounts {
            mount.uid_mappings = self.mappings();
            mount.gid_mappings = self.mappings();
        }
    }

    fn apply_to_namespaces(self, namespaces: &mut Option<NamespaceOption>) {
        namespaces.get_or_insert_default().userns_options = Some(UserNamespace {
            mode: NamespaceMode::Pod.into(),
            uids: self.mappings(),
            gids: self.mappings(),
        });
    }

    fn mappings(self) -> Vec<IdMapping> {
        vec![IdMapping {
            host_id: self.first,
            container_id: 0,
            length: self.count,
        }]
    }
}
