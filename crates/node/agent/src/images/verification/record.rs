//! kubelet's two kinds of record, and whom a record lets use an image. It does no I/O.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::images::credential::{Credential, ObjectIdentity, Owner, sha256};

/// kubelet 1.34 reads only this version. Later ones read it too, and write the same fields as
/// `v1beta1`.
const API_VERSION: &str = "kubelet.config.k8s.io/v1alpha1";
/// A record takes in the Secrets that merely match it only until it has this many.
const MAX_MATCHED_SECRETS: usize = 100;
/// Beyond this many Secrets or accounts, the oldest is forgotten. Its pods then pull once more.
const MAX_OWNERS: usize = 1000;

/// Returns the name of the file for an image's ID or, for an intent, for the image as a pod names
/// it.
pub fn file_name(key: &str) -> String {
    format!("sha256-{}", sha256(key))
}

/// Says that a pull has begun.
#[derive(Deserialize)]
pub struct ImagePullIntent {
    pub image: String,
}

impl ImagePullIntent {
    pub fn to_json(&self) -> String {
        let kind = "ImagePullIntent";
        serde_json::json!({"apiVersion": API_VERSION, "kind": kind, "image": self.image})
            .to_string()
    }
}

/// Says that a pod pulled an image, and with whose credentials. An empty one lets no pod use it.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ImagePulledRecord {
    /// The image's ID.
    pub image_ref: String,
    /// By the image's name, without its tag or digest.
    #[serde(default)]
    pub credential_mapping: BTreeMap<String, ImagePullCredentials>,
}

impl ImagePulledRecord {
    pub fn to_json(&self, now: jiff::Timestamp) -> String {
        let record = serde_json::json!({
            "apiVersion": API_VERSION,
            "kind": "ImagePulledRecord",
            "lastUpdatedTime": format!("{now:.0}"),
            "imageRef": self.image_ref,
            "credentialMapping": self.credential_mapping,
        });
        record.to_string()
    }
}

/// Whose credentials a registry has accepted for one name of an image.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ImagePullCredentials {
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "or_empty")]
    kubernetes_secrets: Vec<ImagePullSecret>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    kubernetes_service_accounts: Vec<ObjectIdentity>,
    /// The pull needed no credentials, or only the node's.
    node_pods_accessible: bool,
}

#[derive(Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct ImagePullSecret {
    #[serde(flatten)]
    secret: ObjectIdentity,
    credential_hash: String,
}

/// Some versions of kubelet write `null` for no Secrets.
fn or_empty<'de, D: serde::Deserializer<'de>>(json: D) -> Result<Vec<ImagePullSecret>, D::Error> {
    Ok(Option::deserialize(json)?.unwrap_or_default())
}

impl ImagePullCredentials {
    pub fn admits_every_pod(&self) -> bool {
        self.node_pods_accessible
    }

    pub fn has_service_accounts(&self) -> bool {
        !self.kubernetes_service_accounts.is_empty()
    }

    /// A Secret matches if it has a recorded password, or if it is a recorded Secret whose password
    /// has changed. The node's own credentials never match, since they weren't what pulled.
    pub fn admits(&self, credential: &Credential) -> bool {
        match &credential.owner {
            Owner::Node => false,
            Owner::ServiceAccount(account) => self.kubernetes_service_accounts.contains(account),
            Owner::Secret(secret) => {
                let hash = credential.hash();
                let mut recorded = self.kubernetes_secrets.iter();
                recorded.any(|it| it.credential_hash == hash || it.secret == *secret)
            }
        }
    }

    /// Adds a credential that [`Self::admits`], so that it still matches after its Secret's next
    /// change. Returns whether that changed anything.
    pub fn add_matched(&mut self, credential: &Credential) -> bool {
        self.kubernetes_secrets.len() < MAX_MATCHED_SECRETS && self.add(credential)
    }

    /// Returns whether that changed anything.
    pub fn add(&mut self, credential: &Credential) -> bool {
        if self.node_pods_accessible {
            return false;
        }
        match &credential.owner {
            Owner::Node => {
                *self = Self {
                    node_pods_accessible: true,
                    ..Self::default()
                };
                true
            }
            Owner::ServiceAccount(account) => {
                push_new(&mut self.kubernetes_service_accounts, account.clone())
            }
            Owner::Secret(secret) => {
                let new = ImagePullSecret {
                    secret: secret.clone(),
                    credential_hash: credential.hash(),
                };
                let secrets = &mut self.kubernetes_secrets;
                secrets.retain(|old| old.secret != new.secret || *old == new);
                push_new(secrets, new)
            }
        }
    }
}

fn push_new<T: PartialEq>(owners: &mut Vec<T>, owner: T) -> bool {
    if owners.contains(&owner) {
        return false;
    }
    owners.push(owner);
    owners.drain(..owners.len().saturating_sub(MAX_OWNERS));
    true
}
