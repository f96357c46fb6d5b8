//! `/healthz`, `/readyz` and `/metrics`.

use super::cluster::*;
use crate::harness::*;

pub fn the_port_is_guarded_as_upstreams_is(cluster: &SchedulerCluster) {
    let sandbox = cluster.sandbox;
    let ns = &cluster.ns;
    sandbox.stop("scheduler");
    let own = sandbox
        .folder
        .join("config/scheduler.kubeconfig")
        .display()
        .to_string();
    cluster.start_another(&format!(
        "--authentication-kubeconfig={own} --authorization-kubeconfig={own} \
         --bind-address=127.0.0.1 --kubeconfig={own} --leader-elect=true \
         --authorization-webhook-cache-unauthorized-ttl=0s"
    ));
    cluster.add_nodes([node("a", "1")]);
    cluster.add(sized("large", "2"));
    cluster.wait_for_message("large", "Insufficient cpu");

    let get = |path: &str, identity: &[&str]| {
        let mut command = sandbox.command("kubectl");
        command
            .args([
                "--server=https://127.0.0.1:10259",
                "--insecure-skip-tls-verify",
                "get",
                "--raw",
                path,
            ])
            .args(identity)
            .run()
    };
    // Without credentials kubectl would ask for some. The port ignores a password.
    let anonymous = [
        "--kubeconfig=/dev/null",
        "--username=none",
        "--password=none",
    ];
    for path in ["/healthz", "/livez", "/readyz"] {
        assert_eq!(get(path, &anonymous).success(), "ok");
    }
    assert!(
        get("/metrics", &anonymous)
            .failure()
            .contains("system:anonymous")
    );
    assert!(
        get("/metrics", &["--kubeconfig=/dev/null", "--token=forged"])
            .failure()
            .contains("logged in")
    );
    let token = format!("--token={}", ns.kubectl(&["create", "token", "default"]));
    let scraper = ["--kubeconfig=/dev/null", &token];
    assert!(
        get("/metrics", &scraper)
            .failure()
            .contains("cannot get path \"/metrics\"")
    );
    let account = format!("--serviceaccount={}:default", ns.name);
    ns.kubectl(&[
        "create",
        "clusterrolebinding",
        "scraper",
        "--clusterrole=system:monitoring",
        &account,
    ]);
    eventually("the scraper's new right", || {
        get("/metrics", &scraper).status.success().then_some(())
    });

    let page = get("/metrics", &[]).success() + "\n";
    sandbox
        .command("promtool")
        .args(["check", "metrics"])
        .run_with(page.as_bytes())
        .success();
    for line in [
        "scheduler_pending_pods{queue=\"unschedulable\"} 1\n",
        "scheduler_schedule_attempts_total{result=\"scheduled\"} 1\n",
        "leader_election_master_status{name=\"kube-scheduler\"} 1\n",
    ] {
        assert!(page.contains(line), "{page}");
    }
}
