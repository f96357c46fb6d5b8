//! The identity and the content of a ConfigMap, a Secret, a RuntimeClass or trust bundles.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::ByteString;
use plimsoll_api::escape;
use serde::{Deserialize, Serialize};

/// The kinds of object that a pod refers to by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ObjectKind {
    ConfigMap,
    Secret,
    RuntimeClass,
    /// One ClusterTrustBundle.
    TrustBundle,
    /// The ClusterTrustBundles of one signer, which count as one object with the signer's name.
    SignerTrustBundles,
}

/// Names one object. It displays as messages name the object: `configmap "settings"`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ObjectKey {
    pub(crate) kind: ObjectKind,
    namespace: String,
    name: String,
    /// The label selector that picks among a signer's trust bundles.
    labels: String,
}

impl ObjectKey {
    /// `namespace` is ignored for the kinds that are cluster-scoped.
    pub fn new(kind: ObjectKind, namespace: &str, name: &str) -> Self {
        let namespace = match kind {
            ObjectKind::ConfigMap | ObjectKind::Secret => namespace,
            _ => "",
        };
        Self {
            kind,
            namespace: namespace.into(),
            name: name.into(),
            labels: String::new(),
        }
    }

    pub(crate) fn with_labels(self, labels: String) -> Self {
        Self { labels, ..self }
    }

    /// Returns the path that lists just this object. It is also the key in the offline cache.
    /// For trust bundles it lacks the group and the version, which depends on the server.
    pub(crate) fn watch_path(&self) -> String {
        let namespace = escape(&self.namespace);
        let name = escape(&self.name);
        let collection = match self.kind {
            ObjectKind::ConfigMap => format!("/api/v1/namespaces/{namespace}/configmaps"),
            ObjectKind::Secret => format!("/api/v1/namespaces/{namespace}/secrets"),
            ObjectKind::RuntimeClass => "/apis/node.k8s.io/v1/runtimeclasses".into(),
            ObjectKind::TrustBundle => "clustertrustbundles".into(),
            ObjectKind::SignerTrustBundles => {
                let signer = format!("fieldSelector=spec.signerName%3D{name}");
                let labels = escape(&self.labels);
                return format!("clustertrustbundles?{signer}&labelSelector={labels}");
            }
        };
        format!("{collection}?fieldSelector=metadata.name%3D{name}")
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            ObjectKind::ConfigMap => "configmap",
            ObjectKind::Secret => "secret",
            ObjectKind::RuntimeClass => "runtimeclass",
            ObjectKind::TrustBundle => "clustertrustbundle",
            ObjectKind::SignerTrustBundles => {
                let Self { name, labels, .. } = self;
                return write!(
                    out,
                    "clustertrustbundles of signer {name:?} with labels {labels:?}"
                );
            }
        };
        write!(out, "{kind} {:?}", self.name)
    }
}

/// An object's keys and their decoded values. A RuntimeClass has the one key `handler`.
///
/// The offline cache stores this type, so its JSON must stay readable.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct ObjectData {
    #[serde(flatten)]
    values: BTreeMap<String, ByteString>,
    /// The keys that came from a ConfigMap's `binaryData`. They are stored under a name that no key
    /// can have.
    #[serde(
        rename = "/binary",
        default,
        skip_serializing_if = "BTreeSet::is_empty"
    )]
    pub binary_keys: BTreeSet<String>,
    /// A Secret's UID, by which the records of image pulls name it. It is empty for other kinds.
    #[serde(rename = "/uid", default, skip_serializing_if = "String::is_empty")]
    pub uid: String,
}

impl ObjectData {
    pub(crate) fn with_one_key(key: &str, value: String) -> Self {
        Self {
            values: [(key.into(), ByteString(value.into_bytes()))].into(),
            ..Self::default()
        }
    }
}

impl std::ops::Deref for ObjectData {
    type Target = BTreeMap<String, ByteString>;

    fn deref(&self) -> &Self::Target {
        &self.values
    }
}

/// The fields that we read of any of the kinds, as the API server sends them.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ApiObject {
    metadata: Identity,
    data: Option<BTreeMap<String, String>>,
    binary_data: Option<BTreeMap<String, ByteString>>,
    handler: Option<String>,
}

#[derive(Deserialize)]
struct Identity {
    uid: Option<String>,
}

impl ApiObject {
    pub(crate) fn into_data(self, kind: ObjectKind) -> ObjectData {
        let decode = |text: String| match kind {
            ObjectKind::Secret => BASE64_STANDARD.decode(text).unwrap_or_default(),
            _ => text.into_bytes(),
        };
        let handler = self.handler.map(|handler| ("handler".into(), handler));
        let texts = self.data.into_iter().flatten().chain(handler);
        let decoded = texts.map(|(key, text)| (key, ByteString(decode(text))));
        let binary = self.binary_data.unwrap_or_default();
        let uid = self.metadata.uid.filter(|_| kind == ObjectKind::Secret);
        ObjectData {
            uid: uid.unwrap_or_default(),
            binary_keys: binary.keys().cloned().collect(),
            values: decoded.chain(binary).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cached_content_opens_with_and_without_binary_keys_and_a_uid() {
        for (stored, binary) in [
            (r#"{"a":"MQ=="}"#, false),
            (r#"{"a":"MQ==","/uid":"1-2"}"#, false),
            (r#"{"a":"MQ==","/binary":["a"]}"#, true),
        ] {
            let data: ObjectData = serde_json::from_str(stored).unwrap();
            assert_eq!(
                (data.len(), &data["a"].0[..], data.binary_keys.contains("a")),
                (1, &b"1"[..], binary)
            );
            assert_eq!(serde_json::to_string(&data).unwrap(), stored);
        }
    }
}
