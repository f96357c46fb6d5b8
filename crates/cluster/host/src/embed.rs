//! What another program needs to run hosts, as the sandbox does.
//!
//! To run one in its own process, it fills in a [`HostConfig`], and calls [`prepare_throwaway`] and
//! [`Host::new`]. It then polls [`start_parts`] and [`run_duties`] together, and passes control
//! requests to [`answer`].
//!
//! To form a cluster of several, it runs `plimsoll up` and `plimsoll join` with
//! [`create_join_args`]. It reaches their API servers through a [`Balancer`], and their pods
//! through [`follow_routes`].

use anyhow::Result;

use crate::config::HostConfig;
pub use crate::host::{Host, HostDescription};
pub use crate::join::create_join_args;
use crate::lifecycle;
pub use crate::lifecycle::{answer, run_duties, start_parts};
pub use crate::network::{Balancer, follow_routes};
pub use crate::parts::images::{ImageArchive, check_import, import_command};
pub use crate::parts::{
    PartState, PartStatus, STOP_GRACE, adapt_to_sandbox, add_node_configs, link_programs,
    node_config_path,
};
use crate::pki::PkiFiles;
pub use crate::pki::kubeconfig::{admin_client, export_admin, write_anonymous};

/// Writes a new cluster's keys and certificates, and every part's configuration.
pub fn prepare_throwaway(config: &HostConfig) -> Result<()> {
    PkiFiles::for_new_cluster()?.write(&config.layout)?;
    lifecycle::prepare(config)
}
