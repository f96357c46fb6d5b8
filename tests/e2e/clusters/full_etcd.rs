//! etcd at and near its quota.

use std::time::Duration;

use super::keys::etcdctl;
use super::machine::{Cluster, DATA, Machine, restarts};
use crate::harness::*;

const QUOTA: u64 = 16 << 20;
/// With less free room than this, a node leaves etcd's NOSPACE alarm in place.
const LEAST_ROOM: u64 = 512 << 10;
const MAPS: &str = "/api/v1/namespaces/default/configmaps";

pub fn start_with_a_small_quota() -> Cluster {
    let control_planes = if long() { 3 } else { 2 };
    let builder = Sandbox::builder().etcd_arg(&format!("--quota-backend-bytes={QUOTA}"));
    Cluster::start_with(control_planes, control_planes, builder)
}

/// The size of one version of the ConfigMap. It is small compared with the quota, since etcd's file
/// grows by several values at a time.
const VERSION_BYTES: usize = 50_000;

fn version(number: usize) -> Value {
    let data = json!({"version": number.to_string(), "bulk": "x".repeat(VERSION_BYTES)});
    object("ConfigMap", "rewritten").with(json!({"data": data}))
}

fn rewrite(cluster: &Cluster, number: usize) {
    block_on(
        cluster
            .api
            .client
            .put::<Value>(&format!("{MAPS}/rewritten"), &version(number)),
    )
    .unwrap();
}

fn size(machine: &Machine) -> u64 {
    eventually("etcd's size", || {
        machine.status()["database"]["size"].as_u64()
    })
}

fn takes_writes(cluster: &Cluster) {
    let map = json!({"metadata": {"generateName": "small-"}});
    eventually("a write", || {
        block_on(cluster.api.client.post::<Value>(MAPS, &map)).ok()
    });
}

/// Waits until every member is far below the quota, none has a warning, and writes succeed.
fn recovers(cluster: &Cluster) {
    for machine in cluster.machines() {
        eventually_within(Duration::from_secs(300), "a small database", || {
            let status = machine.status();
            (status["database"]["size"].as_u64()? < QUOTA * 8 / 10
                && status["warnings"] == json!([]))
            .then_some(())
        });
    }
    takes_writes(cluster);
}

pub fn old_history_goes_before_the_quota_is_reached(cluster: &Cluster) {
    let first = cluster.machine(0);
    assert_eq!(first.status()["database"]["quota"], QUOTA);
    cluster.api.post(MAPS, &version(0));
    // This key makes the nodes believe that another member is being defragmented.
    etcdctl(&first, "put /plimsoll/maintenance another");
    let mut numbers = 1..;
    let in_use = || first.status()["database"]["inUse"].as_u64().unwrap();
    // The history grows to 81% of the quota, in ever smaller steps.
    while let Some(missing) = (QUOTA * 81 / 100).checked_sub(in_use()) {
        let count = 1 + missing as usize * 2 / 3 / VERSION_BYTES;
        for number in numbers.by_ref().take(count) {
            rewrite(cluster, number);
        }
    }
    eventually_within(Duration::from_secs(300), "the history to go", || {
        (in_use() < QUOTA * 65 / 100).then_some(())
    });
    cluster.wait_for_heartbeat(&first);
    let shown = first.plimsoll("status").success();
    assert!(
        shown.contains("Warning: etcd is near its quota")
            && !first.log("host").contains("defragmented"),
        "{shown}"
    );
    etcdctl(&first, "del /plimsoll/maintenance");
    recovers(cluster);
    assert!(!first.log("etcd").contains("NOSPACE"));
}

pub fn a_burst_of_history_is_cleared(cluster: &Cluster) {
    let first = cluster.machine(0);
    // One request writes over a megabyte, so the quota is reached long before any of this history
    // is old.
    let burst = "head -c 1400000 /dev/zero | tr '\\0' x >/run/bulk; for n in $(seq 40); do";
    let identity = format!("{DATA}/pki/apiserver-etcd-client.pem");
    let put = format!(
        "etcdctl --cacert {DATA}/pki/etcd-ca.crt --cert {identity} --key {identity} put /bulk \
         </run/bulk"
    );
    let outcome = first
        .command(&["sh", "-ec", &format!("{burst} {put}; done")])
        .run();
    assert!(outcome.failure().contains("database space exceeded"));
    recovers(cluster);
    etcdctl(&first, "del /bulk");
    assert_eq!(etcdctl(&first, "alarm list"), "");
    assert!(
        !restarts(&first.status())
            .iter()
            .any(|reason| reason.starts_with("etcd"))
    );
}

/// Creates large objects until etcd has used up its quota and its reserve.
fn fill_with_live_objects(cluster: &Cluster) {
    let first = cluster.machine(0);
    let mut count = 0;
    eventually_within(Duration::from_secs(400), "etcd to stay full", || {
        let mut create = || {
            count += 1;
            // Smaller ones fill the last of the room.
            let bulk = "x".repeat(if count < 20 { 500_000 } else { 200_000 });
            let map = json!({
                "metadata": {"generateName": "live-", "labels": {"live": ""}},
                "data": {"bulk": bulk},
            });
            block_on(cluster.api.client.post::<Value>(MAPS, &map))
        };
        while create().is_ok() {}
        let status = first.status();
        let size = status["database"]["size"].as_u64()?;
        // Free pages may be all that fills the file. Then the node defragments it, and there is
        // room again.
        let is_compact = size < status["database"]["inUse"].as_u64()? + LEAST_ROOM;
        let is_used_up = size + LEAST_ROOM > QUOTA + status["database"]["reserve"].as_u64()?;
        (is_compact
            && is_used_up
            && status["warnings"][0]
                .text()
                .contains("full of live objects"))
        .then_some(())
    });
}

pub fn live_objects_are_named_as_the_cause_and_can_be_deleted(cluster: &Cluster) {
    let first = cluster.machine(0);
    fill_with_live_objects(cluster);
    // etcd counts the pages that its last write freed as in use, so one more defragmentation may be
    // due.
    eventually("the file to keep to its reserve", || {
        (size(&first) < QUOTA * 5 / 4).then_some(())
    });
    first.plimsoll("snapshot save /run/full.tar").success();
    eventually("the deletes", || {
        block_on(
            cluster
                .api
                .client
                .delete(&format!("{MAPS}?labelSelector=live"), &json!({})),
        )
        .ok()
    });
    recovers(cluster);
    for machine in cluster.machines() {
        let database = || machine.status()["database"].clone();
        eventually("the reserve to end", || {
            (database()["quota"] == QUOTA && database()["reserve"].is_null()).then_some(())
        });
    }
    assert_eq!(
        cluster.api.get(&format!("{MAPS}/rewritten"))["data"]["bulk"]
            .text()
            .len(),
        VERSION_BYTES
    );
}

/// The snapshot is larger than the quota, and holds the alarm of a member that no longer exists.
pub fn a_restore_with_an_alarm_and_no_room_starts(cluster: &Cluster) {
    let first = cluster.machine(0);
    cluster.machines()[1..].iter().for_each(Machine::cut_power);
    first.signal_host("TERM");
    first.sh(&format!(
        "rm -r {DATA}/etcd {DATA}/node.json; plimsoll snapshot restore /run/full.tar
        PLIMSOLL_ETCD_ARGS=--quota-backend-bytes={QUOTA} setsid -f plimsoll up \
         >>/var/log/plimsoll/host.log 2>&1 </dev/null"
    ));
    let status = first.ready();
    assert!(
        status["warnings"][0]
            .text()
            .starts_with("Live objects fill etcd's quota"),
        "{}",
        status["warnings"]
    );
    first.sh("kubectl --server=https://127.0.0.1:6443 delete configmaps -l live --wait=false");
    first.sh("kubectl --server=https://127.0.0.1:6443 create configmap after");
}
