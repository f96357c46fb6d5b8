//! Finding what may still hold a token from a former signing key, and so would lose access if that
//! key were retired.
#![deny(clippy::indexing_slicing)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::{SignedDuration, Timestamp};
use plimsoll_api::{Client, Patch, escape};
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;

use crate::etcd::Etcd;
use crate::pki::key_ring::KeyRing;
use crate::pki::{signature, tokens};
use crate::state::node_records;

/// The API server extends a pod's default token to a year, for programs that read it only once.
const LONGEST_POD_TOKEN: SignedDuration = SignedDuration::from_hours(366 * 24);
const RUNNING_PODS: &str =
    "/api/v1/pods?fieldSelector=status.phase!%3DSucceeded,status.phase!%3DFailed";
const TOKEN_SECRETS: &str =
    "/api/v1/secrets?fieldSelector=type%3Dkubernetes.io%2Fservice-account-token";

/// The nodes, pods and Secrets that may hold such a token.
pub struct TokenHolders {
    /// The nodes that haven't yet fetched new tokens for kube-proxy, CoreDNS and renewal.
    pub nodes: Vec<String>,
    pods: Vec<Metadata>,
    /// The API server accepts a Secret's token only while the Secret holds it, so replacing the
    /// token invalidates every copy.
    secrets: Vec<Metadata>,
}

impl TokenHolders {
    /// `since` is when the former keys last signed.
    pub async fn find(
        etcd: &Etcd,
        admin: &Client,
        ring: &KeyRing,
        since: Timestamp,
    ) -> Result<Self> {
        let signers = &ring.key_sets.service_accounts;
        let mut former_keys = Vec::new();
        for name in signers.inactive() {
            let pem = ring.key(name)?.public.as_bytes();
            former_keys.extend(SubjectPublicKeyInfoDer::pem_slice_iter(pem).flatten());
        }
        let mut nodes = node_records::live(etcd, admin).await?;
        let mut pods = list::<Pod>(admin, RUNNING_PODS).await?;
        let mut secrets = list::<Secret>(admin, TOKEN_SECRETS).await?;
        nodes.retain(|node| tokens::confirmed_key(&node.metadata) != signers.active.as_deref());
        pods.retain(|pod| pod.may_hold_a_token_from_before(since, Timestamp::now()));
        secrets.retain(|secret| secret.is_signed_by(&former_keys));
        Ok(Self {
            nodes: nodes.into_iter().map(|node| node.record.name).collect(),
            pods: pods.into_iter().map(|pod| pod.metadata).collect(),
            secrets: secrets.into_iter().map(|secret| secret.metadata).collect(),
        })
    }

    /// Each holder's kind and name.
    pub fn names(&self) -> Vec<String> {
        let name =
            |kind: &str, object: &Metadata| format!("{kind} {}/{}", object.namespace, object.name);
        let nodes = self.nodes.iter().map(|node| format!("Node {node}"));
        let secrets = self.secrets.iter().map(|secret| name("Secret", secret));
        nodes
            .chain(secrets)
            .chain(self.pods.iter().map(|pod| name("Pod", pod)))
            .collect()
    }

    /// Clears the Secrets' tokens, so that the controllers fill in new ones. Returns a message for
    /// each Secret that can't be changed.
    pub async fn renew_secrets(&self, admin: &Client) -> Result<Vec<String>> {
        let mut refusals = Vec::new();
        for Metadata {
            namespace, name, ..
        } in &self.secrets
        {
            let path = format!(
                "/api/v1/namespaces/{}/secrets/{}",
                escape(namespace),
                escape(name)
            );
            match admin
                .patch::<IgnoredAny>(&path, Patch::Merge, &json!({"data": {"token": null}}))
                .await
            {
                Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => {
                    refusals.push(format!(
                        "The Secret {namespace}/{name} gets no new token. Make it anew: {error}"
                    ));
                }
                Err(error) if error.code() != Some(404) => return Err(error.into()),
                _ => {}
            }
        }
        Ok(refusals)
    }
}

/// Fails if any object can't be read, since that one may hold a token too.
async fn list<T: DeserializeOwned>(admin: &Client, path: &str) -> Result<Vec<T>> {
    let listing = admin.list::<T>(path).await?;
    if let Some(object) = listing.unreadable.first() {
        bail!(
            "cannot tell whether {}/{} holds a token: {}",
            object.namespace,
            object.name,
            object.reason
        );
    }
    Ok(listing.items)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    creation_timestamp: Option<Timestamp>,
}

#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
    spec: PodSpec,
}

#[derive(Deserialize)]
struct PodSpec {
    #[serde(default)]
    volumes: Vec<Volume>,
}

#[derive(Deserialize)]
struct Volume {
    projected: Option<Projected>,
}

#[derive(Deserialize)]
struct Projected {
    sources: Option<Vec<Projection>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Projection {
    service_account_token: Option<IgnoredAny>,
}

impl Pod {
    /// The pod's file gets a new token within a day, but we can't tell whether its programs read
    /// the file again.
    fn may_hold_a_token_from_before(&self, since: Timestamp, now: Timestamp) -> bool {
        let sources = self
            .spec
            .volumes
            .iter()
            .filter_map(|volume| volume.projected.as_ref()?.sources.as_ref());
        let mounts_a_token = sources
            .flatten()
            .any(|source| source.service_account_token.is_some());
        let created = self.metadata.creation_timestamp;
        mounts_a_token
            && created.is_none_or(|created| created <= since)
            && now.duration_since(since) < LONGEST_POD_TOKEN
    }
}

#[derive(Deserialize)]
struct Secret {
    metadata: Metadata,
    #[serde(default)]
    data: SecretData,
}

#[derive(Default, Deserialize)]
struct SecretData {
    token: Option<String>,
}

impl Secret {
    fn is_signed_by(&self, public_keys: &[SubjectPublicKeyInfoDer]) -> bool {
        let check = || {
            let token =
                String::from_utf8(BASE64_STANDARD.decode(self.data.token.as_ref()?).ok()?).ok()?;
            let (signed, signature) = token.rsplit_once('.')?;
            let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?;
            Some(
                public_keys
                    .iter()
                    .any(|key| signature::is_signed_by(key, signed.as_bytes(), &signature)),
            )
        };
        check().unwrap_or(false)
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_pki::{PrivateKey, SigningKey};
    use serde_json::Value;

    use super::*;

    #[test]
    fn a_pod_counts_if_it_had_a_token_before_the_change_and_for_a_year_at_most() {
        let time = |text: &str| text.parse::<Timestamp>().unwrap();
        let holds = |created: &str, volumes: &Value, now: &str| {
            let pod =
                json!({"metadata": {"creationTimestamp": created}, "spec": {"volumes": volumes}});
            let pod: Pod = serde_json::from_value(pod).unwrap();
            pod.may_hold_a_token_from_before(time("2030-06-01T00:00:00.5Z"), time(now))
        };
        let token = json!([
            {},
            {"projected": {"sources": [{"configMap": {}}, {"serviceAccountToken": {}}]}},
        ]);
        assert!(holds(
            "2030-06-01T00:00:00Z",
            &token,
            "2031-06-01T00:00:00Z"
        ));
        assert!(holds(
            "0001-01-01T00:00:00Z",
            &token,
            "0001-01-01T00:00:00Z"
        ));
        assert!(!holds(
            "2030-06-01T00:00:00Z",
            &token,
            "2031-06-03T00:00:00Z"
        ));
        assert!(!holds(
            "2030-06-01T00:00:01Z",
            &token,
            "2030-06-02T00:00:00Z"
        ));
        assert!(!holds(
            "2030-01-01T00:00:00Z",
            &json!([{"projected": {"sources": null}}]),
            "2030-06-02T00:00:00Z"
        ));
    }

    #[test]
    fn a_secret_counts_only_if_a_former_key_signed_its_token() {
        let [former, other] = [(); 2].map(|()| SigningKey::generate().unwrap());
        let public = [SubjectPublicKeyInfoDer::from_pem_slice(former.public.as_bytes()).unwrap()];
        let holds = |token: &[u8]| {
            let data = SecretData {
                token: Some(BASE64_STANDARD.encode(token)),
            };
            Secret {
                metadata: Metadata::default(),
                data,
            }
            .is_signed_by(&public)
        };
        let token = |key: &SigningKey| {
            let signature = PrivateKey::parse(key.private.as_bytes())
                .unwrap()
                .sign_token(b"e30.e30")
                .unwrap();
            format!("e30.e30.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
        };
        assert!(holds(token(&former).as_bytes()));
        assert!(!holds(token(&other).as_bytes()));
        let mut random = fastrand::Rng::with_seed(1);
        for length in [0, 1, 2, 3, 64, 90, 1 << 20] {
            let noise: Vec<u8> = (0..length)
                .map(|_| random.choice(*b"..AAAAe0-\xff").unwrap())
                .collect();
            assert!(!holds(&noise));
        }
    }
}
