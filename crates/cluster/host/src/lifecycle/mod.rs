//! A host's life, from its files to a node that runs pods.
//!
//! [`prepare`] writes the files. Three things then run together: [`start_parts`] starts the parts
//! in order, [`run_duties`] does the background work, and [`answer`] serves the control socket.

mod duties;
mod follow;
mod requests;
mod startup;
mod upgrade;

use anyhow::Result;

pub use self::duties::run_duties;
pub use self::requests::answer;
pub use self::startup::start_parts;
use crate::config::HostConfig;
use crate::parts;
use crate::pki::{kubeconfig, renewal};

/// Writes the configuration, kubeconfigs and certificates that follow from the settings and the
/// authorities. If all are up to date, it writes nothing.
pub fn prepare(config: &HostConfig) -> Result<()> {
    parts::configure(config)?;
    kubeconfig::write_all(config)?;
    if config.is_control_plane() {
        renewal::issue_due(config)?;
    }
    Ok(())
}
