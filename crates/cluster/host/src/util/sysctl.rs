//! The kernel's network settings, in this process's network namespace.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

/// Writes the setting at `/proc/sys/net/NAME`.
pub fn set_net(name: &str, value: &str) -> Result<()> {
    fs::write(format!("/proc/sys/net/{name}"), value)
        .with_context(|| format!("cannot set net/{name}"))
}

/// Whether br_netfilter is loaded, so that bridged traffic can pass through the firewall.
pub(crate) fn has_bridge_netfilter() -> bool {
    Path::new("/proc/sys/net/bridge").exists()
}

/// Sets whether traffic between pods on one bridge passes through the firewall, as Services need.
/// Without br_netfilter it does nothing.
pub fn filter_bridges(enabled: bool) -> Result<()> {
    if has_bridge_netfilter() {
        let value = if enabled { "1" } else { "0" };
        set_net("bridge/bridge-nf-call-iptables", value)?;
        set_net("bridge/bridge-nf-call-ip6tables", value)?;
    }
    Ok(())
}
