//! The keys for Secrets and tokens on a control-plane node's disk, and the API server's files that
//! are derived from them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_pki::SigningKey;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::key_sets::{KeyKind, KeySet, KeySets};
use crate::config::{FolderLayout, node_file};
use crate::util::{exists, random_bytes, random_hex, read_text};

/// The key ring, in `pki/`.
pub const FILE: &str = "keys.json";
/// The private key that signs tokens, in `pki/`.
pub const SIGNER: &str = "service-accounts.key";
/// The public keys that verify tokens, in `pki/`.
pub const VERIFIERS: &str = "service-accounts.pub";
/// The API server's EncryptionConfiguration, in `config/`.
pub const ENCRYPTION_CONFIG: &str = "encryption.json";
/// The name of the key that a cluster signs tokens with at first.
const FIRST_SIGNER: &str = "first";

/// A key for Secrets is 32 bytes in base64. A key for tokens is a pair in PEM.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RingKey {
    secret: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub public: String,
}

impl From<SigningKey> for RingKey {
    fn from(key: SigningKey) -> Self {
        Self {
            secret: key.private,
            public: key.public,
        }
    }
}

/// A node's keys by name, and which of them are in use. This is a stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct KeyRing {
    #[serde(rename = "uses")]
    pub key_sets: KeySets,
    pub keys: BTreeMap<String, RingKey>,
}

/// A value that [`KeyRing::seal`] has encrypted. This is a stored format.
#[derive(Serialize, Deserialize)]
pub struct Sealed {
    key: String,
    nonce: [u8; NONCE_LEN],
    data: String,
}

impl KeyRing {
    /// The ring of a cluster that has only ever had this signing key, and doesn't encrypt Secrets.
    pub fn with_signer(signer: SigningKey) -> Self {
        Self {
            key_sets: KeySets {
                secrets: KeySet::default(),
                service_accounts: KeySet::only(FIRST_SIGNER),
            },
            keys: [(FIRST_SIGNER.into(), signer.into())].into(),
        }
    }

    /// Reads the ring. A data folder of format 1 has none, so one is made from its signing key.
    pub fn load(layout: &FolderLayout) -> Result<Self> {
        if exists(&layout.pki(FILE)) {
            return layout.read_json(&format!("pki/{FILE}"));
        }
        Ok(Self::with_signer(SigningKey {
            private: read_text(&layout.pki(SIGNER))?,
            public: read_text(&layout.pki(VERIFIERS))?,
        }))
    }

    /// Adds a new key that is not yet in use, and returns its name.
    pub fn generate(&mut self, kind: KeyKind) -> Result<String> {
        let key = match kind {
            KeyKind::Secrets => RingKey {
                secret: BASE64_STANDARD.encode(random_bytes(32)?),
                public: String::new(),
            },
            KeyKind::ServiceAccounts => SigningKey::generate()?.into(),
        };
        let name = random_hex(16)?;
        self.keys.insert(name.clone(), key);
        Ok(name)
    }

    /// Switches to these key sets, as far as the ring has their keys, and drops all other keys.
    pub fn apply(&mut self, key_sets: &KeySets) {
        self.keys
            .retain(|name, _| key_sets.names().any(|used| used == name));
        self.key_sets = key_sets.clone();
        for keys in [
            &mut self.key_sets.secrets,
            &mut self.key_sets.service_accounts,
        ] {
            keys.accepted.retain(|name| self.keys.contains_key(name));
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.keys.contains_key(name)
    }

    pub fn key(&self, name: &str) -> Result<&RingKey> {
        self.keys
            .get(name)
            .with_context(|| format!("this node lacks the key {name}"))
    }

    /// Writes the ring, and then the files that are derived from it. Every start repeats this, so a
    /// crash in between is harmless.
    pub fn save(&self, layout: &FolderLayout) -> Result<()> {
        let signers = &self.key_sets.service_accounts;
        let signer = self.key(signers.active.as_deref().context("no key signs tokens")?)?;
        let mut verifiers = String::new();
        for name in &signers.accepted {
            verifiers += &self.key(name)?.public;
        }
        let encryption = self.encryption_config()?;
        if *self != Self::load(layout)? {
            node_file::mark_as_having_a_ring(layout)?;
            layout.write_json(&format!("pki/{FILE}"), self)?;
        }
        layout.write(&layout.pki(VERIFIERS), &verifiers)?;
        layout.write(&layout.pki(SIGNER), &signer.secret)?;
        layout.write(
            &layout.config_file(ENCRYPTION_CONFIG),
            &format!("{encryption:#}\n"),
        )
    }

    /// The first provider encrypts, and all of them decrypt. We use secretbox because it is
    /// authenticated, and unlike AES-GCM it has no limit on the writes with one key.
    fn encryption_config(&self) -> Result<Value> {
        let secretbox = |name: &String| -> Result<Value> {
            let secret = &self.key(name)?.secret;
            Ok(json!({"secretbox": {"keys": [{"name": name, "secret": secret}]}}))
        };
        let keys = &self.key_sets.secrets;
        let mut providers = Vec::new();
        if let Some(name) = &keys.active {
            providers.push(secretbox(name)?);
        }
        providers.push(json!({"identity": {}}));
        for name in keys.inactive() {
            providers.push(secretbox(name)?);
        }
        Ok(json!({
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "EncryptionConfiguration",
            "resources": [{"resources": ["secrets"], "providers": providers}],
        }))
    }

    /// Encrypts a value of our own with the active key for Secrets. Returns `None` if there is no
    /// such key.
    pub fn seal(&self, mut data: Vec<u8>) -> Result<Option<Sealed>> {
        let Some(name) = &self.key_sets.secrets.active else {
            return Ok(None);
        };
        let nonce = <[u8; NONCE_LEN]>::try_from(random_bytes(NONCE_LEN)?.as_slice())?;
        let sealed = self.cipher(name)?.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::empty(),
            &mut data,
        );
        sealed.map_err(|_| anyhow!("cannot encrypt with the key {name}"))?;
        Ok(Some(Sealed {
            key: name.clone(),
            nonce,
            data: BASE64_STANDARD.encode(data),
        }))
    }

    pub fn can_open(&self, sealed: &Sealed) -> bool {
        self.keys.contains_key(&sealed.key)
    }

    /// Decrypts what [`Self::seal`] returned.
    pub fn open(&self, Sealed { key, nonce, data }: &Sealed) -> Result<Vec<u8>> {
        let mut data = BASE64_STANDARD.decode(data)?;
        let opened = self.cipher(key)?.open_in_place(
            Nonce::assume_unique_for_key(*nonce),
            Aad::empty(),
            &mut data,
        );
        Ok(opened
            .map_err(|_| anyhow!("cannot decrypt with the key {key}"))?
            .to_vec())
    }

    /// The cipher uses a key that is derived from the named one, so that no key serves two ciphers.
    fn cipher(&self, name: &str) -> Result<LessSafeKey> {
        let salt = ring::hkdf::Salt::new(ring::hkdf::HKDF_SHA256, b"plimsoll");
        let secret = salt.extract(self.key(name)?.secret.as_bytes());
        let derived = secret
            .expand(&[b"sealed"], &CHACHA20_POLY1305)
            .map_err(|_| anyhow!("cannot derive a key"))?;
        Ok(LessSafeKey::new(UnboundKey::from(derived)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::items;

    #[test]
    fn the_stored_format_stays() {
        let stored = json!({
            "uses": {
                "secrets": {"active": null, "accepted": []},
                "serviceAccounts": {"active": "first", "accepted": ["first"]},
            },
            "keys": {"first": {"secret": "a", "public": "b"}},
        });
        assert_eq!(json!(KeyRing::deserialize(&stored).unwrap()), stored);
    }

    #[test]
    fn only_the_active_key_encrypts_and_what_is_in_the_clear_stays_readable() {
        let mut ring = KeyRing::with_signer(SigningKey::generate().unwrap());
        let [old, new] = [(); 2].map(|()| ring.generate(KeyKind::Secrets).unwrap());
        let providers = |ring: &KeyRing| {
            let config = ring.encryption_config().unwrap();
            let name = |provider: &Value| {
                provider["secretbox"]["keys"][0]["name"]
                    .as_str()
                    .unwrap_or("identity")
                    .to_owned()
            };
            items(&config["resources"][0]["providers"])
                .iter()
                .map(name)
                .collect::<Vec<_>>()
        };
        ring.key_sets.secrets.accepted.insert(old.clone());
        assert_eq!(providers(&ring), ["identity", &*old]);
        assert!(ring.seal(b"text".into()).unwrap().is_none());

        ring.key_sets.secrets = KeySet {
            active: Some(new.clone()),
            accepted: [old.clone(), new.clone()].into(),
        };
        assert_eq!(providers(&ring), [&*new, "identity", &*old]);
        let sealed = ring.seal(b"text".into()).unwrap().unwrap();
        assert_eq!(ring.open(&sealed).unwrap(), b"text");
        assert!(
            ring.open(&Sealed {
                key: old.clone(),
                ..sealed
            })
            .is_err()
        );

        ring.apply(&KeySets {
            secrets: KeySet::only(&new),
            ..ring.key_sets.clone()
        });
        assert_eq!(providers(&ring), [&*new, "identity"]);
        assert!(ring.key(&old).is_err());
    }
}
