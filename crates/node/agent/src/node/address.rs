//! Finds the node's own IP addresses, in kubelet's order of preference.

use std::{
    io,
    net::{IpAddr, ToSocketAddrs},
    sync::Arc,
};

use plimsoll_base::task::{blocking, publish};
use plimsoll_node_config::NodeSettings;
use plimsoll_node_host::machine;
use tokio::sync::watch;

fn are_configured(settings: &NodeSettings) -> bool {
    settings.node_ips.iter().any(|ip| !ip.is_unspecified())
}

/// The addresses of `--node-ip`, or else one that the node's name resolves to, or else that of the
/// default route.
pub async fn find(settings: &NodeSettings) -> Vec<IpAddr> {
    if are_configured(settings) {
        return settings.node_ips.clone();
    }
    if let Ok(ip) = settings.node_name.parse() {
        return vec![ip];
    }
    let name = settings.node_name.clone();
    // `--node-ip=::` names no address, but asks for one of that family.
    let prefers_v6 = settings.node_ips.first().is_some_and(IpAddr::is_ipv6);
    match blocking(move || look_up(&name, prefers_v6)).await {
        Ok(ip) => Vec::from_iter(ip),
        Err(error) => {
            tracing::warn!("can't find the node's address: {error}");
            Vec::new()
        }
    }
}

/// Follows the node's addresses, since a node without a fixed one may get one late, or a new one.
/// This has a task of its own, so that a slow resolver holds up nothing else.
pub fn watch(settings: Arc<NodeSettings>, first: Vec<IpAddr>) -> watch::Receiver<Vec<IpAddr>> {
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

/// Blocks while the resolver works.
fn look_up(name: &str, prefers_v6: bool) -> io::Result<Option<IpAddr>> {
    let sockets = (name, 0).to_socket_addrs().into_iter().flatten();
    let resolved: Vec<_> = sockets.map(|socket| socket.ip()).collect();
    let local = machine::addresses().map_err(io::Error::other)?;
    let default = machine::default_addresses().map_err(io::Error::other)?;
    let routed = [default.v4.map(IpAddr::from), default.v6.map(IpAddr::from)];
    let routed: Vec<_> = routed.into_iter().flatten().collect();
    Ok(choose(&resolved, &local, &routed, prefers_v6))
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
        let of_family = list.iter().find(|ip| ip.is_ipv6() == prefers_v6);
        of_family.or(list.first()).copied()
    };
    let mut usable = resolved.to_vec();
    usable.retain(|ip| local.contains(ip) && is_reachable(*ip));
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

    fn list(text: &str) -> Vec<IpAddr> {
        text.split_whitespace()
            .map(|ip| ip.parse().unwrap())
            .collect()
    }

    #[test]
    fn a_local_address_of_the_nodes_name_comes_before_the_default_routes() {
        let local = list("127.0.0.1 169.254.0.9 192.0.2.1 10.0.0.5 2001:db8::5");
        let routed = list("192.0.2.1");
        for (resolved, prefers_v6, expected) in [
            ("2001:db8::5 10.0.0.5", false, "10.0.0.5"),
            ("10.0.0.5 2001:db8::5", true, "2001:db8::5"),
            ("2001:db8::5", false, "2001:db8::5"),
            ("127.0.0.1 169.254.0.9 10.9.9.9", false, "192.0.2.1"),
            ("", true, "192.0.2.1"),
        ] {
            let chosen = choose(&list(resolved), &local, &routed, prefers_v6);
            assert_eq!(chosen, expected.parse().ok(), "{resolved}");
        }
    }
}
