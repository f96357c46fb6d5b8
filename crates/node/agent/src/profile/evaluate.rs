//! Checks the profile that selects the node against the one in force and against the host. All of
//! it blocks.

use std::path::Path;

use plimsoll_node_config::NodeSettings;
use plimsoll_node_host::{affinity, machine};
use plimsoll_node_tuning::{boot_loader, host};
use plimsoll_profile::{ProfileObject, ProfileReport};

use super::{
    active::{self, ActiveProfile},
    error::{MIN_MEMORY_FOR_PODS, ProfileError},
};
use crate::node::ProfileState;

pub enum Evaluation {
    /// The agent runs with the right profile, or rightly with none.
    UpToDate(ProfileState),
    /// The copy on disk has been changed, and the agent must start again to use it.
    NeedsRestart,
}

impl ActiveProfile {
    /// `selected` is the profile that selects the node now, if any does.
    pub(super) fn evaluate(
        &self,
        settings: &NodeSettings,
        selected: Option<ProfileObject>,
    ) -> Result<Evaluation, ProfileError> {
        let Some(object) = selected else {
            return self.deactivate(settings);
        };
        let valid = self.validate(&object)?;
        let profile = &valid.profile;
        let host = host::read(Path::new("/"))?;
        ProfileError::check(profile.validate_for_host(&host))?;
        check_memory_for_pods(&valid.loaded.settings)?;
        if self.object.as_ref().map(ProfileObject::fingerprint) != Some(object.fingerprint()) {
            active::store(settings, object)?;
            return Ok(Evaluation::NeedsRestart);
        }
        let mut notes = self.notes.clone();
        let arguments = profile.kernel_arguments(host.vendor, &host.cpus);
        notes.extend(write_kernel_arguments(settings, &arguments));
        Ok(Evaluation::UpToDate(ProfileState::Selected(
            ProfileReport {
                name: profile.metadata.name.clone().unwrap_or_default(),
                fingerprint: object.fingerprint(),
                error: None,
                pending_arguments: profile.pending_arguments(&host),
                notes,
                ignored: valid.ignored,
            },
        )))
    }

    fn deactivate(&self, settings: &NodeSettings) -> Result<Evaluation, ProfileError> {
        let is_active = self.object.is_some();
        if is_active {
            // An agent that couldn't start without the profile must not be asked to.
            plimsoll_node_config::load(&self.flags)?;
        }
        active::remove_stored(settings)?;
        write_kernel_arguments(settings, &[]);
        Ok(if is_active {
            Evaluation::NeedsRestart
        } else {
            Evaluation::UpToDate(ProfileState::NoProfile)
        })
    }
}

/// Gives the boot loader these kernel arguments, if the agent may. Returns a note if that fails.
fn write_kernel_arguments(settings: &NodeSettings, arguments: &[String]) -> Option<String> {
    if !settings.write_kernel_arguments || !affinity::in_host_pid_namespace() {
        return None;
    }
    let error = boot_loader::write(Path::new("/"), arguments).err()?;
    let note = format!("the boot loader's kernel arguments are out of date: {error}");
    tracing::warn!("{note}");
    Some(note)
}

fn check_memory_for_pods(settings: &NodeSettings) -> Result<(), ProfileError> {
    let total = machine::memory_bytes()? as i64;
    let threshold = settings.eviction_hard.get("memory.available");
    let reserved = [&settings.kube_reserved, &settings.system_reserved]
        .into_iter()
        .filter_map(|reserved| Some(reserved.get("memory")?.value()))
        .chain(threshold.map(|threshold| threshold.of(total)))
        .fold(0, i64::saturating_add);
    if reserved > total - MIN_MEMORY_FOR_PODS {
        return Err(ProfileError::TooMuchReserved { reserved, total });
    }
    Ok(())
}
