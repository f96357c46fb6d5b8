//! Short ways to read a pod.

#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)
)]

use std::{borrow::Cow, collections::BTreeMap, sync::LazyLock, time::Duration};

use k8s_openapi::api::core::v1::{Container, EphemeralContainer, Pod, PodSpec};
use plimsoll_api::escape;
use plimsoll_model::{Uid, items, requests::is_sidecar};
use tokio::time::Instant;

/// Where a pod came from: `api` or `file`.
pub const SOURCE: &str = "kubernetes.io/config.source";
/// A static pod's UID, on the pod and on its mirror.
pub const STATIC_UID: &str = "kubernetes.io/config.hash";
/// Marks a mirror pod.
pub const MIRROR: &str = "kubernetes.io/config.mirror";
/// The lowest priority of the `system-*-critical` classes.
pub const CRITICAL_PRIORITY: i32 = 2_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Init,
    Sidecar,
    Main,
    Ephemeral,
}

/// A container, with its place in the pod.
#[derive(Clone, Debug)]
pub struct Member<'a> {
    pub role: Role,
    pub container: Cow<'a, Container>,
}

impl Member<'_> {
    pub fn name(&self) -> &str {
        &self.container.name
    }

    pub fn image(&self) -> &str {
        self.container.image.as_deref().unwrap_or_default()
    }
}

pub trait Manifest {
    fn pod(&self) -> &Pod;

    fn name(&self) -> &str {
        self.pod().metadata.name.as_deref().unwrap_or_default()
    }

    fn namespace(&self) -> &str {
        self.pod().metadata.namespace.as_deref().unwrap_or_default()
    }

    fn uid(&self) -> Uid {
        Uid::of(&self.pod().metadata)
    }

    /// As logs name it.
    fn full_name(&self) -> String {
        format!("{}/{}", self.namespace(), self.name())
    }

    /// As kubelet's messages name it.
    fn long_name(&self) -> String {
        format!("{}_{}({})", self.name(), self.namespace(), self.uid())
    }

    fn api_path(&self) -> String {
        format!(
            "/api/v1/namespaces/{}/pods/{}",
            escape(self.namespace()),
            escape(self.name())
        )
    }

    fn spec(&self) -> &PodSpec {
        static EMPTY: LazyLock<PodSpec> = LazyLock::new(PodSpec::default);
        self.pod().spec.as_ref().unwrap_or(&EMPTY)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.pod()
            .metadata
            .annotations
            .as_ref()?
            .get(key)
            .map(String::as_str)
    }

    fn is_static(&self) -> bool {
        self.annotation(SOURCE) == Some("file")
    }

    fn priority(&self) -> i32 {
        self.spec().priority.unwrap_or_default()
    }

    /// Whether the node would rather lose other pods than this one.
    fn is_critical(&self) -> bool {
        self.is_static() || self.priority() >= CRITICAL_PRIORITY
    }

    fn on_host_network(&self) -> bool {
        self.spec().host_network == Some(true)
    }

    fn grace(&self) -> Duration {
        let deleting = self.pod().metadata.deletion_grace_period_seconds;
        seconds(
            deleting
                .or(self.spec().termination_grace_period_seconds)
                .unwrap_or(30),
        )
    }

    /// Every container, in the order in which they start.
    fn members(&self) -> impl Iterator<Item = Member<'_>> {
        let spec = self.spec();
        let member = |role, container| Member {
            role,
            container: Cow::Borrowed(container),
        };
        let init = items(&spec.init_containers).iter();
        init.map(move |container| {
            member(
                if is_sidecar(container) {
                    Role::Sidecar
                } else {
                    Role::Init
                },
                container,
            )
        })
        .chain(
            spec.containers
                .iter()
                .map(move |container| member(Role::Main, container)),
        )
        .chain(items(&spec.ephemeral_containers).iter().map(ephemeral))
    }

    /// The containers' names, in the order of [`Self::members`].
    fn container_names(&self) -> impl Iterator<Item = &str> {
        let spec = self.spec();
        let regular = items(&spec.init_containers)
            .iter()
            .chain(&spec.containers)
            .map(|one| one.name.as_str());
        regular.chain(
            items(&spec.ephemeral_containers)
                .iter()
                .map(|one| one.name.as_str()),
        )
    }

    /// This searches all containers. To look up many, use [`Self::members_by_name`].
    fn member(&self, name: &str) -> Option<Member<'_>> {
        match items(&self.spec().ephemeral_containers)
            .iter()
            .find(|one| one.name == name)
        {
            Some(found) => Some(ephemeral(found)),
            None => self
                .members()
                .take_while(|member| member.role != Role::Ephemeral)
                .find(|one| one.name() == name),
        }
    }

    fn members_by_name(&self) -> BTreeMap<&str, Member<'_>> {
        self.container_names().zip(self.members()).collect()
    }
}

impl Manifest for Pod {
    fn pod(&self) -> &Pod {
        self
    }
}

/// A count of seconds from the API, kept within what clocks can add.
pub fn seconds(count: impl Into<i64>) -> Duration {
    Duration::from_secs(count.into().clamp(0, u32::MAX.into()) as u64)
}

/// The time that is `wait` after `from`, where a wait of over a century counts as one.
pub fn after(from: Instant, wait: Duration) -> Instant {
    from.checked_add(wait.min(seconds(u32::MAX)))
        .unwrap_or(from)
}

/// The API refuses the fields that are left out here on an ephemeral container.
fn ephemeral(from: &EphemeralContainer) -> Member<'_> {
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
    Member {
        role: Role::Ephemeral,
        container: Cow::Owned(container),
    }
}
