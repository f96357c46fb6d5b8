//! The commands for lasting clusters: `up`, `join`, `token`, `down`, `status`, `certs`,
//! `snapshot` and `upgrade`.
//!
//! Each has the module of its name. `up` and `join` share the machine's checks (`preflight`) and
//! the host's main loop (`run_node`).

mod args;
mod certs;
mod down;
mod join;
mod local_node;
mod machine;
mod preflight;
mod run_node;
mod snapshot;
mod status;
mod table;
mod token;
mod up;
mod upgrade;
mod versions;
mod volumes;

use std::process::ExitCode;

pub use self::args::{HostCommand, OutputFormat, check_cert_lifetime, parse_cert_lifetime};
use crate::util::{block_on, print_message};

/// Runs a command, and prints its error if it fails.
pub fn run(command: HostCommand) -> ExitCode {
    let (name, result) = match command {
        HostCommand::Up(args) => ("up", up::run(args)),
        HostCommand::Join(args) => ("join", join::run(args)),
        HostCommand::Token(args) => ("token", block_on(token::run(args))),
        HostCommand::Down(args) => ("down", block_on(down::run(args))),
        HostCommand::Status(args) => ("status", block_on(status::run(args))),
        HostCommand::Certs(args) => ("certs", block_on(certs::run(args))),
        HostCommand::Snapshot(args) => ("snapshot", snapshot::run(args)),
        HostCommand::Upgrade(args) => ("upgrade", upgrade::run(args)),
    };
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    print_message(format!("plimsoll {name}: {error:#}"));
    ExitCode::FAILURE
}
