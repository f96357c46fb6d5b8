//! No Secret is lost when a node loses its keys or leaves, or when a snapshot is restored.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::super::machine::{Cluster, DATA, Machine};
use super::encryption::{assert_reads, etcd_holds, settled_key};
use super::service_accounts::is_accepted;
use crate::harness::*;

/// The scenarios of `encryption` save these on node0.
pub const SNAPSHOT_OF_FORMAT_1: &str = "/run/format-1.tar";
pub const SNAPSHOT_IN_MID_CHANGE: &str = "/run/mid-change.tar";

pub fn the_last_copy_of_a_key_stays_and_a_lost_one_is_fetched(cluster: &Cluster) {
    let [first, second] = [0, 1].map(|number| cluster.machine(number));
    second.sh(&format!("rm {DATA}/pki/keys.json"));
    let refusal = first.plimsoll("down --purge").failure();
    assert!(
        refusal.contains("nothing was changed")
            && refusal.contains("no other control-plane node has"),
        "{refusal}"
    );

    second.signal_host("KILL");
    second.ready();
    assert_reads(&second, "before");
    let key_ring = |machine: &Machine| machine.sh(&format!("cat {DATA}/pki/keys.json"));
    assert_eq!(key_ring(&second), key_ring(&first));
}

pub fn turn_the_second_control_plane_off(cluster: &Cluster) {
    cluster.machine(1).cut_power();
}

/// Restores a snapshot on node0. node1 must be off.
fn restore<'a>(cluster: &'a Cluster, snapshot: &str) -> Machine<'a> {
    let machine = cluster.machine(0);
    machine.signal_host("TERM");
    machine.sh(&format!(
        "cd {DATA}; rm -r etcd pki config node.json; plimsoll snapshot restore {snapshot}"
    ));
    machine.spawn("up");
    machine.ready();
    settled_key(&machine);
    machine
}

/// The snapshot's Secrets are encrypted with a key that the cluster has dropped since.
pub fn a_snapshot_from_the_middle_of_a_change_opens_whole(cluster: &Cluster) {
    let first = restore(cluster, SNAPSHOT_IN_MID_CHANGE);
    for name in ["old", "before", "trust"] {
        assert_reads(&first, name);
    }
}

/// The snapshot's key for tokens has been retired since.
pub fn a_snapshot_of_format_1_opens_whole_and_is_encrypted(cluster: &Cluster) {
    let first = restore(cluster, SNAPSHOT_OF_FORMAT_1);
    let worker = cluster.machine(2);
    for name in ["old", "meanwhile"] {
        assert_reads(&first, name);
    }
    assert!(
        !etcd_holds(&first, "word-of-meanwhile")
            && !etcd_holds(&first, &BASE64_STANDARD.encode("word-of-old"))
    );
    let token = || worker.sh(&format!("cat {DATA}/pki/recovery.token"));
    eventually("the worker to have tokens from that key", || {
        is_accepted(&first, &token()).then_some(())
    });
}
