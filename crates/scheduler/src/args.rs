//! kube-scheduler's command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches, Command};
use plimsoll_config::duration::span;

/// Run the scheduler, in place of kube-scheduler and with its flags
#[derive(Debug, clap::Args)]
#[command(version, args_override_self = true)]
#[command(after_help = "kube-scheduler 1.34's other flags are accepted, with a warning that they have no effect.")]
pub struct Args {
    /// A KubeSchedulerConfiguration file, in YAML or JSON
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// How to reach the API server, unless --config says [default: as kubectl finds it, or the pod's identity]
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// The API server, in place of the kubeconfig's
    #[arg(long, value_name = "URL")]
    pub(crate) master: Option<String>,
    /// Requests a second, unless --config says. Events have as many again [default: 50]
    #[arg(long, value_name = "NUMBER", allow_negative_numbers = true)]
    pub(crate) kube_api_qps: Option<f64>,
    /// Requests at once, unless --config says [default: 100]
    #[arg(long, value_name = "NUMBER")]
    pub(crate) kube_api_burst: Option<u32>,
    /// The longest that a waiting pod goes without another look [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = span)]
    pub(crate) pod_max_in_unschedulable_pods_duration: Option<Duration>,
    /// 4 or more adds a log line for each decision
    #[arg(short, long, value_name = "LEVEL", default_value_t = 0)]
    pub(crate) v: u32,
    #[arg(long, hide = true)]
    pub(crate) write_config_to: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) election: ElectionFlags,
    #[command(flatten)]
    pub(crate) port: plimsoll_serving::component::Flags,
    #[command(flatten)]
    pub(crate) inert: Inert,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Leader election, in place of what --config says")]
pub(crate) struct ElectionFlags {
    /// Schedule only while holding the Lease [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub leader_elect: Option<bool>,
    /// How long others wait after the last renewal [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = span)]
    pub leader_elect_lease_duration: Option<Duration>,
    /// How long the leader goes on without one [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = span)]
    pub leader_elect_renew_deadline: Option<Duration>,
    /// The time between tries [default: 2s]
    #[arg(long, value_name = "DURATION", value_parser = span)]
    pub leader_elect_retry_period: Option<Duration>,
    /// The Lease's name [default: kube-scheduler]
    #[arg(long, value_name = "NAME")]
    pub leader_elect_resource_name: Option<String>,
    /// Its namespace [default: kube-system]
    #[arg(long, value_name = "NAMESPACE")]
    pub leader_elect_resource_namespace: Option<String>,
    #[arg(long, hide = true, value_parser = ["leases"])]
    leader_elect_resource_lock: Option<String>,
}

const INERT_SWITCHES: &str = "authentication-tolerate-lookup-failure contention-profiling disable-http2-serving \
    log-json-split-stream log-text-split-stream permit-address-sharing permit-port-sharing profiling";
const INERT_VALUES: &str = "allow-metric-labels allow-metric-labels-manifest cert-dir disabled-metrics emulated-version \
    feature-gates http2-max-streams-per-connection kube-api-content-type log-flush-frequency log-json-info-buffer-size \
    log-text-info-buffer-size logging-format requestheader-allowed-names requestheader-client-ca-file \
    requestheader-extra-headers-prefix requestheader-group-headers requestheader-uid-headers \
    requestheader-username-headers show-hidden-metrics-for-version tls-sni-cert-key vmodule";

/// The names of the flags that were given and have no effect here.
#[derive(Debug)]
pub(crate) struct Inert(pub Vec<&'static str>);

impl clap::Args for Inert {
    fn augment_args(command: Command) -> Command {
        let flag = |name| Arg::new(name).long(name).action(ArgAction::Append).hide(true);
        let switch = |name| flag(name).num_args(0..=1).require_equals(true).default_missing_value("true");
        command.args(INERT_VALUES.split(' ').map(flag)).args(INERT_SWITCHES.split(' ').map(switch))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Inert {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let all = INERT_VALUES.split(' ').chain(INERT_SWITCHES.split(' '));
        Ok(Self(all.filter(|name| matches.contains_id(name)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|more| self.0.extend(more.0))
    }
}
