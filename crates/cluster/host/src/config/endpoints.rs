//! The addresses, ports and sockets that the parts listen on.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// 127.0.0.1.
pub const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
/// Where pods find their node's CoreDNS in a lasting cluster. No other machine can reach it.
pub const LOCAL_DNS: IpAddr = IpAddr::V4(Ipv4Addr::new(169, 254, 20, 10));

/// The API server's port.
pub const API_PORT: u16 = 6443;
/// The balancer's port, on the loopback of every lasting node. It leads to a healthy API server.
pub const BALANCER_PORT: u16 = 6444;
/// The port on which a lasting control-plane node admits nodes, and hands out keys and tokens.
pub const JOIN_PORT: u16 = 6445;
pub const ETCD_CLIENT_PORT: u16 = 2379;
pub const ETCD_PEER_PORT: u16 = 2380;

// These are on the loopback only.
/// etcd serves only `/health` and `/metrics` here, over plain HTTP.
pub const ETCD_HEALTH_PORT: u16 = 2381;
pub const NODE_HEALTH_PORT: u16 = 10248;
pub const PROXY_HEALTH_PORT: u16 = 10256;
pub const METRICS_PORT: u16 = 10261;
pub const DNS_HEALTH_PORT: u16 = 10262;

/// The Service in `kube-system` through which the API server reaches `metrics.k8s.io`.
pub const METRICS_SERVICE: &str = "plimsoll-metrics";

/// The name that the API server looks for in the metrics server's certificate.
pub fn metrics_host() -> String {
    format!("{METRICS_SERVICE}.kube-system.svc")
}

/// The HTTPS URL of a port.
pub fn url(address: IpAddr, port: u16) -> String {
    format!("https://{}", SocketAddr::new(address, port))
}

pub fn etcd_client_url(address: IpAddr) -> String {
    url(address, ETCD_CLIENT_PORT)
}

pub fn etcd_peer_url(address: IpAddr) -> String {
    url(address, ETCD_PEER_PORT)
}

/// containerd's state folder. A lasting node avoids the usual one, which Docker may be using.
pub fn containerd_state(is_lasting: bool) -> &'static str {
    if is_lasting {
        "/run/plimsoll/containerd"
    } else {
        "/run/containerd"
    }
}

/// The path of containerd's socket on a lasting or a throwaway node.
pub fn containerd_socket(is_lasting: bool) -> String {
    format!("{}/containerd.sock", containerd_state(is_lasting))
}
