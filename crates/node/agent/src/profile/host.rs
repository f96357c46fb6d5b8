//! Brings the host in line with the profile in force, or back from one that is gone.

use std::{io, path::Path};

use plimsoll_base::files;
use plimsoll_node_config::NodeSettings;
use plimsoll_node_host::{affinity, machine};
use plimsoll_node_pod::Paths;
use plimsoll_node_tuning::{Tuner, host};

use super::{InForce, none_of, parse};

impl InForce {
    /// Whatever fails here, the agent starts.
    pub async fn tune(&mut self, settings: &NodeSettings, paths: &Paths) {
        if !affinity::in_host_pid_namespace() {
            self.notes.push(
                "the host is left as it is, since the agent runs in a sandbox or a container"
                    .into(),
            );
        } else if let Err(error) = self.tune_host(settings, paths).await {
            self.notes.push(format!("the host is not tuned: {error}"));
        }
        self.notes
            .iter()
            .filter(|_| self.object.is_some())
            .for_each(|note| tracing::warn!("profile: {note}"));
    }

    async fn tune_host(&mut self, settings: &NodeSettings, paths: &Paths) -> io::Result<()> {
        let tuner = Tuner {
            root: "/".into(),
            state_file: paths.cache("tuning.json"),
            boot_id: machine::boot_id(),
        };
        let profile = self
            .object
            .as_ref()
            .map(parse)
            .transpose()
            .map_err(io::Error::other)?;
        if profile.is_none() && !tuner.has_tuned() {
            return Ok(());
        }
        let host = host::read(Path::new("/")).map_err(io::Error::other)?;
        none_of(
            profile
                .iter()
                .flat_map(|profile| profile.validate_for_host(&host))
                .collect(),
        )
        .map_err(io::Error::other)?;
        let tuning = profile.map(|profile| profile.tuning(&host));
        let confined = match ["system", "user"]
            .iter()
            .any(|slice| settings.cgroup_root.contains(slice))
        {
            true => Err("cgroupRoot puts the pods among them".into()),
            false => {
                affinity::confine_system(tuning.as_ref().map_or(&host.cpus, |it| &it.housekeeping))
                    .await
                    .map_err(|error| error.to_string())
            }
        };
        self.notes.extend(
            confined
                .err()
                .map(|error: String| format!("the system's services aren't confined: {error}")),
        );
        self.notes
            .extend(files::blocking(move || tuner.apply(tuning.as_ref())).await?);
        Ok(())
    }
}
