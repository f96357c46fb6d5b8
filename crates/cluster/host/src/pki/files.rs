//! A set of files from `pki/`, for copying them between nodes and into snapshots.

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;

use anyhow::{Context, Result};
use plimsoll_pki::{Authority, SigningKey};
use serde::{Deserialize, Serialize};

use super::authorities;
use super::key_ring::{self, KeyRing};
use super::key_sets::{KeyKind, KeySet};
use super::tokens::{self, ServiceAccount};
use crate::config::{FolderLayout, YEAR};
use crate::util::{exists, now, read_text};

/// The contents of files in `pki/`, by name. This is a stored format, and part of the join
/// protocol.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PkiFiles(pub BTreeMap<String, String>);

impl PkiFiles {
    /// Generates the three authorities.
    pub fn new_authorities() -> Result<Self> {
        let mut files = BTreeMap::new();
        for name in authorities::ALL {
            let authority = Authority::generate(&format!("plimsoll-{name}@{}", now()), YEAR * 10)?;
            files.insert(
                format!("{name}.key"),
                authority.key() + authority.certificate(),
            );
            files.insert(format!("{name}.crt"), authority.certificate().into());
        }
        Ok(Self(files))
    }

    /// Generates the authorities, and the keys for Secrets and tokens.
    pub fn for_new_cluster() -> Result<Self> {
        let Self(mut files) = Self::new_authorities()?;
        let token_key = SigningKey::generate()?;
        files.insert(key_ring::SIGNER.into(), token_key.private.clone());
        files.insert(key_ring::VERIFIERS.into(), token_key.public.clone());

        let mut ring = KeyRing::with_signer(token_key);
        let secrets_key = ring.generate(KeyKind::Secrets)?;
        ring.key_sets.secrets = KeySet::only(&secrets_key);
        files.insert(
            key_ring::FILE.into(),
            serde_json::to_string_pretty(&ring)? + "\n",
        );
        Ok(Self(files))
    }

    /// Reads all the files that control-plane nodes have in common.
    pub fn read(layout: &FolderLayout) -> Result<Self> {
        let ring = Some(key_ring::FILE.to_owned()).filter(|name| exists(&layout.pki(name)));
        Self::read_named(layout, required_names().chain(ring))
    }

    pub fn read_authorities(layout: &FolderLayout) -> Result<Self> {
        Self::read_named(layout, authority_names())
    }

    fn read_named(layout: &FolderLayout, names: impl Iterator<Item = String>) -> Result<Self> {
        let mut files = BTreeMap::new();
        for name in names {
            let contents = read_text(&layout.pki(&name))?;
            files.insert(name, contents);
        }
        Ok(Self(files))
    }

    pub fn has_ring(&self) -> bool {
        self.0.contains_key(key_ring::FILE)
    }

    pub fn get(&self, name: &str) -> Result<&str> {
        self.0
            .get(name)
            .map(String::as_str)
            .with_context(|| format!("{name} is missing"))
    }

    /// Fails if a file that every control-plane node needs is missing.
    pub fn ensure_complete(&self) -> Result<()> {
        for name in required_names() {
            self.get(&name)?;
        }
        Ok(())
    }

    /// Writes the files into `pki/`. Unknown names are skipped, so that no name can act as a path.
    pub fn write(&self, layout: &FolderLayout) -> Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(layout.pki(""))?;
        let known_names = required_names()
            .chain([key_ring::FILE.into()])
            .chain(tokens::ALL.map(ServiceAccount::file));
        for name in known_names {
            if let Some(contents) = self.0.get(&name) {
                layout.write(&layout.pki(&name), contents)?;
            }
        }
        Ok(())
    }
}

fn authority_names() -> impl Iterator<Item = String> {
    authorities::ALL
        .into_iter()
        .flat_map(|name| [format!("{name}.crt"), format!("{name}.key")])
}

/// The files that every cluster has, also one from before key rings.
fn required_names() -> impl Iterator<Item = String> {
    authority_names().chain([key_ring::SIGNER, key_ring::VERIFIERS].map(String::from))
}

/// A temporary folder with a new cluster's `pki/`.
#[cfg(test)]
pub fn test_cluster() -> (tempfile::TempDir, FolderLayout) {
    let folder = tempfile::tempdir().unwrap();
    let layout = FolderLayout::throwaway(folder.path().to_str().unwrap().into());
    PkiFiles::for_new_cluster().unwrap().write(&layout).unwrap();
    (folder, layout)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ring_travels_with_the_other_files_but_not_with_the_authorities() {
        let (_folder, layout) = test_cluster();
        assert!(PkiFiles::read(&layout).unwrap().has_ring());
        assert_eq!(PkiFiles::read_authorities(&layout).unwrap().0.len(), 6);
        std::fs::remove_file(layout.pki(key_ring::FILE)).unwrap();
        PkiFiles::read(&layout).unwrap().ensure_complete().unwrap();
        assert_eq!(
            KeyRing::load(&layout).unwrap().key_sets.secrets.active,
            None
        );
    }
}
