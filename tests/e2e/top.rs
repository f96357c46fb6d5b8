//! `metrics.k8s.io` as kubectl, oc and an autoscaler use it, who may call it, and `plimsoll top`.

use std::process::Command;
use std::time::Duration;

use plimsoll_pki::{Authority, CertificateSpec, CertificateUsage};

use crate::harness::*;

const API: &str = "/apis/metrics.k8s.io/v1beta1";
const MIB: u64 = 1 << 20;

/// A pod that holds 20 MiB in `main`, and is throttled in `spin`.
fn busy() -> Value {
    let resources = json!({"resources": {"requests": {"cpu": "5m"}, "limits": {"cpu": "20m"}}});
    pod(
        "busy",
        &format!("dd if=/dev/zero of=/held/file bs=1M count=20; {IDLE}"),
    )
    .volume("held", json!({"emptyDir": {"medium": "Memory"}}))
    .plus(container("spin", "while :; do :; done").with(resources))
}

/// The words of the first line that has `word` among them.
fn row<'a>(table: &'a str, word: &str) -> Option<Vec<&'a str>> {
    table
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>())
        .find(|words| words.contains(&word))
}

fn number(cell: &str) -> f64 {
    cell.trim_matches(|c: char| !c.is_ascii_digit())
        .parse()
        .unwrap_or_default()
}

fn top(ns: &Namespace, args: &[&str]) -> Command {
    let mut command = plimsoll();
    command
        .arg("top")
        .args(args)
        .env("KUBECONFIG", ns.sandbox.folder.join("kubeconfig"));
    command
}

#[test]
fn kubectl_and_oc_show_what_pods_and_nodes_use() {
    let ns = Namespace::shared();
    ns.create([busy(), idle_pod("idle")]);
    eventually("the pods' figures", || {
        let table = ns
            .kubectl_command()
            .args(["top", "pods", "--containers"])
            .run()
            .stdout;
        let main = row(&table, "main")?;
        let spin = row(&table, "spin")?;
        let is_right =
            (20.0..25.0).contains(&number(main[3])) && (5.0..60.0).contains(&number(spin[2]));
        row(&table, "idle").filter(|_| is_right).map(drop)
    });
    let selected = ns.kubectl(&["top", "pods", "-A", "-l", "app=idle"]);
    assert!(
        row(&selected, &ns.name).is_some() && row(&selected, "busy").is_none(),
        "{selected}"
    );
    assert_eq!(
        row(&ns.kubectl(&["get", "podmetrics", "idle"]), "NAME").unwrap(),
        ["NAME", "CPU", "MEMORY", "WINDOW"]
    );
    assert!(number(row(&ns.kubectl(&["top", "nodes"]), NODE).unwrap()[3]) > 20.0);

    let oc = |args: &[&str]| {
        let mut oc = ns.sandbox.client_command("oc");
        oc.args(["adm", "top"]).args(args).run().success()
    };
    assert!(number(row(&oc(&["nodes"]), NODE).unwrap()[3]) > 20.0);
    assert!((20.0..30.0).contains(&number(
        row(&oc(&["pods", "-n", &ns.name]), "busy").unwrap()[2]
    )));
}

#[test]
fn an_autoscaler_acts_on_the_figures() {
    let ns = Namespace::shared();
    let template =
        json!({"metadata": {"labels": {"app": "idle"}}, "spec": idle_pod("idle")["spec"]});
    let target =
        json!({"name": "memory", "target": {"type": "AverageValue", "averageValue": "1Ki"}});
    ns.create([object("ReplicaSet", "idle")
        .with(json!({"apiVersion": "apps/v1"}))
        .spec(json!({"selector": {"matchLabels": {"app": "idle"}}, "template": template}))]);
    // If its first try found no figures, the autoscaler would wait 15 seconds for the next.
    let metrics = format!("{API}/namespaces/{}/pods", ns.name);
    eventually("the pod's figures", || ns.sandbox.api.list(&metrics).pop());
    ns.create([object("HorizontalPodAutoscaler", "idle")
        .with(json!({"apiVersion": "autoscaling/v2"}))
        .spec(json!({
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "idle"},
            "maxReplicas": 2, "metrics": [{"type": "Resource", "resource": target}],
        }))]);
    ns.event(
        "idle",
        "SuccessfulRescale",
        "New size: 2; reason: memory resource above target",
    );
    ns.kubectl(&["delete", "hpa,replicaset", "idle", "--wait=false"]);
}

#[test]
fn only_the_front_proxy_is_believed_and_its_users_need_permission() {
    let ns = Namespace::shared();
    let pki = |name: &str| ns.sandbox.folder.join("pki").join(name);
    let read = |name| std::fs::read_to_string(pki(name)).unwrap();
    let authority =
        Authority::from_pem(&read("front-proxy-ca.crt"), &read("front-proxy-ca.key")).unwrap();
    let request = CertificateSpec {
        user: "another-proxy",
        group: None,
        hosts: &[],
        usage: CertificateUsage::Client,
    };
    let leaf = authority.issue(request, Duration::from_secs(3600)).unwrap();
    std::fs::write(pki("another-proxy.pem"), leaf.bundle()).unwrap();

    // Calls the metrics server directly with this certificate, with headers that claim this user
    // and group, and returns the HTTP status.
    let direct = |certificate: Option<&str>, user: &str, group: &str, path: &str| {
        let mut curl = ns.sandbox.command("curl");
        curl.args([
            "-sS",
            "--noproxy",
            "*",
            "-o",
            "/dev/null",
            "-w",
            "%{http_code}",
            "--cacert",
        ])
        .arg(pki("ca.crt"));
        curl.args(certificate.map(|name| format!("-E{}", pki(name).display())));
        curl.args([
            "-H",
            &format!("X-Remote-User: {user}"),
            "-H",
            &format!("X-Remote-Group: {group}"),
        ]);
        curl.args([
            "--connect-to",
            "::127.0.0.1:10261",
            &format!("https://plimsoll-metrics.kube-system.svc{API}{path}"),
        ]);
        curl.run().success()
    };
    let proxy = Some("front-proxy-client.pem");
    assert_eq!(direct(proxy, "admin", "system:masters", "/nodes"), "200");
    for forger in [None, Some("admin.pem"), Some("another-proxy.pem")] {
        assert_eq!(
            direct(forger, "admin", "system:masters", "/nodes"),
            "401",
            "{forger:?}"
        );
    }
    assert_eq!(direct(proxy, "", "system:masters", "/nodes"), "401");
    assert_eq!(
        direct(proxy, "system:anonymous", "system:unauthenticated", ""),
        "403"
    );

    let pods = format!("/namespaces/{}/pods", ns.name);
    for user in ["system:anonymous", "eve"] {
        let refusal = ns
            .kubectl_command()
            .args(["get", "--as", user, "--raw", &format!("{API}{pods}")])
            .run()
            .failure();
        assert!(refusal.contains("Forbidden"), "{refusal}");
    }
    ns.kubectl(&[
        "create",
        "rolebinding",
        "view",
        "--clusterrole=view",
        "--user=eve",
    ]);
    eventually("the role to count", || {
        (direct(proxy, "eve", "guests", &pods) == "200").then_some(())
    });
    for path in ["/nodes", "/pods", "/namespaces/default/pods"] {
        assert_eq!(direct(proxy, "eve", "guests", path), "403", "{path}");
    }
}

#[test]
fn plimsoll_top_gives_json_plain_text_and_bars() {
    let ns = Namespace::shared();
    ns.run(busy());
    let is_split = Agent::under_test() == Agent::Ours;
    let (main, spin) = eventually("the containers' figures", || {
        let text = top(&ns, &["pods", "-n", &ns.name, "--containers", "-o", "json"])
            .run()
            .success();
        let document: Value = serde_json::from_str(&text).unwrap();
        let [main, spin] = document["items"].items() else {
            return None;
        };
        let is_throttled = !is_split || spin["throttledRatio"].as_f64()? > 0.0;
        (main["workingSetBytes"].as_u64()? >= 20 * MIB && is_throttled)
            .then(|| (main.clone(), spin.clone()))
    });
    assert_eq!(
        (main["container"].text(), spin["container"].text()),
        ("main", "spin")
    );
    assert_eq!(
        main["heldBytes"]
            .as_u64()
            .is_some_and(|held| (20 * MIB..25 * MIB).contains(&held)),
        is_split,
        "{main}"
    );
    assert!(main["throttledRatio"].is_null(), "{main}");

    let plain = top(&ns, &["pods", "-n", &ns.name]).run();
    assert_eq!(
        plain.stderr.contains("kubelet counts"),
        !is_split,
        "{plain:?}"
    );
    let plain = plain.success();
    assert_eq!(
        row(&plain, "POD").unwrap(),
        ["POD", "CPU", "THROTTLED", "HELD", "RECLAIMABLE", "LIMIT"]
    );
    let held = row(&plain, "busy").unwrap()[3];
    assert!(
        number(held) >= 20.0 && held.starts_with("<=") != is_split,
        "{plain}"
    );
    assert!(
        plain.lines().count() == 2 && plain.is_ascii() && !plain.contains('\x1b'),
        "{plain}"
    );
    assert!(
        top(&ns, &["pods", "none"])
            .run()
            .failure()
            .contains(r#"no running pod "none" in namespace default"#)
    );

    let watched = ns
        .sandbox
        .sh("plimsoll top nodes --watch --interval 1 -o json | head -2");
    let nodes = watched
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["items"][0]["node"].clone());
    assert_eq!(Vec::from_iter(nodes), [NODE, NODE]);

    let in_terminal = |variables: &str| {
        let top = format!(
            "stty cols 72 rows 24; {variables} plimsoll top pods -n {}",
            ns.name
        );
        ns.sandbox.sh(&format!(
            "TERM=xterm LC_ALL=C.UTF-8 script -qec '{top}' /dev/null"
        ))
    };
    let drawn = in_terminal("NO_COLOR=1");
    assert!(
        row(&drawn, "busy").unwrap()[6].starts_with(if is_split {
            "████"
        } else {
            "▓▓▓▓"
        }),
        "{drawn}"
    );
    assert!(
        !drawn.contains('\x1b') && drawn.lines().all(|line| line.chars().count() <= 72),
        "{drawn}"
    );
    assert!(in_terminal("NO_COLOR=").contains("\x1b[1mPOD"));
}
