//! The node's one volume manager. It holds the state that belongs to the node, and hands each
//! volume to its plugin.

use std::{error::Error, io, path::Path, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{HostPathVolumeSource, Node, NodeSelector, Pod, Volume};
use plimsoll_base::task::{blocking, publish};
use plimsoll_model::{
    Uid, items,
    selectors::{Labels, selector_matches},
};
use plimsoll_node_pod::PodExt;
use tokio::sync::watch;

use crate::{
    claims::{self, BoundSource, BoundVolume, ClaimError, UnsupportedVolume},
    fs::mounts,
    host::VolumeHost,
    kind::{InlineSource, is_claim, is_read_only_claim},
    layout,
    plugin::{MountRequest, VolumePlugin},
    plugins::{
        Plugins,
        local::{LocalError, LocalVolume},
        projection,
        provisioned::{self, ProvisionedVolume},
    },
    pod_sources::PodSources,
    support::unsupported_kinds,
};

/// How long a check of a volume's node affinity waits for the first sight of the Node.
const NODE_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a volume isn't ready. Each displays as the message of a `FailedMount` event.
#[derive(Debug, thiserror::Error)]
pub enum MountError {
    #[error("Unable to mount volume {volume:?}: {source}")]
    Claim { volume: String, source: ClaimError },
    #[error(
        "MountVolume.NodeAffinity check failed for volume {volume:?} : the Node's labels aren't \
         known yet"
    )]
    NodeUnknown { volume: String },
    #[error(
        "MountVolume.NodeAffinity check failed for volume {volume:?} : no matching \
         NodeSelectorTerms"
    )]
    NodeAffinity { volume: String },
    #[error("MountVolume.SetUp failed for volume {volume:?} : {source}")]
    SetUp {
        volume: String,
        source: Box<dyn Error + Send + Sync>,
    },
    /// Unlike the others, this won't pass with time.
    #[error(transparent)]
    Unsupported(#[from] UnsupportedVolume),
}

impl MountError {
    /// Returns a function for `map_err` that wraps a plugin's own error.
    fn set_up<E: Error + Send + Sync + 'static>(volume: &str) -> impl FnOnce(E) -> Self {
        move |source| Self::SetUp {
            volume: volume.into(),
            source: Box::new(source),
        }
    }
}

/// Sets up and tears down the volumes of all the node's pods.
pub struct VolumeManager {
    pub(crate) host: Arc<VolumeHost>,
    plugins: Plugins,
    /// The Node's labels, or `None` until the Node has been seen.
    node_labels: watch::Sender<Option<Labels>>,
}

impl VolumeManager {
    /// Changes nothing on the node, which kubelet may still be running.
    pub fn new(host: VolumeHost) -> Arc<Self> {
        let host = Arc::new(host);
        Arc::new(Self {
            plugins: Plugins::new(&host),
            node_labels: watch::Sender::new(None),
            host,
        })
    }

    /// Makes mounts below the root directory propagate, which the runtime and `Bidirectional`
    /// mounts need. It blocks.
    pub fn make_root_shared(&self) -> io::Result<()> {
        mounts::make_shared(&self.host.paths.root)
    }

    /// Starts the node's background work for volumes of our provisioner: reporting those that
    /// exist, and deleting those that were released. A standalone node has no such work.
    pub fn start_provisioner(&self) {
        let mut labels = self.node_labels.subscribe();
        let node_seen = async move { drop(labels.wait_for(Option::is_some).await) };
        self.plugins.provisioned.start(node_seen);
    }

    /// Takes in the latest version of the Node object, or `None` if it has been deleted.
    pub fn observe_node(&self, node: Option<&Node>) {
        if let Some(node) = node {
            let labels = node.metadata.labels.clone().unwrap_or_default();
            publish(&self.node_labels, Some(labels));
        }
        self.plugins.provisioned.observe_node(node);
    }

    /// Unmounts and removes a pod's volumes, of every kind that has a plugin. Persistent data and
    /// hostPaths stay. Call it once the pod's containers have stopped and [`Self::sync_pod`] has
    /// returned, and call it again if it fails.
    pub async fn tear_down(&self, pod: &Uid) -> io::Result<()> {
        let pod_dir = self.host.paths.pod_dir(pod);
        let dir = pod_dir.clone();
        let sub_paths_removed = blocking(move || {
            projection::erase_files(&dir);
            // A subPath is a mount of part of a volume, so it goes before the volume.
            mounts::remove(&[layout::sub_paths_dir(&dir)])
        });
        sub_paths_removed.await?;
        self.plugins.tear_down(&pod_dir).await?;
        // The records go last, since a provisioned volume is never deleted while one names it.
        mounts::remove_async(vec![layout::claim_records_dir(&pod_dir)]).await
    }

    /// Unmounts everything in a pod's directory, and removes the directory. If it holds a volume
    /// that only kubelet can tear down, it is left alone with a warning.
    pub async fn remove_pod_dir(&self, pod: &Uid) -> io::Result<()> {
        let pod_dir = self.host.paths.pod_dir(pod);
        blocking(move || {
            let Some(kind) = unsupported_kinds(&pod_dir).into_iter().next() else {
                return mounts::remove(&[pod_dir]);
            };
            let pod_dir = pod_dir.display();
            tracing::warn!("leaving {pod_dir}: only kubelet can take down its {kind} volume");
            Ok(())
        })
        .await
    }

    /// Sets up one of the pod's volumes with the plugin for its kind.
    pub(crate) async fn set_up(
        &self,
        pod: &Pod,
        volume: &Volume,
        sources: &mut PodSources,
    ) -> Result<(), MountError> {
        let pod_dir = self.host.paths.pod_dir(&pod.uid());
        if is_claim(volume) {
            return Box::pin(self.set_up_claim(pod, &pod_dir, volume, sources)).await;
        }
        // The runtime mounts an image volume, and a pod with any other kind is refused.
        let Some(source) = InlineSource::of(volume) else {
            return Ok(());
        };
        let request = MountRequest {
            pod,
            volume,
            path: layout::inline_path(&pod_dir, &volume.name, source),
            sources,
        };
        let name = &volume.name;
        match source {
            InlineSource::HostPath(source) => {
                let result = self.plugins.host_path.set_up(source, request).await;
                result.map_err(MountError::set_up(name))
            }
            InlineSource::EmptyDir(source) => {
                let result = self.plugins.empty_dir.set_up(source, request).await;
                result.map_err(MountError::set_up(name))
            }
            InlineSource::Projection(kind) => {
                let result = self.plugins.projection.set_up(&kind, request).await;
                result.map_err(MountError::set_up(name))
            }
        }
    }

    /// Sets up the PersistentVolume behind a claim. What the claim led to is then recorded in the
    /// pod's directory, so that a restart of the agent or the node needs no API server.
    async fn set_up_claim(
        &self,
        pod: &Pod,
        pod_dir: &Path,
        volume: &Volume,
        sources: &mut PodSources,
    ) -> Result<(), MountError> {
        let Resolved { bound, may_be_new } = self.resolve_claim(pod, pod_dir, volume).await?;
        let request = MountRequest {
            pod,
            volume,
            path: bound.host_path(pod_dir),
            sources,
        };
        let name = bound.name.clone();
        match &bound.source {
            BoundSource::Local { options } => {
                let source = LocalVolume {
                    name: name.clone(),
                    path: bound.path.clone(),
                    mount_options: options.clone(),
                    read_only: is_claim_only_read(pod, volume),
                };
                match self.plugins.local.set_up(&source, request).await {
                    Err(LocalError::Unsupported(cause)) => return Err(cause.into()),
                    result => result.map_err(MountError::set_up(&name))?,
                }
            }
            BoundSource::HostPath { type_ } => {
                let source = HostPathVolumeSource {
                    path: bound.path.to_string_lossy().into(),
                    type_: Some(type_.clone()),
                };
                let result = self.plugins.host_path.set_up(&source, request).await;
                result.map_err(MountError::set_up(&name))?;
            }
            BoundSource::Provisioned => {
                let source = ProvisionedVolume {
                    name: name.clone(),
                    may_be_new,
                };
                let result = self.plugins.provisioned.set_up(&source, request).await;
                result.map_err(MountError::set_up(&name))?;
            }
        }

        let pod_dir = pod_dir.to_owned();
        let volume_name = volume.name.clone();
        blocking(move || bound.write(&pod_dir, &volume_name))
            .await
            .map_err(MountError::set_up(&name))
    }

    /// Finds a claim's PersistentVolume in the pod's record or, failing that, in the API.
    async fn resolve_claim(
        &self,
        pod: &Pod,
        pod_dir: &Path,
        volume: &Volume,
    ) -> Result<Resolved, MountError> {
        let dir = pod_dir.to_owned();
        let name = volume.name.clone();
        let on_disk = blocking(move || {
            let record = BoundVolume::read(&dir, &name);
            // Starting a container creates this directory, for its termination message.
            let pod_has_run = dir.join("containers").exists();
            (record, pod_has_run)
        });
        let (record, pod_has_run) = on_disk.await;
        if let Some(bound) = record {
            return Ok(Resolved {
                bound,
                may_be_new: false,
            });
        }

        let client = self.host.client.as_ref();
        let persistent_volume = claims::get_bound_volume(client, pod, volume, pod_has_run)
            .await
            .map_err(|source| MountError::Claim {
                volume: volume.name.clone(),
                source,
            })?;
        let bound = BoundVolume::new(&persistent_volume)?;
        let spec = persistent_volume.spec.as_ref();
        let affinity = spec.and_then(|spec| spec.node_affinity.as_ref()?.required.as_ref());
        if let Some(required) = affinity {
            self.check_node_affinity(&bound.name, required).await?;
        }
        Ok(Resolved {
            bound,
            may_be_new: !provisioned::is_recorded_as_created(&persistent_volume.metadata),
        })
    }

    async fn check_node_affinity(
        &self,
        volume: &str,
        required: &NodeSelector,
    ) -> Result<(), MountError> {
        let mut labels = self.node_labels.subscribe();
        let _ = tokio::time::timeout(NODE_TIMEOUT, labels.wait_for(Option::is_some)).await;
        let volume = volume.into();
        match &*self.node_labels.borrow() {
            None => Err(MountError::NodeUnknown { volume }),
            Some(labels) if selector_matches(required, &self.host.node_name, labels) => Ok(()),
            Some(_) => Err(MountError::NodeAffinity { volume }),
        }
    }
}

/// The PersistentVolume that a claim led to.
struct Resolved {
    bound: BoundVolume,
    /// See [`ProvisionedVolume::may_be_new`].
    may_be_new: bool,
}

/// Whether the pod only reads the claim behind `volume`. Two of its volumes may name one claim.
/// They then share a mount, which is read-only only if both of them are.
fn is_claim_only_read(pod: &Pod, volume: &Volume) -> bool {
    let claim = claims::claim_name(pod, volume);
    items(&pod.spec().volumes)
        .iter()
        .filter(|other| claims::claim_name(pod, other) == claim)
        .all(is_read_only_claim)
}
