//! Replacing the authorities, in three stages that each node takes in its turn.
//!
//! The cluster works between any two steps, and all that has been done is in etcd and on the Nodes,
//! so a rotation can stop anywhere and go on later.

pub mod driver;
pub mod step;

use std::fmt;

use anyhow::{Context, Result};
use plimsoll_api::Client;
use serde::{Deserialize, Serialize};

use crate::credentials::authorities::{self, Secrets};
use crate::etcd::Etcd;
use crate::etcd::values::ABSENT;
use crate::keys::ring::{Ring, Sealed};
use crate::layout::Layout;
use crate::objects::shared;

/// On a Node: the last step that it has taken.
const CONFIRMED: &str = "plimsoll.io/authority-step";

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// Everything trusts the new authority beside the old
    Trust,
    /// The new one signs, and every certificate is replaced
    Sign,
    /// Nothing trusts the old one
    Retire,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// This is a stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Rotation {
    /// It counts every stage of every rotation, from 1.
    pub step: u64,
    /// The one node that may take the step now.
    pub turn: Option<String>,
    /// The cluster's authorities that a node trusts after the step.
    pub trust: String,
    pub unfinished: bool,
}

impl Rotation {
    /// With its revision in etcd. An earlier version kept it in the ConfigMap alone, of which we
    /// take only how far it got.
    pub async fn load(etcd: &Etcd, admin: &Client, layout: &Layout) -> Result<(Self, u64)> {
        if let Some(found) = etcd.load(&shared::etcd_key(shared::ROTATION)).await? {
            return Ok(found);
        }
        let Self {
            step, unfinished, ..
        } = shared::unsigned(admin, shared::ROTATION)
            .await?
            .unwrap_or_default();
        let mut rotation = Self {
            step,
            unfinished,
            ..Self::default()
        };
        // One whose keys aren't in etcd never began.
        rotation.unfinished = unfinished && etcd.get(&rotation.key()).await?.is_some();
        if rotation.unfinished {
            rotation.trust = Keys::load(etcd, layout, &rotation)
                .await?
                .after(rotation.stage())?
                .get("ca.crt")?
                .into();
        }
        Ok((rotation, ABSENT))
    }

    pub fn stage(&self) -> Stage {
        [Stage::Retire, Stage::Trust, Stage::Sign][(self.step % 3) as usize]
    }

    /// Where the keys wait in etcd. In a Secret, whatever may read Secrets could make itself an
    /// administrator.
    fn key(&self) -> String {
        format!("/plimsoll/rotations/{}", self.step.div_ceil(3))
    }
}

#[derive(Serialize, Deserialize)]
struct Keys {
    old: Secrets,
    new: Secrets,
}

/// They are encrypted if Secrets are, since they open every Secret. This is a stored format.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredKeys {
    Sealed(Sealed),
    Plain(Keys),
}

impl Keys {
    async fn load(etcd: &Etcd, layout: &Layout, rotation: &Rotation) -> Result<Self> {
        match etcd
            .load(&rotation.key())
            .await?
            .context("the new authorities aren't in etcd")?
        {
            (StoredKeys::Plain(keys), _) => Ok(keys),
            (StoredKeys::Sealed(sealed), _) => {
                Ok(serde_json::from_slice(&Ring::load(layout)?.open(&sealed)?)?)
            }
        }
    }

    /// Leaves those that another node has stored as they are.
    async fn create(self, etcd: &Etcd, layout: &Layout, rotation: &Rotation) -> Result<()> {
        let ring = Ring::load(layout)?;
        let stored = ring
            .seal(serde_json::to_vec(&self)?)?
            .map_or(StoredKeys::Plain(self), StoredKeys::Sealed);
        match etcd.load(&rotation.key()).await? {
            // An attempt was cut short before any node used these, and their key has been replaced
            // since.
            Some((StoredKeys::Sealed(left), revision)) if !ring.can_open(&left) => {
                etcd.replace(&rotation.key(), revision, &stored).await
            }
            _ => {
                etcd.create(&rotation.key(), &serde_json::to_vec(&stored)?)
                    .await
            }
        }
    }

    /// The authorities' files as they are after this stage.
    fn after(&self, stage: Stage) -> Result<Secrets> {
        let mut files = Secrets::default();
        for [trusted, signer] in
            authorities::ALL.map(|name| [format!("{name}.crt"), format!("{name}.key")])
        {
            let old = if stage == Stage::Retire {
                ""
            } else {
                self.old.get(&trusted)?
            };
            files
                .0
                .insert(trusted.clone(), format!("{old}{}", self.new.get(&trusted)?));
            files.0.insert(
                signer.clone(),
                if stage == Stage::Trust {
                    &self.old
                } else {
                    &self.new
                }
                .get(&signer)?
                .into(),
            );
        }
        Ok(files)
    }
}
