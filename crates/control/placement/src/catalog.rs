//! The objects other than nodes and pods that bear on a decision, each with only the fields that
//! do.

use std::collections::BTreeMap;

use plimsoll_model::selectors::{Labels, Selector};
use plimsoll_model::storage::{PersistentVolume, PersistentVolumeClaim, Present};
use serde::de::DeserializeOwned;

use crate::Hints;
use crate::pod::Kin;
use crate::storage::{Capacity, Class, CsiDriver, CsiNode};

pub trait Object: DeserializeOwned + PartialEq + 'static {
    /// Its collection in the API.
    const PATH: &str;
    const HINTS: Hints;
    /// Whether a ranking that is kept may depend on it.
    const IN_RANKINGS: bool;
    /// Its namespace and name.
    fn key(&self) -> (&str, &str);
    fn table(catalog: &mut Catalog) -> &mut Table<Self>;
}

macro_rules! catalog {
    ($($field:ident: $type:ty = $path:literal, $hints:expr, $in_rankings:literal;)*) => {
        #[derive(Default)]
        pub struct Catalog {
            $(pub(crate) $field: Table<$type>,)*
        }
        $(impl Object for $type {
            const PATH: &str = $path;
            const HINTS: Hints = $hints;
            const IN_RANKINGS: bool = $in_rankings;

            fn key(&self) -> (&str, &str) {
                (&self.metadata.namespace, &self.metadata.name)
            }

            fn table(catalog: &mut Catalog) -> &mut Table<Self> {
                &mut catalog.$field
            }
        })*
    };
}

catalog! {
    namespaces: Namespace = "/api/v1/namespaces", Hints::NEIGHBOURS.and(Hints::ROOM), true;
    services: Service = "/api/v1/services", Hints::NEIGHBOURS, false;
    controllers: ReplicationController = "/api/v1/replicationcontrollers", Hints::NEIGHBOURS, false;
    replica_sets: ReplicaSet = "/apis/apps/v1/replicasets", Hints::NEIGHBOURS, false;
    stateful_sets: StatefulSet = "/apis/apps/v1/statefulsets", Hints::NEIGHBOURS, false;
    budgets: Budget = "/apis/policy/v1/poddisruptionbudgets", Hints::NONE, false;
    claims: PersistentVolumeClaim = "/api/v1/persistentvolumeclaims", Hints::STORAGE, false;
    volumes: PersistentVolume = "/api/v1/persistentvolumes", Hints::STORAGE, false;
    classes: Class = "/apis/storage.k8s.io/v1/storageclasses", Hints::STORAGE, false;
    csi_nodes: CsiNode = "/apis/storage.k8s.io/v1/csinodes", Hints::STORAGE, false;
    csi_drivers: CsiDriver = "/apis/storage.k8s.io/v1/csidrivers", Hints::STORAGE, false;
    capacities: Capacity = "/apis/storage.k8s.io/v1/csistoragecapacities", Hints::STORAGE, false;
}

impl Catalog {
    pub(crate) fn labels_of(&self, namespace: &str) -> &Labels {
        static NONE: Labels = Labels::new();
        self.namespaces
            .get("", namespace)
            .map_or(&NONE, |namespace| &namespace.metadata.labels)
    }

    /// The pods that this one is spread apart from by default: those of the same Services and the
    /// same controller.
    pub(crate) fn siblings(&self, kin: &Kin) -> Selector {
        let namespace = &kin.namespace;
        let mut labels = Labels::new();
        for selector in self
            .services
            .within(namespace)
            .map(|service| &service.spec.selector)
        {
            if selector
                .iter()
                .all(|(key, value)| kin.labels.get(key) == Some(value))
            {
                labels.extend(selector.clone());
            }
        }
        let of_owner = kin
            .owner
            .as_ref()
            .and_then(|(kind, name)| match kind.as_str() {
                "ReplicaSet" => Some(
                    self.replica_sets
                        .get(namespace, name)?
                        .spec
                        .selector
                        .clone(),
                ),
                "StatefulSet" => Some(
                    self.stateful_sets
                        .get(namespace, name)?
                        .spec
                        .selector
                        .clone(),
                ),
                _ => Some(
                    self.controllers
                        .get(namespace, name)?
                        .spec
                        .selector
                        .clone()
                        .into(),
                ),
            });
        Selector::from(labels).and(of_owner.unwrap_or_default())
    }
}

/// Objects by namespace and name. Each method that changes it says whether it made a difference.
pub struct Table<T>(BTreeMap<String, BTreeMap<String, Box<T>>>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Object> Table<T> {
    pub fn put(&mut self, object: T) -> bool {
        let (namespace, name) = object.key();
        let differs = self.get(namespace, name) != Some(&object);
        self.0
            .entry(namespace.into())
            .or_default()
            .insert(name.into(), Box::new(object));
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

    /// Those whose namespace and name are in `unreadable` stay as they are.
    pub fn replace<'a>(
        &mut self,
        objects: Vec<T>,
        unreadable: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> bool {
        let mut old = Self(std::mem::take(&mut self.0));
        let kept: Vec<_> = unreadable
            .into_iter()
            .filter_map(|(namespace, name)| old.take(namespace, name))
            .collect();
        objects.into_iter().for_each(|object| _ = self.put(object));
        let differs = old.0 != self.0;
        kept.into_iter().for_each(|object| _ = self.put(object));
        differs
    }

    pub(crate) fn get(&self, namespace: &str, name: &str) -> Option<&T> {
        Some(self.0.get(namespace)?.get(name)?)
    }

    pub(crate) fn get_mut(&mut self, namespace: &str, name: &str) -> Option<&mut T> {
        Some(self.0.get_mut(namespace)?.get_mut(name)?)
    }

    pub(crate) fn within(&self, namespace: &str) -> impl Iterator<Item = &T> + use<'_, T> {
        self.0
            .get(namespace)
            .into_iter()
            .flat_map(BTreeMap::values)
            .map(Box::as_ref)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &T> {
        self.0.values().flat_map(BTreeMap::values).map(Box::as_ref)
    }
}

/// Declares parts of API objects, in which any field may be absent.
macro_rules! fields {
    ($($(#[$outer:meta])* struct $name:ident { $($(#[$inner:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$outer])*
        #[derive(Debug, Default, serde::Deserialize, PartialEq)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {
            $($(#[$inner])* pub(crate) $field: $type,)*
        }
    )*};
}
pub(crate) use fields;

fields! {
    struct Named { namespace: String, name: String, }
    struct Labelled { namespace: String, name: String, labels: Labels, }
    struct Namespace { metadata: Labelled, }
    struct Service { metadata: Named, spec: ByLabels, }
    struct ReplicationController { metadata: Named, spec: ByLabels, }
    struct ByLabels { selector: Labels, }
    struct ReplicaSet { metadata: Named, spec: BySelector, }
    struct StatefulSet { metadata: Named, spec: BySelector, }
    struct BySelector { selector: Selector, }
    struct Budget { metadata: Named, spec: BudgetSpec, status: BudgetStatus, }
    struct BudgetSpec { selector: Option<Selector>, }
    struct BudgetStatus { disruptions_allowed: i64, disrupted_pods: BTreeMap<String, Present>, }
}
