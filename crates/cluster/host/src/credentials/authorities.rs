//! The three authorities and all the files that control-plane nodes share.
//!
//! `NAME.crt` holds the certificates that are trusted, which are two during a rotation. `NAME.key`
//! holds the one that signs, behind its key, so that one rename changes both.

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;

use anyhow::{Context, Result, anyhow};
use plimsoll_pki::{Authority, CertificateInfo, SigningKey};
use serde::{Deserialize, Serialize};

use super::tokens;
use crate::cluster::YEAR;
use crate::keys::plan::{Kind, Use};
use crate::keys::ring::{self, Ring};
use crate::layout::{Layout, exists, read};
use crate::util::{now, sha256};

pub const CLUSTER: &str = "ca";
/// etcd and the front proxy have their own, because they trust any certificate from theirs.
pub const ETCD: &str = "etcd-ca";
pub const FRONT_PROXY: &str = "front-proxy-ca";
pub const ALL: [&str; 3] = [CLUSTER, ETCD, FRONT_PROXY];
const TOKEN_KEYS: [&str; 2] = [ring::SIGNER, ring::VERIFIERS];

/// Files of `pki/` by name, as they travel to a joining node or into a snapshot.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Secrets(pub BTreeMap<String, String>);

impl Secrets {
    pub fn new_authorities() -> Result<Self> {
        let mut files = BTreeMap::new();
        for name in ALL {
            let authority = Authority::generate(&format!("plimsoll-{name}@{}", now()), YEAR * 10)?;
            files.insert(
                format!("{name}.key"),
                authority.key() + authority.certificate(),
            );
            files.insert(format!("{name}.crt"), authority.certificate().into());
        }
        Ok(Self(files))
    }

    pub fn of_new_cluster() -> Result<Self> {
        let (mut all, key) = (Self::new_authorities()?, SigningKey::generate()?);
        all.0.extend(
            TOKEN_KEYS
                .map(String::from)
                .into_iter()
                .zip([key.private.clone(), key.public.clone()]),
        );
        let mut keys = Ring::with_signer(key);
        keys.uses.secrets = Use::only(&keys.generate(Kind::Secrets)?);
        all.0.insert(
            ring::FILE.into(),
            serde_json::to_string_pretty(&keys)? + "\n",
        );
        Ok(all)
    }

    /// All that a control-plane node shares with the others.
    pub fn read(layout: &Layout) -> Result<Self> {
        let ring = Some(ring::FILE.to_owned()).filter(|name| exists(&layout.pki(name)));
        Self::read_these(layout, shared_names().chain(ring))
    }

    pub fn read_authorities(layout: &Layout) -> Result<Self> {
        Self::read_these(layout, authority_names())
    }

    fn read_these(layout: &Layout, names: impl Iterator<Item = String>) -> Result<Self> {
        Ok(Self(
            names
                .map(|name| Ok((name.clone(), read(&layout.pki(&name))?)))
                .collect::<Result<_>>()?,
        ))
    }

    pub fn has_ring(&self) -> bool {
        self.0.contains_key(ring::FILE)
    }

    pub fn get(&self, name: &str) -> Result<&str> {
        self.0
            .get(name)
            .map(String::as_str)
            .with_context(|| format!("{name} is missing"))
    }

    pub fn are_complete(&self) -> Result<()> {
        shared_names().try_for_each(|name| self.get(&name).map(drop))
    }

    /// A name that we don't know is passed over, so none can be a path.
    pub fn write(&self, layout: &Layout) -> Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(layout.pki(""))?;
        let mut names = shared_names()
            .chain([ring::FILE.into()])
            .chain(tokens::ALL.map(|account| account.file()));
        names.try_for_each(|name| {
            self.0
                .get(&name)
                .map_or(Ok(()), |text| layout.write(&layout.pki(&name), text))
        })
    }
}

fn authority_names() -> impl Iterator<Item = String> {
    ALL.into_iter()
        .flat_map(|name| [format!("{name}.crt"), format!("{name}.key")])
}

/// Those that every cluster has.
fn shared_names() -> impl Iterator<Item = String> {
    authority_names().chain(TOKEN_KEYS.map(String::from))
}

pub fn signer(layout: &Layout, name: &str) -> Result<Authority> {
    let path = layout.pki(&format!("{name}.key"));
    let text = read(&path)?;
    let load = || Authority::from_pem(&CertificateInfo::parse(&text)?.pem(), &text);
    load().map_err(|cause| anyhow!("{path} is damaged: {cause}"))
}

pub fn trusted(layout: &Layout, name: &str) -> Result<Vec<CertificateInfo>> {
    let path = layout.pki(&format!("{name}.crt"));
    CertificateInfo::parse_all(&read(&path)?).map_err(|cause| anyhow!("{path} is damaged: {cause}"))
}

/// Of the public key, in kubeadm's form.
pub fn hash(authority: &CertificateInfo) -> String {
    format!("sha256:{}", sha256(&authority.key))
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// A folder with a new cluster's `pki/`.
    pub fn new_cluster() -> (tempfile::TempDir, Layout) {
        let folder = tempfile::tempdir().unwrap();
        let layout = Layout::throwaway(folder.path().to_str().unwrap().into());
        Secrets::of_new_cluster().unwrap().write(&layout).unwrap();
        (folder, layout)
    }

    #[test]
    fn the_ring_travels_with_the_other_files_but_not_with_the_authorities() {
        let (_folder, layout) = new_cluster();
        assert!(Secrets::read(&layout).unwrap().has_ring());
        assert_eq!(Secrets::read_authorities(&layout).unwrap().0.len(), 6);
        std::fs::remove_file(layout.pki(ring::FILE)).unwrap();
        Secrets::read(&layout).unwrap().are_complete().unwrap();
        assert_eq!(Ring::load(&layout).unwrap().uses.secrets.active, None);
    }
}
