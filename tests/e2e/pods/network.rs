//! Addresses, names and ports.

use tempfile::NamedTempFile;

use super::support::*;
use crate::harness::*;

#[test]
fn a_deployment_behind_a_service_is_reached_by_name() {
    let ns = Namespace::shared();
    let ready = json!({"readinessProbe": probe(json!({"httpGet": {"port": 8080}}))});
    let template = pod("web", &then_idle(SERVE))
        .main(ready)
        .with(json!({"apiVersion": null, "kind": null}));
    let spec =
        json!({"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": template});
    ns.create([
        object("Deployment", "web")
            .with(json!({"apiVersion": "apps/v1"}))
            .spec(spec),
        object("Service", "web")
            .spec(json!({"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]})),
        idle_pod("client"),
    ]);
    ns.kubectl(&["rollout", "status", "deployment/web"]);
    ns.ready("client");
    for replica in ns
        .sandbox
        .api
        .list(&ns.path("pods?labelSelector=app%3Dweb"))
    {
        ns.until(
            "client",
            &format!(
                "timeout 5 wget -qO- http://web 2>/dev/null | grep -x {}",
                replica.name()
            ),
        );
    }
    let answer = ns.exec(
        "client",
        &format!("wget -qO- http://web.{}.svc.cluster.local", ns.name),
    );
    assert!(answer.starts_with("web-"), "{answer}");
}

#[test]
fn a_host_port_and_the_host_network_answer_at_the_node() {
    let ns = Namespace::shared();
    let ports = json!({"ports": [{"containerPort": 8080, "hostPort": 18010}]});
    ns.create([
        pod("mapped", &then_idle(SERVE)).main(ports),
        pod("direct", &then_idle(&SERVE.replace("8080", "18011")))
            .spec(json!({"hostNetwork": true})),
    ]);
    ns.ready("mapped");
    assert_eq!(ns.ready("direct")["status"]["podIP"], NODE_IP);
    let fetch = |port| {
        format!("until busybox wget -qO- http://{NODE_IP}:{port} 2>/dev/null; do sleep 0.2; done")
    };
    assert_eq!(ns.sandbox.sh(&fetch(18010)), "mapped");
    assert_eq!(ns.sandbox.sh(&fetch(18011)), NODE);
}

#[test]
fn the_hosts_file_has_the_pods_names_and_aliases() {
    let ns = Namespace::shared();
    let script = "hostname; cat /etc/hosts";
    let aliases =
        json!({"hostAliases": [{"ip": "192.0.2.7", "hostnames": ["tea.example", "pot.example"]}]});
    let named = json!({"hostname": "kettle", "subdomain": "shelf"});
    ns.create([
        one_shot("named", script)
            .spec(named.clone())
            .spec(aliases.clone()),
        one_shot("long", script)
            .spec(named)
            .spec(json!({"setHostnameAsFQDN": true})),
        one_shot("host", script)
            .spec(aliases)
            .spec(json!({"hostNetwork": true})),
    ]);
    let full = format!("kettle.shelf.{}.svc.cluster.local", ns.name);
    let output = ns.output("named");
    assert_eq!(output.lines().next(), Some("kettle"));
    assert_contains(&output, "127.0.0.1\tlocalhost\n");
    assert_contains(
        &output,
        &format!(
            "{}\t{full}\tkettle\n",
            ns.pod("named")["status"]["podIP"].text()
        ),
    );
    assert_contains(&output, "192.0.2.7\ttea.example\tpot.example");
    assert_eq!(ns.output("long").lines().next(), Some(full.as_str()));
    let output = ns.output("host");
    assert_contains(&output, &ns.sandbox.sh("cat /etc/hosts"));
    assert_contains(&output, "192.0.2.7\ttea.example\tpot.example");
}

/// A sandbox with IPv4 and IPv6, and with name servers of its own.
struct DualStackNode {
    sandbox: Sandbox,
    _resolv_conf: NamedTempFile,
}

impl DualStackNode {
    fn start() -> Self {
        let resolv_conf = NamedTempFile::new().unwrap();
        let text = "# The node's\nnameserver 192.0.2.53\nsearch node.example\noptions timeout:3\n";
        std::fs::write(&resolv_conf, text).unwrap();
        let config = json!({"resolvConf": resolv_conf.path(), "clusterDNS": ["192.0.2.54"]});
        let builder = Sandbox::builder().arg("--dual-stack").node_config(config);
        Self {
            sandbox: builder.start(),
            _resolv_conf: resolv_conf,
        }
    }
}

impl Fixture for DualStackNode {
    fn after_scenario(&self) {
        self.sandbox.after_scenario();
    }
}

scenarios! {
    mod on_a_dual_stack_node: DualStackNode = DualStackNode::start();
    test super::dns_policies_follow_the_nodes_settings;
    test super::a_pod_has_an_address_of_each_family;
}

fn dns_policies_follow_the_nodes_settings(node: &DualStackNode) {
    let ns = node.sandbox.namespace();
    let search = format!(
        "search {}.svc.cluster.local svc.cluster.local cluster.local node.example",
        ns.name
    );
    let cluster = format!("nameserver 192.0.2.54\noptions ndots:5\n{search}");
    let node = "nameserver 192.0.2.53\noptions timeout:3\nsearch node.example";
    let own = json!({
        "nameservers": ["192.0.2.55"],
        "searches": ["own.example"],
        "options": [{"name": "ndots", "value": "2"}],
    });
    let merged = format!(
        "nameserver 192.0.2.54\nnameserver 192.0.2.55\noptions ndots:2\n{search} own.example"
    );
    let cases = [
        ("cluster", json!({}), cluster.as_str()),
        ("default", json!({"dnsPolicy": "Default"}), node),
        ("host", json!({"hostNetwork": true}), node),
        (
            "host-cluster",
            json!({"hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet"}),
            &cluster,
        ),
        (
            "none",
            json!({"dnsPolicy": "None", "dnsConfig": own}),
            "nameserver 192.0.2.55\noptions ndots:2\nsearch own.example",
        ),
        ("merged", json!({"dnsConfig": own}), &merged),
    ];
    ns.create(
        cases
            .iter()
            .map(|(name, spec, _)| one_shot(name, "sort /etc/resolv.conf").spec(spec.clone())),
    );
    for (name, _, expected) in cases {
        assert_eq!(ns.output(name), expected, "{name}");
    }
}

fn a_pod_has_an_address_of_each_family(node: &DualStackNode) {
    let ns = node.sandbox.namespace();
    let node_ips = [NODE_IP, "fd00:192:2::1"];
    let node = ns.sandbox.node();
    let internal = node["status"]["addresses"]
        .items()
        .iter()
        .filter(|address| address["type"] == "InternalIP");
    assert_eq!(
        internal
            .map(|address| address["address"].text())
            .collect::<Vec<_>>(),
        node_ips
    );

    let env = ["podIPs", "hostIPs"].map(|name| {
        json!({
            "name": name,
            "valueFrom": {"fieldRef": {"fieldPath": format!("status.{name}")}},
        })
    });
    ns.create([
        pod("dual", &then_idle(SERVE)).main(json!({"env": env})),
        idle_pod("on-host").spec(json!({"hostNetwork": true})),
    ]);
    let ips = |pod: &Value, field: &str| -> Vec<String> {
        pod["status"][field]
            .items()
            .iter()
            .map(|entry| entry["ip"].text().to_owned())
            .collect()
    };
    let pod = ns.ready("dual");
    let own = ips(&pod, "podIPs");
    assert!(
        own.len() == 2 && own[0].starts_with("10.244.") && own[1].starts_with("fd00:10:244:"),
        "{own:?}"
    );
    assert_eq!(ips(&pod, "hostIPs"), node_ips);
    let seen = ns.exec(
        "dual",
        "echo $podIPs; echo $hostIPs; awk '$2 == \"dual\" {print $1}' /etc/hosts",
    );
    assert_lines(
        &seen,
        &[&own.join(","), &node_ips.join(","), &own[0], &own[1]],
    );
    assert_eq!(ips(&ns.ready("on-host"), "podIPs"), node_ips);
    assert_eq!(
        ns.until("on-host", &format!("wget -qO- http://[{}]:8080", own[1])),
        "dual"
    );
}
