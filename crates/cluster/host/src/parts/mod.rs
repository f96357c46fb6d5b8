//! How each part is configured, started and supervised.
//!
//! [`configure`] writes the parts' files when a host starts, and [`PartCommand`] is one part's
//! command line. The [`Supervisor`] keeps the processes running, and [`health`] tells when one
//! answers. The other modules hold the settings of one or two parts each.

pub mod apiserver;
mod command;
mod controllers;
mod dns;
mod etcd;
mod files;
pub mod health;
pub mod images;
pub mod metrics;
mod missed_exits;
mod node;
pub mod proxy;
mod restarts;
pub mod runtime;
mod shim;
mod supervisor;

pub use self::command::PartCommand;
pub use self::files::{
    add_node_configs, configure, link_kubernetes, link_programs, node_config_path,
};
pub use self::node::adapt_to_sandbox;
pub use self::restarts::{Restart, RestartLog};
pub use self::supervisor::{PartState, PartStatus, STOP_GRACE, StartedPart, Supervisor};

/// The parts' limit on requests per second. It is high enough that no part ever waits for it.
const CLIENT_QPS: u32 = 5000;

/// Formats names and values as `--name=value`.
fn flags(pairs: &[(&str, &str)]) -> Vec<String> {
    let flag = |(name, value): &(&str, &str)| format!("--{name}={value}");
    pairs.iter().map(flag).collect()
}
