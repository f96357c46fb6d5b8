//! The limit on connections that a local user without credentials can hold at a node's balancer.

use super::machine::Cluster;
use crate::harness::*;

pub fn strangers_hold_a_bounded_number_of_connections(cluster: &Cluster) {
    let first = cluster.machine(0);
    // The host has two descriptors for each connection that it keeps.
    let script = format!(
        "ulimit -n 4096; for n in $(seq 2000); do exec {{held}}<>/dev/tcp/127.0.0.1/6444; done
        kubectl get --raw /readyz >&2; ls /proc/{}/fd | wc -l",
        first.host_pid()
    );
    let descriptors: u32 = first
        .command(&["bash", "-ec", &script])
        .run()
        .success()
        .parse()
        .unwrap();
    assert!(
        descriptors < 2 * 1024 + 200,
        "the host holds {descriptors} descriptors"
    );
    cluster.wait_for_heartbeat(&first);
}
