//! The command line of `plimsoll load`.

use std::{path::PathBuf, time::Duration};

use clap::value_parser;

use super::{
    batch::Pace,
    simulated::nodes::{MAX_NODES, check_room},
    usage::Part,
    values::{fits_name, label, metrics, name, rate},
};

/// Upstream's limit for a whole cluster.
pub const MAX_PODS: i64 = 150_000;
const DAY: u64 = 86_400;

/// Put a workload on any cluster, and measure how soon its pods are Ready
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  plimsoll load node-density --label commit=1a2b3c && plimsoll \
                  changes plimsoll-history.jsonl"
)]
pub struct Args {
    #[command(subcommand)]
    pub(super) workload: Workload,
    #[command(flatten)]
    pub(super) common: Common,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Options of every workload")]
pub(super) struct Common {
    /// The cluster to load [default: as kubectl finds it]
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) kubeconfig: Option<PathBuf>,
    /// The JSON Lines file that gets one record for this run
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        default_value = "plimsoll-history.jsonl"
    )]
    pub(super) history: PathBuf,
    /// Gets a folder of kube-burner's documents for this run [default: plimsoll-results beside the
    /// history file]
    #[arg(long, global = true, value_name = "DIR")]
    pub(super) results: Option<PathBuf>,
    /// Where a part serves its metrics, such as etcd=http://127.0.0.1:2381. Repeatable [default:
    /// looked for]
    #[arg(long, global = true, value_name = "PART=URL", value_parser = metrics)]
    pub(super) metrics: Vec<(Part, String)>,
    /// A note to keep in the record, such as commit=1a2b3c. Repeatable
    #[arg(long = "label", global = true, value_name = "KEY=VALUE", value_parser = label)]
    pub(super) labels: Vec<(String, String)>,
    /// How long the workload may take, and then the clean-up
    #[arg(long, global = true, value_name = "SECONDS", default_value_t = 600)]
    #[arg(value_parser = value_parser!(u64).range(1..=DAY))]
    pub(super) timeout: u64,
}

impl Common {
    /// By default there is none if the history isn't kept in a file.
    pub fn results(&self) -> Option<PathBuf> {
        let beside = || {
            self.history
                .is_file()
                .then(|| self.history.with_file_name("plimsoll-results"))
        };
        self.results.clone().or_else(beside)
    }
}

#[derive(Debug, clap::Subcommand)]
pub(super) enum Workload {
    #[command(flatten)]
    Measured(Measured),
    /// Keep simulated nodes for pods of your own until Ctrl-C, and measure nothing
    #[command(after_help = "Example:\n  plimsoll load nodes --nodes 50")]
    Nodes {
        /// How many nodes to simulate
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..=MAX_NODES))]
        nodes: u32,
    },
}

#[derive(Debug, clap::Subcommand)]
pub(super) enum Measured {
    /// Bare pods that do nothing
    #[command(after_help = "Example:\n  plimsoll load node-density --pods 200 --rate 20")]
    NodeDensity(Density),
    /// Namespaces of 4 DeploymentConfigs with 6 pods, 4 Services and 20 Secrets, ten at a time
    #[command(
        after_help = "Example:\n  plimsoll load master-vertical --namespaces 500 \
                      --simulated-nodes 100"
    )]
    MasterVertical(Vertical),
    /// Your own manifests, once for each iteration
    #[command(after_help = CUSTOM_HELP)]
    Custom(Custom),
    /// Pods on simulated nodes, where only the scheduler and the API server take time
    #[command(after_help = "Example:\n  plimsoll load scheduling --nodes 500 --pods 10000")]
    Scheduling(Scheduling),
}

const CUSTOM_HELP: &str = "\
Manifests may use {{.Iteration}}, {{.Replica}}, {{.Namespace}}, {{.UUID}}, {{.JobName}}, \
                           {{.PauseImage}} and what --set gives.

Example:
  plimsoll load custom shop.yaml --iterations 50 --rate 20 --churn 10 --set replicas=2";

impl Workload {
    /// What no single option shows to be wrong.
    pub fn check(&self) -> Result<(), String> {
        match self {
            Self::Measured(Measured::Scheduling(Scheduling { nodes, pods, .. }))
            | Self::Measured(Measured::NodeDensity(Density {
                simulated_nodes: Some(nodes),
                pods,
                ..
            })) => check_room(*nodes, *pods),
            _ => Ok(()),
        }
    }
}

#[derive(Debug, clap::Args, serde::Serialize)]
pub(super) struct Density {
    /// How many pods to create
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..=MAX_PODS))]
    pub pods: u32,
    #[command(flatten)]
    #[serde(flatten)]
    pub limits: Limits,
    /// Run a web server in every pod, with an HTTP readiness probe
    #[arg(long)]
    pub probe: bool,
    /// The pods' image [default: pause, or busybox with --probe]
    #[arg(long)]
    pub image: Option<String>,
    /// Run the pods on this many simulated nodes, and on no real one
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_NODES))]
    #[serde(rename = "simulatedNodes", skip_serializing_if = "Option::is_none")]
    pub simulated_nodes: Option<u32>,
}

#[derive(Debug, clap::Args, serde::Serialize)]
pub(super) struct Vertical {
    /// How many namespaces to fill
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u32).range(1..=MAX_PODS))]
    pub namespaces: u32,
    /// The most namespaces on their way to Ready
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u32).range(1..))]
    pub concurrency: u32,
    /// Deployments in place of DeploymentConfigs, for a cluster that lacks those
    #[arg(long)]
    pub deployments: bool,
    /// The pods' image [default: pause]
    #[arg(long)]
    pub image: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub how: Iterations,
}

#[derive(Debug, clap::Args, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Custom {
    /// YAML or JSON, with one object or several
    #[arg(value_name = "FILE", required = true)]
    #[serde(skip)]
    pub files: Vec<PathBuf>,
    /// The workload's name in the history [default: the first file's]
    #[arg(long, value_parser = name)]
    #[serde(skip)]
    name: Option<String>,
    /// How many times to make the objects
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=MAX_PODS))]
    pub iterations: u32,
    /// How many iterations share a namespace
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    pub iterations_per_namespace: u32,
    /// The most iterations on their way to Ready [default: all at once]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub concurrency: Option<u32>,
    /// A value for {{.KEY}}, which the history doesn't keep. Repeatable
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = label)]
    #[serde(skip)]
    pub variables: Vec<(String, String)>,
    #[command(flatten)]
    #[serde(flatten)]
    pub how: Iterations,
}

impl Custom {
    pub fn name(&self) -> String {
        let stem = self
            .files
            .first()
            .and_then(|file| file.file_stem())
            .unwrap_or_default()
            .to_string_lossy();
        self.name.clone().unwrap_or_else(|| {
            stem.chars()
                .take(63)
                .map(|c| if fits_name(c) { c } else { '-' })
                .collect()
        })
    }
}

#[derive(Debug, clap::Args, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Iterations {
    /// The most objects to create or delete in a second [default: no limit]
    #[arg(long, value_name = "PER_SECOND", value_parser = rate)]
    pub rate: Option<f64>,
    /// Once all is Ready, delete this share of it and make that again
    #[arg(long, value_name = "PERCENT", value_parser = value_parser!(u8).range(1..=100))]
    pub churn: Option<u8>,
    /// How many times to churn [default: 1]
    #[arg(long, value_name = "N", requires = "churn", value_parser = value_parser!(u32).range(1..=MAX_PODS))]
    pub churn_cycles: Option<u32>,
    /// The pause before each cycle [default: 0]
    #[arg(long, value_name = "SECONDS", requires = "churn", value_parser = value_parser!(u64).range(..=DAY))]
    pub churn_delay: Option<u64>,
    /// Run the pods on this many simulated nodes, and on no real one
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_NODES))]
    pub simulated_nodes: Option<u32>,
}

#[derive(Debug, clap::Args, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Scheduling {
    /// How many nodes to simulate
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..=MAX_NODES))]
    pub nodes: u32,
    /// How many pods to create
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=MAX_PODS))]
    pub pods: u32,
    #[command(flatten)]
    #[serde(flatten)]
    pub limits: Limits,
    /// The scheduler that the pods ask for
    #[arg(long, value_name = "NAME", default_value = "default-scheduler")]
    pub scheduler_name: String,
}

#[derive(Debug, clap::Args, serde::Serialize)]
pub(super) struct Limits {
    /// The most pods on their way to Ready; 1 is one at a time [default: all at once]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub concurrency: Option<u32>,
    /// The most pods to create in a second [default: no limit]
    #[arg(long, value_name = "PER_SECOND", value_parser = rate)]
    pub rate: Option<f64>,
}

impl Limits {
    pub fn pace(&self) -> Pace {
        Pace {
            concurrency: self.concurrency.map_or(usize::MAX, |limit| limit as usize),
            interval: self
                .rate
                .map_or(Duration::ZERO, |rate| Duration::from_secs_f64(rate.recip())),
            pause: Duration::ZERO,
        }
    }
}
