//! One view of a pod's init, sidecar, regular and ephemeral containers.

use std::borrow::Cow;

use k8s_openapi::api::core::v1::{Container, EphemeralContainer};
use plimsoll_model::requests::is_sidecar;

/// The part that a container plays in its pod's lifecycle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainerKind {
    /// An init container that runs to completion before the next one starts.
    Init,
    /// An init container with `restartPolicy: Always`, which runs beside the regular ones.
    Sidecar,
    /// One of `spec.containers`.
    Regular,
    /// One that was added to the running pod, as `kubectl debug` does.
    Ephemeral,
}

/// A container's spec, together with its kind.
#[derive(Clone, Debug)]
pub struct PodContainer<'a> {
    pub kind: ContainerKind,
    /// It is owned for an ephemeral container, which has a type of its own in the API.
    pub container: Cow<'a, Container>,
}

impl<'a> PodContainer<'a> {
    pub fn name(&self) -> &str {
        &self.container.name
    }

    pub fn image(&self) -> &str {
        self.container.image.as_deref().unwrap_or_default()
    }

    pub(crate) fn init(container: &'a Container) -> Self {
        let kind = if is_sidecar(container) {
            ContainerKind::Sidecar
        } else {
            ContainerKind::Init
        };
        Self {
            kind,
            container: Cow::Borrowed(container),
        }
    }

    pub(crate) fn regular(container: &'a Container) -> Self {
        Self {
            kind: ContainerKind::Regular,
            container: Cow::Borrowed(container),
        }
    }

    /// Copies the fields that the API allows on an ephemeral container.
    pub(crate) fn ephemeral(from: &EphemeralContainer) -> Self {
        let from = from.clone();
        let container = Container {
            name: from.name,
            image: from.image,
            image_pull_policy: from.image_pull_policy,
            command: from.command,
            args: from.args,
            working_dir: from.working_dir,
            env: from.env,
            env_from: from.env_from,
            volume_mounts: from.volume_mounts,
            volume_devices: from.volume_devices,
            security_context: from.security_context,
            termination_message_path: from.termination_message_path,
            termination_message_policy: from.termination_message_policy,
            stdin: from.stdin,
            stdin_once: from.stdin_once,
            tty: from.tty,
            ..Container::default()
        };
        Self {
            kind: ContainerKind::Ephemeral,
            container: Cow::Owned(container),
        }
    }
}
