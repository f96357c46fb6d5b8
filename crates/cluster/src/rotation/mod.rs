//! Replacing the authorities, in three stages that each node takes in its turn.
//!
//! The cluster works between any two steps, and all that has been done is in the API and etcd, so a rotation can stop
//! anywhere and go on later.

pub mod driver;
pub mod step;

use std::fmt;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::credentials::authorities::{self, Secrets};
use crate::etcd::Etcd;

/// On a Node: the last step that it has taken.
const CONFIRMED: &str = "plimsoll.io/authority-step";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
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
    pub fn stage(&self) -> Stage {
        [Stage::Retire, Stage::Trust, Stage::Sign][(self.step % 3) as usize]
    }

    /// Where the keys wait in etcd. In a Secret, whatever may read Secrets could make itself an administrator.
    fn key(&self) -> String {
        format!("/plimsoll/rotations/{}", self.step.div_ceil(3))
    }
}

#[derive(Serialize, Deserialize)]
struct Keys {
    old: Secrets,
    new: Secrets,
}

impl Keys {
    async fn load(etcd: &Etcd, rotation: &Rotation) -> Result<Self> {
        Ok(serde_json::from_slice(&etcd.get(&rotation.key()).await?.context("the new authorities aren't in etcd")?)?)
    }

    /// The authorities' files as they are after this stage.
    fn after(&self, stage: Stage) -> Result<Secrets> {
        let mut files = Secrets::default();
        for [trusted, signer] in authorities::ALL.map(|name| [format!("{name}.crt"), format!("{name}.key")]) {
            let old = if stage == Stage::Retire { "" } else { self.old.get(&trusted)? };
            files.0.insert(trusted.clone(), format!("{old}{}", self.new.get(&trusted)?));
            files
                .0
                .insert(signer.clone(), if stage == Stage::Trust { &self.old } else { &self.new }.get(&signer)?.into());
        }
        Ok(files)
    }
}
