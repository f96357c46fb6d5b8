//! The node's own IP addresses, chosen in kubelet's order.

use std::{
    net::{IpAddr, ToSocketAddrs},
    sync::Arc,
};

use plimsoll_base::{files, task::publish};
use plimsoll_node_config::NodeSettings;
use plimsoll_node_host::machine;
use tokio::sync::watch;

fn are_configured(settings: &NodeSettings) -> bool {
    settings.node_ips.iter().any(|ip| !ip.is_unspecified())
}

/// Those of `--node-ip`, or else one that the node's name leads to, or else the default route's.
pub async fn find(settings: &NodeSettings) -> Vec<IpAddr> {
    if are_configured(settings) {
        return settings.node_ips.clone();
    }
    if let Ok(ip) = settings.node_name.parse() {
        return vec![ip];
    }
    let (name, prefers_v6) = (
        settings.node_name.clone(),
        settings.node_ips.first().is_some_and(IpAddr::is_ipv6),
    );
    let found = files::blocking(move || {
        let resolved = Vec::from_iter(
            (name, 0)
                .to_socket_addrs()
                .into_iter()
                .flatten()
                .map(|socket| socket.ip()),
        );
        let local = machine::addresses().map_err(std::io::Error::other)?;
        let routed = machine::default_addresses().map_err(std::io::Error::other)?;
        let routed = Vec::from_iter(
            routed
                .v4
                .map(IpAddr::from)
                .into_iter()
                .chain(routed.v6.map(IpAddr::from)),
        );
        Ok(choose(&resolved, &local, &routed, prefers_v6))
    });
    let found = found
        .await
        .inspect_err(|error| tracing::warn!("can't find the node's address: {error}"));
    Vec::from_iter(found.unwrap_or_default())
}

/// A node without a fixed address may get one late, or a new one. It has a task of its own, so that
/// a slow resolver holds up nothing else.
pub fn follow(settings: Arc<NodeSettings>, first: Vec<IpAddr>) -> watch::Receiver<Vec<IpAddr>> {
    let (sender, receiver) = watch::channel(first);
    if !are_configured(&settings) {
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(settings.node_status_update_frequency).await;
                let found = find(&settings).await;
                if !found.is_empty() {
                    publish(&sender, found);
                }
            }
        });
    }
    receiver
}

/// `resolved` is what the node's name resolves to, `local` all that its interfaces have, and
/// `routed` what those with a default route have.
fn choose(
    resolved: &[IpAddr],
    local: &[IpAddr],
    routed: &[IpAddr],
    prefers_v6: bool,
) -> Option<IpAddr> {
    let preferred = |list: &[IpAddr]| {
        list.iter()
            .find(|ip| ip.is_ipv6() == prefers_v6)
            .or(list.first())
            .copied()
    };
    let usable = Vec::from_iter(
        resolved
            .iter()
            .copied()
            .filter(|ip| local.contains(ip) && is_reachable(*ip)),
    );
    preferred(&usable).or_else(|| preferred(routed))
}

/// Whether other hosts could reach the node there. Debian, for one, resolves a host's name to
/// 127.0.1.1.
fn is_reachable(ip: IpAddr) -> bool {
    let is_link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    !(ip.is_loopback() || ip.is_multicast() || ip.is_unspecified() || is_link_local)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_local_address_of_the_nodes_name_comes_before_the_default_routes() {
        let list = |text: &str| {
            Vec::from_iter(
                text.split_whitespace()
                    .map(|ip| ip.parse::<IpAddr>().unwrap()),
            )
        };
        let (local, routed) = (
            list("127.0.0.1 169.254.0.9 192.0.2.1 10.0.0.5 2001:db8::5"),
            list("192.0.2.1"),
        );
        for (resolved, prefers_v6, expected) in [
            ("2001:db8::5 10.0.0.5", false, "10.0.0.5"),
            ("10.0.0.5 2001:db8::5", true, "2001:db8::5"),
            ("2001:db8::5", false, "2001:db8::5"),
            ("127.0.0.1 169.254.0.9 10.9.9.9", false, "192.0.2.1"),
            ("", true, "192.0.2.1"),
        ] {
            assert_eq!(
                choose(&list(resolved), &local, &routed, prefers_v6),
                expected.parse().ok(),
                "{resolved}"
            );
        }
    }
}
