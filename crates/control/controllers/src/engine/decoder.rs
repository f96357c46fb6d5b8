//! From an object's JSON to what the cache keeps of it.
//!
//! An object that is missing from the cache would be taken for deleted. So whatever has a name and
//! a UID is kept, if need be with nothing but its metadata.

#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects)]

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;

use plimsoll_model::Interner;
use plimsoll_model::Uid;
use plimsoll_model::selectors::{Labels, Selector};
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};

use super::object::Body;
use super::pod::PodParts;
use super::time::Time;
use super::{Keep, Key, NODES, Object, Owner, Pod, Resource, verbatim};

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

/// Replicas share their labels, their owners and most of what is kept of a pod.
#[derive(Default)]
pub(super) struct Decoder {
    labels: Interner<Labels>,
    owners: Interner<Vec<Owner>>,
    pods: PodParts,
}

impl Decoder {
    /// Fails only for what has no valid metadata, which the API server never stores.
    pub fn decode(&mut self, resource: &Rc<Resource>, text: &[u8]) -> serde_json::Result<Object> {
        let parts: Parts = serde_json::from_slice(text)?;
        let (selector, body) = self
            .content(resource, &parts, text)
            .unwrap_or_else(|error| (None, Body::Unreadable(error.to_string().into())));
        let metadata = parts.metadata;
        Ok(Object {
            resource: resource.clone(),
            key: Key::new(&metadata.namespace, &metadata.name),
            uid: Uid::new(&metadata.uid),
            version: metadata.resource_version.parse().unwrap_or_default(),
            generation: metadata.generation,
            created: metadata.creation_timestamp.map_or(0, |time| time.0),
            deleted: metadata.deletion_timestamp.map(|time| time.0),
            deletion_grace: metadata.deletion_grace_period_seconds,
            labels: self
                .labels
                .get(&metadata.labels, Option::unwrap_or_default)?,
            owners: self
                .owners
                .get(&metadata.owner_references, Option::unwrap_or_default)?,
            finalizers: metadata.finalizers.unwrap_or_default(),
            selector,
            body,
        })
    }

    fn content(
        &mut self,
        resource: &Resource,
        parts: &Parts,
        text: &[u8],
    ) -> serde_json::Result<(Option<Selector>, Body)> {
        let [spec, status] =
            [parts.spec, parts.status].map(|part| part.map_or("{}", RawValue::get).as_bytes());
        let selector = match resource.keep {
            Keep::Selecting => serde_json::from_slice::<Selecting<Selector>>(spec)?.selector,
            Keep::SelectingByLabels => serde_json::from_slice::<Selecting<Labels>>(spec)?
                .selector
                .map(Into::into),
            _ => None,
        };
        let body = match resource.keep {
            Keep::Metadata => Body::None,
            Keep::Pod => Body::Pod(Box::new(Pod::decode(
                parts.metadata.annotations,
                spec,
                status,
                &mut self.pods,
            )?)),
            _ => Body::Text(trimmed(text, resource)?.into_boxed_str().into()),
        };
        Ok((selector, body))
    }

    /// Frees the shared values that no object has any more.
    pub fn sweep(&mut self) {
        self.labels.sweep();
        self.owners.sweep();
        self.pods.sweep();
    }
}

/// Without what is large and of no use here. An update that lacks `managedFields` leaves them as
/// they are, and a Node is only ever patched.
fn trimmed(text: &[u8], resource: &Resource) -> serde_json::Result<String> {
    type Fields<'a> = BTreeMap<Cow<'a, str>, &'a RawValue>;
    let mut fields: Fields = serde_json::from_slice(text)?;
    let without = |part: &str, field: &str| {
        let mut inner: Fields =
            serde_json::from_slice(fields.get(part).map_or("{}", |raw| raw.get()).as_bytes())?;
        inner.remove(field);
        to_raw_value(&inner)
    };
    let metadata = without("metadata", "managedFields")?;
    let status = resource
        .is(NODES)
        .then(|| without("status", "images"))
        .transpose()?;
    fields.insert("metadata".into(), &metadata);
    fields.extend(status.as_deref().map(|status| ("status".into(), status)));
    let text = serde_json::to_string(&fields)?;
    Ok(if verbatim::needs_wrapping(&text) {
        verbatim::read(text.as_bytes())?.to_string()
    } else {
        text
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::testing::{self, odd_json, odd_time};
    use super::super::{DEPLOYMENTS, Json, KNOWN, PODS, json, now};
    use super::*;

    #[test]
    fn content_that_cannot_be_read_leaves_the_object_with_its_metadata() {
        let owners = json!([{"apiVersion": "v1", "kind": "Node", "name": "n", "uid": "u"}]);
        let odd = json!({"metadata": {"name": "odd", "ownerReferences": owners}, "spec": {"selector": 1, "volumes": 1}});
        for resource in [PODS, DEPLOYMENTS] {
            let object = Object::fixture(resource, &odd);
            assert!(
                object.unreadable().is_some() && object.name() == "odd" && object.owners.len() == 1
            );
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
                    "name": "n".repeat(253), "uid": "u", "generation": number, "creationTimestamp": time,
                    "deletionTimestamp": time, "deletionGracePeriodSeconds": number, "managedFields": managed,
                },
                "spec": {"replicas": 3, "activeDeadlineSeconds": number, "template": {"metadata": {"managedFields": managed}}},
                "data": "ODD",
                "status": {
                    "startTime": time, "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": time}],
                    "containerStatuses": [{"restartCount": i32::MAX}, {"restartCount": i32::MAX}],
                },
            });
            let text = text.to_string().replace("\"ODD\"", &odd);
            for resource in KNOWN {
                let object = Decoder::default().decode(&Rc::new((*resource).clone()), text.as_bytes()).unwrap();
                prop_assert_eq!(object.unreadable(), None);
                prop_assert_eq!(object.deleted.unwrap() > now(), is_future);
                match resource.keep {
                    Keep::Metadata => {}
                    Keep::Pod => {
                        prop_assert_eq!(object.pod().is_available(1, now()), !is_future);
                        prop_assert!(!object.pod().is_available(i64::MAX, now()));
                    }
                    _ => {
                        let whole = object.json();
                        prop_assert_eq!(whole["spec"]["replicas"].int(), 3);
                        prop_assert_eq!(whole["status"]["startTime"].time(), object.deleted);
                        let written = String::from_utf8(verbatim::write(&object.json()).unwrap()).unwrap();
                        let data = format!("\"data\":{odd}");
                        prop_assert!(written.contains(&data));
                    }
                }
            }
        }
    }
}
