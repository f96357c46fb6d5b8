//! The parts of a node, and whose program runs each.

use std::fmt;

use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::{Deserialize, Serialize};

use super::NodeRole;

/// A child process of a host. The order matters: parts that restart together start in it.
// The variants have no doc comments, because clap would print them in `--help`.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Etcd,
    Apiserver,
    Controllers,
    Scheduler,
    Containerd,
    Node,
    Proxy,
    Dns,
    Metrics,
}

/// Whose program runs a part: Plimsoll's own, or upstream's.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Program {
    Ours,
    Upstream,
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Part {
    /// Parses the name of a part that either program can run.
    pub fn replaceable() -> impl TypedValueParser<Value = Self> {
        PossibleValuesParser::new(["node", "scheduler", "controllers"])
            .try_map(|name| Self::from_str(&name, false))
    }

    /// The parts that a node of this role runs.
    pub(crate) fn for_role(role: NodeRole) -> impl Iterator<Item = Self> {
        let all = Self::value_variants().iter().copied();
        all.filter(move |part| role == NodeRole::ControlPlane || !part.is_control_plane())
    }

    /// The name of upstream's program for this part.
    pub(crate) fn upstream_name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::Apiserver => "kube-apiserver",
            Self::Controllers => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Containerd => "containerd",
            Self::Node => "kubelet",
            Self::Proxy => "kube-proxy",
            Self::Dns => "coredns",
            Self::Metrics => "metrics-server",
        }
    }

    fn is_control_plane(self) -> bool {
        matches!(
            self,
            Self::Etcd | Self::Apiserver | Self::Controllers | Self::Scheduler | Self::Metrics
        )
    }

    /// The program for this part, when the user asks for upstream's for the parts in `upstream`.
    pub(crate) fn program_given(self, upstream: &[Self]) -> Program {
        if upstream.contains(&self) {
            Program::Upstream
        } else {
            self.default_program()
        }
    }

    /// Our program if we have one, and otherwise upstream's.
    pub(crate) fn default_program(self) -> Program {
        if matches!(
            self,
            Self::Node | Self::Scheduler | Self::Controllers | Self::Metrics
        ) {
            Program::Ours
        } else {
            Program::Upstream
        }
    }
}
