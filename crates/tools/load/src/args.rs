//! The command line of `plimsoll load`.
//!
//! A workload's options are also serialised as the `parameters` of its record in the history, so
//! their field names are part of that format.

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;

use crate::batch::Pace;
use crate::limits::{MAX_NODES, MAX_PODS};
use crate::parsers::{self, MAX_NAME_LENGTH, is_name_character};
use crate::simulated::{TooFewNodes, check_room};
use crate::usage::MeasuredPart;

const DAY_SECONDS: u64 = 86_400;

/// Put a workload on any cluster, and measure how soon its pods are Ready
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  plimsoll load node-density --label commit=1a2b3c && plimsoll \
                  changes plimsoll-history.jsonl"
)]
pub struct Args {
    #[command(subcommand)]
    pub(crate) subcommand: Subcommand,
    #[command(flatten)]
    pub(crate) common: CommonArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Options of every workload")]
pub(crate) struct CommonArgs {
    /// The cluster to load [default: as kubectl finds it]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The JSON Lines file that gets one record for this run
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        default_value = "plimsoll-history.jsonl"
    )]
    pub history: PathBuf,
    /// Gets a folder of kube-burner's documents for this run [default: plimsoll-results beside the
    /// history file]
    #[arg(long, global = true, value_name = "DIR")]
    results: Option<PathBuf>,
    /// Where a part serves its metrics, such as etcd=http://127.0.0.1:2381. Repeatable [default:
    /// looked for]
    #[arg(long, global = true, value_name = "PART=URL", value_parser = parsers::metrics_url)]
    pub metrics: Vec<(MeasuredPart, String)>,
    /// A note to keep in the record, such as commit=1a2b3c. Repeatable
    #[arg(long = "label", global = true, value_name = "KEY=VALUE")]
    #[arg(value_parser = parsers::key_value)]
    pub labels: Vec<(String, String)>,
    /// How long the workload may take, and then the clean-up
    #[arg(long, global = true, value_name = "SECONDS", default_value_t = 600)]
    #[arg(value_parser = value_parser!(u64).range(1..=DAY_SECONDS))]
    timeout: u64,
}

impl CommonArgs {
    /// The folder for kube-burner's documents. By default there is none if the history isn't a
    /// regular file, as with `/dev/null`.
    pub fn results(&self) -> Option<PathBuf> {
        if self.results.is_none() && self.history.is_file() {
            return Some(self.history.with_file_name("plimsoll-results"));
        }
        self.results.clone()
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout)
    }
}

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Subcommand {
    #[command(flatten)]
    Workload(WorkloadArgs),
    /// Keep simulated nodes for pods of your own until Ctrl-C, and measure nothing
    #[command(after_help = "Example:\n  plimsoll load nodes --nodes 50")]
    Nodes {
        /// How many nodes to simulate
        #[arg(long, value_name = "N", default_value_t = 100)]
        #[arg(value_parser = value_parser!(u32).range(1..=MAX_NODES))]
        nodes: u32,
    },
}

#[derive(Debug, clap::Subcommand)]
pub(crate) enum WorkloadArgs {
    /// Bare pods that do nothing
    #[command(after_help = "Example:\n  plimsoll load node-density --pods 200 --rate 20")]
    NodeDensity(DensityArgs),
    /// Namespaces of 4 DeploymentConfigs with 6 pods, 4 Services and 20 Secrets, ten at a time
    #[command(
        after_help = "Example:\n  plimsoll load master-vertical --namespaces 500 \
                      --simulated-nodes 100"
    )]
    MasterVertical(VerticalArgs),
    /// Your own manifests, once for each iteration
    #[command(after_help = CUSTOM_HELP)]
    Custom(CustomArgs),
    /// Pods on simulated nodes, where only the scheduler and the API server take time
    #[command(after_help = "Example:\n  plimsoll load scheduling --nodes 500 --pods 10000")]
    Scheduling(SchedulingArgs),
}

const CUSTOM_HELP: &str = "\
Manifests may use {{.Iteration}}, {{.Replica}}, {{.Namespace}}, {{.UUID}}, {{.JobName}}, \
{{.PauseImage}} and what --set gives.

Example:
  plimsoll load custom shop.yaml --iterations 50 --rate 20 --churn 10 --set replicas=2";

impl Subcommand {
    /// Checks what depends on several options together.
    pub fn check(&self) -> Result<(), TooFewNodes> {
        match self {
            Self::Workload(WorkloadArgs::Scheduling(args)) => check_room(args.nodes, args.pods),
            Self::Workload(WorkloadArgs::NodeDensity(args)) => match args.simulated_nodes {
                Some(nodes) => check_room(nodes, args.pods),
                None => Ok(()),
            },
            _ => Ok(()),
        }
    }
}

#[derive(Debug, clap::Args, serde::Serialize)]
pub(crate) struct DensityArgs {
    /// How many pods to create
    #[arg(long, value_name = "N", default_value_t = 100)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_PODS))]
    pub pods: u32,
    #[command(flatten)]
    #[serde(flatten)]
    pub pacing: PacingArgs,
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
pub(crate) struct VerticalArgs {
    /// How many namespaces to fill
    #[arg(long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_PODS))]
    pub namespaces: u32,
    /// The most namespaces on their way to Ready
    #[arg(long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub concurrency: u32,
    /// Deployments in place of DeploymentConfigs, for a cluster that lacks those
    #[arg(long)]
    pub deployments: bool,
    /// The pods' image [default: pause]
    #[arg(long)]
    pub image: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub iteration: IterationArgs,
}

#[derive(Debug, clap::Args, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CustomArgs {
    /// YAML or JSON, with one object or several
    #[arg(value_name = "FILE", required = true)]
    #[serde(skip)]
    pub files: Vec<PathBuf>,
    /// The workload's name in the history [default: the first file's]
    #[arg(long, value_parser = parsers::workload_name)]
    #[serde(skip)]
    name: Option<String>,
    /// How many times to make the objects
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_PODS))]
    pub iterations: u32,
    /// How many iterations share a namespace
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub iterations_per_namespace: u32,
    /// The most iterations on their way to Ready [default: all at once]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub concurrency: Option<u32>,
    /// A value for {{.KEY}}, which the history doesn't keep. Repeatable
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = parsers::key_value)]
    #[serde(skip)]
    pub variables: Vec<(String, String)>,
    #[command(flatten)]
    #[serde(flatten)]
    pub iteration: IterationArgs,
}

impl CustomArgs {
    /// `--name`, or else the first file's name, made to fit the same rules.
    pub fn name(&self) -> String {
        if let Some(name) = &self.name {
            return name.clone();
        }
        let stem = self.files.first().and_then(|file| file.file_stem());
        let stem = stem.unwrap_or_default().to_string_lossy();
        let sanitize = |c| if is_name_character(c) { c } else { '-' };
        stem.chars().take(MAX_NAME_LENGTH).map(sanitize).collect()
    }
}

#[derive(Debug, clap::Args, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct IterationArgs {
    /// The most objects to create or delete in a second [default: no limit]
    #[arg(long, value_name = "PER_SECOND", value_parser = parsers::rate)]
    pub rate: Option<f64>,
    /// Once all is Ready, delete this share of it and make that again
    #[arg(long, value_name = "PERCENT", value_parser = value_parser!(u8).range(1..=100))]
    pub churn: Option<u8>,
    /// How many times to churn [default: 1]
    #[arg(long, value_name = "N", requires = "churn")]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_PODS))]
    pub churn_cycles: Option<u32>,
    /// The pause before each cycle [default: 0]
    #[arg(long, value_name = "SECONDS", requires = "churn")]
    #[arg(value_parser = value_parser!(u64).range(..=DAY_SECONDS))]
    pub churn_delay: Option<u64>,
    /// Run the pods on this many simulated nodes, and on no real one
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_NODES))]
    pub simulated_nodes: Option<u32>,
}

#[derive(Debug, clap::Args, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SchedulingArgs {
    /// How many nodes to simulate
    #[arg(long, value_name = "N", default_value_t = 100)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_NODES))]
    pub nodes: u32,
    /// How many pods to create
    #[arg(long, value_name = "N", default_value_t = 1000)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_PODS))]
    pub pods: u32,
    #[command(flatten)]
    #[serde(flatten)]
    pub pacing: PacingArgs,
    /// The scheduler that the pods ask for
    #[arg(long, value_name = "NAME", default_value = "default-scheduler")]
    pub scheduler_name: String,
}

#[derive(Debug, clap::Args, serde::Serialize)]
pub(crate) struct PacingArgs {
    /// The most pods on their way to Ready; 1 is one at a time [default: all at once]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub concurrency: Option<u32>,
    /// The most pods to create in a second [default: no limit]
    #[arg(long, value_name = "PER_SECOND", value_parser = parsers::rate)]
    pub rate: Option<f64>,
}

impl PacingArgs {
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
