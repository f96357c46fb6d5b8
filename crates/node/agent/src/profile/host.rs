//! Tunes the host for the profile in force, or undoes the tuning of one that is gone.

use std::path::Path;

use plimsoll_base::task::blocking;
use plimsoll_model::CpuSet;
use plimsoll_node_config::NodeSettings;
use plimsoll_node_host::{affinity, machine};
use plimsoll_node_pod::Paths;
use plimsoll_node_tuning::{Tuner, host};

use super::{
    active::{ActiveProfile, parse},
    error::ProfileError,
};

impl ActiveProfile {
    /// Whatever fails here becomes a note in the Node's report, and the agent starts all the same.
    pub async fn tune_host(&mut self, settings: &NodeSettings, paths: &Paths) {
        if !affinity::in_host_pid_namespace() {
            let note =
                "the host is left as it is, since the agent runs in a sandbox or a container";
            self.notes.push(note.into());
        } else if let Err(error) = self.try_tune_host(settings, paths).await {
            self.notes.push(format!("the host is not tuned: {error}"));
        }
        if self.object.is_some() {
            for note in &self.notes {
                tracing::warn!("profile: {note}");
            }
        }
    }

    async fn try_tune_host(
        &mut self,
        settings: &NodeSettings,
        paths: &Paths,
    ) -> Result<(), ProfileError> {
        let tuner = Tuner {
            root: "/".into(),
            state_file: paths.cache("tuning.json"),
            boot_id: machine::boot_id(),
        };
        let profile = self.object.as_ref().map(parse).transpose()?;
        if profile.is_none() && !tuner.has_tuned() {
            return Ok(());
        }
        let host = host::read(Path::new("/"))?;
        if let Some(profile) = &profile {
            ProfileError::check(profile.validate_for_host(&host))?;
        }
        let tuning = profile.map(|profile| profile.tuning(&host));
        let system_cpus = tuning
            .as_ref()
            .map_or(&host.cpus, |tuning| &tuning.housekeeping);
        self.confine_system_services(settings, system_cpus).await;
        self.notes
            .extend(blocking(move || tuner.apply(tuning.as_ref())).await?);
        Ok(())
    }

    /// Keeps systemd's system and user slices on `cpus`.
    async fn confine_system_services(&mut self, settings: &NodeSettings, cpus: &CpuSet) {
        const NOTE: &str = "the system's services aren't confined";
        if ["system", "user"]
            .iter()
            .any(|slice| settings.cgroup_root.contains(slice))
        {
            self.notes
                .push(format!("{NOTE}: cgroupRoot puts the pods among them"));
        } else if let Err(error) = affinity::confine_system(cpus).await {
            self.notes.push(format!("{NOTE}: {error}"));
        }
    }
}
