//! Turns each entry of `profiles` into the settings for one scheduler name.

use std::time::Duration;

use plimsoll_config::Error;
use plimsoll_model::Interned;
use plimsoll_placement::SchedulerProfile;

use super::checker::Checker;
use super::file::{KubeSchedulerProfile, asks_for_sampling};
use super::{plugin_args, plugins};

const DEFAULT_VOLUME_BIND_TIMEOUT: Duration = Duration::from_secs(600);

/// The settings for the pods that have one scheduler name.
#[derive(Debug)]
pub(crate) struct ProfileSettings {
    /// The settings of the filter and score plugins.
    pub plugins: Interned<SchedulerProfile>,
    /// How long an assumed pod waits for its claims to be bound.
    pub volume_bind_timeout: Duration,
}

impl ProfileSettings {
    pub fn name(&self) -> &str {
        &self.plugins.name
    }
}

/// Without any profile in the file, there is one with the defaults.
pub(super) fn load_all(
    mut written: Vec<KubeSchedulerProfile>,
    checker: &mut Checker,
) -> Result<Vec<ProfileSettings>, Error> {
    if written.is_empty() {
        written.push(KubeSchedulerProfile::default());
    }
    let needs_names = written.len() > 1;
    let mut all: Vec<ProfileSettings> = Vec::new();
    for (index, mut written) in written.into_iter().enumerate() {
        let path = format!("profiles[{index}]");
        let name_path = format!("{path}.schedulerName");
        let mut profile = SchedulerProfile::default();
        match written
            .scheduler_name
            .take()
            .filter(|name| !name.is_empty())
        {
            Some(name) => profile.name = name,
            None => {
                let message = "is needed where there are several profiles";
                checker.require(!needs_names, &name_path, message)?;
            }
        }
        let is_unique = all.iter().all(|other| other.name() != profile.name);
        checker.require(is_unique, &name_path, "is taken by another profile")?;
        all.push(load(profile, written, &path, checker)?);
    }
    Ok(all)
}

fn load(
    mut profile: SchedulerProfile,
    written: KubeSchedulerProfile,
    path: &str,
    checker: &mut Checker,
) -> Result<ProfileSettings, Error> {
    if asks_for_sampling(written.percentage_of_nodes_to_score) {
        checker.warn_ignored(&format!("{path}.percentageOfNodesToScore"));
    }
    let plugin_sets = written.plugins.unwrap_or_default();
    plugins::apply(
        &plugin_sets,
        &mut profile,
        &format!("{path}.plugins"),
        checker,
    )?;

    let mut volume_bind_timeout = DEFAULT_VOLUME_BIND_TIMEOUT;
    let mut configured = Vec::new();
    for (index, config) in written.plugin_config.into_iter().flatten().enumerate() {
        let path = format!("{path}.pluginConfig[{index}]");
        let plugin = config.name.unwrap_or_default();
        let args = config.args.unwrap_or_default();
        let is_first = !configured.contains(&plugin);
        checker.require(is_first, &format!("{path}.name"), "is configured twice")?;
        if let Some(seconds) = args.bind_timeout_seconds {
            volume_bind_timeout = Duration::from_secs(seconds.into());
        }
        plugin_args::apply(
            &plugin,
            args,
            &mut profile,
            &format!("{path}.args"),
            checker,
        )?;
        configured.push(plugin);
    }
    Ok(ProfileSettings {
        plugins: Interned::new(profile),
        volume_bind_timeout,
    })
}
