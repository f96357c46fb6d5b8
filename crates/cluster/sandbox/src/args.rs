//! The command line. clap prints the doc comments of fields and variants in `--help`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Subcommand, value_parser};
use plimsoll_host::commands::{OutputFormat, parse_cert_lifetime};
use plimsoll_host::config::{Part, Program};
use plimsoll_model::Version;

use crate::publish::PortMapping;

#[derive(clap::Args, Debug)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_value_name = "VERB",
    subcommand_help_heading = "Verbs"
)]
pub struct SandboxArgs {
    #[command(subcommand)]
    pub(super) verb: Option<Verb>,
    #[command(flatten)]
    pub(super) start: StartArgs,
}

#[derive(clap::Args, Debug)]
pub struct StartArgs {
    /// Up to 32 lower-case letters, digits and dashes [default: random]
    #[arg(long, value_parser = parse_name)]
    pub name: Option<String>,
    /// Leave no way out to the network
    #[arg(long)]
    pub offline: bool,
    /// How many nodes. With more than one, each is a machine of its own that joins as a real one
    /// does
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser =value_parser!(u8).range(1..=16))]
    pub nodes: u8,
    /// How many of them run the control plane
    #[arg(long, value_name = "M", default_value_t = 1)]
    #[arg(value_parser =value_parser!(u8).range(1..=7))]
    pub control_planes: u8,
    /// The version of Kubernetes, as a minor or a patch that scripts/setup has installed
    #[arg(long, value_name = "VERSION")]
    pub kubernetes: Option<Version>,
    /// How long certificates last, from 60s up
    #[arg(long, value_name = "DURATION", default_value = "8760h")]
    #[arg(value_parser = parse_cert_lifetime)]
    pub cert_lifetime: Duration,
    /// Run upstream's program for these parts
    #[arg(long, value_name = "PARTS", value_delimiter = ',', value_parser = Part::replaceable())]
    pub upstream: Vec<Part>,
    /// Load a Docker or OCI image archive
    #[arg(long, value_name = "ARCHIVE")]
    pub image: Vec<PathBuf>,
    /// Forward TCP from the host's 127.0.0.1 to a port of the node; host port 0 picks a free one
    #[arg(long, value_name = "[HOST_PORT:]PORT")]
    pub publish: Vec<PortMapping>,
    /// Return once the cluster is ready, and print its kubeconfig's path
    #[arg(long, conflicts_with = "command")]
    pub detach: bool,
    /// Write each part's log to DIR/PART.log, where it outlives the sandbox
    #[arg(long, value_name = "DIR")]
    pub logs: Option<PathBuf>,
    /// A KubeletConfiguration to merge over the sandbox's own
    #[arg(long, value_name = "FILE")]
    pub node_config: Vec<PathBuf>,
    /// One more argument for the node agent
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    pub node_arg: Vec<String>,
    /// Give the node, pods and Services IPv6 beside IPv4
    #[arg(long)]
    pub dual_stack: bool,
    /// Keep images and containers' writable layers on disk, not in memory
    #[arg(long)]
    pub images_on_disk: bool,
    /// How long the cluster may take to start
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    pub timeout: u32,
    /// Print errors only
    #[arg(long, short)]
    pub quiet: bool,
    /// What to run once the cluster is ready [default: $SHELL]
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

#[derive(clap::Args, Debug)]
pub struct TargetArgs {
    /// The sandbox's name
    #[arg(value_parser = parse_name)]
    pub name: String,
}

#[derive(Subcommand, Debug)]
pub enum Verb {
    /// List the running sandboxes
    List,
    /// Show a sandbox's paths, ports and parts
    Status {
        #[command(flatten)]
        target: TargetArgs,
        #[arg(long, short, default_value = "text")]
        output: OutputFormat,
    },
    /// Run a command inside a sandbox
    Exec {
        #[command(flatten)]
        target: TargetArgs,
        /// Run it on this one of several nodes
        #[arg(long, value_parser = parse_name)]
        node: Option<String>,
        /// What to run [default: $SHELL]
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Load image archives into a sandbox
    Load {
        #[command(flatten)]
        target: TargetArgs,
        /// Only into this one of several nodes
        #[arg(long, value_parser = parse_name)]
        node: Option<String>,
        /// Docker or OCI archives; - is standard input
        #[arg(required = true)]
        archives: Vec<PathBuf>,
    },
    /// Forward TCP from 127.0.0.1 to a port of the node, and print the address
    Publish {
        #[command(flatten)]
        target: TargetArgs,
        #[arg(value_name = "[HOST_PORT:]PORT")]
        mapping: PortMapping,
    },
    /// End a sandbox, and wait until it is gone
    Stop(TargetArgs),
    /// Stop one part, and keep it stopped; containers keep running
    StopPart {
        #[command(flatten)]
        target: TargetArgs,
        part: Part,
        /// Which of several nodes [default: node0]
        #[arg(long, value_parser = parse_name)]
        node: Option<String>,
        /// Send SIGKILL at once
        #[arg(long)]
        kill: bool,
    },
    /// Start a stopped part, and wait until it answers
    StartPart {
        #[command(flatten)]
        target: TargetArgs,
        part: Part,
        /// Which of several nodes [default: node0]
        #[arg(long, value_parser = parse_name)]
        node: Option<String>,
        /// Whose program to run from now on
        #[arg(long)]
        program: Option<Program>,
        /// One more argument, until the next start-part
        #[arg(long, allow_hyphen_values = true)]
        arg: Vec<String>,
        /// Return as soon as the process exists
        #[arg(long)]
        no_wait: bool,
    },
    /// Cut the power of one of several nodes
    StopNode {
        #[command(flatten)]
        target: TargetArgs,
        node: String,
    },
    /// Boot a stopped node, which runs `plimsoll up`
    StartNode {
        #[command(flatten)]
        target: TargetArgs,
        node: String,
    },
    /// Process 1 of a new sandbox
    #[command(hide = true)]
    Init { plan: PathBuf },
    /// Process 1 of one of its nodes
    #[command(hide = true)]
    Machine {
        plan: PathBuf,
        number: u8,
        #[arg(last = true)]
        args: Vec<String>,
    },
}

#[derive(Debug, thiserror::Error)]
#[error("a name is 1 to 32 lower-case letters, digits and dashes, and doesn't start with a dash")]
pub struct InvalidName;

/// A name becomes part of paths, so it may hold no character that has a meaning in a path.
pub fn parse_name(text: &str) -> Result<String, InvalidName> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if (1..=32).contains(&text.len()) && text.chars().all(allowed) && !text.starts_with('-') {
        Ok(text.into())
    } else {
        Err(InvalidName)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_be_a_path() {
        assert!(super::parse_name("ci-42").is_ok());
        for bad in ["", "..", "a/b", "-a", "A", "a b", &"a".repeat(33)] {
            assert!(super::parse_name(bad).is_err(), "{bad}");
        }
    }
}
