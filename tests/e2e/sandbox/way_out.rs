//! A sandbox without `--offline`. Its "host" is a network namespace that the test makes, so nothing
//! truly leaves.

use std::process::Command;

use super::agent_options;
use crate::harness::validation::{STRICT, WriteChecker};
use crate::harness::*;

/// Sets up the "host", where one server listens on every address. Those include one in the
/// Services' range and one in the pods'.
const HOST: &str = r#"
    PATH=$PATH:/usr/sbin:/sbin
    ip link set lo up
    for address in 198.51.100.7 10.96.9.9 10.244.200.9; do ip address add $address/32 dev lo; done
    echo outside >index.html
    busybox httpd -f -p 8080 -h . >/dev/null 2>&1 &
    trap "kill $!" EXIT
    "$@"
"#;

const POD: &str = "for address in 198.51.100.7 10.96.9.9 10.244.200.9 10.0.2.2; do
    timeout 20 wget \
                   -qO- http://$address:8080 2>/dev/null || echo unreachable; done";

const COMMAND: &str = r#"
    kubectl run client --image="$1" --restart=Never -- sh -c "$2" >&2
    kubectl wait --for=jsonpath={.status.phase}=Succeeded --timeout=100s pod/client >&2
    kubectl logs client
    exit 7
"#;

#[test]
fn pods_reach_the_outside_but_not_the_hosts_loopback_and_cluster_ranges_stay_inside() {
    let _slot = Slot::take();
    let work = tempfile::tempdir().unwrap();
    let mut command = Command::new("unshare");
    command
        .current_dir(work.path())
        .args(["--net", "sh", "-ec", HOST, "host"]);
    command
        .env(STRICT[0], STRICT[1])
        .args([binary(), "sandbox", "--logs=logs"])
        .args(agent_options());
    let outcome = command
        .args(["--", "sh", "-ec", COMMAND, "command", BUSYBOX, POD])
        .run();
    assert_eq!(
        outcome.stdout, "outside\nunreachable\nunreachable\nunreachable\n",
        "{outcome:?}"
    );
    assert_eq!(outcome.status.code(), Some(7));
    WriteChecker::new(work.path().join("logs")).assert_none_refused();
}
