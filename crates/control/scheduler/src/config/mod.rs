//! Turns the flags and the KubeSchedulerConfiguration file into settings.
//!
//! A field that would change where pods go, but that Plimsoll can't honour, is an error. One that
//! only tunes kube-scheduler's internals gets a warning.

mod checker;
mod file;
mod plugin_args;
mod plugins;
mod profile;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use plimsoll_api::leader::Election;
use plimsoll_config::document::read_document;
use plimsoll_config::{Error, Location};
use plimsoll_model::items;
use plimsoll_serving::component::ElectionFlags;

use self::checker::Checker;
use self::file::{
    API_VERSION, ClientConnection, GoDuration, KIND, KubeSchedulerConfiguration, LeaderElection,
    asks_for_sampling,
};
pub(crate) use self::profile::ProfileSettings;
use crate::args::Args;
use crate::queue::QueueSettings;

const DEFAULT_QPS: f64 = 50.0;
const DEFAULT_BURST: u32 = 100;
const DEFAULT_MAX_UNSCHEDULABLE_DURATION: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub(crate) struct SchedulerSettings {
    pub kubeconfig: Option<PathBuf>,
    /// Zero means no limit.
    pub qps: f64,
    pub burst: u32,
    pub election: Option<Election>,
    pub profiles: Vec<ProfileSettings>,
    pub queue: QueueSettings,
    /// These are logged once, at start.
    pub warnings: Vec<String>,
}

pub(crate) fn load(args: &Args) -> Result<SchedulerSettings, Error> {
    if args.write_config_to.is_some() {
        return Err(Location::Flag("write-config-to").error("is not supported"));
    }
    let mut checker = Checker {
        file: None,
        warnings: args.ignored.warnings().collect(),
    };
    let mut file = match &args.config {
        Some(path) => read_file(path, &mut checker)?,
        None => KubeSchedulerConfiguration::default(),
    };
    let connection = file.client_connection.take().unwrap_or_default();
    warn_of_ignored_fields(&file, &connection, &mut checker);
    let queue = queue_settings(&file, args, &checker)?;

    let qps = checker.file_or_flag(connection.qps, "kube-api-qps", args.kube_api_qps);
    let burst = checker.file_or_flag(connection.burst, "kube-api-burst", args.kube_api_burst);
    let kubeconfig = connection
        .kubeconfig
        .filter(|path| !path.is_empty())
        .map(PathBuf::from);
    Ok(SchedulerSettings {
        kubeconfig: checker.file_or_flag(kubeconfig, "kubeconfig", args.kubeconfig.clone()),
        qps: effective_qps(qps.unwrap_or_default()),
        burst: burst.filter(|burst| *burst > 0).unwrap_or(DEFAULT_BURST),
        election: election(
            file.leader_election.unwrap_or_default(),
            &args.election,
            &checker,
        )?,
        profiles: profile::load_all(file.profiles.unwrap_or_default(), &mut checker)?,
        queue,
        warnings: checker.warnings,
    })
}

fn read_file(path: &Path, checker: &mut Checker) -> Result<KubeSchedulerConfiguration, Error> {
    let document = read_document::<KubeSchedulerConfiguration>(path)?;
    let file = document.value;
    checker.file = Some(document.source);
    for (field, written, expected) in [
        ("apiVersion", &file.api_version, API_VERSION),
        ("kind", &file.kind, KIND),
    ] {
        let is_expected = written.as_deref() == Some(expected);
        checker.require(is_expected, field, format!("must be {expected}"))?;
    }
    let has_extenders = !items(&file.extenders).is_empty();
    checker.require(!has_extenders, "extenders", "extenders are not supported")?;
    // An unknown plugin's arguments are unknown fields too, so the plugin is checked first.
    plugins::check_names(items(&file.profiles), checker)?;
    match document.unknown_fields.into_iter().next() {
        Some(location) => Err(location.error("no such field")),
        None => Ok(file),
    }
}

fn warn_of_ignored_fields(
    file: &KubeSchedulerConfiguration,
    connection: &ClientConnection,
    checker: &mut Checker,
) {
    if file.parallelism.is_some() {
        checker.warn_ignored("parallelism");
    }
    if asks_for_sampling(file.percentage_of_nodes_to_score) {
        checker.warn_ignored("percentageOfNodesToScore");
    }
    if file.enable_profiling == Some(true) {
        checker.warn_ignored("enableProfiling");
    }
    if file.enable_contention_profiling == Some(true) {
        checker.warn_ignored("enableContentionProfiling");
    }
    if file.delay_cache_until_active == Some(false) {
        checker.warn_ignored("delayCacheUntilActive");
    }
    if connection.content_type.is_some() {
        checker.warn_ignored("clientConnection.contentType");
    }
    if connection.accept_content_types.is_some() {
        checker.warn_ignored("clientConnection.acceptContentTypes");
    }
}

fn queue_settings(
    file: &KubeSchedulerConfiguration,
    args: &Args,
    checker: &Checker,
) -> Result<QueueSettings, Error> {
    let initial = file.pod_initial_backoff_seconds.unwrap_or(1);
    let max = file.pod_max_backoff_seconds.unwrap_or(10);
    checker.require(
        initial > 0,
        "podInitialBackoffSeconds",
        "must be at least 1",
    )?;
    checker.require(
        max >= initial,
        "podMaxBackoffSeconds",
        "must be at least podInitialBackoffSeconds",
    )?;
    let initial_backoff = Duration::from_secs(initial.into());
    Ok(QueueSettings {
        initial_backoff,
        max_backoff: Duration::from_secs(max.into()),
        max_unschedulable_duration: args
            .pod_max_in_unschedulable_pods_duration
            .unwrap_or(DEFAULT_MAX_UNSCHEDULABLE_DURATION)
            .max(initial_backoff),
    })
}

/// As in client-go, zero asks for the default, and a negative number for no limit.
fn effective_qps(written: f64) -> f64 {
    if written == 0.0 {
        DEFAULT_QPS
    } else if written > 0.0 {
        written.max(0.001)
    } else {
        0.0
    }
}

/// For leader election, the flags win over the file.
fn election(
    file: LeaderElection,
    flags: &ElectionFlags,
    checker: &Checker,
) -> Result<Option<Election>, Error> {
    let uses_leases = matches!(file.resource_lock.as_deref(), None | Some("" | "leases"));
    checker.require(uses_leases, "leaderElection.resourceLock", "must be leases")?;
    let non_empty = |name: Option<String>| name.filter(|name| !name.is_empty());
    let non_zero = |written: Option<GoDuration>| written.map(|it| it.0).filter(|it| !it.is_zero());
    let default = Election::named("kube-scheduler");
    let from_file = Election {
        namespace: non_empty(file.resource_namespace).unwrap_or(default.namespace),
        name: non_empty(file.resource_name).unwrap_or(default.name),
        lease_duration: non_zero(file.lease_duration).unwrap_or(default.lease_duration),
        renew_deadline: non_zero(file.renew_deadline).unwrap_or(default.renew_deadline),
        retry_period: non_zero(file.retry_period).unwrap_or(default.retry_period),
    };
    let durations = [file.lease_duration, file.renew_deadline, file.retry_period];
    let location = if durations.iter().any(Option::is_some) {
        checker.location("leaderElection.renewDeadline")
    } else {
        Location::Flag("leader-elect-renew-deadline")
    };
    let is_enabled = file.leader_elect != Some(false);
    flags
        .apply(is_enabled, from_file)
        .map_err(|error| location.error(error))
}
