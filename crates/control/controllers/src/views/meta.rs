//! The metadata that every object has, and references from one object to another.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Time, view};

/// Labels, annotations, or the data of a ConfigMap.
pub type StringMap = BTreeMap<String, String>;

view! {
    /// The metadata that a controller may write. The cached `Object` has the rest.
    pub struct ObjectMeta {
        pub name: String,
        pub generate_name: String,
        pub labels: StringMap,
        pub annotations: StringMap,
        pub owner_references: Vec<OwnerReference>,
        pub finalizers: Vec<String>,
    }

    /// An object of any kind, of which only the metadata is read.
    pub struct PartialObject {
        pub metadata: LiveMetadata,
    }

    /// An object's metadata as the API server has it now. The cache may be behind.
    pub struct LiveMetadata {
        pub namespace: String,
        pub name: String,
        pub uid: String,
        pub resource_version: String,
        pub creation_timestamp: Option<Time>,
        pub deletion_timestamp: Option<Time>,
        pub deletion_grace_period_seconds: Option<i64>,
        pub finalizers: Vec<String>,
    }

    pub struct ObjectReference {
        #[serde(skip_serializing_if = "String::is_empty")]
        pub api_version: String,
        #[serde(skip_serializing_if = "String::is_empty")]
        pub kind: String,
        #[serde(skip_serializing_if = "String::is_empty")]
        pub namespace: String,
        #[serde(skip_serializing_if = "String::is_empty")]
        pub name: String,
        #[serde(skip_serializing_if = "String::is_empty")]
        pub uid: String,
        #[serde(skip_serializing_if = "String::is_empty")]
        pub resource_version: String,
        #[serde(skip_serializing_if = "String::is_empty")]
        pub field_path: String,
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub controller: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub block_owner_deletion: bool,
}

impl ObjectMeta {
    /// The metadata of a new object that has nothing but a name.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub fn set_annotation(&mut self, key: &str, value: impl Into<String>) {
        self.annotations.insert(key.into(), value.into());
    }

    pub fn set_label(&mut self, key: &str, value: impl Into<String>) {
        self.labels.insert(key.into(), value.into());
    }
}
