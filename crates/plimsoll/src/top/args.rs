//! The command line of `plimsoll top`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{ValueEnum, value_parser};

/// Show pods' or nodes' CPU, throttling, and memory split into held and reclaimable
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    pub(super) subject: Subject,
    /// Only those with these labels, such as app=web,tier!=cache
    #[arg(short = 'l', long, global = true)]
    pub(super) selector: Option<String>,
    /// The order of the rows. Figures sort largest first
    #[arg(long, global = true, value_name = "COLUMN", default_value = "name")]
    pub(super) sort_by: SortBy,
    /// Keep showing new figures
    #[arg(short, long, global = true)]
    pub(super) watch: bool,
    /// The time between them
    #[arg(long, global = true, value_name = "SECONDS", default_value_t = 2)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    interval: u16,
    /// With --watch, json is one line each time
    #[arg(
        short,
        long,
        global = true,
        value_name = "FORMAT",
        default_value = "table"
    )]
    pub(super) output: Format,
    /// The cluster to look at [default: as kubectl finds it]
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) kubeconfig: Option<PathBuf>,
}

impl Args {
    pub(super) fn interval(&self) -> Duration {
        Duration::from_secs(self.interval.into())
    }
}

#[derive(Debug, clap::Subcommand)]
pub(super) enum Subject {
    /// The running pods of a namespace
    #[command(aliases = ["pod", "po"])]
    Pods {
        /// Only this pod
        #[arg(conflicts_with = "all_namespaces")]
        name: Option<String>,
        /// [default: the kubeconfig's]
        #[arg(short, long, value_parser = NonEmptyStringValueParser::new())]
        namespace: Option<String>,
        /// Of every namespace, whatever --namespace says
        #[arg(short = 'A', long)]
        all_namespaces: bool,
        /// A row for each container
        #[arg(long)]
        containers: bool,
    },
    /// The nodes
    #[command(aliases = ["node", "no"])]
    Nodes {
        /// Only this node
        name: Option<String>,
    },
    /// A map of each node's CPUs: reserved, shared, and pinned to which pod
    #[command(alias = "cpu")]
    Cpus {
        /// Only this node
        name: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(super) enum SortBy {
    Name,
    Cpu,
    Throttled,
    #[value(alias = "memory")]
    Held,
    Reclaimable,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum Format {
    Table,
    Json,
}
