//! The progress of a rotation of the authorities, and the old and new keys that it needs.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::RotationStage;
use crate::config::FolderLayout;
use crate::etcd::Etcd;
use crate::pki::key_ring::{KeyRing, Sealed};
use crate::pki::{PkiFiles, authorities};

/// How far the rotations of the authorities have got. This is a stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CaRotation {
    /// The number of the current stage, counted from 1 over all rotations.
    pub step: u64,
    /// The only node that may take the step now.
    #[serde(rename = "turn")]
    pub current_node: Option<String>,
    /// The cluster's authority certificates that a node trusts after the step, in PEM.
    pub trust: String,
    pub unfinished: bool,
}

impl CaRotation {
    pub fn stage(&self) -> RotationStage {
        [
            RotationStage::Retire,
            RotationStage::Trust,
            RotationStage::Sign,
        ][(self.step % 3) as usize]
    }

    /// The etcd key that holds this rotation's [`RotationKeys`]. They aren't in a Secret, because
    /// whoever may read Secrets could then make itself an administrator.
    pub fn keys_location(&self) -> String {
        format!("/plimsoll/rotations/{}", self.step.div_ceil(3))
    }
}

/// The authorities' files from before and after a rotation.
#[derive(Serialize, Deserialize)]
pub struct RotationKeys {
    pub old: PkiFiles,
    pub new: PkiFiles,
}

/// The keys give access to every Secret, so they are encrypted whenever Secrets are. This is a
/// stored format.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredKeys {
    Sealed(Sealed),
    Plain(RotationKeys),
}

impl RotationKeys {
    pub async fn load(etcd: &Etcd, layout: &FolderLayout, rotation: &CaRotation) -> Result<Self> {
        let found = etcd.load(&rotation.keys_location()).await?;
        let (stored, _) = found.context("the new authorities aren't in etcd")?;
        match stored {
            StoredKeys::Plain(keys) => Ok(keys),
            StoredKeys::Sealed(sealed) => {
                let json = KeyRing::load(layout)?.open(&sealed)?;
                Ok(serde_json::from_slice(&json)?)
            }
        }
    }

    /// The value of [`CaRotation::trust`] for the rotation's current stage.
    pub async fn trust_bundle(
        etcd: &Etcd,
        layout: &FolderLayout,
        rotation: &CaRotation,
    ) -> Result<String> {
        let keys = Self::load(etcd, layout, rotation).await?;
        Ok(keys.files_after(rotation.stage())?.get("ca.crt")?.into())
    }

    /// Stores the keys, unless another node has already stored some for this rotation.
    pub async fn create(
        self,
        etcd: &Etcd,
        layout: &FolderLayout,
        rotation: &CaRotation,
    ) -> Result<()> {
        let ring = KeyRing::load(layout)?;
        let stored = match ring.seal(serde_json::to_vec(&self)?)? {
            Some(sealed) => StoredKeys::Sealed(sealed),
            None => StoredKeys::Plain(self),
        };
        let location = rotation.keys_location();
        match etcd.load(&location).await? {
            // An attempt was interrupted before any node used these keys, and the key that sealed
            // them has since been replaced.
            Some((StoredKeys::Sealed(earlier), revision)) if !ring.can_open(&earlier) => {
                etcd.replace(&location, revision, &stored).await
            }
            _ => etcd.create(&location, &stored).await,
        }
    }

    /// The authorities' files as a control-plane node has them after `stage`.
    pub fn files_after(&self, stage: RotationStage) -> Result<PkiFiles> {
        let signer = match stage {
            RotationStage::Trust => &self.old,
            RotationStage::Sign | RotationStage::Retire => &self.new,
        };
        let mut files = BTreeMap::new();
        for name in authorities::ALL {
            let certificate_file = format!("{name}.crt");
            let mut trusted = String::new();
            if stage != RotationStage::Retire {
                trusted += self.old.get(&certificate_file)?;
            }
            trusted += self.new.get(&certificate_file)?;
            files.insert(certificate_file, trusted);

            let key_file = format!("{name}.key");
            let key = signer.get(&key_file)?;
            files.insert(key_file, key.into());
        }
        Ok(PkiFiles(files))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_stays() {
        let stored = r#"{"step":4,"turn":"a","trust":"pem","unfinished":true}"#;
        let rotation: CaRotation = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&rotation).unwrap(), stored);
    }
}
