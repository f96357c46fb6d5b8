//! The `plimsoll` binary. This file only parses the command line and dispatches: each subcommand
//! sets up its own runtime and logging, if it needs any.
//!
//! The long-running parts live in their own crates. The operator's commands [`why`], [`top`] and
//! [`profile`] live here, since they combine those crates and print for people.

mod command;
mod examples;
mod name_service;
mod profile;
mod top;
mod why;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

/// Kubernetes for nodes where CPU, memory and uptime count
#[derive(Parser)]
#[command(name = "plimsoll", version)]
enum Command {
    /// Run a throwaway cluster in its own namespaces
    Sandbox(Box<plimsoll_sandbox::SandboxArgs>),
    #[command(flatten)]
    Lasting(Box<plimsoll_host::commands::HostCommand>),
    /// Run the node agent, in place of kubelet and with its flags
    Node(Box<plimsoll_agent::Args>),
    /// Run the scheduler, in place of kube-scheduler and with its flags
    Scheduler(Box<plimsoll_scheduler::Args>),
    /// Run the controllers, in place of kube-controller-manager and with its flags
    Controllers(Box<plimsoll_controllers::Args>),
    /// Serve metrics.k8s.io, for kubectl top and autoscalers
    MetricsApi(Box<plimsoll_metrics_api::server::Args>),
    /// Show pods' or nodes' CPU, throttling, and memory split into held and reclaimable
    Top(Box<top::Args>),
    /// Say why a pod isn't Ready
    Why(Box<why::Args>),
    /// Check a PerformanceProfile, or print what it asks of a host
    #[command(subcommand)]
    Profile(profile::Args),
    /// Put a workload on any cluster, and measure how soon its pods are Ready
    Load(Box<plimsoll_load::Args>),
    /// Find regressions in the history of runs
    Changes(Box<plimsoll_changes::Args>),
    /// Print the script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Bench(Box<plimsoll_bench::Args>),
}

fn command_line() -> clap::Command {
    examples::add(Command::command(), "plimsoll")
}

/// If the command line is wrong or asks for help, this prints the message, and exits or returns the
/// status to exit with.
fn parse_command_line() -> Result<Command, ExitCode> {
    let matches = command_line().try_get_matches();
    let parsed = matches.and_then(|mut matches| Command::from_arg_matches_mut(&mut matches));
    parsed.map_err(|error| {
        // For `plimsoll changes`, clap's exit status for bad usage would mean a regression.
        let is_changes = std::env::args_os()
            .nth(1)
            .is_some_and(|word| word == "changes");
        if !(is_changes && error.use_stderr()) {
            error.exit();
        }
        let _ = error.print();
        plimsoll_changes::BAD_USAGE.into()
    })
}

fn print_completions(shell: clap_complete::Shell) -> ExitCode {
    // The generator panics if it can't write, as to a closed pipe, so it writes to a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command_line(), "plimsoll", &mut script);
    match std::io::stdout().write_all(&script) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}

fn main() -> ExitCode {
    name_service::use_built_in_sources();
    let command = match parse_command_line() {
        Ok(command) => command,
        Err(status) => return status,
    };
    match command {
        Command::Sandbox(args) => plimsoll_sandbox::run(*args),
        Command::Lasting(command) => plimsoll_host::commands::run(*command),
        Command::Node(args) => plimsoll_agent::run(*args),
        Command::Scheduler(args) => plimsoll_scheduler::run(*args),
        Command::Controllers(args) => plimsoll_controllers::run(*args),
        Command::MetricsApi(args) => plimsoll_metrics_api::server::run(*args),
        Command::Top(args) => top::run(*args),
        Command::Why(args) => why::run(*args),
        Command::Profile(args) => profile::run(args),
        Command::Load(args) => plimsoll_load::run(*args),
        Command::Changes(args) => plimsoll_changes::run(*args),
        Command::Completions { shell } => print_completions(shell),
        Command::Bench(args) => plimsoll_bench::run(*args),
    }
}
