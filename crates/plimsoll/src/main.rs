//! The command line. It only dispatches: each subcommand sets up its own runtime and logging, if it
//! needs any.

mod examples;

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
    Top(Box<plimsoll_metrics_api::top::Args>),
    /// Say why a pod isn't Ready
    Why(Box<plimsoll_scheduler::why::Args>),
    /// Check a PerformanceProfile, or print what it asks of a host
    #[command(subcommand)]
    Profile(plimsoll_node_tuning::command::Args),
    /// Put a workload on any cluster, and measure how soon its pods are Ready
    Load(Box<plimsoll_load::load::Args>),
    /// Find regressions in the history of runs
    Changes(Box<plimsoll_load::changes::Args>),
    /// Print the script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Bench(Box<plimsoll_load::bench::Args>),
}

fn command() -> clap::Command {
    examples::add(Command::command(), "plimsoll")
}

fn main() -> ExitCode {
    let chosen = match command()
        .try_get_matches()
        .and_then(|mut matches| Command::from_arg_matches_mut(&mut matches))
    {
        Ok(chosen) => chosen,
        // clap's status for a bad command line would read as a regression.
        Err(error)
            if error.use_stderr()
                && std::env::args_os()
                    .nth(1)
                    .is_some_and(|word| word == "changes") =>
        {
            _ = error.print();
            return plimsoll_load::changes::BAD_USAGE.into();
        }
        Err(error) => error.exit(),
    };
    match chosen {
        Command::Sandbox(args) => plimsoll_sandbox::run(*args),
        Command::Lasting(command) => plimsoll_host::commands::run(*command),
        Command::Node(args) => plimsoll_agent::run(*args),
        Command::Scheduler(args) => plimsoll_scheduler::run(*args),
        Command::Controllers(args) => plimsoll_controllers::run(*args),
        Command::MetricsApi(args) => plimsoll_metrics_api::server::run(*args),
        Command::Top(args) => plimsoll_metrics_api::top::run(*args),
        Command::Why(args) => plimsoll_scheduler::why::run(*args),
        Command::Profile(args) => plimsoll_node_tuning::command::run(args),
        Command::Load(args) => plimsoll_load::load::run(*args),
        Command::Changes(args) => plimsoll_load::changes::run(*args),
        Command::Completions { shell } => {
            // The generator panics if it can't write, as to a pipe that has closed.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command(), "plimsoll", &mut script);
            std::io::Write::write_all(&mut std::io::stdout(), &script)
                .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
        }
        Command::Bench(args) => plimsoll_load::bench::run(*args),
    }
}
