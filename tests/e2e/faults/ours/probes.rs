//! What probes leave behind.

use crate::faults::notes::{Notes, probe};
use crate::faults::sized;
use crate::harness::*;

/// kubernetes/kubernetes#110070: each probe that timed out left its processes in the container.
#[test]
fn exec_probes_that_outlive_their_timeout_do_not_pile_up() {
    let ns = Namespace::shared();
    let notes = Notes::new(&ns);
    // Each probe notes how many earlier ones still run. At a timeout the runtime kills only the
    // probe's first process, and none of its children.
    let hanging = |name: &str, hang: &str| {
        let probe = probe(&format!("pidof usleep | wc -w >>/notes/{name}; {hang}"));
        let probe = probe.with(json!({"timeoutSeconds": 1, "periodSeconds": 2}));
        notes.attach(idle_pod(name).main(json!({"readinessProbe": probe})))
    };
    let began = std::time::Instant::now();
    ns.create([
        hanging("direct", "exec usleep 999000000"),
        hanging("child", "usleep 999000000; true"),
    ]);

    notes.wait("child", 1);
    for _ in 0..sized(1, 25) {
        notes.wait_more("direct", 4);
    }
    for name in ["direct", "child"] {
        let earlier = notes.lines(name);
        // A call that the runtime never answers is given up after two minutes, and only then is the
        // probe tried again.
        let most = if name == "child" {
            began.elapsed().as_secs() / 120
        } else {
            0
        };
        assert!(
            earlier
                .iter()
                .all(|count| count.parse::<u64>().unwrap() <= most),
            "{name}: each probe found so many before it: {earlier:?}"
        );
        assert!(!ns.pod(name).is("Ready"));
    }
    ns.event("direct", "Unhealthy", "timed out");
}

/// kubernetes/kubernetes#89898: each probe left a socket in TIME_WAIT for a minute, until the node
/// ran out of ports.
#[test]
fn http_probes_leave_no_sockets_in_time_wait() {
    const PORT: u16 = 18_989;
    let ns = Namespace::shared();
    let notes = Notes::new(&ns);
    let names: Vec<_> = (0..sized(5, 30))
        .map(|index| format!("web-{index}"))
        .collect();
    ns.create(names.iter().map(|name| {
        let probe = json!({
            "httpGet": {"port": PORT, "path": "/hosts"},
            "periodSeconds": 1,
            "timeoutSeconds": 10,
        });
        let server = pod(
            name,
            &format!("httpd -f -v -p {PORT} -h /etc 2>>/notes/{name} & {IDLE}"),
        );
        notes.attach(server.main(json!({"readinessProbe": probe})))
    }));
    for name in &names {
        notes.wait(name, sized(8, 70));
        ns.ready(name);
    }

    // Whichever side closes first keeps the socket. State 06 is TIME_WAIT.
    let sockets = "cat /proc/net/tcp /proc/net/tcp6 2>/dev/null || true";
    for (side, table) in [
        ("the node", ns.sandbox.sh(sockets)),
        ("a pod", ns.exec("web-0", sockets)),
    ] {
        assert!(table.contains("local_address"));
        let of_probes = table
            .lines()
            .filter(|line| line.contains(&format!(":{PORT:04X} ")));
        let waiting = of_probes.filter(|line| line.contains(" 06 ")).count();
        assert!(waiting <= 2, "{waiting} sockets in TIME_WAIT on {side}");
    }
}
