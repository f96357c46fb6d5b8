//! From the flags and the configuration file to settings.

mod file;
mod profile;

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use plimsoll_api::leader::Election;
use plimsoll_config::document::{ParsedFile, read_document};
use plimsoll_config::{Error, Location};
use plimsoll_model::Interned;
use plimsoll_model::items;
use plimsoll_placement::Profile;
use plimsoll_serving::component::ElectionFlags;

use self::file::{File, LeaderElection, Span};
use crate::Args;
use crate::queue::Pacing;

const API_VERSION: &str = "kubescheduler.config.k8s.io/v1";
const KIND: &str = "KubeSchedulerConfiguration";

#[derive(Debug)]
pub(crate) struct Settings {
    pub kubeconfig: Option<PathBuf>,
    pub qps: f64,
    pub burst: u32,
    pub election: Option<Election>,
    pub profiles: Vec<Served>,
    pub pacing: Pacing,
    /// Each is to be logged once.
    pub warnings: Vec<String>,
}

/// One scheduler name.
#[derive(Debug)]
pub(crate) struct Served {
    pub profile: Interned<Profile>,
    pub volume_timeout: Duration,
}

/// Collects what is wrong with the file, with the line of each field.
struct Review {
    source: Option<ParsedFile>,
    warnings: Vec<String>,
}

impl Review {
    fn place(&self, field: &str) -> Location {
        self.source
            .as_ref()
            .map_or(Location::Flag("config"), |source| source.location(field))
    }

    fn require(&self, holds: bool, field: &str, otherwise: impl Display) -> Result<(), Error> {
        if holds {
            Ok(())
        } else {
            Err(self.place(field).error(otherwise))
        }
    }

    fn inert(&mut self, is_set: bool, field: &str) {
        self.warnings
            .extend(is_set.then(|| format!("{}: has no effect here", self.place(field))));
    }

    /// As upstream, the file wins over these flags.
    fn prefer<T>(&mut self, from_file: Option<T>, flag: &str, from_flag: Option<T>) -> Option<T> {
        if from_file.is_some() && from_flag.is_some() {
            self.warnings.push(format!(
                "--{flag}: has no effect, since --config sets it too"
            ));
        }
        from_file.or(from_flag)
    }
}

pub(crate) fn load(args: &Args) -> Result<Settings, Error> {
    if args.write_config_to.is_some() {
        return Err(Location::Flag("write-config-to").error("is not supported"));
    }
    let warnings = args.inert.warnings().collect();
    let (mut file, mut review) = (
        File::default(),
        Review {
            source: None,
            warnings,
        },
    );
    if let Some(path) = &args.config {
        let document = read_document::<File>(path)?;
        (file, review.source) = (document.value, Some(document.source));
        review.require(
            file.api_version.as_deref() == Some(API_VERSION),
            "apiVersion",
            format!("must be {API_VERSION}"),
        )?;
        review.require(
            file.kind.as_deref() == Some(KIND),
            "kind",
            format!("must be {KIND}"),
        )?;
        review.require(
            items(&file.extenders).is_empty(),
            "extenders",
            "extenders are not supported",
        )?;
        profile::refuse_strangers(&file, &review)?;
        if let Some(place) = document.unknown_fields.into_iter().next() {
            return Err(place.error("no such field"));
        }
    }
    let connection = file.client_connection.take().unwrap_or_default();
    for (is_set, field) in [
        (file.parallelism.is_some(), "parallelism"),
        (
            file.percentage_of_nodes_to_score
                .is_some_and(|share| share % 100 != 0),
            "percentageOfNodesToScore",
        ),
        (file.enable_profiling == Some(true), "enableProfiling"),
        (
            file.enable_contention_profiling == Some(true),
            "enableContentionProfiling",
        ),
        (
            file.delay_cache_until_active == Some(false),
            "delayCacheUntilActive",
        ),
        (
            connection.content_type.is_some(),
            "clientConnection.contentType",
        ),
        (
            connection.accept_content_types.is_some(),
            "clientConnection.acceptContentTypes",
        ),
    ] {
        review.inert(is_set, field);
    }
    let (first, longest) = (
        file.pod_initial_backoff_seconds.unwrap_or(1),
        file.pod_max_backoff_seconds.unwrap_or(10),
    );
    review.require(first > 0, "podInitialBackoffSeconds", "must be at least 1")?;
    review.require(
        longest >= first,
        "podMaxBackoffSeconds",
        "must be at least podInitialBackoffSeconds",
    )?;
    let resync = args
        .pod_max_in_unschedulable_pods_duration
        .unwrap_or(Duration::from_secs(300));
    let [first_pause, longest_pause] =
        [first, longest].map(|seconds| Duration::from_secs(seconds.into()));
    let kubeconfig = connection
        .kubeconfig
        .filter(|path| !path.is_empty())
        .map(PathBuf::from);
    let qps = review.prefer(connection.qps, "kube-api-qps", args.kube_api_qps);
    let burst = review.prefer(connection.burst, "kube-api-burst", args.kube_api_burst);
    Ok(Settings {
        kubeconfig: review.prefer(kubeconfig, "kubeconfig", args.kubeconfig.clone()),
        // Zero asks for the default, and less than zero for no limit.
        qps: qps
            .filter(|qps| *qps != 0.0)
            .map_or(50.0, |qps| if qps > 0.0 { qps.max(0.001) } else { 0.0 }),
        burst: burst.filter(|burst| *burst > 0).unwrap_or(100),
        election: election(
            file.leader_election.take().unwrap_or_default(),
            &args.election,
            &review,
        )?,
        profiles: profile::all(file.profiles.unwrap_or_default(), &mut review)?,
        pacing: Pacing {
            first_pause,
            longest_pause,
            resync: resync.max(first_pause),
        },
        warnings: review.warnings,
    })
}

fn election(
    file: LeaderElection,
    flags: &ElectionFlags,
    review: &Review,
) -> Result<Option<Election>, Error> {
    let lock = file.resource_lock.unwrap_or_default();
    review.require(
        ["", "leases"].contains(&&*lock),
        "leaderElection.resourceLock",
        "must be leases",
    )?;
    let name =
        |given: Option<String>, default| given.filter(|name| !name.is_empty()).unwrap_or(default);
    let span = |given: Option<Span>, default| {
        given
            .map(|span| span.0)
            .filter(|span| !span.is_zero())
            .unwrap_or(default)
    };
    let default = Election::named("kube-scheduler");
    let written = Election {
        namespace: name(file.resource_namespace, default.namespace),
        name: name(file.resource_name, default.name),
        lease_duration: span(file.lease_duration, default.lease_duration),
        renew_deadline: span(file.renew_deadline, default.renew_deadline),
        retry_period: span(file.retry_period, default.retry_period),
    };
    let in_file = [file.lease_duration, file.renew_deadline, file.retry_period]
        .iter()
        .any(Option::is_some);
    let place = if in_file {
        review.place("leaderElection.renewDeadline")
    } else {
        Location::Flag("leader-elect-renew-deadline")
    };
    flags
        .apply(file.leader_elect != Some(false), written)
        .map_err(|cause| place.error(cause))
}

#[cfg(test)]
mod tests;
