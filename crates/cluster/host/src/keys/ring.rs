//! The keys on a control-plane node's disk, and the API server's files that follow from them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_pki::SigningKey;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::plan::{Kind, Use, Uses};
use crate::folder;
use crate::layout::{Layout, exists, read};
use crate::util::{random_bytes, random_hex};

/// These three are in `pki/`.
pub const FILE: &str = "keys.json";
pub const SIGNER: &str = "service-accounts.key";
pub const VERIFIERS: &str = "service-accounts.pub";
/// In `config/`.
pub const ENCRYPTION_CONFIG: &str = "encryption.json";
/// The name of the key that a cluster signs tokens with at first.
const FIRST_SIGNER: &str = "first";

/// A key for Secrets is 32 bytes in base64. One for tokens is a pair in PEM.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Key {
    secret: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub public: String,
}

/// This is a stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Ring {
    pub uses: Uses,
    pub keys: BTreeMap<String, Key>,
}

impl Ring {
    /// That of a cluster that has only ever had this key, and has no encryption.
    pub fn with_signer(SigningKey { private, public }: SigningKey) -> Self {
        Self {
            uses: Uses {
                secrets: Use::default(),
                service_accounts: Use::only(FIRST_SIGNER),
            },
            keys: [(
                FIRST_SIGNER.into(),
                Key {
                    secret: private,
                    public,
                },
            )]
            .into(),
        }
    }

    /// A data folder of format 1 has no ring, but a pair of files.
    pub fn load(layout: &Layout) -> Result<Self> {
        if exists(&layout.pki(FILE)) {
            return layout.read_json(&format!("pki/{FILE}"));
        }
        Ok(Self::with_signer(SigningKey {
            private: read(&layout.pki(SIGNER))?,
            public: read(&layout.pki(VERIFIERS))?,
        }))
    }

    /// Adds a new key that is not yet in use, and returns its name.
    pub fn generate(&mut self, kind: Kind) -> Result<String> {
        let key = match kind {
            Kind::Secrets => Key {
                secret: BASE64_STANDARD.encode(random_bytes(32)?),
                public: String::new(),
            },
            Kind::ServiceAccounts => SigningKey::generate().map(|it| Key {
                secret: it.private,
                public: it.public,
            })?,
        };
        let name = random_hex(16)?;
        self.keys.insert(name.clone(), key);
        Ok(name)
    }

    /// Takes up these uses, as far as it has their keys, and drops all other keys.
    pub fn follow(&mut self, uses: &Uses) {
        self.keys
            .retain(|name, _| uses.names().any(|used| used == name));
        self.uses = uses.clone();
        for keys in [&mut self.uses.secrets, &mut self.uses.service_accounts] {
            keys.accepted.retain(|name| self.keys.contains_key(name));
        }
    }

    pub fn key(&self, name: &str) -> Result<&Key> {
        self.keys
            .get(name)
            .with_context(|| format!("this node lacks the key {name}"))
    }

    /// Writes the ring, and then what follows from it. Every start does this again, so a crash in
    /// between is harmless.
    pub fn save(&self, layout: &Layout) -> Result<()> {
        let signers = &self.uses.service_accounts;
        let signer = self.key(signers.active.as_deref().context("no key signs tokens")?)?;
        let verifiers = signers
            .accepted
            .iter()
            .map(|name| Ok(self.key(name)?.public.as_str()));
        let (verifiers, encryption) = (
            verifiers.collect::<Result<String>>()?,
            self.encryption_config()?,
        );
        if *self != Self::load(layout)? {
            folder::mark_as_having_a_ring(layout)?;
            layout.write_json(&format!("pki/{FILE}"), self)?;
        }
        layout.write(&layout.pki(VERIFIERS), &verifiers)?;
        layout.write(&layout.pki(SIGNER), &signer.secret)?;
        layout.write(
            &layout.config(ENCRYPTION_CONFIG),
            &format!("{encryption:#}\n"),
        )
    }

    /// The first provider encrypts. secretbox is authenticated, and unlike AES-GCM it sets no limit
    /// on a key's writes.
    fn encryption_config(&self) -> Result<Value> {
        let secretbox = |name: &String| {
            Ok(json!({"secretbox": {"keys": [{"name": name, "secret": self.key(name)?.secret}]}}))
        };
        let keys = &self.uses.secrets;
        let in_the_clear = std::iter::once(Ok(json!({"identity": {}})));
        let providers = keys
            .active
            .iter()
            .map(secretbox)
            .chain(in_the_clear)
            .chain(keys.inactive().map(secretbox));
        Ok(json!({
            "apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
            "resources": [{"resources": ["secrets"], "providers": providers.collect::<Result<Vec<_>>>()?}],
        }))
    }

    /// Encrypts a value of our own as Secrets are encrypted. `None` while they aren't.
    pub fn seal(&self, mut data: Vec<u8>) -> Result<Option<Sealed>> {
        let Some(name) = &self.uses.secrets.active else {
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

    /// With a key that is derived, so that no key serves two ciphers.
    fn cipher(&self, name: &str) -> Result<LessSafeKey> {
        let salt = ring::hkdf::Salt::new(ring::hkdf::HKDF_SHA256, b"plimsoll");
        let secret = salt.extract(self.key(name)?.secret.as_bytes());
        let derived = secret
            .expand(&[b"sealed"], &CHACHA20_POLY1305)
            .map_err(|_| anyhow!("cannot derive a key"))?;
        Ok(LessSafeKey::new(UnboundKey::from(derived)))
    }
}

/// This is a stored format.
#[derive(Serialize, Deserialize)]
pub struct Sealed {
    key: String,
    nonce: [u8; NONCE_LEN],
    data: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_active_key_encrypts_and_what_is_in_the_clear_stays_readable() {
        let mut ring = Ring::with_signer(SigningKey::generate().unwrap());
        let [old, new] = [(); 2].map(|()| ring.generate(Kind::Secrets).unwrap());
        let providers = |ring: &Ring| {
            let config = ring.encryption_config().unwrap();
            let name = |it: &Value| {
                it["secretbox"]["keys"][0]["name"]
                    .as_str()
                    .unwrap_or("identity")
                    .to_owned()
            };
            crate::objects::items(&config["resources"][0]["providers"])
                .iter()
                .map(name)
                .collect::<Vec<_>>()
        };
        ring.uses.secrets.accepted.insert(old.clone());
        assert_eq!(providers(&ring), ["identity", &*old]);
        assert!(ring.seal(b"text".into()).unwrap().is_none());

        ring.uses.secrets = Use {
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

        ring.follow(&Uses {
            secrets: Use::only(&new),
            ..ring.uses.clone()
        });
        assert_eq!(providers(&ring), [&*new, "identity"]);
        assert!(ring.key(&old).is_err());
    }
}
