//! The command line of `plimsoll load`.

use std::{path::PathBuf, time::Duration};

use clap::value_parser;

use super::{
    batch::Pace,
    simulated::nodes::{MAX_NODES, check_room},
};

/// Upstream's limit for a whole cluster.
pub const MAX_PODS: i64 = 150_000;
const DAY: u64 = 86_400;

/// Put a workload on any cluster, and measure how soon its pods are Ready
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    pub(super) workload: Workload,
    /// The cluster to load [default: as kubectl finds it]
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) kubeconfig: Option<PathBuf>,
    /// The JSON Lines file that gets one record for this run
    #[arg(long, global = true, value_name = "FILE", default_value = "plimsoll-history.jsonl")]
    pub(super) history: PathBuf,
    /// A note to keep in the record, such as commit=1a2b3c. Repeatable
    #[arg(long = "label", global = true, value_name = "KEY=VALUE", value_parser = label)]
    pub(super) labels: Vec<(String, String)>,
    /// How long the workload may take, and then the clean-up
    #[arg(long, global = true, value_name = "SECONDS", default_value_t = 600)]
    #[arg(value_parser = value_parser!(u64).range(1..=DAY))]
    pub(super) timeout: u64,
}

#[derive(Debug, clap::Subcommand)]
pub(super) enum Workload {
    /// Bare pods that do nothing
    NodeDensity(Density),
    /// Pods on simulated nodes, where only the scheduler and the API server take time
    Scheduling(Scheduling),
    /// Keep simulated nodes for pods of your own until Ctrl-C, and measure nothing
    Nodes {
        /// How many nodes to simulate
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..=MAX_NODES))]
        nodes: u32,
    },
}

impl Workload {
    /// What no single option shows to be wrong.
    pub fn check(&self) -> Result<(), String> {
        match self {
            Self::Scheduling(scheduling) => check_room(scheduling.nodes, scheduling.pods),
            Self::NodeDensity(_) | Self::Nodes { .. } => Ok(()),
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
            interval: self.rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(rate.recip())),
            pause: Duration::ZERO,
        }
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| (0.001..=1e6).contains(rate)).ok_or("expected a number from 0.001 to 1000000")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_that_give_no_interval_are_refused() {
        assert_eq!(rate("0.5"), Ok(0.5));
        for text in ["0", "-1", "NaN", "inf", "1e-300", "fast"] {
            assert!(rate(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_label_splits_at_its_first_equals_sign() {
        assert_eq!(label("url=https://ci?a=b"), Ok(("url".into(), "https://ci?a=b".into())));
        assert!(label("=x").is_err() && label("x").is_err());
    }
}
