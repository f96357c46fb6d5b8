//! One version of one object, as the cache keeps it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::PodSpec;
use plimsoll_model::Uid;
use plimsoll_model::selectors::{Labels, Selector};
use plimsoll_placement::{Interner, Shared};
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::{Keep, Pod, Resource};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// Empty for an object of the cluster.
    pub namespace: Rc<str>,
    pub name: Rc<str>,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// Another name in the same namespace.
    pub fn beside(&self, name: &str) -> Self {
        Self { namespace: self.namespace.clone(), name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}{}", self.namespace, if self.namespace.is_empty() { "" } else { "/" }, self.name)
    }
}

#[derive(Clone, Debug, Default, Deserialize, serde::Serialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub controller: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub block_owner_deletion: bool,
}

pub struct Object {
    pub resource: Rc<Resource>,
    pub key: Key,
    pub uid: Uid,
    /// 0 where the server's versions aren't numbers.
    pub version: u64,
    pub generation: i64,
    pub created: i64,
    /// When its grace period ends.
    pub deleted: Option<i64>,
    pub labels: Shared<Labels>,
    pub owners: Shared<Vec<Owner>>,
    pub finalizers: Vec<String>,
    /// `None` selects nothing.
    pub selector: Option<Selector>,
    body: Body,
}

enum Body {
    None,
    /// Text takes a tenth of the memory of a tree.
    Text(Box<str>),
    Pod(Box<Pod>),
}

impl Object {
    /// Null if only its metadata is kept.
    pub fn json(&self) -> Value {
        self.parse().unwrap_or_default()
    }

    pub fn parse<T: serde::de::DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_slice(if let Body::Text(text) = &self.body { text.as_bytes() } else { b"null" })
    }

    /// For any other object, that of an empty pod.
    pub fn pod(&self) -> &Pod {
        thread_local! {
            static NONE: &'static Pod = Box::leak(Box::default());
        }
        if let Body::Pod(pod) = &self.body { pod } else { NONE.with(|none| *none) }
    }

    pub fn name(&self) -> &str {
        &self.key.name
    }

    pub fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", String::as_str)
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.owners.iter().find(|owner| owner.controller)
    }

    pub fn is_controlled_by(&self, owner: &Self) -> bool {
        self.controller().is_some_and(|controller| controller.uid == owner.uid.as_str())
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }

    pub fn selects(&self, other: &Self) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(&other.labels))
    }

    /// The reference that makes it another's controller.
    pub fn as_owner(&self) -> Value {
        let Resource { api_version, kind, .. } = &*self.resource;
        let (name, uid) = (self.name(), self.uid.as_str());
        json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true, "blockOwnerDeletion": true})
    }

    pub fn reference(&self) -> Value {
        json!({"kind": self.resource.kind, "namespace": self.key.namespace, "name": self.name(), "uid": self.uid.as_str()})
    }

    /// A pod that neither has ended nor is being deleted.
    pub fn is_active(&self) -> bool {
        self.deleted.is_none() && !self.pod().phase.has_ended()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    namespace: Cow<'a, str>,
    #[serde(borrow)]
    uid: Cow<'a, str>,
    #[serde(borrow)]
    resource_version: Cow<'a, str>,
    generation: i64,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    labels: Option<&'a RawValue>,
    annotations: Option<&'a RawValue>,
    owner_references: Option<&'a RawValue>,
    finalizers: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Parts<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    spec: Option<&'a RawValue>,
    status: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Selecting<T> {
    selector: Option<T>,
}

/// Replicas share their labels, their owners and their shapes.
#[derive(Default)]
pub(super) struct Decoder {
    labels: Interner<Labels>,
    owners: Interner<Vec<Owner>>,
    shapes: Interner<PodSpec>,
}

impl Decoder {
    pub fn decode(&mut self, resource: &Rc<Resource>, text: &[u8]) -> serde_json::Result<Object> {
        let Parts { metadata, spec, status } = serde_json::from_slice(text)?;
        let [spec, status] = [spec, status].map(|part| part.map_or("{}", RawValue::get).as_bytes());
        Ok(Object {
            resource: resource.clone(),
            key: Key::new(&metadata.namespace, &metadata.name),
            uid: Uid::new(&metadata.uid),
            version: metadata.resource_version.parse().unwrap_or_default(),
            generation: metadata.generation,
            created: metadata.creation_timestamp.map_or(0, Timestamp::as_second),
            deleted: metadata.deletion_timestamp.map(Timestamp::as_second),
            labels: self.labels.get(&metadata.labels, Option::unwrap_or_default)?,
            owners: self.owners.get(&metadata.owner_references, Option::unwrap_or_default)?,
            finalizers: metadata.finalizers.unwrap_or_default(),
            selector: match resource.keep {
                Keep::Selecting => serde_json::from_slice::<Selecting<Selector>>(spec)?.selector,
                Keep::SelectingByLabels => serde_json::from_slice::<Selecting<Labels>>(spec)?.selector.map(Into::into),
                _ => None,
            },
            body: match resource.keep {
                Keep::Metadata => Body::None,
                Keep::Pod => Body::Pod(Box::new(Pod::decode(metadata.annotations, spec, status, &mut self.shapes)?)),
                _ => Body::Text(trimmed(text, resource)?),
            },
        })
    }
}

/// Without what is large and of no use here. An update that lacks `managedFields` leaves them as they are, and a Node
/// is only ever patched.
fn trimmed(text: &[u8], resource: &Resource) -> serde_json::Result<Box<str>> {
    type Fields<'a> = BTreeMap<Cow<'a, str>, &'a RawValue>;
    let mut fields: Fields = serde_json::from_slice(text)?;
    let without = |part: &str, field: &str| {
        let mut inner: Fields = serde_json::from_slice(fields.get(part).map_or("{}", |raw| raw.get()).as_bytes())?;
        inner.remove(field);
        to_raw_value(&inner)
    };
    let metadata = without("metadata", "managedFields")?;
    let status = resource.is(super::NODES).then(|| without("status", "images")).transpose()?;
    fields.insert("metadata".into(), &metadata);
    fields.extend(status.as_deref().map(|status| ("status".into(), status)));
    Ok(serde_json::to_string(&fields)?.into())
}
