//! The three authorities and the key that signs tokens.
//!
//! `NAME.crt` holds the certificates that are trusted, which are two during a rotation. `NAME.key` holds the one that
//! signs, behind its key, so that one rename changes both.

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;

use anyhow::{Context, Result, anyhow};
use plimsoll_pki::{Authority, Facts, SigningKey};
use serde::{Deserialize, Serialize};

use super::tokens;
use crate::cluster::YEAR;
use crate::layout::{Layout, read};
use crate::util::{now, sha256};

pub const CLUSTER: &str = "ca";
/// etcd and the front proxy have their own, because they trust any certificate from theirs.
pub const ETCD: &str = "etcd-ca";
pub const FRONT_PROXY: &str = "front-proxy-ca";
pub const ALL: [&str; 3] = [CLUSTER, ETCD, FRONT_PROXY];
const TOKEN_KEYS: [&str; 2] = ["service-accounts.key", "service-accounts.pub"];

/// Files of `pki/` by name, as they travel to a joining node or into a snapshot.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Secrets(pub BTreeMap<String, String>);

impl Secrets {
    pub fn new_authorities() -> Result<Self> {
        let mut files = BTreeMap::new();
        for name in ALL {
            let authority = Authority::generate(&format!("plimsoll-{name}@{}", now()), YEAR * 10)?;
            files.insert(format!("{name}.key"), authority.key() + authority.certificate());
            files.insert(format!("{name}.crt"), authority.certificate().into());
        }
        Ok(Self(files))
    }

    pub fn of_new_cluster() -> Result<Self> {
        let (mut all, key) = (Self::new_authorities()?, SigningKey::generate()?);
        all.0.extend(TOKEN_KEYS.map(String::from).into_iter().zip([key.private, key.public]));
        Ok(all)
    }

    /// All that a control-plane node shares with the others.
    pub fn read(layout: &Layout) -> Result<Self> {
        Ok(Self(shared_names().map(|name| Ok((name.clone(), read(&layout.pki(&name))?))).collect::<Result<_>>()?))
    }

    pub fn get(&self, name: &str) -> Result<&str> {
        self.0.get(name).map(String::as_str).with_context(|| format!("{name} is missing"))
    }

    pub fn are_complete(&self) -> Result<()> {
        shared_names().try_for_each(|name| self.get(&name).map(drop))
    }

    /// A name that we don't know is passed over, so none can be a path.
    pub fn write(&self, layout: &Layout) -> Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(layout.pki(""))?;
        let mut names = shared_names().chain(tokens::ALL.map(|account| account.file()));
        names.try_for_each(|name| self.0.get(&name).map_or(Ok(()), |text| layout.write(&layout.pki(&name), text)))
    }
}

fn shared_names() -> impl Iterator<Item = String> {
    let pairs = ALL.into_iter().flat_map(|name| [format!("{name}.crt"), format!("{name}.key")]);
    pairs.chain(TOKEN_KEYS.map(String::from))
}

pub fn signer(layout: &Layout, name: &str) -> Result<Authority> {
    let path = layout.pki(&format!("{name}.key"));
    let text = read(&path)?;
    let load = || Ok::<_, plimsoll_pki::Cause>(Authority::from_pem(&Facts::parse(&text)?.pem(), &text)?);
    load().map_err(|cause| anyhow!("{path} is damaged: {cause}"))
}

pub fn trusted(layout: &Layout, name: &str) -> Result<Vec<Facts>> {
    let path = layout.pki(&format!("{name}.crt"));
    Facts::parse_all(&read(&path)?).map_err(|cause| anyhow!("{path} is damaged: {cause}"))
}

/// Of the public key, in kubeadm's form.
pub fn hash(authority: &Facts) -> String {
    format!("sha256:{}", sha256(&authority.key))
}
