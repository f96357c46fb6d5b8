//! kube-scheduler's command line.

use std::path::PathBuf;
use std::time::Duration;

use plimsoll_config::duration::parse_non_negative;
use plimsoll_serving::component::{ElectionFlags, IgnoredFlagNames, IgnoredFlags};

/// Run the scheduler, in place of kube-scheduler and with its flags
#[derive(Debug, clap::Args)]
#[command(version, args_override_self = true)]
#[command(
    after_help = "kube-scheduler's other flags are accepted, with a warning that they have \
                  no effect."
)]
pub struct Args {
    /// A KubeSchedulerConfiguration file, in YAML or JSON
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// How to reach the API server, unless --config says [default: as kubectl finds it, or the
    /// pod's identity]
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
    #[arg(long, value_name = "DURATION", value_parser = parse_non_negative)]
    pub(crate) pod_max_in_unschedulable_pods_duration: Option<Duration>,
    /// 4 or more adds a log line for each decision
    #[arg(short, long, value_name = "LEVEL", default_value_t = 0)]
    pub(crate) v: u32,
    /// The format of the log: text or json
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub(crate) logging_format: plimsoll_base::logging::Format,
    #[arg(long, hide = true)]
    pub(crate) write_config_to: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) election: ElectionFlags,
    #[command(flatten)]
    pub(crate) secure_serving: plimsoll_serving::component::SecureServingFlags,
    #[command(flatten)]
    pub(crate) ignored: IgnoredFlags<Self>,
}

impl IgnoredFlagNames for Args {}
