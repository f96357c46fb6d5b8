//! Security contexts. Every sysctl here is one that a pod's own namespaces hold.

use plimsoll_harness::{Manifest, Value, json};
use plimsoll_twins::Dice;

use super::{flag, mostly};

pub fn of_pod(dice: &Dice, is_on_host_network: bool, has_host_ipc: bool) -> Value {
    let of_network = json!([
        {"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"},
        {"name": "net/ipv4/ip_local_port_range", "value": "2000 3000"},
        {"name": "net.ipv4.tcp_keepalive_time", "value": "77"},
        {"name": "net.ipv4.tcp_rmem", "value": "4096 8192 16384"},
        {"name": "net.ipv4.ping_group_range", "value": "nonsense"},
        {"name": "net.core.somaxconn", "value": "100"},
    ]);
    let of_ipc = json!([
        {"name": "kernel.shm_rmid_forced", "value": "1"},
        {"name": "kernel/shm_rmid_forced", "value": "0"},
        {"name": "kernel.msgmax", "value": "9000"},
    ]);
    let sysctls = json!([
        (!is_on_host_network).then(|| dice.pick_json(of_network)),
        (!has_host_ipc).then(|| dice.maybe_one_of(2, of_ipc)),
    ]);
    shared(dice).with(json!({
        "fsGroup": dice.maybe_one_of(2, json!([0, 2000, 2147483647])),
        "fsGroupChangePolicy": dice.maybe_one_of(3, json!(["Always", "OnRootMismatch"])),
        "supplementalGroups": dice.maybe_one_of(3, json!([[5], [3000, 0, 3000], [2000], []])),
        "supplementalGroupsPolicy":
            dice.maybe(8, mostly(dice, json!(["Merge"]), 3, json!(["Strict"]))),
        "seLinuxChangePolicy": dice.maybe(10, "Recursive"),
        "sysctls": dice.maybe(6, sysctls),
    }))
}

pub fn of_container(dice: &Dice) -> Value {
    let privileged = flag(dice, 6);
    shared(dice).with(json!({
        "privileged": privileged,
        "allowPrivilegeEscalation":
            if privileged == true { dice.maybe(3, true) } else { flag(dice, 2) },
        "readOnlyRootFilesystem": flag(dice, 3),
        "procMount": dice.maybe(8, "Default"),
        "capabilities": dice.maybe(2, json!({
            "add": dice.maybe_one_of(2, json!([
                ["NET_ADMIN"], ["sys_nice", "CHOWN", "CHOWN"], ["CAP_NET_RAW"], ["NONSENSE"], [],
            ])),
            "drop": dice.maybe_one_of(2, json!([["ALL"], ["CHOWN", "NET_RAW"], ["all"], []])),
        })),
    }))
}

/// The fields that both a pod and a container have.
fn shared(dice: &Dice) -> Value {
    let user = dice.maybe_one_of(2, json!([0, 1000, 1000, 65534, 2147483647]));
    let text = |text| dice.maybe(2, text);
    json!({
        "runAsUser": user,
        "runAsGroup":
            dice.maybe_one_of(if user.is_null() { 20 } else { 2 }, json!([0, 3000, 2147483647])),
        "runAsNonRoot": flag(dice, if user.as_u64() > Some(0) { 2 } else { 5 }),
        "seLinuxOptions": dice.maybe(10, json!({
            "user": text("system_u"), "role": text("system_r"), "type": text("container_t"),
            "level": text("s0:c1,c2"),
        })),
        "seccompProfile": dice.maybe_one_of(4, json!([
            {"type": "RuntimeDefault"}, {"type": "RuntimeDefault"}, {"type": "Unconfined"},
            {"type": "Localhost", "localhostProfile": "twin/allow.json"},
            {"type": "Localhost", "localhostProfile": "./twin//allow.json"},
            {"type": "Localhost", "localhostProfile": "absent.json"},
        ])),
        "appArmorProfile": dice.maybe(12, mostly(dice, json!([{"type": "Unconfined"}]), 3, json!([
            {"type": "RuntimeDefault"}, {"type": "Localhost", "localhostProfile": "absent"},
        ]))),
        "windowsOptions": dice.maybe(20, json!({
            "runAsUserName": "someone", "gmsaCredentialSpecName": "spec",
            "gmsaCredentialSpec": "{}", "hostProcess": false,
        })),
    })
}
