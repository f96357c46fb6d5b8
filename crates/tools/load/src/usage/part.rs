//! The cluster's components whose CPU and memory are measured.

/// A component, as `--metrics` and the history name it.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum MeasuredPart {
    Apiserver,
    Etcd,
    Scheduler,
    Controllers,
    Node,
}

impl MeasuredPart {
    pub const ALL: [Self; 5] = [
        Self::Apiserver,
        Self::Etcd,
        Self::Scheduler,
        Self::Controllers,
        Self::Node,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Apiserver => "apiserver",
            Self::Etcd => "etcd",
            Self::Scheduler => "scheduler",
            Self::Controllers => "controllers",
            Self::Node => "node",
        }
    }
}
