//! Turns an object's JSON into what the cache keeps of it.
//!
//! An object that is missing from the cache would be taken for deleted. So whatever has a name and
//! a UID is kept, if need be with nothing but its metadata.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;

use plimsoll_model::selectors::{Labels, Selector};
use plimsoll_model::{Interner, Uid};
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};

use super::object::{Content, Key, Object};
use super::pod::{PodInterners, PodSummary};
use super::resource::{Keep, NODES, Resource};
use crate::json;
use crate::views::{OwnerReference, Time};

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
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    deletion_grace_period_seconds: Option<i64>,
    labels: Option<&'a RawValue>,
    annotations: Option<&'a RawValue>,
    owner_references: Option<&'a RawValue>,
    finalizers: Option<Vec<String>>,
}

/// An object whose spec and status are not parsed yet.
#[derive(Deserialize)]
struct Parts<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    spec: Option<&'a RawValue>,
    status: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct SpecWithSelector<T> {
    selector: Option<T>,
}

/// Decodes objects so that replicas share their labels, their owners and most of a pod's summary.
#[derive(Default)]
pub struct Decoder {
    labels: Interner<Labels>,
    owners: Interner<Vec<OwnerReference>>,
    pods: PodInterners,
}

impl Decoder {
    /// Fails only for an object without valid metadata, which the API server never stores.
    pub fn decode(&mut self, resource: &Rc<Resource>, text: &[u8]) -> serde_json::Result<Object> {
        let parts: Parts = serde_json::from_slice(text)?;
        let (selector, content) = match self.content(resource, &parts, text) {
            Ok(decoded) => decoded,
            Err(error) => (None, Content::Unreadable(error.to_string().into())),
        };
        let metadata = parts.metadata;
        let owners = &metadata.owner_references;
        Ok(Object {
            resource: resource.clone(),
            key: Key::new(&metadata.namespace, &metadata.name),
            uid: Uid::new(&metadata.uid),
            resource_version: metadata.resource_version.parse().unwrap_or_default(),
            generation: metadata.generation,
            creation_timestamp: metadata.creation_timestamp.unwrap_or_default(),
            deletion_timestamp: metadata.deletion_timestamp,
            deletion_grace_period_seconds: metadata.deletion_grace_period_seconds,
            labels: self
                .labels
                .get(&metadata.labels, Option::unwrap_or_default)?,
            owner_references: self.owners.get(owners, Option::unwrap_or_default)?,
            finalizers: metadata.finalizers.unwrap_or_default(),
            selector,
            content,
        })
    }

    fn content(
        &mut self,
        resource: &Resource,
        parts: &Parts,
        text: &[u8],
    ) -> serde_json::Result<(Option<Selector>, Content)> {
        let spec = parts.spec.map_or("{}", RawValue::get);
        let status = parts.status.map_or("{}", RawValue::get);
        let selector = match resource.keep {
            Keep::WithLabelSelector => serde_json::from_str::<SpecWithSelector<_>>(spec)?.selector,
            Keep::WithMapSelector => {
                let spec: SpecWithSelector<Labels> = serde_json::from_str(spec)?;
                spec.selector.map(Selector::from)
            }
            _ => None,
        };
        let content = match resource.keep {
            Keep::Metadata => Content::None,
            Keep::PodSummary => {
                let annotations = parts.metadata.annotations.map_or("{}", RawValue::get);
                let pod = PodSummary::decode(annotations, spec, status, &mut self.pods)?;
                Content::Pod(Box::new(pod))
            }
            _ => Content::Text(without_bulky_fields(text, resource)?.into()),
        };
        Ok((selector, content))
    }

    /// Frees the shared values that no object has any more.
    pub fn sweep(&mut self) {
        self.labels.sweep();
        self.owners.sweep();
        self.pods.sweep();
    }
}

/// Drops `managedFields`, and a Node's list of images. Neither is lost by a later write: an update
/// that lacks `managedFields` leaves them as they are, and a Node is only ever patched.
fn without_bulky_fields(text: &[u8], resource: &Resource) -> serde_json::Result<String> {
    type Fields<'a> = BTreeMap<Cow<'a, str>, &'a RawValue>;
    let mut fields: Fields = serde_json::from_slice(text)?;
    let without = |part: &str, field: &str| {
        let mut inner: Fields =
            serde_json::from_str(fields.get(part).map_or("{}", |raw| raw.get()))?;
        inner.remove(field);
        to_raw_value(&inner)
    };
    let metadata = without("metadata", "managedFields")?;
    let is_node = resource.is(NODES);
    let status = is_node.then(|| without("status", "images")).transpose()?;
    fields.insert("metadata".into(), &metadata);
    if let Some(status) = &status {
        fields.insert("status".into(), status);
    }
    json::normalize(serde_json::to_string(&fields)?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::cache::Typed;
    use crate::cache::resource::{DEPLOYMENTS, KNOWN, PODS};
    use crate::testing::{self, NOW, odd_json, odd_time};
    use crate::views::{Kind, view};

    view! {
        struct AnyKind {
            spec: AnySpec,
            status: AnyStatus,
        }

        struct AnySpec {
            replicas: i64,
        }

        struct AnyStatus {
            start_time: Option<Time>,
        }
    }

    impl Kind for AnyKind {
        const KINDS: &[&str] = &["Any"];
    }

    #[test]
    fn content_that_cannot_be_read_leaves_the_object_with_its_metadata() {
        let owners = json!([{"apiVersion": "v1", "kind": "Node", "name": "n", "uid": "u"}]);
        let odd = json!({
            "metadata": {"name": "odd", "ownerReferences": owners},
            "spec": {"selector": 1, "volumes": 1},
        });
        for resource in [PODS, DEPLOYMENTS] {
            let object = testing::object(resource, &odd);
            assert!(object.unreadable().is_some());
            assert_eq!(object.name(), "odd");
            assert_eq!(object.owner_references.len(), 1);
        }
    }

    proptest! {
        #![proptest_config(testing::seeded(24))]

        #[test]
        fn every_kind_is_read_whole_whatever_its_times_and_free_form_parts(
            (time, is_future) in odd_time(),
            odd in odd_json(),
            number in prop::sample::select(vec![i64::MIN, -1, 0, i64::MAX]),
        ) {
            let managed = json!([{"time": time, "fieldsV1": "ODD"}]);
            let text = json!({
                "metadata": {
                    "name": "n".repeat(253),
                    "uid": "u",
                    "generation": number,
                    "creationTimestamp": time,
                    "deletionTimestamp": time,
                    "deletionGracePeriodSeconds": number,
                    "managedFields": managed,
                },
                "spec": {
                    "replicas": 3,
                    "activeDeadlineSeconds": number,
                    "template": {"metadata": {"managedFields": managed}},
                },
                "data": "ODD",
                "status": {
                    "startTime": time,
                    "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": time}],
                    "containerStatuses": [{"restartCount": i32::MAX}, {"restartCount": i32::MAX}],
                },
            });
            let text = text.to_string().replace("\"ODD\"", &odd);
            for resource in KNOWN {
                let any_kind = Rc::new(Resource { kind: "Any".into(), ..(*resource).clone() });
                let object = Decoder::default().decode(&any_kind, text.as_bytes()).unwrap();
                prop_assert_eq!(object.unreadable(), None);
                prop_assert_eq!(object.deletion_timestamp.unwrap() > NOW, is_future);
                match resource.keep {
                    Keep::Metadata => {}
                    Keep::PodSummary => {
                        prop_assert_eq!(object.pod().is_available(1, NOW), !is_future);
                        prop_assert!(!object.pod().is_available(i64::MAX, NOW));
                    }
                    _ => {
                        let typed = Typed::<AnyKind>::new(&Rc::new(object)).unwrap();
                        prop_assert_eq!(typed.spec.replicas, 3);
                        prop_assert_eq!(typed.status.start_time, typed.object.deletion_timestamp);
                        let update = typed.edit(|view| view.spec.replicas = 4).unwrap();
                        let written = String::from_utf8(update.to_json().unwrap()).unwrap();
                        let data = format!("\"data\":{odd}");
                        prop_assert!(written.contains(&data) && written.contains("\"replicas\":4"));
                    }
                }
            }
        }
    }
}
