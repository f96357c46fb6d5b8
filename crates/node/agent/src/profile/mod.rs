//! The node's PerformanceProfile. It comes into force at one point only, the agent's start, from a
//! copy on disk. So a new one is checked and stored, and then the agent starts again, which pods
//! don't notice.

mod follow;
mod host;

use std::{fs, path::PathBuf};

use plimsoll_node_config::{
    KubeletFlags, LoadedSettings, NodeSettings, ProfileOverlay, load_with_overlay,
};
use plimsoll_profile::{InvalidField, PerformanceProfile};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::follow::follow;

/// The profile that the agent started with, and what it takes to try another.
pub struct InForce {
    flags: KubeletFlags,
    /// As the API had it.
    object: Option<Value>,
    /// What the host didn't take.
    notes: Vec<String>,
}

#[derive(Deserialize, Serialize)]
struct Stored {
    format: u32,
    profile: Value,
}

/// A profile that is sound by itself, with the settings under it.
struct Sound {
    profile: PerformanceProfile,
    loaded: LoadedSettings,
    ignored: Vec<String>,
}

fn copy(settings: &NodeSettings) -> PathBuf {
    settings.root_dir.join("plimsoll/profile.json")
}

/// The settings under the last good profile. A copy that can't be used is passed over.
pub fn load(flags: KubeletFlags) -> Result<(LoadedSettings, InForce), plimsoll_node_config::Error> {
    let mut loaded = plimsoll_node_config::load(&flags)?;
    let (file, mut object) = (copy(&loaded.settings), None);
    if let Ok(text) = fs::read(&file) {
        let stored = serde_json::from_slice::<Stored>(&text).map_err(|error| error.to_string());
        match stored.and_then(|stored| Ok((judge(&flags, &stored.profile)?, stored.profile))) {
            Ok((sound, stored)) => (loaded, object) = (sound.loaded, Some(stored)),
            Err(cause) => loaded.warnings.push(format!(
                "{}: starting without this profile: {cause}",
                file.display()
            )),
        }
    }
    Ok((
        loaded,
        InForce {
            flags,
            object,
            notes: Vec::new(),
        },
    ))
}

/// It blocks.
fn judge(flags: &KubeletFlags, object: &Value) -> Result<Sound, String> {
    let profile = parse(object)?;
    none_of(profile.validate())?;
    let fields = profile
        .agent_config()
        .map_err(|problem| problem.to_string())?;
    let overlay = ProfileOverlay {
        source: "the profile's agent settings",
        fields: &fields,
    };
    let loaded = load_with_overlay(flags, Some(&overlay)).map_err(|error| error.to_string())?;
    Ok(Sound {
        profile,
        loaded,
        ignored: overlay.ignored().cloned().collect(),
    })
}

fn parse(object: &Value) -> Result<PerformanceProfile, String> {
    serde_json::from_slice(object.to_string().as_bytes()).map_err(|error| error.to_string())
}

fn none_of(problems: Vec<InvalidField>) -> Result<(), String> {
    if problems.is_empty() {
        Ok(())
    } else {
        Err(Vec::from_iter(problems.iter().take(5).map(InvalidField::to_string)).join("; "))
    }
}
