//! Accessors for a pod, whose fields are nearly all optional in the API's types.

use std::{collections::BTreeMap, sync::LazyLock, time::Duration};

use k8s_openapi::api::core::v1::{Pod, PodSpec};
use plimsoll_api::escape;
use plimsoll_model::{Uid, items};

use crate::{annotations::CONFIG_SOURCE, container::PodContainer, time::seconds};

/// The lowest priority of the `system-*-critical` priority classes.
pub const SYSTEM_CRITICAL_PRIORITY: i32 = 2_000_000_000;
const DEFAULT_GRACE_PERIOD_SECONDS: i64 = 30;

/// Reads a pod's fields. A field that is absent reads as its default.
pub trait PodExt {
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

    /// Returns `namespace/name`, which is how the log names a pod.
    fn full_name(&self) -> String {
        format!("{}/{}", self.namespace(), self.name())
    }

    /// Returns `name_namespace(uid)`, which is how kubelet's messages name a pod.
    fn long_name(&self) -> String {
        format!("{}_{}({})", self.name(), self.namespace(), self.uid())
    }

    /// Returns the path of the pod's URL on the API server.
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
        let annotations = self.pod().metadata.annotations.as_ref()?;
        annotations.get(key).map(String::as_str)
    }

    /// Whether the pod comes from a manifest on the node, rather than from the API server.
    fn is_static(&self) -> bool {
        self.annotation(CONFIG_SOURCE) == Some("file")
    }

    fn priority(&self) -> i32 {
        self.spec().priority.unwrap_or_default()
    }

    /// Whether the pod is static or has a system-critical priority. The node gives up other pods to
    /// keep such a pod running.
    fn is_critical(&self) -> bool {
        self.is_static() || self.priority() >= SYSTEM_CRITICAL_PRIORITY
    }

    fn on_host_network(&self) -> bool {
        self.spec().host_network == Some(true)
    }

    /// Whether the pod has `hostUsers: false`.
    fn has_user_namespace(&self) -> bool {
        self.spec().host_users == Some(false)
    }

    /// Returns how long the containers have to stop. A deletion's period overrides the spec's.
    fn grace_period(&self) -> Duration {
        let of_deletion = self.pod().metadata.deletion_grace_period_seconds;
        let period = of_deletion.or(self.spec().termination_grace_period_seconds);
        seconds(period.unwrap_or(DEFAULT_GRACE_PERIOD_SECONDS))
    }

    /// Lists the init, regular and ephemeral containers, in the order in which they start.
    fn all_containers(&self) -> impl Iterator<Item = PodContainer<'_>> {
        let spec = self.spec();
        let ephemeral = items(&spec.ephemeral_containers).iter();
        declared_containers(spec).chain(ephemeral.map(PodContainer::ephemeral))
    }

    /// Lists the containers' names, in the order of [`Self::all_containers`].
    fn container_names(&self) -> impl Iterator<Item = &str> {
        let spec = self.spec();
        let declared = items(&spec.init_containers).iter().chain(&spec.containers);
        let ephemeral = items(&spec.ephemeral_containers).iter();
        declared
            .map(|container| container.name.as_str())
            .chain(ephemeral.map(|container| container.name.as_str()))
    }

    /// Finds a container of any kind by a linear search. To look up many, use
    /// [`Self::containers_by_name`].
    fn container(&self, name: &str) -> Option<PodContainer<'_>> {
        let spec = self.spec();
        let mut ephemeral = items(&spec.ephemeral_containers).iter();
        match ephemeral.find(|container| container.name == name) {
            Some(found) => Some(PodContainer::ephemeral(found)),
            None => declared_containers(spec).find(|container| container.name() == name),
        }
    }

    fn containers_by_name(&self) -> BTreeMap<&str, PodContainer<'_>> {
        self.container_names().zip(self.all_containers()).collect()
    }
}

impl PodExt for Pod {
    fn pod(&self) -> &Pod {
        self
    }
}

/// Lists the containers that the pod was created with: all but the ephemeral ones.
fn declared_containers(spec: &PodSpec) -> impl Iterator<Item = PodContainer<'_>> {
    let init = items(&spec.init_containers).iter().map(PodContainer::init);
    init.chain(spec.containers.iter().map(PodContainer::regular))
}
