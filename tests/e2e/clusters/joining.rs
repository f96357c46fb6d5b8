//! `plimsoll join` with good and bad tokens, hashes and names. node1 has been purged, and its old
//! Node is still there.

use super::machine::{Cluster, DATA};
use super::upgrades::kubernetes::previous_minor;
use crate::harness::*;

pub fn bad_invitations_are_refused_and_a_good_one_joins(cluster: &Cluster) {
    let [first, empty] = [0, 1].map(|number| cluster.machine(number));
    let invite = |options: &str| {
        first
            .plimsoll(format!("token {options}").trim_end())
            .success()
            .replace("plimsoll ", "")
    };
    let good = invite("");
    let expired = invite("--ttl 1ms");
    let both = "--node-ip 192.0.2.2,fd00:192:2::2";
    let [_, _, _, token, _, hash] = good.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{good}")
    };
    let control_plane = invite("--control-plane");
    let nodes = cluster.api.history("/api/v1/nodes");
    for (command, words) in [
        (
            good.replace(token, &format!("{}.{}", &token[..8], "0".repeat(32))),
            "the token is wrong",
        ),
        (
            good.replace(token, &format!("00000000{}", &token[8..])),
            "the token is wrong",
        ),
        (expired, "the token expired at"),
        (good.replace(token, &token[1..]), "the token is malformed"),
        (
            good.replace(hash, &format!("sha256:{}", "0".repeat(64))),
            "doesn't have that --ca-hash, so the token wasn't sent",
        ),
        (good.replace(hash, "sha256:abc"), "the hash is malformed"),
        (format!("{good} --control-plane"), "admits only workers"),
        (
            format!("{good} --node-name fresh"),
            "needs an IPv4 and then an IPv6 address",
        ),
        (
            format!("{control_plane} {both} --kubernetes {}", previous_minor()),
            "too far behind the API server on node0",
        ),
        (
            format!("{good} {both}"),
            "there is a Node named node1 already",
        ),
        (
            format!("{good} {both} --node-name node0"),
            "there is a Node named node0 already",
        ),
        (
            format!("{good} {both} --node-name fresh"),
            "192.0.2.2 is another node's address",
        ),
    ] {
        let error = empty.plimsoll(&command).failure();
        assert!(error.contains(words), "{command}: {error}");
    }
    assert!(nodes.versions().iter().all(|node| node.name() != "fresh"));

    cluster.kubectl(&["delete", "node", "node1"]);
    // A join that fails after the cluster has created its Node can be repeated.
    empty.sh(&format!("mkdir {DATA}/cluster.json.new"));
    assert!(
        empty
            .plimsoll(&format!("{good} {both}"))
            .failure()
            .contains("cannot write")
    );
    empty.sh(&format!("rmdir {DATA}/cluster.json.new"));
    // A join needs none of the system's certificate authorities.
    empty.sh(&format!(
        "SSL_CERT_FILE=/dev/null SSL_CERT_DIR=/run/none plimsoll {good} {both} --prepare"
    ));
    assert_eq!(
        empty.sh(&format!("ls {DATA}/pki")),
        "ca.crt\ndns.token\nproxy.token\nrecovery.token"
    );
    empty.spawn(&good);
    empty.ready();
    let ns = cluster.namespace();
    assert_eq!(
        ns.output_of(one_shot("joined", "echo hello").spec(empty.node_selector())),
        "hello"
    );
    assert!(
        cluster.api.get("/api/v1/nodes/node1")["metadata"]["labels"]
            ["node-role.kubernetes.io/worker"]
            .is_string()
    );
}
