//! Holds the objects other than nodes and pods, with one [`Lister`] for each kind.

use std::collections::BTreeMap;

use plimsoll_model::selectors::{Labels, Selector};
use plimsoll_model::storage::{PersistentVolume, PersistentVolumeClaim};
use serde::de::DeserializeOwned;

use super::pod::{ControllerKind, ControllerRef};
use super::{
    CsiDriver, CsiNode, CsiStorageCapacity, Namespace, PodDisruptionBudget, PodInfo, PodMeta,
    ReplicaSet, ReplicationController, Service, StatefulSet, StorageClass,
};
use crate::hints::QueueingHints;

/// A kind of object that has a [`Lister`].
pub trait CachedObject: DeserializeOwned + PartialEq + 'static {
    /// The path of its collection in the API.
    const PATH: &str;
    /// Which unschedulable pods a change to such an object could help.
    const HINTS: QueueingHints;
    /// Whether a change to such an object makes the cached rankings of nodes stale.
    const AFFECTS_RANKINGS: bool = false;

    /// Its namespace and name.
    fn key(&self) -> (&str, &str);
    fn lister(listers: &mut Listers) -> &mut Lister<Self>;
}

/// Declares [`Listers`], and implements [`CachedObject`] for each of its kinds.
macro_rules! listers {
    ($($field:ident: $kind:ty {
        path: $path:literal,
        hints: $hints:expr,
        $(affects_rankings: $affects_rankings:literal,)?
    })*) => {
        /// The listers of all kinds.
        #[derive(Default)]
        pub struct Listers {
            $(pub(crate) $field: Lister<$kind>,)*
        }

        $(impl CachedObject for $kind {
            const PATH: &str = $path;
            const HINTS: QueueingHints = $hints;
            $(const AFFECTS_RANKINGS: bool = $affects_rankings;)?

            fn key(&self) -> (&str, &str) {
                (&self.metadata.namespace, &self.metadata.name)
            }

            fn lister(listers: &mut Listers) -> &mut Lister<Self> {
                &mut listers.$field
            }
        })*
    };
}

listers! {
    namespaces: Namespace {
        path: "/api/v1/namespaces",
        hints: QueueingHints::POD_ADDED.union(QueueingHints::POD_REMOVED),
        affects_rankings: true,
    }
    services: Service {
        path: "/api/v1/services",
        hints: QueueingHints::POD_ADDED,
    }
    replication_controllers: ReplicationController {
        path: "/api/v1/replicationcontrollers",
        hints: QueueingHints::POD_ADDED,
    }
    replica_sets: ReplicaSet {
        path: "/apis/apps/v1/replicasets",
        hints: QueueingHints::POD_ADDED,
    }
    stateful_sets: StatefulSet {
        path: "/apis/apps/v1/statefulsets",
        hints: QueueingHints::POD_ADDED,
    }
    budgets: PodDisruptionBudget {
        path: "/apis/policy/v1/poddisruptionbudgets",
        hints: QueueingHints::NONE,
    }
    claims: PersistentVolumeClaim {
        path: "/api/v1/persistentvolumeclaims",
        hints: QueueingHints::STORAGE_CHANGED,
    }
    volumes: PersistentVolume {
        path: "/api/v1/persistentvolumes",
        hints: QueueingHints::STORAGE_CHANGED,
    }
    storage_classes: StorageClass {
        path: "/apis/storage.k8s.io/v1/storageclasses",
        hints: QueueingHints::STORAGE_CHANGED,
    }
    csi_nodes: CsiNode {
        path: "/apis/storage.k8s.io/v1/csinodes",
        hints: QueueingHints::STORAGE_CHANGED,
    }
    csi_drivers: CsiDriver {
        path: "/apis/storage.k8s.io/v1/csidrivers",
        hints: QueueingHints::STORAGE_CHANGED,
    }
    storage_capacities: CsiStorageCapacity {
        path: "/apis/storage.k8s.io/v1/csistoragecapacities",
        hints: QueueingHints::STORAGE_CHANGED,
    }
}

impl Listers {
    pub(crate) fn namespace_labels(&self, name: &str) -> &Labels {
        static NO_LABELS: Labels = Labels::new();
        let namespace = self.namespaces.get("", name);
        namespace.map_or(&NO_LABELS, |namespace| &namespace.metadata.labels)
    }

    /// Selects the pods that this one is spread apart from by default: those that belong to the
    /// same Services and the same controller.
    pub(crate) fn default_spread_selector(&self, pod: &PodMeta) -> Selector {
        let mut of_services = Labels::new();
        for service in self.services.in_namespace(&pod.namespace) {
            let selector = &service.spec.selector;
            if selector
                .iter()
                .all(|(key, value)| pod.labels.get(key) == Some(value))
            {
                of_services.extend(selector.clone());
            }
        }
        let controller = pod.controller.as_ref();
        let of_controller = controller.and_then(|it| self.controller_selector(&pod.namespace, it));
        Selector::from(of_services).and(of_controller.unwrap_or_default())
    }

    fn controller_selector(&self, namespace: &str, controller: &ControllerRef) -> Option<Selector> {
        let name = &controller.name;
        Some(match controller.kind {
            ControllerKind::ReplicaSet => {
                let set = self.replica_sets.get(namespace, name)?;
                set.spec.selector.clone()
            }
            ControllerKind::StatefulSet => {
                let set = self.stateful_sets.get(namespace, name)?;
                set.spec.selector.clone()
            }
            ControllerKind::ReplicationController => {
                let controller = self.replication_controllers.get(namespace, name)?;
                controller.spec.selector.clone().into()
            }
        })
    }

    /// The disruption budgets that deleting this pod would count against.
    pub(crate) fn budgets_of<'a>(
        &'a self,
        pod: &'a PodInfo,
    ) -> impl Iterator<Item = &'a PodDisruptionBudget> {
        self.budgets.in_namespace(pod.namespace()).filter(|budget| {
            let selector = budget.spec.selector.as_ref();
            selector.is_some_and(|selector| selector.matches(&pod.meta.labels))
                && !budget.status.disrupted_pods.contains_key(&*pod.name)
        })
    }
}

/// The objects of one kind, by namespace and name. Cluster-scoped objects have the namespace "".
///
/// Each method that changes it returns whether the contents differ afterwards.
pub struct Lister<T>(BTreeMap<String, BTreeMap<String, Box<T>>>);

impl<T> Default for Lister<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: CachedObject> Lister<T> {
    /// Adds an object, or replaces its earlier version.
    pub fn put(&mut self, object: T) -> bool {
        let (namespace, name) = object.key();
        let differs = self.get(namespace, name) != Some(&object);
        let objects = self.0.entry(namespace.into()).or_default();
        objects.insert(name.into(), Box::new(object));
        differs
    }

    pub fn remove(&mut self, object: &T) -> bool {
        let (namespace, name) = object.key();
        self.take(namespace, name).is_some()
    }

    fn take(&mut self, namespace: &str, name: &str) -> Option<T> {
        let objects = self.0.get_mut(namespace)?;
        let object = objects.remove(name)?;
        if objects.is_empty() {
            self.0.remove(namespace);
        }
        Some(*object)
    }

    /// Replaces the contents with a new list. `unreadable` has the namespace and name of each
    /// listed object that couldn't be decoded. Those keep their last known version.
    pub fn replace<'a>(
        &mut self,
        objects: Vec<T>,
        unreadable: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> bool {
        let mut old = std::mem::take(self);
        let kept: Vec<_> = unreadable
            .into_iter()
            .filter_map(|(namespace, name)| old.take(namespace, name))
            .collect();
        for object in objects {
            self.put(object);
        }
        let differs = old.0 != self.0;
        for object in kept {
            self.put(object);
        }
        differs
    }

    pub(crate) fn get(&self, namespace: &str, name: &str) -> Option<&T> {
        Some(self.0.get(namespace)?.get(name)?)
    }

    pub(crate) fn get_mut(&mut self, namespace: &str, name: &str) -> Option<&mut T> {
        Some(self.0.get_mut(namespace)?.get_mut(name)?)
    }

    pub(crate) fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &T> + use<'_, T> {
        let objects = self.0.get(namespace).into_iter();
        objects.flat_map(BTreeMap::values).map(Box::as_ref)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &T> {
        self.0.values().flat_map(BTreeMap::values).map(Box::as_ref)
    }
}
