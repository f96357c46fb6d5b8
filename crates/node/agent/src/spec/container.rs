//! Builds the runtime's configuration for one run of a container.

use std::{collections::BTreeMap, io, sync::Arc};

use k8s_openapi::api::core::v1::{Container, Pod};
use plimsoll_base::files;
use plimsoll_base::task::blocking;
use plimsoll_cri::v1::{
    ContainerConfig, ContainerMetadata, Image, ImageSpec, KeyValue, LinuxContainerConfig, Mount,
};
use plimsoll_model::{Resources, items};
use plimsoll_node_objects::{ObjectManager, ServiceLister};
use plimsoll_node_pod::{Paths, PodExt, downward::Addresses};
use tokio::sync::watch;

use super::{
    env::{self, EnvError, EnvSources},
    expansion::{self, Env, ExpansionError},
    image_volumes::VolumeImages,
    mounts::{ContainerMounts, MountsError},
    resources::{self, ResourceHost},
    sandbox,
    security::{self, SecurityError, SecurityHost},
    stop_signal::StopSignal,
};
use crate::runtime::{RuntimeHealth, labels};

/// A longer annotation is left out, because the annotations of all the node's containers must fit
/// in one message from the runtime. Only a hook, a list of ports or a path that can't be mounted is
/// ever this long, and kubelet reads the first two only for a pod whose spec it no longer has.
const MAX_ANNOTATION_BYTES: usize = 4096;

/// Why a container can't be configured. Its status then shows `CreateContainerConfigError`.
#[derive(Debug, thiserror::Error)]
pub enum ContainerConfigError {
    #[error(transparent)]
    Env(#[from] EnvError),
    #[error(transparent)]
    Command(#[from] ExpansionError),
    #[error(transparent)]
    Security(#[from] SecurityError),
    #[error(transparent)]
    Mounts(#[from] MountsError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A container that is about to be created.
pub struct NewContainer {
    pub container: Container,
    /// Its restart count.
    pub attempt: u32,
    /// How many short runs came straight before this one. See [`labels::CRASHES`].
    pub crashes: u32,
    pub image: Image,
    pub volume_images: VolumeImages,
    pub addresses: Addresses,
    /// The ID of the container whose processes an ephemeral container is to see.
    pub target: Option<String>,
    /// The variables that device plugins ask for. The container's own override them.
    pub variables: Env,
}

/// What a container's configuration takes from the node.
pub struct ContainerHost<'a> {
    pub paths: &'a Paths,
    pub objects: &'a ObjectManager,
    pub services: &'a ServiceLister,
    /// Tells which handlers the runtime has, and what they support.
    pub health: &'a watch::Receiver<RuntimeHealth>,
    pub allocatable: Resources,
    /// Whether SELinux is enabled.
    pub selinux: bool,
    /// The paths to hide from containers, besides the usual ones.
    pub masked_paths: Vec<String>,
    pub resources: ResourceHost<'a>,
}

/// Builds a container's configuration. It waits for the objects that its variables come from, and
/// creates its log directory and the files that it mounts.
pub async fn config(
    pod: &Arc<Pod>,
    new: NewContainer,
    host: &ContainerHost<'_>,
) -> Result<ContainerConfig, ContainerConfigError> {
    let container = &new.container;
    let sources = EnvSources {
        objects: host.objects,
        services: host.services,
        addresses: &new.addresses,
        allocatable: &host.allocatable,
        pod_dir: host.paths.pod_dir(&pod.uid()),
    };
    let mut env = new.variables.clone();
    env.extend(env::build(pod, container, &sources).await?);

    let security_host = SecurityHost {
        seccomp_root: &host.paths.root.join("seccomp"),
        seccomp_default: host.resources.settings.seccomp_default,
        also_masked: &host.masked_paths,
    };
    let target = new.target.as_deref();
    let security = security::for_container(pod, container, &new.image, target, &security_host);
    let resources = resources::for_container(pod, container, &host.resources);
    let config = basic_config(pod, &new, &env)?;

    let HostFiles { mounts, groups } = prepare_files(pod, new, env, host).await?;
    // Of several errors, the one that shows is the one that kubelet meets first.
    let mut security = security?;
    security.supplemental_groups.extend(groups);
    Ok(ContainerConfig {
        mounts,
        linux: Some(LinuxContainerConfig {
            security_context: Some(security),
            resources: Some(resources),
        }),
        ..config
    })
}

/// Fills in everything but the mounts and the settings for Linux.
fn basic_config(
    pod: &Pod,
    new: &NewContainer,
    env: &Env,
) -> Result<ContainerConfig, ExpansionError> {
    let container = &new.container;
    let mut labels = sandbox::pod_labels(pod);
    labels.insert(labels::CONTAINER_NAME.into(), container.name.clone());
    let envs = env.iter().map(|(key, value)| KeyValue {
        key: key.clone(),
        value: value.clone(),
    });
    Ok(ContainerConfig {
        metadata: Some(ContainerMetadata {
            name: container.name.clone(),
            attempt: new.attempt,
        }),
        image: Some(ImageSpec {
            image: new.image.id.clone(),
            user_specified_image: container.image.clone().unwrap_or_default(),
            ..ImageSpec::default()
        }),
        command: expansion::expand_all(items(&container.command), env)?,
        args: expansion::expand_all(items(&container.args), env)?,
        working_dir: container.working_dir.clone().unwrap_or_default(),
        envs: envs.collect(),
        labels,
        annotations: annotations(pod, new),
        log_path: format!("{}/{}.log", container.name, new.attempt),
        stdin: container.stdin == Some(true),
        stdin_once: container.stdin_once == Some(true),
        tty: container.tty == Some(true),
        stop_signal: StopSignal::of(container).map_or(0, |signal| signal.in_cri),
        ..ContainerConfig::default()
    })
}

/// The parts of the configuration that come from the node's disk.
struct HostFiles {
    mounts: Vec<Mount>,
    /// The supplemental groups that the pod's PersistentVolumes add.
    groups: Vec<i64>,
}

async fn prepare_files(
    pod: &Arc<Pod>,
    new: NewContainer,
    env: Env,
    host: &ContainerHost<'_>,
) -> Result<HostFiles, ContainerConfigError> {
    let handler = sandbox::runtime_handler(pod, host.objects, host.health).await;
    let handler = handler.unwrap_or_default();
    let log_dir = host.paths.pod_log_dir(pod).join(&new.container.name);
    let mounts = ContainerMounts {
        pod: pod.clone(),
        pod_dir: host.paths.pod_dir(&pod.uid()),
        container: new.container,
        attempt: new.attempt,
        volume_images: new.volume_images,
        env,
        pod_ips: new.addresses.pod,
        cluster_domain: host.resources.settings.cluster_domain.clone(),
        selinux: host.selinux,
        supports_recursive_read_only: host.health.borrow().has_recursive_read_only(&handler),
    };
    blocking(move || {
        files::make_dirs(&log_dir, 0o755)?;
        Ok(HostFiles {
            mounts: mounts.prepare()?,
            groups: plimsoll_node_volumes::supplemental_groups(&mounts.pod_dir, &mounts.pod),
        })
    })
    .await
}

/// Returns what kubelet records on a container, and what we add so that a restarted agent can
/// rebuild its state.
fn annotations(pod: &Pod, new: &NewContainer) -> BTreeMap<String, String> {
    let container = &new.container;
    let image = container.image.as_deref().unwrap_or_default();
    let hash = labels::kubelet_hash(&container.name, image);
    let grace_period = pod.grace_period().as_secs();
    let lifecycle = container.lifecycle.as_ref();
    let pre_stop = lifecycle.and_then(|hooks| serde_json::to_string(hooks.pre_stop.as_ref()?).ok());
    let ports = container
        .ports
        .as_ref()
        .and_then(|ports| serde_json::to_string(ports).ok());
    let annotations = [
        (labels::HASH, Some(hash)),
        (labels::RESTART_COUNT, Some(new.attempt.to_string())),
        (
            labels::TERMINATION_MESSAGE_PATH,
            container.termination_message_path.clone(),
        ),
        (
            labels::TERMINATION_MESSAGE_POLICY,
            container.termination_message_policy.clone(),
        ),
        (
            labels::TERMINATION_GRACE_PERIOD,
            Some(grace_period.to_string()),
        ),
        (labels::PRE_STOP, pre_stop),
        (labels::PORTS, ports),
        (labels::IMAGE, Some(image.into())),
        (labels::CRASHES, Some(new.crashes.to_string())),
    ];
    annotations
        .into_iter()
        .filter_map(|(key, value)| Some((key.to_owned(), value?)))
        .filter(|(_, value)| value.len() <= MAX_ANNOTATION_BYTES)
        .collect()
}
