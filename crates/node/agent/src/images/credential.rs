//! One login for a registry, and whose it is.

use plimsoll_cri::v1::AuthConfig;
use serde::{Deserialize, Serialize};

/// Names a Secret or a ServiceAccount. One that is made again under its name is another.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct ObjectIdentity {
    pub uid: String,
    pub namespace: String,
    pub name: String,
}

/// Who has a credential, and so may use the images that were pulled with it.
#[derive(Clone, Default, PartialEq)]
pub enum Owner {
    /// Every pod on the node.
    #[default]
    Node,
    Secret(ObjectIdentity),
    /// A provider gave the credential in exchange for a token of this account.
    ServiceAccount(ObjectIdentity),
}

/// It has no `Debug`, so that no log can hold it.
#[derive(Clone, Default)]
pub struct Credential {
    pub auth: AuthConfig,
    /// No registry gets this, but it is part of kubelet's hash.
    pub email: String,
    pub owner: Owner,
}

impl Credential {
    /// Returns the hash by which records know a credential: the SHA-256 of its JSON, as Go writes
    /// it.
    pub fn hash(&self) -> String {
        let auth = &self.auth;
        let fields = [
            ("username", &auth.username),
            ("password", &auth.password),
            ("auth", &auth.auth),
            ("email", &self.email),
            ("identitytoken", &auth.identity_token),
            ("registrytoken", &auth.registry_token),
        ];
        let present = fields.iter().filter(|(_, value)| !value.is_empty());
        let members = present.map(|(key, value)| format!("{key:?}:{}", serde_json::json!(value)));
        let mut json = format!("{{{}}}", Vec::from_iter(members).join(","));
        for escaped in ['<', '>', '&', '\u{2028}', '\u{2029}'] {
            json = json.replace(escaped, &format!("\\u{:04x}", u32::from(escaped)));
        }
        sha256(&json)
    }
}

/// Returns a text's SHA-256 in hexadecimal.
pub fn sha256(text: &str) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    let bytes = digest.as_ref().iter();
    bytes.map(|byte| format!("{byte:02x}")).collect()
}
