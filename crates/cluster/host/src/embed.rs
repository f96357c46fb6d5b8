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
use plimsoll_model::Version;

use crate::config::{HostConfig, NodeRole, Part, Tools};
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
use crate::util::print_message;
use crate::versions;

/// Finds a sandbox's programs, and prints a warning if their Kubernetes is newer than we have
/// tested. Also returns its version.
pub fn find_programs(
    upstream: &[Part],
    extra: &[&str],
    wanted: Option<Version>,
) -> Result<(Tools, Version)> {
    let tools = Tools::for_node(NodeRole::ControlPlane, upstream, extra, wanted)?;
    // kube-proxy answers sooner than the API server, and a sandbox has no data to guard.
    let version = versions::local::kubernetes(&tools, NodeRole::Worker, wanted, None)?;
    if let Some(warning) = versions::skew::untested(version) {
        print_message(format!("Warning: {warning}."));
    }
    Ok((tools, version))
}

/// Writes a new cluster's keys and certificates, and every part's configuration.
pub fn prepare_throwaway(config: &HostConfig) -> Result<()> {
    PkiFiles::for_new_cluster()?.write(&config.layout)?;
    lifecycle::prepare(config)
}
