//! The profile that the agent started with, and its copy on disk.

use std::{fs, io, path::PathBuf};

use plimsoll_base::files;
use plimsoll_node_config::{
    KubeletFlags, LoadedSettings, NodeSettings, ProfileOverlay, load_with_overlay,
};
use plimsoll_profile::{PerformanceProfile, ProfileObject};
use serde::{Deserialize, Serialize};

use super::error::ProfileError;

/// The profile in force, if there is one, and what it takes to try another.
pub struct ActiveProfile {
    pub(super) flags: KubeletFlags,
    /// The profile as the API had it.
    pub(super) object: Option<ProfileObject>,
    /// What of it couldn't be applied to the host.
    pub(super) notes: Vec<String>,
}

/// The format of the copy on disk.
#[derive(Deserialize, Serialize)]
struct StoredProfile {
    format: u32,
    profile: ProfileObject,
}

/// A profile that is valid by itself, whatever the host.
pub(super) struct ValidProfile {
    pub profile: PerformanceProfile,
    /// The agent's settings with the profile's on top.
    pub loaded: LoadedSettings,
    /// The profile's settings for the agent that have no effect.
    pub ignored: Vec<String>,
}

impl ActiveProfile {
    /// Loads the agent's settings under the last good profile. If the copy of that can't be used,
    /// the agent starts without it, and the settings carry a warning.
    pub fn load(
        flags: KubeletFlags,
    ) -> Result<(LoadedSettings, Self), plimsoll_node_config::Error> {
        let mut loaded = plimsoll_node_config::load(&flags)?;
        let mut active = Self {
            flags,
            object: None,
            notes: Vec::new(),
        };
        let file = stored_path(&loaded.settings);
        if let Ok(bytes) = fs::read(&file) {
            match active.activate(&bytes) {
                Ok(with_profile) => loaded = with_profile,
                Err(error) => {
                    let file = file.display();
                    loaded
                        .warnings
                        .push(format!("{file}: starting without this profile: {error}"));
                }
            }
        }
        Ok((loaded, active))
    }

    fn activate(&mut self, stored: &[u8]) -> Result<LoadedSettings, ProfileError> {
        let stored: StoredProfile = serde_json::from_slice(stored)?;
        let valid = self.validate(&stored.profile)?;
        self.object = Some(stored.profile);
        Ok(valid.loaded)
    }

    /// Blocks, since it reads the agent's configuration files again.
    pub(super) fn validate(&self, object: &ProfileObject) -> Result<ValidProfile, ProfileError> {
        let profile = parse(object)?;
        ProfileError::check(profile.validate())?;
        let fields = profile
            .agent_config()
            .map_err(|field| ProfileError::Invalid(vec![field]))?;
        let overlay = ProfileOverlay {
            source: "the profile's agent settings",
            fields: &fields,
        };
        Ok(ValidProfile {
            loaded: load_with_overlay(&self.flags, Some(&overlay))?,
            ignored: overlay.ignored().cloned().collect(),
            profile,
        })
    }
}

pub(super) fn parse(object: &ProfileObject) -> Result<PerformanceProfile, serde_json::Error> {
    // Going through text spares the binary a second copy of the profile's decoder.
    serde_json::from_slice(object.0.to_string().as_bytes())
}

/// Stores the profile that the agent's next start is to use.
pub(super) fn store(settings: &NodeSettings, profile: ProfileObject) -> io::Result<()> {
    let bytes = serde_json::to_vec(&StoredProfile { format: 1, profile })?;
    files::replace_private(&stored_path(settings), &bytes)
}

pub(super) fn remove_stored(settings: &NodeSettings) -> io::Result<()> {
    files::absent_ok(fs::remove_file(stored_path(settings)))
}

fn stored_path(settings: &NodeSettings) -> PathBuf {
    settings.root_dir.join("plimsoll/profile.json")
}
