//! Which keys an API server uses, by name. These types are stored formats.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

/// What a key is for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KeyKind {
    Secrets,
    ServiceAccounts,
}

impl fmt::Display for KeyKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Secrets => "the key that encrypts Secrets",
            Self::ServiceAccounts => "the key that signs service accounts' tokens",
        })
    }
}

/// The names of the keys of one kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeySet {
    /// The key that encrypts or signs. Without one, Secrets are stored unencrypted.
    pub active: Option<String>,
    /// The keys that decrypt or verify, including the active one.
    pub accepted: BTreeSet<String>,
}

impl KeySet {
    pub fn only(name: &str) -> Self {
        Self {
            active: Some(name.into()),
            accepted: [name.into()].into(),
        }
    }

    /// The keys that are accepted but not active.
    pub fn inactive(&self) -> impl Iterator<Item = &String> {
        self.accepted
            .iter()
            .filter(|&name| Some(name) != self.active.as_ref())
    }
}

/// The key set of each kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeySets {
    pub secrets: KeySet,
    pub service_accounts: KeySet,
}

impl KeySets {
    /// The names of all accepted keys.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.secrets
            .accepted
            .iter()
            .chain(&self.service_accounts.accepted)
    }

    pub fn get_mut(&mut self, kind: KeyKind) -> &mut KeySet {
        match kind {
            KeyKind::Secrets => &mut self.secrets,
            KeyKind::ServiceAccounts => &mut self.service_accounts,
        }
    }

    /// Whether an API server that started with these keys can keep running when `wanted` applies.
    ///
    /// It may still know a former key for Secrets, since nothing is encrypted with that any more.
    /// But it must not accept tokens from a former key.
    pub fn satisfies(&self, wanted: &Self) -> bool {
        self.service_accounts == wanted.service_accounts
            && self.secrets.active == wanted.secrets.active
            && self.secrets.accepted.is_superset(&wanted.secrets.accepted)
    }
}
