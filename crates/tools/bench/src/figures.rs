//! The figures that the benchmarks report, and their targets.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A figure's identity. Tables list the figures in this order.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Figure {
    Median,
    Slowest,
    Burst,
    BurstCpu,
    RestCpu,
    RestCpuWithRuntime,
    RestCpuWithShims,
    Memory,
    AnonymousMemory,
    ScrapedCpu,
    ScrapedMemory,
    OverFloor,
    FirstPod,
    SchedulerCpu,
    PeakMemory,
    BindRate,
    LogLines,
    ApiServerCpu,
    EtcdCpu,
    ClientCpu,
    Events,
    LastEvent,
    LeastPods,
    MostPods,
    ControllersCpu,
    ControllersMemory,
    AllAvailable,
    ApiServerTotal,
    AllEvents,
}

/// The result of measuring one component.
pub type Figures = BTreeMap<Figure, f64>;

/// One side-by-side measurement. A side that wasn't measured is empty.
#[derive(Default)]
pub struct Comparison {
    pub ours: Figures,
    pub upstream: Figures,
}

#[derive(Clone, Copy)]
pub enum Target {
    /// The greatest ratio of our figure to upstream's.
    AtMost(f64),
    /// The least such ratio.
    AtLeast(f64),
    /// A bound on our own figure, whatever upstream's is.
    Under(f64),
}

/// How a figure is shown.
pub struct Row {
    /// In it, `{burst}` stands for the number of pods in the burst.
    pub title: &'static str,
    /// It is empty for a count.
    pub unit: &'static str,
    pub target: Option<Target>,
}

impl Row {
    fn target(self, target: Target) -> Self {
        Self {
            target: Some(target),
            ..self
        }
    }
}

impl Figure {
    pub fn row(self) -> Row {
        use Target::{AtLeast, AtMost, Under};
        let row = |title, unit| Row {
            title,
            unit,
            target: None,
        };
        match self {
            Self::Median => {
                row("Create to Ready, one at a time, median", "ms").target(AtMost(0.24))
            }
            Self::Slowest => row("The slowest of those", "ms"),
            Self::Burst => {
                row("{burst} pods at once, until all are Ready", "s").target(AtMost(0.60))
            }
            Self::BurstCpu => row("The agent's CPU for those {burst}", "s").target(AtMost(0.20)),
            Self::RestCpu => row("The agent's CPU at rest", "millicores").target(AtMost(0.02)),
            Self::RestCpuWithRuntime => {
                row("The agent's and the runtime's CPU at rest", "millicores").target(AtMost(0.12))
            }
            Self::RestCpuWithShims => row("The same, with the runtime's shims", "millicores"),
            Self::Memory => row("Resident memory", "MiB").target(AtMost(0.16)),
            Self::AnonymousMemory => row("Of that, anonymous memory", "MiB"),
            Self::ScrapedCpu => {
                row("The agent's CPU while scraped every 15 s", "millicores").target(AtMost(0.10))
            }
            Self::ScrapedMemory => row("Resident memory after that", "MiB"),
            Self::OverFloor => {
                row("Create to Ready, against the runtime alone", "ms").target(AtMost(1.15))
            }
            Self::FirstPod => {
                row("From the command to a first Ready pod, median", "s").target(AtMost(0.60))
            }
            Self::SchedulerCpu => {
                row("The scheduler's CPU per bound pod", "µs").target(AtMost(0.15))
            }
            Self::PeakMemory => row("Peak resident memory", "MiB").target(AtMost(0.12)),
            Self::BindRate => row("Pods bound", "per second").target(AtLeast(1.3)),
            Self::LogLines => row("Log lines for the whole run", "").target(Under(100.0)),
            Self::ApiServerCpu => row("The API server's CPU per pod", "µs"),
            Self::EtcdCpu => row("etcd's CPU per pod", "µs"),
            Self::ClientCpu => row("The measuring client's CPU per pod", "µs"),
            Self::Events => row("Scheduled events written", ""),
            Self::LastEvent => row("Until all are bound and the last event is written", "s"),
            Self::LeastPods => row("The least pods on a node", ""),
            Self::MostPods => row("The most pods on a node", ""),
            Self::ControllersCpu => row("The controllers' CPU", "s").target(AtMost(0.25)),
            Self::ControllersMemory => row("Peak resident memory", "MiB").target(AtMost(0.25)),
            Self::AllAvailable => row("Until all are available", "s").target(AtMost(1.0)),
            Self::ApiServerTotal => row("The API server's CPU", "s"),
            Self::AllEvents => row("Events written, with the scheduler's", ""),
        }
    }
}
