//! The interface that every kind of volume implements.

use std::{
    io,
    path::{Path, PathBuf},
};

use k8s_openapi::api::core::v1::{Pod, Volume};

use crate::pod_sources::PodSources;

/// One kind of volume.
///
/// The node has one instance of each plugin, which all pods share. What a kind must remember for
/// the whole node therefore goes in the plugin's own fields. Calls for different pods may run at
/// the same time, but one pod's calls come one after another.
///
/// A call may take as long as it needs, and delays only its own pod. It must not block the thread,
/// so file and mount operations go through `task::blocking`.
pub trait VolumePlugin {
    /// Describes one volume of this kind.
    type Source;
    /// Why a set-up failed. It becomes the end of a `FailedMount` event's message.
    type Error: std::error::Error + Send + Sync + 'static;

    /// Makes the volume available at `request.path`.
    ///
    /// It is called again after a failure and after a restart of the agent, so it must finish from
    /// any state that an interrupted call left, and must do no harm to a volume that is in use.
    async fn set_up(
        &self,
        source: &Self::Source,
        request: MountRequest<'_>,
    ) -> Result<(), Self::Error>;

    /// Undoes the set-up of all the volumes of this kind in one pod's directory.
    ///
    /// It gets no spec, since the pod may have been deleted while the agent was down. It is called
    /// for every pod, perhaps more than once, and must never delete data that outlives the pod.
    async fn tear_down(&self, pod_dir: &Path) -> io::Result<()>;
}

/// The pod that a volume is set up for, and where.
pub struct MountRequest<'a> {
    pub pod: &'a Pod,
    /// The entry in the pod's `spec.volumes`.
    pub volume: &'a Volume,
    /// The path on the host that the pod's containers will mount.
    pub path: PathBuf,
    /// The pod's watched objects and tokens. Projections are set up again when one changes.
    pub sources: &'a mut PodSources,
}

impl MountRequest<'_> {
    /// Returns the group that is to own the volume's files.
    pub fn fs_group(&self) -> Option<u32> {
        let security = self.pod.spec.as_ref()?.security_context.as_ref()?;
        security.fs_group.map(|group| group as u32)
    }
}
