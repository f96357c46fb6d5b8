//! The command line of `plimsoll bench`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ValueEnum, value_parser};
use plimsoll_load::limits::{MAX_NODES, MAX_PODS};

/// Pods that are started one at a time come in rounds of this many, each on an empty node.
const PODS_PER_ROUND: usize = 10;
/// The pause between one such pod being Ready and the next being created, so that no start overlaps
/// the end of another.
pub const PAUSE_BETWEEN_PODS: Duration = Duration::from_millis(200);

/// Measure our parts beside upstream's, each in a sandbox of its own
#[derive(Debug, clap::Args)]
pub struct Args {
    /// What to measure
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "plain,scrape,probes,floor,start,scheduler,controllers"
    )]
    pub(crate) sections: Vec<Section>,
    /// Which agents to measure
    #[arg(long, value_delimiter = ',', default_value = "ours,kubelet")]
    pub(crate) agents: Vec<Agent>,
    #[command(flatten)]
    pub(crate) agent_load: AgentLoad,
    /// Which schedulers to measure
    #[arg(long, value_delimiter = ',', default_value = "ours,kube-scheduler")]
    pub(crate) schedulers: Vec<Scheduler>,
    #[command(flatten)]
    pub(crate) scheduler_load: SchedulerLoad,
    /// Which controller managers to measure
    #[arg(long, value_delimiter = ',', default_value = "ours,upstream")]
    pub(crate) controllers: Vec<Program>,
    /// Deployments of 5 pods that wait when they start
    #[arg(long, value_name = "N", default_value_t = 1000)]
    #[arg(value_parser = value_parser!(u32).range(1..=20_000))]
    pub(crate) deployments: u32,
    /// Keep each sandbox's logs in a folder below this one
    #[arg(long, value_name = "DIR")]
    pub(crate) logs: Option<PathBuf>,
    /// Measure one section in the sandbox that we are in, and print its figures as JSON.
    #[arg(long, hide = true)]
    pub(crate) inside: Option<Section>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Section {
    /// Pods that do nothing
    Plain,
    /// The same, and then those pods while the agent's metrics are scraped
    Scrape,
    /// Pods with an HTTP readiness probe
    Probes,
    /// The runtime alone
    Floor,
    /// A sandbox, until its first pod is Ready
    Start,
    /// Pods that wait for simulated nodes when the scheduler starts
    Scheduler,
    /// Deployments that wait when the controllers start
    Controllers,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Agent {
    Ours,
    Kubelet,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Scheduler {
    Ours,
    #[value(name = "kube-scheduler", alias = "upstream")]
    Upstream,
}

impl Scheduler {
    pub fn program(self) -> Program {
        match self {
            Self::Ours => Program::Ours,
            Self::Upstream => Program::Upstream,
        }
    }
}

/// Whose program plays a part of the sandbox.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Program {
    Ours,
    Upstream,
}

impl Program {
    /// Its name on the command line, here and for `plimsoll sandbox`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ours => "ours",
            Self::Upstream => "upstream",
        }
    }
}

#[derive(Debug, clap::Args)]
pub struct AgentLoad {
    /// Pods to start one at a time
    #[arg(long, value_name = "N", default_value_t = 30)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub samples: u16,
    /// Pods to start at once
    #[arg(long, value_name = "N", default_value_t = 100)]
    #[arg(value_parser = value_parser!(u16).range(1..=240))]
    pub burst: u16,
    /// How long to wait after those before measuring at rest
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    pub settle: u16,
    /// How long to measure at rest, and then while scraped
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub rest: u16,
}

impl AgentLoad {
    /// The number of pods in each round. The last round is a full one if there can be one.
    pub fn rounds(&self) -> impl Iterator<Item = usize> {
        let samples = usize::from(self.samples);
        (0..samples)
            .step_by(PODS_PER_ROUND)
            .map(move |done| PODS_PER_ROUND.min(samples - done))
            .rev()
    }

    /// The number of pods on the node at rest: those of the last round and of the burst.
    pub fn pods_at_rest(&self) -> usize {
        usize::from(self.samples).min(PODS_PER_ROUND) + usize::from(self.burst)
    }
}

#[derive(Debug, clap::Args)]
pub struct SchedulerLoad {
    /// Simulated nodes for the schedulers
    #[arg(long, value_name = "N", default_value_t = 500)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_NODES))]
    pub nodes: u32,
    /// Pods that wait when a scheduler starts
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_PODS))]
    pub pods: u32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_round_stays_for_the_rest() {
        let cases = [
            (30, &[10, 10, 10][..], 110),
            (13, &[3, 10], 110),
            (4, &[4], 104),
        ];
        for (samples, rounds, pods) in cases {
            let load = AgentLoad {
                samples,
                burst: 100,
                settle: 0,
                rest: 1,
            };
            assert_eq!(Vec::from_iter(load.rounds()), rounds);
            assert_eq!(load.pods_at_rest(), pods);
        }
    }
}
